"""A training batch: for each phase of the method, its losses, and then its update."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn

from lightning_rationales.backbones import Compilable
from lightning_rationales.base_part import Logbook, beside
from lightning_rationales.errors import require
from lightning_rationales.host import detached, fetch, may_read, without_waiting
from lightning_rationales.methods import Losses, Phase, evaluating
from lightning_rationales.network.attributes import announce_progress, refusing_unsaved_changes
from lightning_rationales.network.network import Network
from lightning_rationales.records import Batch, Selection, Step, UnitScores
from lightning_rationales.training.evaluation import CollapseWatch
from lightning_rationales.training.updates import Updates, ends_accumulation

Values = dict[str, Tensor]  # to log, by name
_ON_THE_PROGRESS_BAR = ("task_loss", "kept")


class TrainingStep:
    """Called with each batch. Between batches it keeps the gradients that are being accumulated."""

    def __init__(self, collapse: CollapseWatch) -> None:
        self._collapse = collapse
        self._updates = Updates()
        self._compiled = CompiledLayers()

    @without_waiting()
    def __call__(self, model: Network, trainer: Trainer, batch: Batch, index: int) -> tuple[Tensor, dict[str, Any]]:
        """The batch's loss, and the values to log. Unless Lightning steps from that loss, the weights are updated."""
        is_logged = _is_logged(trainer, index)
        model.finite.moment = f"at epoch {trainer.current_epoch}, step {trainer.global_step}"
        logbook = Logbook()
        with logbook.opened():
            announce_progress(model, trainer.global_step, trainer.current_epoch)
            is_first = trainer.global_step == index == 0
            with refusing_unsaved_changes(model) if is_first else nullcontext():
                values = self._run_phases(model, trainer, batch, index)
        if is_logged or may_read(values["loss"]):
            model.finite.check()
            _show_on_progress_bar(trainer, values)
        of_parts = logbook.means_over_ranks() if is_logged else logbook.means()
        return values["loss"], beside(values, of_parts)

    def _run_phases(self, model: Network, trainer: Trainer, batch: Batch, index: int) -> Values:
        phases = model.method.phases(model)
        lightning_steps = trainer.lightning_module.automatic_optimization
        require(len(phases) == 1 or not lightning_steps, "A method with is_one_update has one phase.")
        updates = _by_update(phases)
        done: list[tuple[Phase, Values]] = []
        for number, together in enumerate(updates):
            for phase in together:
                values = self._phase_values(model, batch, phase)
                done.append((phase, values))
                if not lightning_steps:
                    self._updates.gather(trainer, number, values["loss"], learning_weights(model, phase))
            if not lightning_steps and ends_accumulation(trainer, index):
                self._updates.apply(trainer, number, model.method.rate_factors(model), number == len(updates) - 1)
        return _joined(done)

    def _phase_values(self, model: Network, batch: Batch, phase: Phase) -> Values:
        """The phase's `loss`, each of the losses that it sums, and the share of units `kept`."""
        try:
            with self._compiled.in_use(model, model.settings.compile):
                losses, step = phase_losses(model, batch, phase)
        except (ValueError, RuntimeError):
            model.finite.check()  # a NaN that has not been read yet would be the cause
            raise
        causes = {"the sampler's mask": step.selection.mask, "the predictor's output": step.output}
        model.finite.require(causes | {f"the {name} loss": loss for name, loss in losses.items()})
        values = {f"{name}_loss": loss.mean() for name, loss in losses.items()}
        values["loss"] = torch.stack(list(values.values())).sum()
        if "task" not in losses:
            values["task_loss"] = step.task_loss(step.output).mean()
        values["kept"] = step.scores.mean(step.selection.mask.detach()).mean()
        if phase.mask != "full":
            self._collapse.see_training(values["kept"], step.scores.sparsity.mean())
        return values


