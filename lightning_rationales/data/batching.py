"""Grouping examples of similar length, and padding them into tensors."""

from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.utils.data import Dataset, DistributedSampler, SequentialSampler

from lightning_rationales.data.encoding import Encoded
from lightning_rationales.records import ALWAYS_READ, PADDING, Batch, Label, is_multilabel

if TYPE_CHECKING:
    from lightning_rationales.data.cache import CachedSplit  # `explain` has no use for pyarrow

_BATCHES_A_POOL = 25  # sorted together; more gives less padding and less randomness
_MAX_EVALUATION_PIECES = 65536  # so that one very long document is not padded against many others
Plan = tuple[list[int], bool]  # a batch's examples, and whether it is filler


def collate(
    rows: Sequence[Encoded], labels: Sequence[str], indices: Sequence[int], hide_gold: Container[int] = ()
) -> Batch:
    """Pad to the longest row. The examples at the indices in `hide_gold` lose their gold."""
    shows_gold = [index not in hide_gold and _has_gold(row) for row, index in zip(rows, indices, strict=True)]
    pieces = _padded([np.concatenate([row.before, row.pieces, row.after]) for row in rows])
    unit_sizes = _padded([row.unit_sizes for row in rows])
    unit = _unit_of_each_piece(rows, unit_sizes)
    second_segment = np.array([[row.second_segment] for row in rows])
    is_second = (second_segment >= 0) & (np.arange(pieces.shape[1]) >= second_segment) & (unit != PADDING)
    chunks = [places + number * pieces.shape[1] for number, row in enumerate(rows) for places in _chunk_places(row)]
    gold = np.zeros(unit_sizes.shape, bool)
    for number in np.flatnonzero(shows_gold).tolist():
        gold[number, : len(rows[number].units)] = _gold_units(rows[number])
    return Batch(
        pieces=torch.from_numpy(pieces),
        segments=torch.from_numpy(is_second).long(),
        unit=torch.from_numpy(unit),
        chunks=torch.from_numpy(_padded(chunks, -1)),
        unit_sizes=torch.from_numpy(unit_sizes),
        sentence=torch.from_numpy(_sentence_of_each_unit(rows)),
        gold=torch.from_numpy(gold),
        has_gold=torch.tensor(shows_gold),
        targets=_targets([row.read.label for row in rows], labels),
        seeds=torch.tensor([row.seed for row in rows]),
        examples=[row.read for row in rows],
        unit_spans=[row.units for row in rows],
        indices=list(indices),
    )


def _padded(rows: Sequence[np.ndarray], padding: int = 0) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows))), padding, np.int64)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return table


def _unit_of_each_piece(rows: Sequence[Encoded], unit_sizes: np.ndarray) -> np.ndarray:
    """Each row is runs of pieces: those before the document, each unit's, those after it, and padding."""
    lengths = np.array([len(row) for row in rows])
    before, after = np.array([(len(row.before), len(row.after)) for row in rows]).T
    runs = np.column_stack([before, unit_sizes, after, lengths.max() - lengths])
    owners = np.concatenate([[ALWAYS_READ], np.arange(unit_sizes.shape[1]), [ALWAYS_READ, PADDING]])
    return np.tile(owners, len(rows)).repeat(runs.ravel()).reshape(len(rows), -1)


def _sentence_of_each_unit(rows: Sequence[Encoded]) -> np.ndarray:
    sentences_begun = _padded([row.read.sentences[:, 0].searchsorted(row.units[:, 0], "right") for row in rows])
    begins_a_sentence = np.diff(sentences_begun, prepend=sentences_begun[:, :1]) > 0
    return begins_a_sentence.cumsum(1) * (sentences_begun > 0)


def _has_gold(row: Encoded) -> bool:
    return any(start < end for start, end in row.read.gold or ())


def _gold_units(row: Encoded) -> np.ndarray:
    """A unit is gold if any of its words is."""
    gold_words_before = np.append(0, np.cumsum(row.read.word_mask(row.read.gold)))
    starts, ends = row.units.T
    return gold_words_before[ends] > gold_words_before[starts]


