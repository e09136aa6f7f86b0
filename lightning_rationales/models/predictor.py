"""The half of the model that predicts from the selected units alone."""

import torch
from torch import Tensor, nn

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.records import Batch


class Predictor(nn.Module):
    """A linear head on its backbone's reading of the query and the selected units."""

    def __init__(self, encoder: Backbone, outputs: int, rationales: int) -> None:
        super().__init__()
        self.rationales = rationales
        self.encoder = encoder
        self.head = nn.Linear(encoder.reading_size, outputs)

    def forward(self, batch: Batch, mask: Tensor, ranking: Tensor, gradient_at_zero: bool = False) -> Tensor:
        """The head's float32 output `[rows, outputs]`; with several rationales an example, each one's own number.

        Args:
            batch: The examples.
            mask: `[rows, units]` gates, one row an example or several in a run.
            ranking: `[rows, units]`; orders equal gates when they do not all fit.
            gradient_at_zero: Keep units with a gate of 0, unattended, for the gradient of that gate.
        """
        examples = len(batch)
        batch = batch.repeat(len(mask) // len(batch))
        readable = self.encoder.readable(batch, mask, ranking)
        keeps_closed = gradient_at_zero and mask.requires_grad
        needed = readable if keeps_closed else readable & (mask > 0)
        reading = self.encoder.read(batch, mask * needed, needed)
        with torch.autocast(reading.device.type, enabled=False):
            output = self.head(reading.to(self.head.weight.dtype))
        if self.rationales > 1:
            rationale = torch.arange(len(output), device=output.device) * examples * self.rationales // len(output)
            output = output.gather(1, rationale[:, None] % self.rationales)
        return output.to(torch.promote_types(output.dtype, torch.float32))
