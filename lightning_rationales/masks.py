"""Budgets and rankings over padded rows of units: the one place where they are worked out."""

import numpy as np
import torch
from torch import Tensor


def budget_for(sparsity: float, counts: Tensor) -> Tensor:
    """`ceil(π · n)` for each count n. In float32, 0.15 · 100 would round up to 16."""
    budgets = np.ceil(sparsity * counts.cpu().numpy().astype(np.float64) - 1e-9)
    return torch.from_numpy(budgets).long().to(counts.device)


def rank_order(values: Tensor, valid: Tensor) -> Tensor:
    """Each row's units from best to worst. Ties go to the earlier unit, and padding comes last."""
    return values.float().masked_fill(~valid, -torch.inf).argsort(dim=-1, descending=True, stable=True)


def top_units(values: Tensor, valid: Tensor, budget: Tensor) -> Tensor:
    """A 0/1 mask of each row's `budget` highest values."""
    order = rank_order(values, valid)
    within_budget = torch.arange(values.shape[-1], device=values.device) < budget[:, None]
    return (torch.zeros_like(valid).scatter(-1, order, within_budget) & valid).float()


def fit_to_limit(mask: Tensor, ranking: Tensor, sizes: Tensor, room: Tensor) -> Tensor:
    """Which units fit in `room` pieces, taken by their gate and then by `ranking`. Returns a bool mask."""
    valid = sizes > 0
    order = rank_order(ranking, valid)
    order = order.gather(-1, rank_order(mask.detach().gather(-1, order), valid.gather(-1, order)))
    fits = sizes.gather(-1, order).cumsum(-1) <= room[:, None]
    return torch.zeros_like(valid).scatter(-1, order, fits) & valid
