"""From batches and masks to a solved head, under the model's own task loss."""

import copy
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.backbones import Backbone
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch
from lightning_rationales.solvers.linear import Linear
from lightning_rationales.solvers.penalties import fit_head
from lightning_rationales.solvers.rows import Rows, Shards, matrix

Masks = Callable[[Batch], list[Tensor]]  # each `[batch, units]`, or with a row for each rationale of each example


def read_under(
    encoder: Backbone, target: Target, masks: Masks, batches: Iterable[Batch], earlier: Linear | None, sets: int = 1
) -> list[Shards]:
    """A backbone's readings under the masks. Where each label has its own mask, it has its own set of them.

    Without the rows that an `earlier` head learnt from, that head is all that is left of them: what is solved for,
    and penalised, is the change to it.
    """
    shards = [Shards(is_shared=True, one_of=sets) for _ in range(sets)]
    earlier_heads = earlier.split(sets) if earlier else []
    for batch in batches:
        targets = target.of_each_rationale(batch.targets).cpu().unflatten(0, (len(batch), sets, -1))
        for selection in masks(batch):
            for number, mask in enumerate(selection.unflatten(0, (len(batch), sets)).unbind(1)):
                blocks = [matrix(block) for block in encoder.read_blocks(batch, mask, mask > 0)]
                shards[number].add(Rows(blocks, targets[:, number], earlier_heads[number](blocks) if earlier else None))
    return shards


def solved_head(
    target: Target,
    training: list[Shards],
    validation: list[Shards],
    earlier: Linear | None,
    shares: np.ndarray | None = None,
) -> tuple[Linear, Tensor]:
    """Each set's outputs are solved apart. The first chooses the blocks' shares for all, which are returned too."""
    target, heads = copy.deepcopy(target).cpu(), []

    def loss(raw: Tensor, targets: Tensor) -> Tensor:
        output = target(raw.reshape(-1, target.size // target.rationales))
        return target.loss(output, targets.flatten(0, 1)).view(len(targets), -1).sum(1)

    for fitted, held_out in zip(training, validation, strict=True):
        solution = fit_head(fitted, held_out, loss, target.size // len(training), shares)
        shares = solution.shares
        heads.append(solution.head)
    head = Linear.side_by_side(heads)
    if earlier is None and target.has_rare_class:
        seen = ((head(rows.blocks), rows.targets) for rows in chain(training[0], validation[0]))
        head = Linear(head.weight, head.bias + target.leeway(seen))
    return head if earlier is None else earlier + head, torch.as_tensor(shares)
