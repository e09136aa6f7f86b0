"""The half of the model that predicts from the selected units alone."""

import copy

import torch
from torch import Tensor
from torch.nn.functional import linear

from lightning_rationales.backbones import Backbone, needed_units
from lightning_rationales.masks import weigh
from lightning_rationales.players import ClassHead, Player
from lightning_rationales.records import Batch


class Predictor(Player):
    """A linear head on its backbone's reading of the query and the selected units."""

    def __init__(self, encoder: Backbone, outputs: int, rationales: int) -> None:
        super().__init__()
        self.rationales = rationales
        self.encoder = encoder
        self.head = ClassHead(encoder.reading_size, outputs)

    def another(self) -> "Predictor":
        """A copy of the backbone, under a head of its own."""
        return Predictor(copy.deepcopy(self.encoder), self.head.out_features, self.rationales)

    def forward(self, batch: Batch, mask: Tensor, ranking: Tensor, gradient_at_zero: bool = False) -> Tensor:
        """The head's float32 output `[rows, outputs]`; with several rationales an example, each one's own number.

        Args:
            batch: The examples.
            mask: `[rows, units]` gates, one row an example or several in a run.
            ranking: `[rows, units]`; orders equal gates when they do not all fit.
            gradient_at_zero: Keep units with a gate of 0, unattended, for the gradient of that gate.
        """
        batch = self.encoder.featurise(batch, for_units=False)
        if self.rationales == 1:
            return self._output(batch, mask, ranking, gradient_at_zero, slice(None))
        # One rationale at a time, so that memory does not grow with their number.
        shape = (len(batch), self.rationales, -1)
        outputs = []
        for own in range(self.rationales):
            own_mask = mask.unflatten(0, shape)[:, own].flatten(0, 1)
            own_ranking = ranking.unflatten(0, shape)[:, own].flatten(0, 1)
            output = self._output(batch, own_mask, own_ranking, gradient_at_zero, slice(own, own + 1))
            outputs.append(output.view(len(batch), -1))
        return torch.stack(outputs, dim=1).view(-1, 1)

    def votes(self, batch: Batch) -> Tensor | None:
        """About what the head would give for each unit alone `[batch, units, outputs]`, where one pass can tell."""
        is_frozen = not any(weights.requires_grad for weights in self.encoder.parameters())
        backbones = (part for part in self.encoder.modules() if isinstance(part, Backbone))
        mixes_units = all(backbone.has_mask_gradient for backbone in backbones)  # and does not encode them afresh
        if not (is_frozen and mixes_units) or self.encoder.unit_size != self.encoder.reading_size:
            return None
        with torch.autocast(batch.valid.device.type, enabled=False):
            return (weigh(self.encoder.unit_blocks(batch), self.head.weight) + self.head.bias).float()

    def _output(self, batch: Batch, mask: Tensor, ranking: Tensor, gradient_at_zero: bool, outputs: slice) -> Tensor:
        batch = batch.repeat(len(mask) // len(batch))
        readable = self.encoder.readable(batch, mask, ranking)
        needed = needed_units(batch, mask, readable, keeps_closed=gradient_at_zero and mask.requires_grad)
        blocks = self.encoder.read_blocks(batch, mask * needed, needed)
        weight, bias = self.head.weight[outputs], self.head.bias[outputs]
        with torch.autocast(mask.device.type, enabled=False):
            if any(block.is_sparse for block in blocks):
                output = weigh(blocks, weight) + bias
            else:
                output = linear(torch.cat(blocks, dim=-1).to(weight.dtype), weight, bias)
        return output.to(torch.promote_types(output.dtype, torch.float32))
