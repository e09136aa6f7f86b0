"""What the host knows of the mask that a backbone is to read under, and the pieces that this leaves."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.host import fetch, may_read, peek
from lightning_rationales.masks import pack
from lightning_rationales.records import ALWAYS_READ, Batch


@dataclass(frozen=True)
class Outline:
    """Each field errs on the side of more work, since a mask that was drawn on a GPU is not read back."""

    units: np.ndarray  # [batch, units], bool: every needed unit, and perhaps others
    has_closed_gates: bool  # whether a needed unit may have a gate of 0
    has_only_ones: bool  # whether every needed unit is known to have a gate of 1


def needed_units(batch: Batch, mask: Tensor, readable: Tensor, keeps_closed: bool) -> Tensor:
    """The `needed` of `Backbone.read`. Where it may not be read back, it carries its outline."""
    needed = readable if keeps_closed else readable & (mask > 0)
    if not may_read(needed):
        units, gates = fetch(batch.unit_sizes) > 0, peek(mask)
        if gates is None:
            outline = Outline(units, has_closed_gates=keeps_closed, has_only_ones=False)
        else:
            outline = _exact(gates, units if keeps_closed else units & (gates > 0))
        vars(needed)["_outline"] = outline
    return needed


def outline_of(mask: Tensor, needed: Tensor) -> Outline:
    return vars(needed).get("_outline") or _exact(fetch(mask), fetch(needed))


def _exact(gates: np.ndarray, units: np.ndarray) -> Outline:
    return Outline(units, bool((gates[units] == 0).any()), bool((gates[units] == 1).all()))


def needed_pieces(batch: Batch, needed: Tensor, outline: Outline, limit: float = torch.inf) -> tuple[Tensor, Tensor]:
    """The places of the query's and the needed units' pieces, and which slots they fill. No row has over `limit`."""
    always_read = (fetch(batch.unit) == ALWAYS_READ).sum(-1)
    in_units = (fetch(batch.unit_sizes) * outline.units).sum(-1)
    return pack(batch.gates(needed), int(min((always_read + in_units).max(), limit)))
