"""Sharing plain values between the processes of a run."""

from collections.abc import Iterable
from typing import Any

import torch.distributed


def gather_objects(value: Any) -> list[Any]:
    """`value` from every process, in rank order. Every process must call it."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    gathered = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, value)
    return gathered


def gather_items(items: Iterable[Any]) -> list[Any]:
    """The items of every process in one list, the same in each. Every process must call it."""
    return [item for share in gather_objects(list(items)) for item in share]
