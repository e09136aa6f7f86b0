"""Noise, drawn in float32 and clamped: in half precision, or at 0, its logarithms are not finite."""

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

    That is the recursion `x[i] = ρ · x[i-1] + sqrt(1 - ρ²) · ε[i]`, in linear time.
    """
    from scipy.signal import lfilter

    rho = torch.tensor(-1 / length_scale, dtype=torch.float64).exp().item()
    shocks = white.cpu().numpy().astype("float64")
    shocks[:, 1:] *= (1 - rho**2) ** 0.5
    return torch.from_numpy(lfilter([1.0], [1.0, -rho], shocks, axis=1)).float().to(white.device)
