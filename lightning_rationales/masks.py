"""Budgets and rankings over padded rows of units: the one place where they are worked out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.host import fetch, upload

_LEAST_DEVIATION = 1e-6


@dataclass(kw_only=True)
class Amount:
    """How much to select.

    Args:
        sparsity: The share of the units to select, π.
        budget: A number of units to select. When set, it takes the place of `sparsity`.
        max_words: The most words in a rationale. The weakest units that do not fit are left out.
    """

    sparsity: float = 0.2
    budget: int | None = None
    max_words: int | None = None

    def __post_init__(self) -> None:
        require(
            0 < self.sparsity <= 1,
            f"sparsity is a share of the units, above 0 and at most 1 (0.2 for 20%), got {self.sparsity}.",
        )
        require(self.budget is None or self.budget >= 1, f"budget is a number of units, 1 or more, got {self.budget}.")
        require(self.max_words is None or self.max_words >= 1, f"max_words must be 1 or more, got {self.max_words}.")

    def share_and_budget(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """π and the number of units to keep, for documents of `counts` units."""
        if self.budget is None:
            return torch.full_like(counts, self.sparsity, dtype=torch.float32), budget_for(self.sparsity, counts)
        budget = upload(np.minimum(fetch(counts), self.budget), counts.device)
        return budget / counts.clamp(min=1), budget


def budget_for(sparsity: float, counts: Tensor) -> Tensor:
    """`ceil(π · n)` for each count n. In float32, 0.15 · 100 would round up to 16."""
    budgets = np.ceil(sparsity * fetch(counts).astype(np.float64) - 1e-9)
    return upload(budgets.astype(np.int64), counts.device)


def rank_order(values: Tensor, valid: Tensor) -> Tensor:
    """Each row's units from best to worst. Ties go to the earlier unit, and NaN and padding come last."""
    return values.float().masked_fill(~valid | values.isnan(), -torch.inf).argsort(dim=-1, descending=True, stable=True)


def top_units(values: Tensor, valid: Tensor, budget: Tensor) -> Tensor:
    """A 0/1 mask of each row's `budget` highest values."""
    order = rank_order(values, valid)
    within_budget = torch.arange(values.shape[-1], device=values.device) < budget[:, None]
    return (torch.zeros_like(valid).scatter(-1, order, within_budget) & valid).float()


def standardised(values: Tensor, valid: Tensor) -> Tensor:
    """At a mean of 0 and a deviation of 1 over each row's real units, which are the second dimension."""
    counts = valid.sum(1, keepdim=True)
    values = values.float() * valid
    centred = (values - values.sum(1, keepdim=True) / counts) * valid
    deviation = (centred.square().sum(1, keepdim=True) / counts).sqrt()
    return centred / deviation.clamp(min=_LEAST_DEVIATION)


def softmax_over(values: Tensor, valid: Tensor) -> Tensor:
    """Each row's float32 softmax over its real units."""
    return values.float().masked_fill(~valid, -torch.inf).softmax(-1)


def fit_to_limit(mask: Tensor, ranking: Tensor, sizes: Tensor, room: Tensor) -> Tensor:
    """Which units fit in `room` pieces, taken by their gate and then by `ranking`. Returns a bool mask."""
    valid = sizes > 0
    order = rank_order(ranking, valid)
    order = order.gather(-1, rank_order(mask.detach().gather(-1, order), valid.gather(-1, order)))
    fits = sizes.gather(-1, order).cumsum(-1) <= room[:, None]
    return torch.zeros_like(valid).scatter(-1, order, fits) & valid


def pack(kept: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The places of each row's kept pieces, moved to the front of `width` slots, and which of those are filled."""
    slots = (kept.cumsum(-1) * kept).clamp(max=width + 1)  # counted from 1: the first and the last take the rest
    own_places = torch.arange(kept.shape[1], device=kept.device).expand_as(slots)
    places = slots.new_zeros(len(kept), width + 2).scatter(1, slots, own_places)[:, 1:-1]
    return places, torch.arange(width, device=kept.device) < kept.sum(-1, keepdim=True)


def weigh(blocks: Sequence[Tensor], weight: Tensor) -> Tensor:
    """`features @ weight.T`, for features `[..., size]` that come in blocks, each sparse or dense."""
    products = []
    for block, part in zip(blocks, weight.split([block.shape[-1] for block in blocks], dim=1), strict=True):
        if block.is_sparse:
            # Not `sparse.mm`, whose gradient sorts the entries, and on a GPU waits for their number.
            *places, column = block.indices()
            owner = places[0] if len(places) == 1 else places[0] * block.shape[1] + places[1]
            terms = part.gather(1, column.expand(len(part), -1)) * block.values().to(part.dtype)
            sums = terms.new_zeros(len(part), block.shape[:-1].numel()).scatter_add(1, owner.expand_as(terms), terms)
            products.append(sums.T.unflatten(0, block.shape[:-1]))
        else:
            products.append(block.to(part.dtype) @ part.T)
    return torch.stack(products).sum(0)


def as_rows(values: Tensor) -> Tensor:
    """`[batch, units, rationales]` as `[batch · rationales, units]`, each example's rows next to each other."""
    return values.transpose(1, 2).flatten(0, 1)
