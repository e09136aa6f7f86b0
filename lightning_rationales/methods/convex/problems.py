"""From batches and masks to the convex problem of a head."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.methods.base import Splits
from lightning_rationales.methods.convex.linear import matrix, stacked
from lightning_rationales.methods.convex.search import Problem
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch


def head_problems(
    model: Any, encoder: Any, splits: Splits, masks_of: Callable[[Batch], Tensor], title: str
) -> list[Problem]:
    """For each of the masks that an example has, the backbone's readings under it, with the model's own task loss."""
    target = model.target

    def read(batch: Batch) -> list[list[Any]]:
        masks = masks_of(batch).unflatten(0, (len(batch), -1)).unbind(1)
        targets = target.of_each_rationale(batch.targets).cpu().unflatten(0, (len(batch), len(masks), -1)).unbind(1)
        readings = (encoder.read(batch, mask, mask > 0).split(encoder.reading_blocks, dim=-1) for mask in masks)
        return [[own, *map(matrix, blocks)] for own, blocks in zip(targets, readings, strict=True)]

    def problem(*batches: list[Any]) -> Problem:
        of_targets, *of_blocks = zip(*batches, strict=True)
        targets = torch.cat(of_targets).to(model.device)  # [rows, the rationales that this mask stands for, ...]
        outputs_each = target.size // target.rationales

        def loss(raw: Tensor, rows: np.ndarray) -> Tensor:
            output = target(raw.to(model.device).view(-1, outputs_each))
            return target.loss(output, targets[rows].flatten(0, 1)).view(len(rows), -1).sum(1).cpu()

        training_rows = sum(map(len, of_targets[: len(training)]))
        return Problem([stacked(parts) for parts in of_blocks], loss, targets.shape[1] * outputs_each, training_rows)

    training, validation = (gather_items(map(read, splits(split, title))) for split in ("train", "val"))
    return list(map(problem, *training, *validation))
