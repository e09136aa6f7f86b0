"""Optimiser steps for methods with several phases, which Lightning cannot take itself.

Each phase has its own gradient, for its own learners. So accumulation, clipping, loss scaling and
the mean over processes are done here, once, for every method.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from lightning_rationales.training.optimisation import scaled_rates

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer

Gradients = dict[nn.Parameter, Tensor]


class Updates:
    """Gathers each phase's gradients over the accumulated batches, and applies them at the last one."""

    def __init__(self) -> None:
        self._gathered: dict[int, Gradients] = defaultdict(dict)

    def gather(self, trainer: Trainer, phase: int, loss: Tensor, learners: Sequence[nn.Parameter]) -> None:
        if not (learners and loss.requires_grad):
            return
        scale = _loss_scale(trainer)
        # Unlike `backward`, this leaves other players alone, and does not wake DDP, which expects them all.
        with torch.autocast(loss.device.type, enabled=False):
            found = torch.autograd.grad(loss * scale, learners, allow_unused=True)
        gathered = self._gathered[phase]
        for weights, gradient in zip(learners, found, strict=True):
            if gradient is not None:
                share = gradient / (scale * trainer.accumulate_grad_batches)
                gathered[weights] = gathered[weights] + share if weights in gathered else share

    def apply(self, model: "Rationalizer", phase: int, learners: Sequence[nn.Parameter], is_last: bool) -> None:
        trainer = model.trainer
        optimizer: Any = model.optimizers()
        gradients = _mean_over_processes(trainer, self._gathered.pop(phase, {}), learners)
        for weights, gradient in gradients.items():
            weights.grad = gradient.contiguous()
        if gradients:
            _clip(model, optimizer, gradients)
        with scaled_rates(model):
            if is_last:  # only this one counts, so that a step is a batch under every method
                optimizer.step()
            elif gradients:
                trainer.strategy.optimizer_step(optimizer.optimizer, closure=lambda: None)
        if is_last and (schedule := model.lr_schedulers()):
            schedule.step()  # type: ignore[union-attr]
        optimizer.zero_grad()
        torch.clear_autocast_cache()  # it may hold half-precision copies of the old weights


def ends_accumulation(trainer: Trainer, batch_index: int) -> bool:
    done = batch_index + 1
    return done % trainer.accumulate_grad_batches == 0 or done == trainer.num_training_batches or trainer.is_last_batch


def _loss_scale(trainer: Trainer) -> Tensor | float:
    """What float16 training multiplies the loss by, so that small gradients survive."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    return 1.0 if scaler is None else scaler.scale(torch.ones((), device=trainer.strategy.root_device))


def _clip(model: LightningModule, optimizer: Any, gradients: Gradients) -> None:
    """Clip the true gradients, and leave them scaled, as the loss scaler expects to find them."""
    trainer = model.trainer
    scale = _loss_scale(trainer)
    scaled = [weights.grad for weights in gradients if weights.grad is not None] if torch.is_tensor(scale) else []
    for gradient in scaled:
        gradient.masked_fill_(gradient.isinf(), torch.nan)  # or clipping by value would hide the overflow
    model.clip_gradients(optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
    for gradient in scaled:
        gradient.mul_(scale)


def _mean_over_processes(trainer: Trainer, gradients: Gradients, learners: Sequence[nn.Parameter]) -> Gradients:
    """A weight that no process has a gradient for gets none, so that Adam leaves it alone."""
    if trainer.world_size == 1 or not learners:
        return gradients
    parts = [gradients[weights] if weights in gradients else torch.zeros_like(weights) for weights in learners]
    is_used = parts[0].new_tensor([weights in gradients for weights in learners])
    flat = torch.cat([is_used, *(part.flatten() for part in parts)])
    mean = trainer.strategy.reduce(flat, reduce_op="mean")
    used_anywhere, *means = mean.split([len(learners), *(weights.numel() for weights in learners)])
    return {
        weights: gradient.view_as(weights)
        for weights, gradient, used in zip(learners, means, used_anywhere.tolist(), strict=True)
        if used
    }
