"""Sharing plain values between the processes of a run."""

from collections.abc import Iterable
from typing import Any

import torch.distributed


def gather_objects(value: Any) -> list[Any]:
    """`value` from every process, in rank order. Every process must call it."""
    if not _has_other_ranks():
        return [value]
    gathered = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, value)
    return gathered


def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
    """Every process must call it."""
    if not _has_other_ranks():
        return values
    total = values.clone()
    torch.distributed.all_reduce(total)
    return total


def _has_other_ranks() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def gather_items(items: Iterable[Any]) -> list[Any]:
    """The items of every process in one list, the same in each. Every process must call it."""
    return [item for share in gather_objects(list(items)) for item in share]
