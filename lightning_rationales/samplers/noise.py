"""Noise, drawn in float32 and clamped: in half precision, or at 0, its logarithms are not finite."""

import math

import torch
from torch import Tensor

_MARGIN = 1e-6


def uniform_like(tensor: Tensor) -> Tensor:
    return torch.rand_like(tensor, dtype=torch.float32).clamp(_MARGIN, 1 - _MARGIN)


def logistic_like(tensor: Tensor) -> Tensor:
    return torch.logit(uniform_like(tensor))


def gumbel_like(tensor: Tensor) -> Tensor:
    return -torch.log(-torch.log(uniform_like(tensor)))


def correlate(white: Tensor, length_scale: float) -> Tensor:
    """Give unit normals `[batch, length]` the correlation `exp(-|i - j| / length_scale)`.

    That is the recursion `x[i] = ρ · x[i-1] + sqrt(1 - ρ²) · ε[i]`, with its reach doubled at each step.
    """
    shrink = math.sqrt(-math.expm1(-2 / length_scale))
    noise = torch.cat([white[:, :1], shrink * white[:, 1:]], dim=1).float()
    reach = 1
    while reach < noise.shape[1]:
        noise[:, reach:] += math.exp(-reach / length_scale) * noise[:, :-reach]
        reach *= 2
    return noise
