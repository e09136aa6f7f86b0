"""Which weights learn at which rate, and how the rates change."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.errors import require
from lightning_rationales.players.explainer import Explainer

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer

_WARM_UP_SHARE = 0.05


@dataclass(kw_only=True)
class Rates:
    """How fast the weights learn.

    Args:
        explainer_lr: Adam's learning rate for the explainer's backbone.
        predictor_lr: The same for the backbone of the predictor, and of a method's further players.
        head_lr: The same for the heads, and for the parameters of the sampler, objective and terms.
        embedding_lr: The same for the word embeddings. None means the rate of their backbone.
        predictor_slowdown: Divides the learning rates of the predictor's backbone.
        lr_schedule: `linear` warms up over the first 5% of a stage's steps, and then falls to 0 at its last.
        weight_decay: Decoupled weight decay.
    """

    explainer_lr: float = 5e-5
    predictor_lr: float = 5e-5
    head_lr: float = 5e-5
    embedding_lr: float | None = None
    predictor_slowdown: float = 1.0
    lr_schedule: Literal["constant", "linear"] = "constant"
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("explainer_lr", "predictor_lr", "head_lr", "embedding_lr", "weight_decay"):
            require((getattr(self, name) or 0) >= 0, f"{name} must be 0 or more, got {getattr(self, name)}.")
        require(self.predictor_slowdown > 0, "predictor_slowdown must be above 0.")
        choices = ("constant", "linear")
        require(self.lr_schedule in choices, f"lr_schedule must be one of {choices}, got {self.lr_schedule!r}.")


def optimizer_for(model: "Rationalizer") -> Any:
    """What `configure_optimizers` returns: one AdamW for all the players, with its schedule if it has one."""
    fused = model.device.type in ("cpu", "cuda")
    optimizer = torch.optim.AdamW(parameter_groups(model), weight_decay=model.settings.weight_decay, fused=fused)
    # Or Lightning would refuse to clip under mixed precision, and show float16's gradients to hooks still scaled.
    optimizer._step_supports_amp_scaling = False
    if model.settings.lr_schedule == "constant":
        return optimizer
    schedule: dict[str, Any] = {"scheduler": _linear_schedule(optimizer, model)}
    if model.automatic_optimization:
        schedule["interval"] = "step"
    return {"optimizer": optimizer, "lr_scheduler": schedule}


@contextmanager
def scaled_rates(model: "Rationalizer") -> Iterator[None]:
    """The method's `rate_factors`, for one update. Scaling a loss instead would change nothing under Adam."""
    groups = model.trainer.optimizers[0].param_groups
    unscaled = [group["lr"] for group in groups]
    for player, factor in model.method.rate_factors(model).items():
        factor = factor if groups[0].get("fused") else float(factor)  # only that kind takes a rate on the device
        weights = set(player.parameters())
        for group in groups:
            if group["params"][0] in weights:
                group["lr"] = group["lr"] * factor
    try:
        yield
    finally:
        for group, rate in zip(groups, unscaled, strict=True):
            group["lr"] = rate


def parameter_groups(model: "Rationalizer") -> list[dict[str, Any]]:
    """Every trainable weight once, at the rate of the first part that holds it."""
    rates = model.settings
    further_explainers = [player for player in model.method.modules() if isinstance(player, Explainer)]
    explainers = nn.ModuleList([model.explainer, *further_explainers])
    parts = [
        *_backbone_rates(explainers, rates.explainer_lr, rates.embedding_lr, slowdown=1),
        *_backbone_rates(model.predictor, rates.predictor_lr, rates.embedding_lr, rates.predictor_slowdown),
        *_backbone_rates(model.method, rates.predictor_lr, rates.embedding_lr, rates.predictor_slowdown),
        *((player, rates.head_lr) for player in model.method.rate_factors(model)),
        (model, rates.head_lr),
    ]
    groups = []
    taken: set[nn.Parameter] = set()
    for part, rate in parts:
        if fresh := [weights for weights in part.parameters() if weights.requires_grad and weights not in taken]:
            groups.append({"params": fresh, "lr": rate})
            taken.update(fresh)
    return groups


def _backbone_rates(
    player: nn.Module | None, rate: float, embedding_rate: float | None, slowdown: float
) -> Iterator[tuple[nn.Module, float]]:
    for backbone in () if player is None else player.modules():
        if isinstance(backbone, Backbone):
            if embedding_rate is not None and (vectors := backbone.word_vectors()) is not None:
                yield vectors, embedding_rate / slowdown
            yield backbone, rate / slowdown


def _linear_schedule(optimizer: torch.optim.Optimizer, model: "Rationalizer") -> LambdaLR:
    trainer = model.trainer
    steps = trainer.estimated_stepping_batches
    require(0 <= steps < math.inf, "A linear lr_schedule needs an end: set trainer.max_epochs or max_steps.")
    preliminary = 0
    if model.method.preliminary_epochs:
        steps_an_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        preliminary = model.method.preliminary_epochs * steps_an_epoch

    def factor(step: int) -> float:
        if step < preliminary:
            return _rise_and_fall(step, preliminary)
        return _rise_and_fall(step - preliminary, steps - preliminary)

    return LambdaLR(optimizer, factor)


def _rise_and_fall(step: int, steps: float) -> float:
    rising = (step + 1) / max(_WARM_UP_SHARE * steps, 1)
    falling = 1 - step / max(steps, 1)
    return max(min(rising, falling), 0)