def _chunk_places(row: Encoded) -> Iterator[np.ndarray]:
    """Each chunk as places in its row: a stretch of the document, between the query and the last special tokens."""
    places, start = np.arange(len(row)), len(row.before)
    for first, last in pairwise(row.chunk_edges.tolist()):
        yield np.concatenate([places[:start], places[start + first : start + last], places[start + len(row.pieces) :]])


def _targets(answers: Sequence[Label | None], labels: Sequence[str]) -> torch.Tensor:
    if not labels:
        return torch.from_numpy(np.array(answers, np.float64))  # float32 cannot tell 1e8 from 1e8 + 1
    if is_multilabel(answers[0]):
        return torch.tensor([[label in answer for label in labels] for answer in answers]).long()  # type: ignore[operator]
    return torch.tensor([-1 if answer is None else labels.index(answer) for answer in answers])


def evaluation_batches(lengths: np.ndarray, batch_size: int) -> list[list[int]]:
    """From the longest examples to the shortest, so that a lack of memory shows at once."""
    order = np.argsort(-lengths, kind="stable").tolist()
    batches = []
    start = 0
    while start < len(order):
        fitting = _MAX_EVALUATION_PIECES // int(lengths[order[start]])
        size = max(min(batch_size, fitting), 1)
        batches.append(order[start : start + size])
        start += size
    return batches


def training_batches(lengths: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[list[int]]:
    order = rng.permutation(len(lengths))
    pool_size = batch_size * _BATCHES_A_POOL
    batches = []
    for start in range(0, len(order), pool_size):
        pool = order[start : start + pool_size]
        pool = pool[np.argsort(lengths[pool], kind="stable")].tolist()
        batches += [pool[first : first + batch_size] for first in range(0, len(pool), batch_size)]
    return [batches[index] for index in rng.permutation(len(batches))]


class BatchPlanner(DistributedSampler):
    """Deals whole batches to the ranks, so that each is the batch that one process would have had.

    Being a `DistributedSampler` stops Lightning from adding its own, which scores examples twice.
    """

    def __init__(
        self, lengths: np.ndarray, batch_size: int, seed: int | None, epoch: int, rank: int, world_size: int
    ) -> None:
        super().__init__(lengths, world_size, rank, shuffle=seed is not None, seed=seed or 0)  # type: ignore[arg-type]
        self.lengths, self.batch_size, self.epoch = lengths, batch_size, epoch
        self.already_done = 0  # batches that a new iterator skips, as an interrupted run has trained on them

    def _plans(self) -> list[Plan]:
        if self.shuffle:
            batches = training_batches(self.lengths, self.batch_size, np.random.default_rng([self.seed, self.epoch]))
        else:
            batches = evaluation_batches(self.lengths, self.batch_size)
        filler_needed = -len(batches) % self.num_replicas
        plans = [(batch, False) for batch in batches] + [(batches[-1], True)] * filler_needed
        return plans[self.rank :: self.num_replicas]

    def __iter__(self) -> Iterator[Plan]:
        skipped = self.already_done

        def remaining() -> Iterator[Plan]:  # lazily, as Lightning may set the epoch after it makes the iterator
            yield from self._plans()[skipped:]

        return remaining()

    def __len__(self) -> int:
        return len(self._plans())


class RepeatingPlanner(BatchPlanner, SequentialSampler):  # type: ignore[misc]
    """The same batches in every epoch, for `overfit_batches`, under which Lightning replaces any other sampler."""

    def set_epoch(self, epoch: int) -> None:
        pass


class Batches(Dataset[Batch]):
    """The batch for each of a `BatchPlanner`'s plans."""

    def __init__(self, split: "CachedSplit", labels: Sequence[str], hide_gold: Container[int]) -> None:
        self.split, self.labels, self.hide_gold = split, labels, hide_gold

    def __getitem__(self, plan: Plan) -> Batch:
        indices, is_filler = plan
        batch = collate([self.split[index] for index in indices], self.labels, indices, self.hide_gold)
        batch.is_filler = is_filler
        return batch
