"""The half of the model that predicts from the selected units alone."""

import torch
from torch import Tensor, nn

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.records import Batch


class Predictor(nn.Module):
    """A linear head on its backbone's reading of the query and the selected units."""

    def __init__(self, encoder: Backbone, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(encoder.reading_size, outputs)

    def forward(self, batch: Batch, mask: Tensor, ranking: Tensor, gradient_at_zero: bool = False) -> Tensor:
        """The head's float32 output `[rows, outputs]`.

        Args:
            batch: The examples.
            mask: `[rows, units]` gates, one row an example or several in a run.
            ranking: `[rows, units]`; orders equal gates when they do not all fit.
            gradient_at_zero: Keep units with a gate of 0, unattended, for the gradient of that gate.
        """
        batch = batch.repeat(len(mask) // len(batch))
        readable = self.encoder.readable(batch, mask, ranking)
        keeps_closed = gradient_at_zero and mask.requires_grad
        needed = readable if keeps_closed else readable & (mask > 0)
        reading = self.encoder.read(batch, mask * needed, needed)
        with torch.autocast(reading.device.type, enabled=False):
            output = self.head(reading.to(self.head.weight.dtype))
        return output.to(torch.promote_types(output.dtype, torch.float32))
