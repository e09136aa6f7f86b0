"""The half of the model that scores units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lightning_rationales.backbones import Backbone
from lightning_rationales.errors import require
from lightning_rationales.host import upload_rows
from lightning_rationales.lexical import STEM_LETTERS, query_overlap, unit_texts
from lightning_rationales.masks import as_rows, weigh
from lightning_rationales.players import ClassChange, ClassHead, Player, Weights
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch


@dataclass(kw_only=True)
class ExplainerSettings:
    """What the explainer adds to its backbone's opinion.

    Args:
        position_bias: Add to each logit a learned function of the unit's place in the window.
        priors: Starting weights, in each logit, for a unit's `overlap` with the query, that of its `neighbours`,
            its nearness to the `opening`, and its `length`. The explainer goes on to learn them.
        sentence_weight: With word units, how far each logit is pulled to its sentence's mean, from 0 to 1.
    """

    position_bias: bool = False
    priors: dict[str, float] | None = None
    sentence_weight: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.sentence_weight <= 1, "sentence_weight must be in 0..1.")
        for name in self.priors or ():
            require(name in PRIORS, f"There is no prior called {name!r}. Choose from {', '.join(PRIORS)}.")


# What is known of a unit without a backbone: its overlap with the query, where it stands, and its length.


def overlap(batch: Batch, letters: int | None = STEM_LETTERS) -> Tensor:
    """Each unit's TF-IDF cosine with the query `[batch, units]`."""
    rows = zip(batch.examples, batch.unit_spans, strict=True)
    cosines = [query_overlap(example.query, unit_texts(example, spans), letters) for example, spans in rows]
    return upload_rows(cosines, batch.unit_sizes)


def word_counts(batch: Batch) -> Tensor:
    """In each unit `[batch, units]`; 0 on padding."""
    return upload_rows([spans[:, 1] - spans[:, 0] for spans in batch.unit_spans], batch.unit_sizes)


def _neighbours(batch: Batch) -> Tensor:
    """The overlap of the unit before, plus that of the unit after."""
    padded = pad(overlap(batch), (1, 1))
    return padded[:, :-2] + padded[:, 2:]


def _opening(batch: Batch) -> Tensor:
    """`1 / √place`, however long the document is."""
    return batch.valid.cumsum(-1).float().rsqrt()


def _length(batch: Batch) -> Tensor:
    return word_counts(batch).clamp(min=1).log()


PRIORS: dict[str, Callable[[Batch], Tensor]] = {
    "overlap": overlap,
    "neighbours": _neighbours,
    "opening": _opening,
    "length": _length,
}
PRIORS_OF_RULES = PRIORS | {"overlap": partial(overlap, letters=None)}  # of whole words


class Priors(nn.Module):
    """A learned weighted sum of some of the `PRIORS`, from the given starting weights."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.names = sorted(weights)
        self.weights = nn.Parameter(torch.tensor([float(weights[name]) for name in self.names]))

    def forward(self, batch: Batch) -> Tensor:
        values = torch.stack([PRIORS[name](batch) for name in self.names], dim=-1)
        return (values * self.weights.float()).sum(-1)


class PositionBias(nn.Module):
    """A learned, piecewise linear function of how far through the window a unit lies.

    An encoder that reads in chunks cannot tell a document's opening from its conclusion.
    """

    KNOTS = 6
    GAIN = 8.0  # Adam moves each weight at one pace, and a logit sums far fewer of these than of the head's

    def __init__(self) -> None:
        super().__init__()
        self.heights = nn.Parameter(torch.zeros(self.KNOTS))

    def forward(self, valid: Tensor) -> Tensor:
        return self.GAIN * (self.nearness(valid) * self.heights.float()).sum(-1)

    def nearness(self, valid: Tensor) -> Tensor:
        """Each unit's weight on each knot `[batch, units, KNOTS]`."""
        progress = (valid.cumsum(-1) - 0.5) / valid.sum(-1, keepdim=True)
        knots = torch.arange(self.KNOTS, device=valid.device)
        distances = (progress[..., None] * (self.KNOTS - 1) - knots).abs()
        return (1 - distances).clamp(min=0)


