"""Sharing plain values between the processes of a run."""

from typing import Any

import torch.distributed


def gather_objects(value: Any) -> list[Any]:
    """`value` from every process, in rank order. Every process must call it."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    gathered = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, value)
    return gathered
