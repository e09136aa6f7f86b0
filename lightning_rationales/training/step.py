"""A training batch: each phase of the method in turn, and what is logged of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales.errors import require
from lightning_rationales.host import fetch, may_read, without_waiting
from lightning_rationales.methods.base import Phase
from lightning_rationales.network.health import CollapseWatch
from lightning_rationales.progress import announce_progress
from lightning_rationales.records import Batch
from lightning_rationales.training.compiling import CompiledLayers
from lightning_rationales.training.phases import learning_weights
from lightning_rationales.training.updates import Updates, ends_accumulation

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer

_ON_THE_PROGRESS_BAR = ("train/task_loss", "train/kept")


class Training:
    """What a model remembers between training batches, other than its weights."""

    def __init__(self) -> None:
        self.watch = CollapseWatch()
        self.phase: Phase | None = None  # the one that `Rationalizer.losses` is being asked about
        self._updates = Updates()
        self._compiled = CompiledLayers()

    def start_epoch(self, model: "Rationalizer") -> None:
        # So that a checkpoint between epochs needs no random state. Every rank starts from the same seed.
        entropy = np.random.SeedSequence([model._seed, model.current_epoch, model.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    @without_waiting()
    def step(self, model: "Rationalizer", batch: Batch, batch_index: int) -> Tensor:
        """The batch's loss. Unless Lightning takes the step from it, the weights have been updated."""
        is_logged = _is_logged(model, batch_index)
        announce_progress(model, model.global_step, model.current_epoch)
        phases = model.method.phases(model)
        require(len(phases) == 1 or not model.automatic_optimization, "A method with is_one_update has one phase.")
        logged: dict[str, Tensor] = {}
        losses: list[Tensor] = []
        updates = _by_update(phases)
        for number, together in enumerate(updates):
            learners: dict[nn.Parameter, None] = {}
            for phase in together:
                loss, values = self._loss(model, batch, phase)
                # Of two phases' values, the earlier one's, unless that one read the full text.
                logged = logged | values if logged and phases[len(losses) - 1].mask == "full" else values | logged
                losses.append(loss)
                if not model.automatic_optimization:
                    weights = learning_weights(model, phase)
                    self._updates.gather(model.trainer, number, loss, weights)
                    learners |= dict.fromkeys(weights)
            if not model.automatic_optimization and ends_accumulation(model.trainer, batch_index):
                self._updates.apply(model, number, list(learners), is_last=number == len(updates) - 1)
        total = torch.stack(losses).sum()
        logged = {"train/sparsity_loss": torch.zeros_like(total)} | logged | {"train/loss": total}
        for name, value in logged.items():
            model.log(name, value, batch_size=len(batch))
        if is_logged or may_read(total):
            model.finite.check()
            # Not by `log`, which would read them back at every step.
            shown = fetch(torch.stack([logged[name] for name in _ON_THE_PROGRESS_BAR])).tolist()
            model.trainer.progress_bar_metrics.update(zip(_ON_THE_PROGRESS_BAR, shown, strict=True))
        return total

    def _loss(self, model: "Rationalizer", batch: Batch, phase: Phase) -> tuple[Tensor, dict[str, Tensor]]:
        """The phase's loss, and the values to log."""
        self.phase = phase
        try:
            with self._compiled.in_use(model):
                losses, step = model.losses(batch)
        except (ValueError, RuntimeError):
            model.finite.check()  # a NaN that has not been read yet would be the cause
            raise
        finally:
            self.phase = None
        causes = {"the sampler's mask": step.selection.mask, "the predictor's output": step.output}
        model.finite.require(causes | {f"the {name} loss": loss for name, loss in losses.items()}, model)
        means = {f"train/{name}_loss": loss.mean() for name, loss in losses.items()}
        loss = torch.stack(list(means.values())).sum()
        if "task" not in losses:
            means["train/task_loss"] = step.task_loss(step.output).mean()
        kept = step.scores.mean(step.selection.mask.detach()).mean()
        if phase.mask != "full":
            self.watch.see_training(kept, step.scores.sparsity.mean())
        return loss, means | {"train/kept": kept}


def _is_logged(model: "Rationalizer", batch_index: int) -> bool:
    """Whether Lightning hands this batch's values to the loggers, and so waits for the device."""
    trainer: Any = model.trainer
    every = trainer.log_every_n_steps
    return every > 0 and (model.global_step + 1) % every == 0 and ends_accumulation(trainer, batch_index)


def _by_update(phases: Sequence[Phase]) -> list[list[Phase]]:
    updates: list[list[Phase]] = []
    for phase in phases:
        if not (phase.shares_update and updates):
            updates.append([])
        updates[-1].append(phase)
    return updates
