"""The `Convex` method."""

from typing import Any

import torch
from torch import Tensor

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.errors import require
from lightning_rationales.methods.base import Method, Phase, Splits
from lightning_rationales.methods.convex.gold import fit_to_gold
from lightning_rationales.methods.convex.linear import Linear
from lightning_rationales.methods.convex.problems import head_problems
from lightning_rationales.methods.convex.search import fit_head
from lightning_rationales.methods.convex.start import centre_logits, start_from_support
from lightning_rationales.methods.convex.voting import VotingExplainer
from lightning_rationales.objectives import Supervision
from lightning_rationales.records import Batch, Task


class Convex(Method):
    """Solves the linear heads exactly, with their penalties chosen on validation. It is for frozen backbones.

    A linear model of the whole text gives each unit a vote. The explainer starts as a linear estimate of which
    units support their text's answer, and goes on to learn through the sampler and the objective. The predictor's
    head is solved for the selected units, at the start and before each validation.

    Args:
        vote_weight: The starting weight, in a unit's logit, of its support for the whole text's answer. It lets the
            selection carry that answer. None means 2; 0.5 where queries vary; 0 for regression.
        gold_penalty: Under `Supervision`, first solve the explainer's head for the marked rationales, with this L2
            penalty. None leaves them to the training steps, of which a small table has too few.
    """

    needs_explainer = False
    needs_many_steps = False
    shares: Tensor  # of the predictor's blocks of features; zeros until they are chosen
    has_started: Tensor

    def __init__(self, vote_weight: float | None = None, gold_penalty: float | None = None) -> None:
        super().__init__()
        require((vote_weight or 0) >= 0, f"Convex's vote_weight must be 0 or more, got {vote_weight}.")
        require(gold_penalty is None or gold_penalty > 0, f"Convex's gold_penalty must be above 0, got {gold_penalty}.")
        self.vote_weight = vote_weight
        self.gold_penalty = gold_penalty
        self._earlier: dict[str, Linear] = {}

    def new_explainer(self, task: Task, backbone: Backbone) -> VotingExplainer | None:
        if backbone.features_are_scores:
            return None
        return VotingExplainer(_default_vote_weight(task) if self.vote_weight is None else self.vote_weight)

    def setup(self, model: Any) -> None:
        self.register_buffer("shares", torch.zeros(len(model.predictor.encoder.reading_blocks), dtype=torch.float64))
        self.register_buffer("has_started", torch.tensor(False))
        backbones = [player.encoder for player in (model.explainer, model.predictor) if player is not None]
        require(
            not any(weights.requires_grad for backbone in backbones for weights in backbone.parameters()),
            "Convex solves the heads over fixed features, so its backbones must be frozen, as NGrams, Unitwise and "
            "CrossEncoder are. To train this backbone, use --model.method Joint.",
        )
        self._votes = isinstance(model.explainer, VotingExplainer)
        if self._votes:
            encoder = model.explainer.encoder
            require(encoder.unit_size == encoder.reading_size, "Convex needs units and readings of the same features.")

    def phases(self, model: Any) -> list[Phase]:
        return [Phase([], mask="decoded") if model.explainer is None else Phase([model.explainer])]

    def on_init_from(self, model: Any, may_start_afresh: bool) -> None:
        """Without the earlier rows, the heads are all that is left of them: the penalty then pulls towards those."""
        heads = {"predictor": model.predictor.head} | ({"voter": model.explainer.voter} if self._votes else {})
        self._earlier = {} if may_start_afresh else {name: Linear.of(head) for name, head in heads.items()}
        self.has_started.fill_(False)

    def before_training(self, model: Any, splits: Splits) -> None:
        if self.has_started:  # resumed
            return
        if self._votes:
            self._solve_voter(model, splits)
        if self._votes and not self._earlier:
            start_from_support(model.explainer, splits("train", "Scoring the units"))
        is_supervised = any(isinstance(term, Supervision) for term in model.terms)
        if self.gold_penalty and is_supervised and self._votes and model.target.rationales == 1:
            fit_to_gold(model.explainer, splits("train", "Learning from the rationales"), self.gold_penalty)
        if model.explainer is not None:
            centre_logits(model, splits("train", "Scoring the units"))
        self._solve_predictor(model, splits)
        self.has_started.fill_(True)

    def before_validation(self, model: Any, splits: Splits) -> None:
        if model.explainer is not None:
            self._solve_predictor(model, splits)

    def _solve_voter(self, model: Any, splits: Splits) -> None:
        explainer = model.explainer
        (problem,) = head_problems(
            model, explainer.encoder, splits, lambda batch: batch.valid.float(), "Reading the texts"
        )
        solution = fit_head(problem, earlier=self._earlier.get("voter"))
        solution.head.copy_to(explainer.voter)
        expected = explainer.expected(solution.head(problem.blocks)[: problem.training_rows])
        explainer.usual.copy_(expected.mean(0))
        if explainer.encoder.reading_blocks == model.predictor.encoder.reading_blocks:
            # Selections that were made by these votes would flatter the blocks that overfit.
            self.shares.copy_(torch.from_numpy(solution.shares))

    def _solve_predictor(self, model: Any, splits: Splits) -> None:
        def selected(batch: Batch) -> Tensor:
            return model.sampler.decode(model.score_units(batch)).mask.float()

        problems = head_problems(model, model.predictor.encoder, splits, selected, "Reading the selections")
        heads = []
        earlier = self._earlier["predictor"].split(len(problems)) if self._earlier else [None] * len(problems)
        for problem, start in zip(problems, earlier, strict=True):
            solution = fit_head(problem, self.shares.cpu().numpy() if self.shares.any() else None, start)
            self.shares.copy_(torch.from_numpy(solution.shares))
            heads.append(solution.head)
        Linear.side_by_side(heads).copy_to(model.predictor.head)


def _default_vote_weight(task: Task) -> float:
    if task.is_regression:
        return 0.0  # the units that push a number furthest exaggerate it
    return 0.5 if task.queries_vary else 2.0  # a model of the whole text cannot follow a query
