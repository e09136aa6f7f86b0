"""Dropout that draws a quarter of the random numbers."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class QuickDropout(nn.Dropout):
    """Takes four decisions from each random number on a CPU, where drawing them is a tenth of a step."""

    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self.p and states.device.type == "cpu"):
            return super().forward(states)
        dropped = round(self.p * _LEVELS)
        bits = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        keep = bits.view(torch.int16)[: states.numel()].view(states.shape) >= dropped - _LEVELS // 2
        return states * keep.view(torch.uint8).to(states.dtype).mul_(_LEVELS / (_LEVELS - dropped))


def use_quick_dropout(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, QuickDropout(child.p))
