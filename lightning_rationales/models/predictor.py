"""The half of the model that predicts from the selected units alone."""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_rationales.masks import fit_to_limit
from lightning_rationales.models.attention import Visibility, pack
from lightning_rationales.models.encoder import Encoder
from lightning_rationales.records import ALWAYS_READ, Batch


class Predictor(nn.Module):
    """Reads the query and the selected units, packed in order. Other pieces never reach the encoder."""

    def __init__(
        self, encoder: Encoder, outputs: int, pooling: Literal["cls", "mean"], close_gaps: bool, max_length: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.pooling = pooling
        self.close_gaps = close_gaps
        self.max_length = max_length
        self.head = nn.Linear(encoder.size, outputs)

    def readable(self, batch: Batch, mask: Tensor, ranking: Tensor) -> Tensor:
        """Which units there is room for, as a bool like `mask`: all, unless the document is too long."""
        repeats = len(mask) // len(batch)
        sizes = batch.unit_sizes.repeat_interleave(repeats, dim=0)
        if batch.pieces.shape[1] <= self.max_length:
            return sizes > 0
        room = self.max_length - (batch.unit == ALWAYS_READ).sum(-1)
        return fit_to_limit(mask, ranking, sizes, room.repeat_interleave(repeats))

    def forward(self, batch: Batch, mask: Tensor, ranking: Tensor, gradient_at_zero: bool = False) -> Tensor:
        """The head's float32 output `[rows, outputs]`.

        Args:
            batch: The examples.
            mask: `[rows, units]` gates, one row an example or several in a run.
            ranking: `[rows, units]`; orders equal gates when they do not all fit.
            gradient_at_zero: Keep units with a gate of 0, unattended, for the gradient of that gate.
        """
        keeps_closed = gradient_at_zero and mask.requires_grad
        enters = self.readable(batch, mask, ranking)
        if not keeps_closed:
            enters = enters & (mask > 0)
        pieces, segments, unit = (
            tensor.repeat_interleave(len(mask) // len(batch), dim=0)
            for tensor in (batch.pieces, batch.segments, batch.unit)
        )
        kept = (unit == ALWAYS_READ) | ((unit >= 0) & enters.gather(1, unit.clamp(min=0)))
        places, present = pack(kept)
        unit = unit.gather(1, places)
        gates = torch.where(unit >= 0, mask.gather(1, unit.clamp(min=0)), 1.0) * present
        positions = (gates > 0).cumsum(-1) - 1 if self.close_gaps else places
        is_binary = not mask.requires_grad and bool(((gates == 1) == present).all())
        visibility = Visibility(present, positions, None if is_binary else gates, keeps_closed)
        (words,) = self.encoder.embed([pieces.gather(1, places)])
        inputs = words, segments.gather(1, places), visibility
        if self.pooling == "cls":
            summary = self.encoder(*inputs, wanted=torch.zeros_like(places[:, :1]))[:, 0]
        else:
            summary = (self.encoder(*inputs) * gates[..., None]).sum(1) / gates.sum(1, keepdim=True)
        with torch.autocast(summary.device.type, enabled=False):
            output = self.head(summary.to(self.head.weight.dtype))
        return output.to(torch.promote_types(output.dtype, torch.float32))
