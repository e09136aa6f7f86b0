"""Faithful rationales without rationale supervision (Glockner et al. 2020)."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rationales.backbones import Backbone
from lightning_rationales.errors import require
from lightning_rationales.masks import softmax_over
from lightning_rationales.methods import Losses, Method, Phase, Players, explainer_of
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Step, Task

_CANDIDATES_AT_ONCE = 64


class BestSentence(Method):
    """The predictor reads each unit alone with the query, and the query alone. Its most confident reading wins.

    The query alone is a candidate only where queries vary: a constant reading would win every example.
    With logits z and confidence `c = max z`, the loss is `Σ_j softmax(c / τw)_j · loss(z_j / τl)`.

    Args:
        weight_temperature: τw.
        logit_temperature: τl.
    """

    def __init__(self, weight_temperature: float = 0.1, logit_temperature: float = 0.1) -> None:
        super().__init__()
        require(min(weight_temperature, logit_temperature) > 0, "BestSentence's temperatures must be above 0.")
        self.weight_temperature = weight_temperature
        self.logit_temperature = logit_temperature

    def new_explainer(self, task: Task, backbone: Backbone) -> Explainer:
        require(
            not (task.is_regression or task.multilabel),
            "BestSentence ranks units by the predictor's confidence in one class, and this task has none to choose. "
            "On Beer, set data.binarize to true.",
        )
        return ConfidenceExplainer(query_competes=task.queries_vary)

    def phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer, model.predictor], partial(self.losses, model), "decoded")]

    def losses(self, model: Players, step: Step) -> Losses:
        of_units, of_query = step.scores.features.chunk(2, dim=-1)
        logits = torch.cat([of_query[:, :1], of_units], dim=1)
        is_candidate = pad(step.scores.valid, (1, 0), value=explainer_of(model, ConfidenceExplainer).query_competes)
        weights = softmax_over(logits.amax(-1) / self.weight_temperature, is_candidate)
        targets = step.batch.targets.repeat_interleave(logits.shape[1])
        losses = model.target.loss(logits.flatten(0, 1) / self.logit_temperature, targets)
        return {"task": (weights * losses.view_as(weights)).sum(1)}


class ConfidenceExplainer(Explainer):
    """A unit's logit is how much more confident the reader is with it than with the query alone.

    If the query does not compete, the logit is measured from 1 below the least confident reading, so a unit wins.
    Its features are the class logits of those two readings.
    """

    def __init__(self, query_competes: bool) -> None:
        super().__init__()
        self.query_competes = query_competes

    def setup(self, scorer: LinearExplainer, predictor: Predictor, target: Target) -> None:
        self.reader = predictor
        self.feature_size = 2 * target.size

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        units = torch.arange(batch.valid.shape[1], device=batch.valid.device)
        readings = []
        for candidates in pad(units, (1, 0), value=-1).split(_CANDIDATES_AT_ONCE):
            masks = ((candidates[:, None] == units) & batch.valid[:, None]).flatten(0, 1).float()
            readings.append(self.reader(batch, masks, masks).unflatten(0, (len(batch), -1)))
        of_query, of_units = torch.cat(readings, dim=1).tensor_split([1], dim=1)
        confidence = of_units.amax(-1)
        least = confidence.masked_fill(~batch.valid, torch.inf).amin(1, keepdim=True)
        gains = confidence - (of_query.amax(-1) if self.query_competes else least - 1)
        return gains * batch.valid, torch.cat([of_units, of_query.expand_as(of_units)], dim=-1)
