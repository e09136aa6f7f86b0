"""From batches and masks to a solved head, under the model's own task loss."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from torch import Tensor

from lightning_rationales.backbones import Backbone
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch
from lightning_rationales.solvers.linear import Linear
from lightning_rationales.solvers.penalties import Solution, fit_head
from lightning_rationales.solvers.rows import Rows, Shards, matrix

Masks = Callable[[Batch], list[Tensor]]  # each `[batch, units]`, or with a row for each rationale of each example


@dataclass
class HeadProblem:
    """A backbone's readings of the training and the validation texts, for a head to predict the targets from.

    Where each label has its own mask, it has its own readings, and its outputs are solved apart. Without the rows
    that an `earlier` head learnt from, that head is all that is left of them: what is solved for, and penalised,
    is the change to it.
    """

    encoder: Backbone
    target: Target
    masks: Masks
    earlier: Linear | None = None
    sets: int = 1  # of readings: one, or one for each rationale

    def read(self, training: Iterable[Batch], validation: Iterable[Batch]) -> "HeadProblem":
        self.training = self._read(training)
        self.validation = self._read(validation)
        return self

    def _read(self, batches: Iterable[Batch]) -> dict[int, Shards]:
        of_each_mask: dict[int, Shards] = defaultdict(lambda: Shards(is_shared=True, one_of=self.sets))
        for batch in batches:
            for selection in self.masks(batch):
                for number, rows in enumerate(self._rows(batch, selection)):
                    of_each_mask[number].add(rows)
        return of_each_mask

    def _rows(self, batch: Batch, selection: Tensor) -> Iterator[Rows]:
        masks = selection.unflatten(0, (len(batch), -1)).unbind(1)
        targets = self.target.of_each_rationale(batch.targets).cpu().unflatten(0, (len(batch), len(masks), -1))
        earlier = self.earlier and self.earlier.split(len(masks))
        for number, mask in enumerate(masks):
            blocks = [matrix(block) for block in self.encoder.read_blocks(batch, mask, mask > 0)]
            yield Rows(blocks, targets[:, number], earlier[number](blocks) if earlier else None)

    def solved(self, shares: np.ndarray | None = None) -> Solution:
        """The first mask's choice of shares serves the others."""
        target, heads = copy.deepcopy(self.target).cpu(), []

        def loss(raw: Tensor, targets: Tensor) -> Tensor:
            output = target(raw.reshape(-1, target.size // target.rationales))
            return target.loss(output, targets.flatten(0, 1)).view(len(targets), -1).sum(1)

        for number in range(self.sets):
            solution = fit_head(self.training[number], self.validation[number], loss, target.size // self.sets, shares)
            shares = solution.shares
            heads.append(solution.head)
        head = Linear.side_by_side(heads)
        if self.earlier is None and target.has_rare_class:
            seen = ((head(rows.blocks), rows.targets) for rows in chain(self.training[0], self.validation[0]))
            head = Linear(head.weight, head.bias + target.leeway(seen))
        return replace(solution, head=head if self.earlier is None else self.earlier + head)
