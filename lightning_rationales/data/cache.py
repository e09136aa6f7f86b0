"""Encoded examples on disk, as memory-mapped Arrow files, with a summary of each split."""

import json
import logging
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.encoding import Encoded, encode
from lightning_rationales.data.ignoring import without
from lightning_rationales.data.summary import SplitSummary, Summary, scale_for
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.files import write_json
from lightning_rationales.lexical import encodable
from lightning_rationales.records import Example, Reading
from lightning_rationales.stages import tracked

CACHE_VERSION = 10  # raise it whenever reading or encoding changes what is stored
_ROWS_A_BLOCK = 256
_EXAMPLE_FIELDS = ("id", "query", "label", "gold", "documents")
_SCALARS = ("second_segment", "seed", "query_was_cut")
_ARRAYS = ("before", "pieces", "after", "unit_sizes", "chunk_edges")
_PAIRS = ("units", "words", "sentences")
_SCHEMA = pa.schema(
    [("fields", pa.string()), ("text", pa.large_string()), ("length", pa.int32()), ("has_gold", pa.bool_())]
    + [(name, pa.list_(pa.int32())) for name in (*_ARRAYS, *_PAIRS)]
)


def write_cache(folder: Path, corpus: Corpus, vocabulary: Vocabulary, reading: Reading) -> None:
    """Encode a corpus into `folder`, holding only a block of examples in memory."""
    folder.mkdir()
    summaries: dict[str, SplitSummary] = {}
    blocks: dict[str, list[dict[str, Any]]] = {}
    numbers: list[tuple[str, str | int, float]] = []  # each one after its split and its id
    writers: dict[str, pa.ipc.RecordBatchFileWriter] = {}

    def flush(split: str) -> None:
        writers[split].write_batch(pa.RecordBatch.from_pylist(blocks[split], _SCHEMA))
        blocks[split].clear()

    with ExitStack() as stack:
        is_hushed = not logging.getLogger(__name__).isEnabledFor(logging.WARNING)
        for split, example in tracked(corpus.examples, "Encoding", "examples", has_bar=False if is_hushed else None):
            if split not in writers:
                writers[split] = stack.enter_context(pa.ipc.new_file(str(folder / f"{split}.arrow"), _SCHEMA))
                summaries[split], blocks[split] = SplitSummary(), []
            encoded = encode(example, vocabulary, reading)
            summaries[split].add(encoded)
            if isinstance(example.label, int | float):
                numbers.append((split, example.id, example.label))
            blocks[split].append(_row(encoded))
            if len(blocks[split]) == _ROWS_A_BLOCK:
                flush(split)
        for split in writers:
            flush(split)
    if reading.ignore:
        holding = sum(split.counts["ignoring"] for split in summaries.values())
        (corpus.notes if holding else corpus.warnings).append(f"{holding:,} examples hold a phrase that is ignored.")
    scale = scale_for(corpus, numbers)
    Summary(list(corpus.labels), corpus.notes, corpus.warnings, summaries, corpus.multilabel, scale).write(folder)
    if corpus.split_record:
        write_json(folder / "split.json", corpus.split_record())


def _row(encoded: Encoded) -> dict[str, Any]:
    values = vars(encoded.example) | vars(encoded)
    return {name: values[name].ravel() for name in (*_ARRAYS, *_PAIRS)} | {
        "fields": json.dumps({name: values[name] for name in (*_EXAMPLE_FIELDS, *_SCALARS)}),
        "text": encodable(encoded.example.text),
        "length": len(encoded),
        "has_gold": any(start < end for start, end in encoded.example.gold or ()),
    }


class CachedSplit:
    """Random access to one split's encoded examples. Windows cannot delete a file while it is `mapped`."""

    def __init__(self, path: Path, mapped: bool = True, ignore: tuple[str, ...] = ()) -> None:
        self.path, self.mapped, self.ignore = path, mapped, ignore

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the file itself, rather than receiving a copy."""
        return {"path": self.path, "mapped": self.mapped, "ignore": self.ignore}

    @cached_property
    def _table(self) -> pa.Table:
        return pa.ipc.open_file(pa.memory_map(str(self.path)) if self.mapped else self.path.read_bytes()).read_all()

    @cached_property
    def _lists(self) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        """For each block of each column, views of where its rows start and of their values. Arrow's own are slow."""
        return {
            name: [(block.offsets.to_numpy(), block.values.to_numpy()) for block in self._table[name].chunks]
            for name in (*_ARRAYS, *_PAIRS)
        }

    def column(self, name: str) -> np.ndarray:
        return self._table[name].to_numpy()

    @property
    def most_units(self) -> int:
        return int(max(np.diff(starts).max(initial=0) for starts, _ in self._lists["unit_sizes"]))

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, index: int) -> Encoded:
        block, row = divmod(index, _ROWS_A_BLOCK)
        arrays: dict[str, Any] = {}
        for name, blocks in self._lists.items():
            starts, values = blocks[block]
            arrays[name] = values[starts[row] : starts[row + 1]]
        units, words, sentences = (arrays.pop(name).reshape(-1, 2) for name in _PAIRS)
        fields = json.loads(self._table["fields"].chunk(block)[row].as_py())
        label: Any = tuple(fields["label"]) if isinstance(fields["label"], list) else fields["label"]
        example = Example(
            fields["id"],
            self._table["text"].chunk(block)[row].as_py(),
            words,
            sentences,
            fields["query"],
            label,
            fields["gold"] and [(start, end) for start, end in fields["gold"]],
            {docid: (start, end) for docid, (start, end) in fields["documents"].items()},
        )
        return Encoded(without(self.ignore, example), units=units, **arrays, **{n: fields[n] for n in _SCALARS})
