"""Optimiser steps for methods with several phases, which Lightning cannot take itself.

Each phase has its own gradient, for its own learners. So accumulation, clipping, loss scaling and
the mean over processes are done here, once, for every method.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

Gradients = dict[nn.Parameter, Tensor | None]  # None for a learner that no loss has reached
RateFactors = Mapping[nn.Module, float | Tensor]


class Updates:
    """Gathers each update's gradients over the accumulated batches, and applies them at the last one."""

    def __init__(self) -> None:
        self._gathered: dict[int, Gradients] = defaultdict(dict)

    def gather(self, trainer: Trainer, update: int, loss: Tensor, learners: Sequence[nn.Parameter]) -> None:
        gathered = self._gathered[update]
        for weights in learners:
            gathered.setdefault(weights, None)
        if not (learners and loss.requires_grad):
            return
        scale = _loss_scale(trainer)
        # Unlike `backward`, this leaves other players alone, and does not wake DDP, which expects them all.
        with torch.autocast(loss.device.type, enabled=False):
            found = torch.autograd.grad(loss * scale, learners, allow_unused=True)
        for weights, gradient in zip(learners, found, strict=True):
            if gradient is not None:
                share = gradient / (scale * trainer.accumulate_grad_batches)
                earlier = gathered[weights]
                gathered[weights] = share if earlier is None else earlier + share

    def apply(self, trainer: Trainer, update: int, factors: RateFactors, is_last: bool) -> None:
        optimizer: Any = trainer.lightning_module.optimizers()
        gradients = _mean_over_processes(trainer, self._gathered.pop(update))
        for weights, gradient in gradients.items():
            weights.grad = gradient.contiguous()
        if gradients:
            _clip(trainer, optimizer, [weights.grad for weights in gradients if weights.grad is not None])
        with _scaled_rates(trainer.optimizers[0].param_groups, factors):
            if is_last:  # only this one counts, so that a step is a batch under every method
                with nullcontext() if gradients else _without_loss_scaler(trainer):
                    optimizer.step()
            elif gradients:
                trainer.strategy.optimizer_step(optimizer.optimizer, closure=lambda: None)
        for config in trainer.lr_scheduler_configs if is_last else ():  # as Lightning does after its own updates
            is_due = config.interval == "step" or ends_epoch(trainer, trainer.fit_loop.batch_idx)
            if is_due and not isinstance(config.scheduler, ReduceLROnPlateau):
                config.scheduler.step()
        optimizer.zero_grad()
        torch.clear_autocast_cache()  # it may hold half-precision copies of the old weights


def ends_epoch(trainer: Trainer, batch_index: int) -> bool:
    return batch_index + 1 == trainer.num_training_batches or trainer.is_last_batch


def ends_accumulation(trainer: Trainer, batch_index: int) -> bool:
    return (batch_index + 1) % trainer.accumulate_grad_batches == 0 or ends_epoch(trainer, batch_index)


def _loss_scale(trainer: Trainer) -> Tensor | float:
    """What float16 training multiplies the loss by, so that small gradients survive."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    return 1.0 if scaler is None else scaler.scale(torch.ones((), device=trainer.strategy.root_device))


@contextmanager
def _without_loss_scaler(trainer: Trainer) -> Iterator[None]:
    """It refuses a step in which nothing learns."""
    plugin: Any = trainer.precision_plugin
    scaler, plugin.scaler = getattr(plugin, "scaler", None), None
    try:
        yield
    finally:
        plugin.scaler = scaler


def _mean_over_processes(trainer: Trainer, gradients: Gradients) -> dict[nn.Parameter, Tensor]:
    """A weight that no process has a gradient for gets none, so that Adam leaves it alone."""
    if trainer.world_size == 1 or not gradients:
        return {weights: gradient for weights, gradient in gradients.items() if gradient is not None}
    parts = [torch.zeros_like(weights) if gradient is None else gradient for weights, gradient in gradients.items()]
    is_used = parts[0].new_tensor([gradient is not None for gradient in gradients.values()])
    flat = torch.cat([is_used, *(part.flatten() for part in parts)])
    mean = trainer.strategy.reduce(flat, reduce_op="mean")
    used_anywhere, *means = mean.split([len(gradients), *(weights.numel() for weights in gradients)])
    return {
        weights: gradient.view_as(weights)
        for weights, gradient, used in zip(gradients, means, used_anywhere.tolist(), strict=True)
        if used
    }


def _clip(trainer: Trainer, optimizer: Any, gradients: Sequence[Tensor]) -> None:
    """Clip the true gradients, and leave them scaled, as the loss scaler expects to find them."""
    scale = _loss_scale(trainer)
    scaled = gradients if torch.is_tensor(scale) else []
    for gradient in scaled:
        gradient.masked_fill_(gradient.isinf(), torch.nan)  # or clipping by value would hide the overflow
    trainer.lightning_module.clip_gradients(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
    for gradient in scaled:
        gradient.mul_(scale)


@contextmanager
def _scaled_rates(groups: Sequence[dict[str, Any]], factors: RateFactors) -> Iterator[None]:
    """A method's `rate_factors`, for one update. Scaling a loss instead would change nothing under Adam."""
    unscaled = [group["lr"] for group in groups]
    for player, factor in factors.items():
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