@without_waiting()
def phase_losses(model: Network, batch: Batch, phase: Phase) -> tuple[Losses, Step]:
    """The phase's own losses and, if the explainer learns, those that the other parts put on its selection."""
    scores, selection = _select(model, batch, phase)
    rows = batch.repeat(len(selection.mask) // len(batch))
    targets = model.target.of_each_rationale(batch.targets)
    samples = len(rows) // len(targets)
    targets = targets.repeat_interleave(samples, dim=0)
    if model.task.multilabel:  # gold is evidence for the labels that hold
        rows = replace(rows, has_gold=rows.has_gold & (targets[:, 0] > 0))

    def predict(mask: Tensor, player: Any = None) -> Tensor:
        return model.predict_from(batch, mask.float(), selection.probs.detach(), player)

    def task_loss(output: Tensor) -> Tensor:
        return model.target.loss(output, targets)

    as_read = replace(selection, mask=detached(selection.mask)) if phase.mask == "detached" else selection
    output = predict(as_read.mask, phase.reader)
    step = Step(scores, as_read, rows.gold, rows.has_gold, output, predict, task_loss, rows, model.target.divergence)
    losses = dict(phase.losses(step))
    for name, loss in losses.items():
        require(loss.shape == rows.has_gold.shape, f"The {name} loss must have one value for each example.")
    if _teaches_explainer(model, phase):
        cost = torch.stack(list(losses.values())).sum(0).detach()
        losses["sparsity"] = _penalty(model, selection, step)
        if phase.mask == "sampled":
            losses["surrogate"] = model.sampler.surrogate_loss(selection, cost)
        for term in model.terms:
            name = type(term).__name__.lower()
            losses[name] = losses.get(name, 0) + term(step)
    return losses, step


def _select(model: Network, batch: Batch, phase: Phase) -> tuple[UnitScores, Selection]:
    if phase.mask == "full":
        scores = model.blank_scores(batch)
        return scores, Selection(scores.valid.float(), scores.valid.float())
    learns = _teaches_explainer(model, phase)
    with torch.set_grad_enabled(torch.is_grad_enabled() and learns):
        if phase.mask == "decoded":
            with evaluating(None if learns else phase.explainer or model.explainer):
                scores = model.score_units(batch, explainer=phase.explainer)
            return scores, model.sampler.decode(scores)
        scores = model.score_units(batch, explainer=phase.explainer).repeat(model.sampler.num_samples)
        if model.length is not None:
            scores = model.length.in_training(scores)
        return scores, model.sampler.sample(scores)


def _penalty(model: Network, selection: Selection, step: Step) -> Tensor:
    if model.objective is None:
        return torch.zeros_like(step.has_gold, dtype=torch.float32)
    penalty = model.objective(selection, step.scores)
    return penalty * ~step.has_gold if any(term.replaces_objective for term in model.terms) else penalty


def _teaches_explainer(model: Network, phase: Phase) -> bool:
    explainer = model.explainer if phase.explainer is None else phase.explainer
    return any(learner is explainer for learner in phase.learners)


def learning_weights(model: Network, phase: Phase) -> list[nn.Parameter]:
    helpers = [model.sampler, model.objective, model.terms] if _teaches_explainer(model, phase) else []
    learners = nn.ModuleList(part for part in (*phase.learners, *helpers) if part is not None)
    return [weights for weights in learners.parameters() if weights.requires_grad]


def _by_update(phases: Sequence[Phase]) -> list[list[Phase]]:
    updates: list[list[Phase]] = []
    for phase in phases:
        if not (phase.shares_update and updates):
            updates.append([])
        updates[-1].append(phase)
    return updates


def _joined(done: Sequence[tuple[Phase, Values]]) -> Values:
    """The sum of the losses. Any other value is the first phase's, where those that read the full text come last."""
    total = torch.stack([values["loss"] for _, values in done]).sum()
    joined = {"loss": total}
    for _, values in sorted(done, key=lambda entry: entry[0].mask == "full"):
        joined = values | joined
    return {"sparsity_loss": torch.zeros_like(total)} | joined


def _is_logged(trainer: Any, index: int) -> bool:
    """Whether Lightning hands this batch's values to the loggers, and so waits for the device."""
    every = trainer.log_every_n_steps
    return every > 0 and (trainer.global_step + 1) % every == 0 and ends_accumulation(trainer, index)


def _show_on_progress_bar(trainer: Trainer, values: Values) -> None:
    """Not by `log`, which would read them back at every step."""
    shown = fetch(torch.stack([values[name] for name in _ON_THE_PROGRESS_BAR])).tolist()
    for name, value in zip(_ON_THE_PROGRESS_BAR, shown, strict=True):
        trainer.progress_bar_metrics[f"train/{name}"] = value


class CompiledLayers:
    """`model.compile`: a layer at a time, for any length, so that twelve layers cost what one does.

    Outside a step the model is as it was: its weights keep their names, and evaluation compiles nothing more.
    """

    def __init__(self) -> None:
        self._forwards: dict[nn.Module, Callable[..., Any]] = {}

    @contextmanager
    def in_use(self, model: nn.Module, is_wanted: bool) -> Iterator[None]:
        if is_wanted and not self._forwards:
            backbones = (module for module in model.modules() if isinstance(module, Compilable))
            layers = (layer for backbone in backbones for layer in backbone.repeated_layers())
            self._forwards = {layer: torch.compile(layer.forward, dynamic=True) for layer in layers}
        for layer, forward in self._forwards.items():
            layer.forward = forward
        try:
            yield
        finally:
            for layer in self._forwards:
                del layer.forward

    def __reduce__(self) -> tuple[type, tuple]:
        return CompiledLayers, ()  # a copy of the model has other layers
