"""The losses of one of a method's phases."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.errors import require
from lightning_rationales.host import detached, without_waiting
from lightning_rationales.methods.base import Losses, Phase, evaluating
from lightning_rationales.network.network import Network
from lightning_rationales.records import Batch, Selection, Step, UnitScores


def teaches_explainer(model: Network, phase: Phase) -> bool:
    explainer = model.explainer if phase.explainer is None else phase.explainer
    return any(learner is explainer for learner in phase.learners)


def learning_weights(model: Network, phase: Phase) -> list[nn.Parameter]:
    helpers = [model.sampler, model.objective, model.terms] if teaches_explainer(model, phase) else []
    learners = nn.ModuleList(part for part in (*phase.learners, *helpers) if part is not None)
    return [weights for weights in learners.parameters() if weights.requires_grad]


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
    if teaches_explainer(model, phase):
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
    learns = teaches_explainer(model, phase)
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