class Explainer(Player):
    """Gives each unit a logit. A subclass writes `setup` and `forward`, and a `Method` supplies it.

    Store each constructor argument under its own name, so that the explainer can be saved.
    """

    #: The size of a unit's features, which a sampler may read.
    feature_size: int = 1
    #: Whether it keeps the usual explainer, as `self.scorer`. If not, that one's settings are refused.
    keeps_scorer: bool = False

    def setup(self, scorer: "LinearExplainer", predictor: Predictor, target: Target) -> None:
        """Build the layers, from the usual explainer and the other players. Called once, before state loading."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits `[rows, units]`, zero on padding, and features `[rows, units, feature_size]`.

        There is a row for each example, or for each rationale of each example.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch).")

    def scale(self, factor: float) -> None:
        """Multiply every logit by `factor`, for a method that solves the weights."""
        raise NotImplementedError(f"{type(self).__name__} must define scale(factor).")

    def carried_over(self, weights: Weights, classes: ClassChange) -> Weights:
        """The earlier explainer may have been the usual one."""
        if self.keeps_scorer and not _of_scorer(weights):
            return {f"scorer.{name}": tensor for name, tensor in weights.items()}
        return weights


class LinearExplainer(Explainer):
    """The usual explainer: a linear head on its backbone's features."""

    def __init__(self, encoder: Backbone, settings: ExplainerSettings, rationales: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.rationales = rationales
        self.sentence_weight = settings.sentence_weight
        self.feature_size = encoder.dense_size or 1
        self.head = (ClassHead if rationales > 1 else nn.Linear)(encoder.unit_size, rationales)
        if encoder.features_are_scores:
            nn.init.ones_(self.head.weight)
        self.position_bias = PositionBias() if settings.position_bias else None
        self.priors = Priors(settings.priors) if settings.priors else None

    def forward(self, batch: Batch, blocks: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """`blocks` are the backbone's `unit_blocks`, if the caller has them already."""
        blocks = blocks or self.encoder.unit_blocks(batch)
        dense = [block for block in blocks if not block.is_sparse] or [batch.valid[..., None]]
        features = torch.cat(dense, dim=-1).to(self.head.weight.dtype)
        with torch.autocast(features.device.type, enabled=False):  # half precision would tie the ranking
            logits = (weigh(blocks, self.head.weight) + self.head.bias).float()  # [batch, units, rationales]
        if self.position_bias is not None:
            logits = logits + self.position_bias(batch.valid)[..., None]
        if self.priors is not None:
            logits = logits + self.priors(batch)[..., None]
        if self.sentence_weight:
            logits = logits.lerp(_sentence_means(logits, batch), self.sentence_weight)
        if self.head.out_features > 1:
            features = features.repeat_interleave(self.head.out_features, dim=0)
        return as_rows(logits * batch.valid[..., None]), features

    def carried_over(self, weights: Weights, classes: ClassChange) -> Weights:
        return _of_scorer(weights) or weights

    # For a method that solves the weights. Less its bias and its priors, a logit is `design @ design_weights`.

    def design(self, batch: Batch, blocks: Sequence[Tensor] | None = None) -> list[Tensor]:
        """Blocks of `[batch, units, size]`: the backbone's features and, with a position bias, the unit's place."""
        places = [] if self.position_bias is None else [self.position_bias.nearness(batch.valid)]
        return [*(blocks or self.encoder.unit_blocks(batch)), *places]

    @property
    def design_size(self) -> int:
        return self.head.in_features + (0 if self.position_bias is None else PositionBias.KNOTS)

    def design_weights(self) -> Tensor:
        """`[design_size, rationales]`."""
        if self.position_bias is None:
            return self.head.weight.T
        heights = PositionBias.GAIN * self.position_bias.heights
        return torch.cat([self.head.weight.T, heights[:, None].expand(-1, self.rationales)])

    @torch.no_grad()
    def assign(self, design_weights: Tensor) -> None:
        """The rationales share one position bias, which gets the mean of theirs."""
        self.head.weight.copy_(design_weights[: self.head.in_features].T)
        if self.position_bias is not None:
            self.position_bias.heights.copy_(design_weights[self.head.in_features :].mean(1) / PositionBias.GAIN)

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        for layer in filter(None, (self.head, self.position_bias, self.priors)):
            for weights in layer.parameters():
                weights.mul_(factor)

    @torch.no_grad()
    def shift(self, amount: float) -> None:
        self.head.bias.add_(amount)


def _of_scorer(weights: Weights) -> Weights:
    return {name.removeprefix("scorer."): tensor for name, tensor in weights.items() if name.startswith("scorer.")}


def _sentence_means(values: Tensor, batch: Batch) -> Tensor:
    """For each unit, the mean of `values` `[batch, units, rationales]` over the real units of its sentence."""
    sentence = batch.sentence[..., None].expand_as(values)
    is_real = batch.valid[..., None].expand_as(values).float()
    sums = torch.zeros_like(values).scatter_add(1, sentence, values * is_real)
    sizes = torch.zeros_like(values).scatter_add(1, sentence, is_real)
    means = sums / sizes.clamp(min=1)
    return means.gather(1, sentence)
