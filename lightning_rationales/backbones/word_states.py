"""A frozen encoder's state for each word in its context, and its reading of the selected words alone."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rationales.backbones import BackboneSettings, with_features
from lightning_rationales.backbones.memory import Memory, Texts
from lightning_rationales.backbones.text_encoder import TextEncoder, selected_texts
from lightning_rationales.errors import require
from lightning_rationales.host import upload, upload_rows
from lightning_rationales.lexical import encodable, spaced_words
from lightning_rationales.records import Batch, Example, Task

_DEFAULT_LAYERS = (0, 4)


class WordStates(TextEncoder):
    """A word is the mean of its pieces' states in the whole text. A reading encodes the selected units alone.

    So the explainer knows each word's context, and the predictor does not. A unit is read if its gate is above a half,
    and the gate gets no gradient. A query that varies is read before the text.

    Args:
        layers: Whose states are joined, each at a length of 1. Layer 0 is the word vectors, and a number past the
            encoder's depth means its last. None means 0 and 4.
    """

    frozen = True
    reads_every_layer = True
    has_mask_gradient = False

    def __init__(self, layers: list[int] | None = None) -> None:
        super().__init__()
        is_valid = layers is None or (len(layers) > 0 and min(layers) >= 0)
        require(is_valid, f"WordStates' layers are numbers from 0, such as [0, 4], got {layers}.")
        self.layers = layers

    def build(self, task: Task, settings: BackboneSettings) -> None:
        self.load(settings)
        config = self.network.config
        self.stored["layers"] = [min(layer, config.num_hidden_layers) for layer in self.layers or _DEFAULT_LAYERS]
        self.reads_query = task.queries_vary
        self.vector_size = self.unit_size = self.reading_size = len(self.stored["layers"]) * config.hidden_size
        self._states = Memory()

    def _chosen(self, output: Any) -> Tensor:
        """`[texts, length, layers, hidden size]`, each state at a length of 1."""
        states = torch.stack([output.hidden_states[layer] for layer in self.stored["layers"]], dim=2)
        return normalize(states.float(), dim=-1)

    def _query(self, example: Example) -> Texts:
        return (example.query,) if self.reads_query else ()

    # What depends on the text alone: the states

    @property
    def _name(self) -> str:
        return f"WordStates {self.fingerprint}"

    def featurise(self, batch: Batch, for_units: bool = True) -> Batch:
        return with_features(batch, self._name, self._of_units) if for_units else batch

    def _of_units(self, batch: Batch) -> list[np.ndarray]:
        inputs = [
            (*self._query(example), *spaced_words(example, spans[0, 0], spans[-1, 1]))
            for example, spans in zip(batch.examples, batch.unit_spans, strict=True)
        ]
        of_words = self._states.of(self.fingerprint).recall(inputs, self._of_words)
        return list(map(_unit_means, of_words, batch.unit_spans))

    def _of_words(self, inputs: list[Texts]) -> list[np.ndarray]:
        """For each query and words, `[words, unit_size]`. Half precision lets a large table stay in memory."""
        of_inputs = [list(self._stretches_of_words(texts)) for texts in inputs]
        pieces, edges = zip(*chain.from_iterable(of_inputs), strict=True)
        groups, places = self.padded_groups(pieces)
        in_order, states = iter(np.argsort(places).tolist()), {}
        with self.running_frozen():
            for ids, segments, present in groups:
                output = self.output({"input_ids": ids}, segments, present)
                for row, number in zip(self._chosen(output).cpu().numpy(), in_order, strict=False):
                    states[number] = _word_means(row, edges[number])
        found = (states[number] for number in range(len(pieces)))
        return [np.concatenate(list(islice(found, len(stretches)))) for stretches in of_inputs]

    def _stretches_of_words(self, texts: Texts) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The pieces of each stretch that the encoder has room for, and the edges of its words among them."""
        query, words = texts[: self.reads_query], texts[self.reads_query :]
        text = encodable("".join(words))
        if len(words) > 1 and self.count_pieces(text) > self.room(*query):
            yield from self._stretches_of_words(query + words[: len(words) // 2])
            yield from self._stretches_of_words(query + words[len(words) // 2 :])
            return
        encoding = self.tokenizer.encode(*map(encodable, query), text)
        places = [place for place, owner in enumerate(encoding.sequence_ids) if owner == len(query)] or [0]
        ends = np.array(encoding.offsets)[places, 1]
        starts = np.cumsum(list(map(len, words))) - [len(word.lstrip()) for word in words]
        firsts = np.searchsorted(ends, starts, side="right").clip(max=len(places) - 1)
        yield np.array([encoding.ids, encoding.type_ids], np.int32), np.append(np.array(places)[firsts], places[-1] + 1)

    # The forward pass

    def units(self, batch: Batch) -> Tensor:
        return upload_rows(self.featurise(batch).features[self._name], batch.unit_sizes)

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        inputs = [(*self._query(example), text) for example, text in selected_texts(batch, mask)]
        return upload(np.stack(self._memory.of(self.fingerprint).recall(inputs, self.whole_vectors)), mask.device)

    def summarise(self, output: Any, present: Tensor) -> Tensor:
        return normalize((self._chosen(output).flatten(2) * present[..., None]).sum(1), dim=-1)


def _word_means(of_pieces: np.ndarray, edges: np.ndarray) -> np.ndarray:
    sums = np.add.reduceat(of_pieces[: edges[-1]], edges[:-1])
    lengths = np.linalg.norm(sums, axis=-1, keepdims=True).clip(min=np.finfo(np.float32).tiny)
    return (sums / lengths).reshape(len(sums), -1).astype(np.float16)


def _unit_means(of_words: np.ndarray, spans: np.ndarray) -> np.ndarray:
    if len(spans) == len(of_words):
        return of_words
    sums = np.add.reduceat(of_words, spans[:, 0] - spans[0, 0], dtype=np.float32)
    return sums / (spans[:, 1:] - spans[:, :1]).astype(np.float32)
