"""Which weights learn at which rate, and how the rates change."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lightning_rationales.errors import require
from lightning_rationales.models.encoder import Encoder

_WARM_UP_SHARE = 0.05


def parameter_groups(
    model: nn.Module, explainer: Encoder | None, predictor: Encoder, settings: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Every trainable weight once, at the rate of the first part that holds it."""
    rates: list[tuple[nn.Module, float]] = []
    for encoder, rate, slowdown in (
        (explainer, settings["explainer_lr"], 1),
        (predictor, settings["predictor_lr"], settings["predictor_slowdown"]),
    ):
        if encoder is not None:
            if settings["embedding_lr"] is not None:
                rates.append((encoder.model.get_input_embeddings(), settings["embedding_lr"] / slowdown))
            rates.append((encoder, rate / slowdown))
    groups, taken = [], set[nn.Parameter]()
    for module, rate in (*rates, (model, settings["head_lr"])):
        if fresh := [weights for weights in module.parameters() if weights.requires_grad and weights not in taken]:
            groups.append({"params": fresh, "lr": rate})
            taken.update(fresh)
    return groups


def linear_schedule(optimizer: Optimizer, steps: float) -> LambdaLR:
    require(0 <= steps < math.inf, "A linear lr_schedule needs an end: set trainer.max_epochs or max_steps.")
    warm_up = max(_WARM_UP_SHARE * steps, 1)
    return LambdaLR(optimizer, lambda step: max(min((step + 1) / warm_up, 1 - step / max(steps, 1)), 0))
