"""Grouping examples of similar length, and padding them into tensors."""

from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.utils.data import Dataset, DistributedSampler, SequentialSampler

from lightning_rationales.data.cache import CachedSplit
from lightning_rationales.data.encoding import Encoded
from lightning_rationales.records import ALWAYS_READ, PADDING, Batch

_BATCHES_A_POOL = 25  # sorted together; more gives less padding and less randomness
_MAX_EVALUATION_PIECES = 65536  # so that one very long document is not padded against many others
Plan = tuple[list[int], bool]  # a batch's examples, and whether it is filler


def collate(
    rows: Sequence[Encoded], labels: Sequence[str], indices: Sequence[int], hide_gold: Container[int] = ()
) -> Batch:
    """Pad to the longest row. The examples at the indices in `hide_gold` lose their gold."""
    length, width = max(map(len, rows)), max(len(row.units) for row in rows)
    pieces, segments = np.zeros((2, len(rows), length), np.int64)
    unit = np.full((len(rows), length), PADDING)
    unit_sizes, sentence = np.zeros((2, len(rows), width), np.int64)
    gold, has_gold = np.zeros((len(rows), width), bool), np.zeros(len(rows), bool)
    chunks = []
    for number, (row, index) in enumerate(zip(rows, indices, strict=True)):
        start, end, count = len(row.before), len(row.before) + len(row.pieces), len(row.units)
        pieces[number, : len(row)] = np.concatenate([row.before, row.pieces, row.after])
        if row.second_segment >= 0:
            segments[number, row.second_segment : len(row)] = 1
        unit[number, : len(row)] = ALWAYS_READ
        unit[number, start:end] = np.repeat(np.arange(count), row.unit_sizes)
        unit_sizes[number, :count] = row.unit_sizes
        sentence[number, 1:count] = np.isin(row.units[1:, 0], row.example.sentences[:, 0]).cumsum()
        places = np.arange(len(row)) + number * length
        for first, last in pairwise(row.chunk_edges + start):
            chunks.append(np.concatenate([places[:start], places[first:last], places[end:]]))
        if row.example.gold and index not in hide_gold:
            gold_before = np.append(0, np.cumsum(row.example.word_mask(row.example.gold)))
            gold[number, :count] = gold_before[row.units[:, 1]] > gold_before[row.units[:, 0]]
            has_gold[number] = gold_before[-1] > 0
    padded_chunks = np.full((len(chunks), max(map(len, chunks))), -1)
    for number, chunk in enumerate(chunks):
        padded_chunks[number, : len(chunk)] = chunk
    answers = [row.example.label for row in rows]
    if labels:
        targets = np.array([-1 if answer is None else labels.index(answer) for answer in answers])
    else:
        targets = np.array(answers, np.float32)
    arrays = (pieces, segments, unit, padded_chunks, unit_sizes, sentence, gold, has_gold, targets)
    return Batch(
        *map(torch.from_numpy, arrays),  # type: ignore[arg-type]
        seeds=torch.tensor([row.seed for row in rows]),  # type: ignore[misc]
        examples=[row.example for row in rows],
        unit_spans=[row.units for row in rows],
        indices=list(indices),
    )


def evaluation_batches(lengths: np.ndarray, batch_size: int) -> list[list[int]]:
    """From the longest examples to the shortest, so that a lack of memory shows at once."""
    order, batches = np.argsort(-lengths, kind="stable").tolist(), []
    start = 0
    while start < len(order):
        size = max(min(batch_size, _MAX_EVALUATION_PIECES // int(lengths[order[start]])), 1)
        batches.append(order[start : start + size])
        start += size
    return batches


def training_batches(lengths: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[list[int]]:
    order, pool_size, batches = rng.permutation(len(lengths)), batch_size * _BATCHES_A_POOL, []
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

    def _plans(self) -> list[Plan]:
        if self.shuffle:
            batches = training_batches(self.lengths, self.batch_size, np.random.default_rng([self.seed, self.epoch]))
        else:
            batches = evaluation_batches(self.lengths, self.batch_size)
        plans = [(batch, False) for batch in batches] + [(batches[-1], True)] * (-len(batches) % self.num_replicas)
        return plans[self.rank :: self.num_replicas]

    def __iter__(self) -> Iterator[Plan]:
        yield from self._plans()  # lazily, as Lightning may set the epoch after it makes the iterator

    def __len__(self) -> int:
        return len(self._plans())


class RepeatingPlanner(BatchPlanner, SequentialSampler):  # type: ignore[misc]
    """The same batches in every epoch, for `overfit_batches`, under which Lightning replaces any other sampler."""

    def set_epoch(self, epoch: int) -> None:
        pass


class Batches(Dataset[Batch]):
    """The batch for each of a `BatchPlanner`'s plans."""

    def __init__(self, split: CachedSplit, labels: Sequence[str], hide_gold: Container[int]) -> None:
        self.split, self.labels, self.hide_gold = split, labels, hide_gold

    def __getitem__(self, plan: Plan) -> Batch:
        indices, is_filler = plan
        batch = collate([self.split[index] for index in indices], self.labels, indices, self.hide_gold)
        batch.is_filler = is_filler
        return batch
