"""The model: a shell that joins the parts, and never asks which ones it holds. It needs no Lightning to predict."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales.backbones import Backbone
from lightning_rationales.host import fetch, may_read, upload
from lightning_rationales.lengths import Length, Offer
from lightning_rationales.masks import Amount
from lightning_rationales.methods import Method
from lightning_rationales.methods.joint import Joint
from lightning_rationales.network import requirements
from lightning_rationales.network.assembly import Backbones
from lightning_rationales.network.attributes import note_as_built
from lightning_rationales.network.objections import add_objections, find_objections
from lightning_rationales.network.predictions import predictions_of
from lightning_rationales.network.settings import Settings, takes_settings
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.players.explainer import PRIORS_OF_RULES, Explainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import target_for
from lightning_rationales.pretrained import DEFAULT_ENCODER
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Batch, Prediction, Selection, Task, UnitScores
from lightning_rationales.samplers import MaskSampler
from lightning_rationales.samplers.gumbel_bernoulli import GumbelBernoulli

_ONLY_FOR_TRAINING = ("objective", "terms", "method")


@takes_settings
class Network(nn.Module):
    """An explainer scores the units, a sampler selects some, and a predictor reads only those.

    Args:
        task: The DataModule's `task`.
        sampler: How units are selected. None means `GumbelBernoulli`.
        objective: The penalty on how much is selected. None means none: Task Only.
        terms: Further losses, such as `Continuity`, `Supervision` and `Agreement`.
        method: Who learns what, and when. None means `Joint`.
        backbone: How text becomes vectors. A list joins several. None means `Transformer`.
        predictor_backbone: The same for the predictor, where it differs from the explainer's.
        length: How much of each text is shown, such as `Threshold` or `UntilSure`. None means `sparsity` or `budget`,
            which otherwise only steer training and the length's own level.
    """

    explainer: Explainer | None

    def __init__(
        self,
        task: Task,
        encoder: str | None = DEFAULT_ENCODER,
        sampler: MaskSampler | None = None,
        objective: SparsityObjective | None = None,
        terms: list[LossTerm] | None = None,
        *,
        method: Method | None = None,
        backbone: Backbone | list[Backbone] | None = None,
        predictor_backbone: Backbone | list[Backbone] | None = None,
        length: Length | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.task = task
        self.settings = Settings(encoder=encoder, **settings)
        self.sampler = GumbelBernoulli() if sampler is None else sampler
        self.length = length
        self.objective = objective
        self.terms = nn.ModuleList(terms)
        self.method = Joint() if method is None else method
        self.target = target_for(task, self.settings)
        explains = self.sampler.needs_explainer
        self.backbones = Backbones.of(backbone, predictor_backbone, explains)
        supplied = self.method.new_explainer(task, self.backbones.main) if explains else None

        requirements.check_explainer(self.method, self.sampler)
        given = [self.sampler, length, objective, *self.terms, self.method, supplied]
        requirements.check_saving([*given, *self.backbones.parts])
        if length is not None:
            length.check(task, self.sampler)
        self.backbones.check(task, self.settings)
        self.backbones.check_explainer(supplied, self.settings, type(self.method).__name__)

        self.explainer, self.predictor = self.backbones.build(task, self.settings, self.target, explains, supplied)
        self.method.setup(self)
        self.sampler.setup(self.explainer.feature_size if self.explainer else 0)
        self.finite = requirements.FiniteWatch()
        note_as_built(self)

    def new_predictor(self) -> Predictor:
        return self.predictor.another()

    def predicting_parts(self) -> nn.Module:
        """The model's modules under their own names, less those that only training needs."""
        return nn.ModuleDict({name: part for name, part in self.named_children() if name not in _ONLY_FOR_TRAINING})

    def featurise(self, batch: Batch) -> Batch:
        """The batch with all that the players' backbones work out from its text alone."""
        for module in () if self.explainer is None else self.explainer.modules():
            if isinstance(module, Backbone):
                batch = module.featurise(batch)
        return self.predictor.encoder.featurise(batch, for_units=False)

    def blank_scores(self, batch: Batch) -> UnitScores:
        """No opinion of any unit, in a row for each rationale of each example."""
        return _blank_scores(batch, self.settings).repeat(self.target.rationales)

    def score_units(
        self, batch: Batch, sparsity: float | None = None, explainer: nn.Module | None = None
    ) -> UnitScores:
        """The scores of the explainer, or of `explainer`, with the budget that the settings, or else `sparsity`, allow.

        There is a row for each rationale of each example.
        """
        amount = Amount(sparsity=sparsity) if sparsity else self.settings
        requirements.check_size(self.sampler, amount, batch.unit_sizes.shape[1], self.training)
        scores = _blank_scores(batch, amount)
        if self.sampler.may_read_gold(self.training):
            scores = replace(scores, gold=batch.gold, has_gold=batch.has_gold)
        explainer = self.explainer if explainer is None else explainer
        if explainer is None:
            if self.sampler.reads_prior:
                scores = replace(scores, logits=PRIORS_OF_RULES[self.sampler.reads_prior](batch))
            return scores.repeat(self.target.rationales)
        logits, features = explainer(batch)
        self.finite.require({"the explainer's scores": logits})
        if not may_read(logits):  # that check comes later, and until then a sampler must not crash
            logits, features = logits.nan_to_num(0.0, 0.0, 0.0), features.nan_to_num(0.0, 0.0, 0.0)
        opinions = len(logits) // len(batch)  # a method's own explainer may have one for all the rationales
        scores = replace(scores.repeat(opinions), logits=logits, features=features)
        return scores.repeat(self.target.rationales // opinions)

    def predict_from(
        self, batch: Batch, mask: Tensor, ranking: Tensor | None = None, player: nn.Module | None = None
    ) -> Tensor:
        """The output of the predictor, or of `player`, under a mask `[batch, units]`: logits, or values in 0..1."""
        ranking = mask.detach() if ranking is None else ranking
        return self.target((player or self.predictor)(batch, mask, ranking, self.sampler.needs_gradient_at_zero))

    def offer(self, batch: Batch, scores: UnitScores) -> Offer:
        """What a `Length` chooses among."""
        words = _sums_by_unit(batch, [np.ones(len(example.words)) for example in batch.examples])
        words = words.astype(int).repeat(self.target.rationales, axis=0)

        def predict(mask: Tensor) -> Tensor:
            return self.predict_from(batch, mask, offer.usual.probs)

        offer = Offer(scores, self.sampler, words, predict, self.target.temperature, self.settings.max_words)
        return offer

    def fit_length(self, batches: Iterator[Batch]) -> None:
        """Show the length the validation batches, if there are any. Every process must call it."""
        if self.length is None:
            return
        first = list(islice(batches, 1))
        if any(gather_objects(bool(first))):
            self.length.fit(map(self._offer_with_gold, chain(first, batches)))
            self.length.is_fitted.fill_(True)

    def _offer_with_gold(self, batch: Batch) -> Offer:
        offer = self.offer(batch, self.score_units(batch))
        gold = _sums_by_unit(batch, [example.word_mask(example.gold) for example in batch.examples])
        gold[[example.gold is None for example in batch.examples]] = np.nan
        offer.gold = gold.repeat(self.target.rationales, axis=0)
        if not self.task.is_regression:
            offer.classes = fetch(batch.targets).ravel()
        if self.task.multilabel:  # only the labels that hold are shown, and have gold
            offer.words[offer.classes == 0] = 0
            offer.gold[offer.classes == 0] = np.nan
        return offer

    def select(self, batch: Batch, scores: UnitScores) -> Selection:
        """The selection of evaluation: the length's, or else the sampler's, within `max_words`."""
        if self.length is None and self.settings.max_words is None:
            return self.sampler.decode(scores)
        offer = self.offer(batch, scores)
        mask = offer.usual.mask if self.length is None else self.length.select(offer)
        return Selection(offer.capped(mask), offer.usual.probs)

    def forward(self, batch: Batch, sparsity: float | None = None) -> tuple[UnitScores, Selection, Tensor]:
        """The scores, the decoded selection as the predictor read it, and the predictor's output.

        A `sparsity` selects exactly that share, whatever the model's own length.
        """
        scores = self.score_units(batch, sparsity)
        selection = self.sampler.decode(scores) if sparsity else self.select(batch, scores)
        readable = self.predictor.encoder.readable(
            batch.repeat(self.target.rationales), selection.mask, selection.probs
        )
        mask = selection.mask.float() * readable
        return scores, Selection(mask, selection.probs), self.predict_from(batch, mask, selection.probs)

    def predict(self, batch: Batch, sparsity: float | None = None) -> list[Prediction]:
        """A prediction for each example, in the coordinates of its original text."""
        _, selection, output = self(batch, sparsity)
        return self.predictions(batch, selection, output)

    def predictions(self, batch: Batch, selection: Selection, output: Tensor) -> list[Prediction]:
        """Those of a `forward` pass, each with the case against it."""
        unit = self.task.reading.unit
        predictions = predictions_of(batch, selection, output, self.target, unit)
        # With several labels, no passage speaks against one: a text that is silent about it looks the same.
        if self.settings.case_against and not self.task.multilabel:
            read = partial(self.predict_from, batch, ranking=selection.probs)
            found = find_objections(batch, selection, output, self.predictor, self.target, read)
            add_objections(predictions, batch, found, self.target, unit)
        return predictions


def _sums_by_unit(batch: Batch, of_words: list[np.ndarray]) -> np.ndarray:
    """`[batch, units]`, from a number for each word of each example."""
    sums = np.zeros(batch.unit_sizes.shape)
    for row, values, spans in zip(sums, of_words, batch.unit_spans, strict=True):
        so_far = np.append(0, values.cumsum())
        row[: len(spans)] = so_far[spans[:, 1]] - so_far[spans[:, 0]]
    return sums


def _blank_scores(batch: Batch, amount: Amount) -> UnitScores:
    logits = torch.zeros_like(batch.valid, dtype=torch.float32)
    counts = upload((fetch(batch.unit_sizes) > 0).sum(-1), logits.device)
    share, budget = amount.share_and_budget(counts)
    return UnitScores(logits, batch.valid, logits.new_zeros(*logits.shape, 0), share, budget, batch.seeds)
