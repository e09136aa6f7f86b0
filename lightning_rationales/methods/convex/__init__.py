"""Linear heads over fixed features, solved exactly rather than trained."""

import torch
from torch import Tensor

from lightning_rationales.backbones import Backbone
from lightning_rationales.errors import require
from lightning_rationales.methods import Method, Phase, Players, Splits
from lightning_rationales.methods.convex.readings import read_under, solved_head
from lightning_rationales.methods.convex.scorer import centre_logits, fit_to_gold, start_from_support
from lightning_rationales.methods.convex.voting import VotingExplainer
from lightning_rationales.objectives.supervision import Supervision
from lightning_rationales.players.explainer import LinearExplainer
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, Task
from lightning_rationales.samplers.gumbel_bernoulli import GumbelBernoulli
from lightning_rationales.solvers.linear import Linear


class Convex(Method):
    """Solves the linear heads to convergence, with their penalties chosen on validation. It is for frozen backbones.

    A linear model of the whole text gives each unit a vote, and a unit's score is how strongly it speaks for any
    answer. Where the model has an objective, a term or a sampler of its own choice, the explainer goes on to learn
    through them. Otherwise there are no training steps.

    Args:
        vote_weight: The starting weight of the votes in a unit's logit. None means 2, and 0.5 where queries vary.
        gold_penalty: Under `Supervision`, solve the explainer's head for the marked rationales, with this L2
            penalty. None leaves them to the training steps, of which a small table has too few.
        backs_answer: Score a unit by its support for the answer that the whole text gets. The rationale is then a
            justification that is made afterwards. For regression, a `vote_weight` of None then means 0.
    """

    needs_explainer = False
    needs_many_steps = False
    most_rows, most_labels = 2_000_000, 1000
    shares: Tensor  # of the predictor's blocks of features; zeros until they are chosen
    has_started: Tensor

    def __init__(
        self, vote_weight: float | None = None, gold_penalty: float | None = None, backs_answer: bool = False
    ) -> None:
        super().__init__()
        require((vote_weight or 0) >= 0, f"Convex's vote_weight must be 0 or more, got {vote_weight}.")
        require(gold_penalty is None or gold_penalty > 0, f"Convex's gold_penalty must be above 0, got {gold_penalty}.")
        self.vote_weight = vote_weight
        self.gold_penalty = gold_penalty
        self.backs_answer = backs_answer
        self._earlier: dict[str, Linear] = {}

    def new_explainer(self, task: Task, backbone: Backbone) -> VotingExplainer | None:
        if backbone.features_are_scores:
            return None
        weight = self._default_vote_weight(task) if self.vote_weight is None else self.vote_weight
        return VotingExplainer(weight, self.backs_answer)

    def _default_vote_weight(self, task: Task) -> float:
        if task.is_regression and self.backs_answer:
            return 0.0  # the units that push a number furthest exaggerate it
        return 0.5 if task.queries_vary else 2.0  # a model of the whole text cannot follow a query

    def setup(self, model: Players) -> None:
        self.register_buffer("shares", torch.zeros(len(model.predictor.encoder.reading_blocks), dtype=torch.float64))
        self.register_buffer("has_started", torch.tensor(False))
        scorer = _scorer(model)
        backbones = [player.encoder for player in (scorer, model.predictor) if player is not None]
        require(
            not any(weights.requires_grad for backbone in backbones for weights in backbone.parameters()),
            "Convex solves the heads over fixed features, so its backbones must be frozen, as NGrams, Unitwise and "
            "CrossEncoder are. To train this backbone, use --model.method Joint.",
        )
        if isinstance(model.explainer, VotingExplainer):
            encoder = model.explainer.encoder
            require(encoder.unit_size == encoder.reading_size, "Convex needs units and readings of the same features.")
        self._solves_gold = bool(self.gold_penalty) and any(isinstance(term, Supervision) for term in model.terms)
        unsolved = [term for term in model.terms if not (self._solves_gold and isinstance(term, Supervision))]
        has_lesson = model.objective is not None or bool(unsolved) or type(model.sampler) is not GumbelBernoulli
        needs_scorer = self.backs_answer or self.vote_weight == 0
        self.takes_steps = model.explainer is not None and (has_lesson or needs_scorer)

    def phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer]) if model.explainer and self.takes_steps else Phase([], mask="decoded")]

    def on_init_from(self, model: Players, may_start_afresh: bool) -> None:  # type: ignore[override]
        heads = {"predictor": model.predictor.head}
        if isinstance(model.explainer, VotingExplainer):
            heads["voter"] = model.explainer.voter
        self._earlier = {} if may_start_afresh else {name: Linear.of(head) for name, head in heads.items()}
        self.has_started.fill_(False)

    def before_training(self, model: Players, splits: Splits) -> None:
        if self.has_started:  # resumed
            return
        explainer, scorer = model.explainer, _scorer(model)
        if isinstance(explainer, VotingExplainer):
            self._solve_voter(model, explainer, splits)
            if self.takes_steps and not self._earlier:
                start_from_support(explainer, splits("train", "Scoring the units"))
            elif not self._earlier:
                explainer.scorer.assign(torch.zeros_like(explainer.scorer.design_weights()))
        if explainer is not None and scorer is not None:
            if self.gold_penalty and self._solves_gold:
                fit_to_gold(explainer, scorer, splits("train", "Learning from the rationales"), self.gold_penalty)
            centre_logits(scorer, model.score_units, splits("train", "Scoring the units"))
        if isinstance(explainer, VotingExplainer) and self._voter_can_predict(model, explainer):
            model.predictor.head.load_state_dict(explainer.voter.state_dict())
        else:
            self._solve_predictor(model, splits)
        self.has_started.fill_(True)

    def before_validation(self, model: Players, splits: Splits) -> None:
        if self.takes_steps:
            self._solve_predictor(model, splits)

    def _voter_can_predict(self, model: Players, explainer: VotingExplainer) -> bool:
        """Whether the selection is of the votes alone, and shows every class its due.

        A second head would then gain nothing. It would learn from votes that were fitted to the training labels.
        """
        by_votes = not (self.takes_steps or self._solves_gold or model.task.queries_vary)
        has_classes = not (model.task.multilabel or model.task.is_regression)
        is_even = not model.target.has_rare_class  # whose leeway is set on the selections
        return by_votes and has_classes and is_even and explainer.encoder is model.predictor.encoder

    def _solve_voter(self, model: Players, explainer: VotingExplainer, splits: Splits) -> None:
        earlier = self._earlier.get("voter")
        training, validation = (
            read_under(explainer.encoder, model.target, _whole_text, splits(split, "Reading the texts"), earlier)
            for split in ("train", "val")
        )
        head, shares = solved_head(model.target, training, validation, earlier)
        head.copy_to(explainer.voter)
        outputs = torch.cat(gather_items(head(rows.blocks) for rows in training[0]))
        explainer.usual.copy_(model.target.expected(outputs).mean(0))
        if explainer.encoder.reading_blocks == model.predictor.encoder.reading_blocks:
            # Selections that were made by these votes would flatter the blocks that overfit.
            self.shares.copy_(shares)

    def _solve_predictor(self, model: Players, splits: Splits) -> None:
        def selected(batch: Batch) -> list[Tensor]:
            offer = model.offer(batch, model.score_units(batch))
            masks = [offer.capped(offer.usual.mask)] if model.length is None else model.length.selections(offer)
            rows = batch.repeat(model.target.rationales)
            return [mask * model.predictor.encoder.readable(rows, mask, offer.usual.probs) for mask in masks]

        if model.length is not None and not model.length.asks_predictor:
            model.fit_length(splits("val", "Setting the length"))
        earlier, encoder, target = self._earlier.get("predictor"), model.predictor.encoder, model.target
        training, validation = (
            read_under(encoder, target, selected, splits(split, "Reading the selections"), earlier, target.rationales)
            for split in ("train", "val")
        )
        chosen = self.shares.cpu().numpy() if self.shares.any() else None
        head, shares = solved_head(target, training, validation, earlier, chosen)
        self.shares.copy_(shares)
        head.copy_to(model.predictor.head)


def _whole_text(batch: Batch) -> list[Tensor]:
    return [batch.valid.float()]


def _scorer(model: Players) -> LinearExplainer | None:
    """The explainer's linear part. A rule has none."""
    explainer = model.explainer.scorer if isinstance(model.explainer, VotingExplainer) else model.explainer
    return explainer if isinstance(explainer, LinearExplainer) else None
