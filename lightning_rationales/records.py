"""The records that pass between the layers, from a document to its prediction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeGuard

import numpy as np

from lightning_rationales.errors import require

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Span = tuple[int, int]  # in words unless it says otherwise; the end is exclusive
Label = str | float | tuple[str, ...]  # a class, a number, or the labels of a multilabel task
Unit = Literal["sentence", "word"]
WindowKind = Literal["head", "tfidf", "whole"]

# What `Batch.unit` holds for the pieces that belong to no unit.
ALWAYS_READ = -1
PADDING = -2


def is_multilabel(label: object) -> TypeGuard[tuple[str, ...]]:
    """For code that has a label, but not its `Task`."""
    return isinstance(label, tuple)


def classes_in(label: Any) -> tuple[str, ...]:
    """The classes that a label names: none for a number."""
    if is_multilabel(label):
        return label
    return (label,) if isinstance(label, str) else ()


@dataclass
class Annotation:
    """The right answer for one example. Spans count from the start of each document."""

    id: str | int
    label: Label | None
    spans: dict[str, list[Span]] | None
    sentence_spans: dict[str, list[Span]] = field(default_factory=dict)


@dataclass
class Example:
    """A whole original text with its label and gold spans, whatever part the model reads."""

    id: str | int
    text: str
    words: np.ndarray  # [words, 2]: character spans
    sentences: np.ndarray  # [sentences, 2]: word spans
    query: str = ""
    label: Label | None = None
    gold: list[Span] | None = None  # None: not annotated. Empty: annotated, and nothing marked
    documents: dict[str, Span] = field(default_factory=dict)  # the files that make up `text`
    original: Original | None = None  # only in a batch, where the phrases of `ignore` are taken out of the text

    def __post_init__(self) -> None:
        self.documents = self.documents or {str(self.id): (0, len(self.words))}

    @property
    def whole(self) -> Example:
        """With its ignored phrases: the example that a prediction's offsets count in."""
        return self if self.original is None else self.original.example

    def word_texts(self, start: int = 0, end: int | None = None) -> list[str]:
        return [self.text[first:last] for first, last in self.words[start:end].tolist()]

    def characters(self, span: Span) -> Span:
        """The character span of a word span that is not empty."""
        return int(self.words[span[0], 0]), int(self.words[span[1] - 1, 1])

    def word_mask(self, spans: Iterable[Span] | None) -> np.ndarray:
        mask = np.zeros(len(self.words), dtype=bool)
        for start, end in spans or ():
            mask[start:end] = True
        return mask

    def by_document(self, spans: Sequence[Span]) -> dict[str, list[Span]]:
        """Spans of `text` as spans of the documents that it joins. Empty spans are kept."""
        return {
            docid: [
                (max(start, first) - first, min(end, last) - first)
                for start, end in spans
                if (start < last and end > first) or first <= start == end <= last
            ]
            for docid, (first, last) in self.documents.items()
        }

    def annotation(self) -> Annotation:
        return Annotation(self.id, self.label, None if self.gold is None else self.by_document(self.gold))


@dataclass
class Original:
    """The way back to an example, from the one that lacks its ignored phrases."""

    example: Example
    kept: np.ndarray  # the places of the words that are left

    def spans(self, spans: Iterable[Span]) -> list[Span]:
        """They part around an ignored phrase, which was not read."""
        stretches = (self.kept[start:end] for start, end in spans)
        runs = (run for words in stretches for run in np.split(words, np.flatnonzero(np.diff(words) > 1) + 1))
        return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]

    def window(self, window: Span) -> Span:
        """It takes in the ignored phrases at the text's ends."""
        first, last = window
        start = int(self.kept[first]) if first else 0
        return start, int(self.kept[last]) if last < len(self.kept) else len(self.example.words)

    def scores(self, word_scores: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(self.example.words))
        scores[self.kept] = word_scores[: len(self.kept)]
        return scores


@dataclass(frozen=True)
class Reading:
    """How a document becomes the model's input. The DataModules document each setting."""

    unit: Unit = "sentence"
    window: WindowKind = "whole"
    max_sentences: int | None = None
    max_length: int = 512
    chunk_length: int | None = None
    language: str = "en"
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class Task:
    """What a model must know about its data. Take it from a DataModule's `task`."""

    labels: tuple[str, ...]  # empty for regression
    label_counts: tuple[int, ...] = ()
    target_range: tuple[float, float] = (0.0, 1.0)  # of the training targets, less any wild ones
    constant: Label | None = None  # the training set's majority label or mean target
    balance_classes: bool = False  # whether to weight classes and monitor macro F1 unless told otherwise
    has_queries: bool = False
    default_query: str | None = ""  # for a text given without one; None when each needs its own
    gold_splits: tuple[str, ...] = ()
    reading: Reading = Reading()
    multilabel: bool = False  # whether an example has any number of the labels, as a sorted tuple
    log_above: float | None = None  # targets with a long tail are learned as `asinh(target / log_above)`

    @property
    def is_regression(self) -> bool:
        return not self.labels

    @property
    def queries_vary(self) -> bool:
        """Whether a query says anything of its example. One that every example has does not."""
        return self.has_queries and not self.default_query

    @property
    def monitor(self) -> str:
        """The validation score that chooses checkpoints by default. It never looks at gold."""
        if self.is_regression:  # on a long tail, the squared error is that of a few rows
            return "val/loss" if self.log_above else "val/mse"
        if self.multilabel:
            return "val/task_f1_micro"
        return "val/task_f1_macro" if self.balance_classes else "val/task_f1"

    def on_scale_of(self, other: Task) -> Task:
        return replace(self, target_range=other.target_range, constant=other.constant, log_above=other.log_above)

    def after(self, earlier: Task) -> Task:
        """This task for a model that goes on from one of `earlier`, whose weights must keep their meaning."""
        require(
            (self.is_regression, self.multilabel) == (earlier.is_regression, earlier.multilabel),
            "The earlier model and this data differ in their task_type: one class, a number, or several labels.",
        )
        task = self
        if earlier.queries_vary and self.has_queries:  # a few rows may happen to share theirs
            task = replace(task, default_query=earlier.default_query)
        if self.is_regression:
            ends = (*self.target_range, *earlier.target_range)
            return replace(task.on_scale_of(earlier), target_range=(min(ends), max(ends)))
        counts = dict.fromkeys(earlier.labels, 0) | dict(zip(self.labels, self.label_counts, strict=True))
        labels = self.labels if len(self.labels) == len(counts) else tuple(counts)
        return replace(task, labels=labels, label_counts=tuple(counts[label] for label in labels))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Task:
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
        reading = saved["reading"] | {"ignore": tuple(saved["reading"].get("ignore", ()))}
        return cls(**{**values, "reading": Reading(**reading)})


class _Tensors:
    """A dataclass whose tensor fields are transformed together."""

    def _apply(self: Any, transform: Callable[[Tensor], Tensor]) -> Any:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return replace(self, **{k: transform(v) for k, v in values.items() if hasattr(v, "device")})

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return self._apply(lambda tensor: tensor.to(device, non_blocking=non_blocking))


@dataclass
class Batch(_Tensors):
    """Encoded examples, padded to the longest. A row is `query, document` with the special tokens."""

    pieces: Tensor  # [batch, length]: vocabulary ids; longer than the encoder's limit under `whole`
    segments: Tensor  # [batch, length]: token type ids
    unit: Tensor  # [batch, length]: each piece's unit, ALWAYS_READ or PADDING
    chunks: Tensor  # [chunks, chunk length]: the explainer's inputs, as places in flat `pieces`; -1 pads
    unit_sizes: Tensor  # [batch, units]: pieces in each unit; 0 on padding
    sentence: Tensor  # [batch, units]: each unit's sentence, counted from the window's first
    gold: Tensor  # [batch, units], bool
    has_gold: Tensor  # [batch], bool
    targets: Tensor  # [batch]: class indices or regression targets; `[batch, labels]` of 0 and 1 for multilabel
    seeds: Tensor  # [batch]
    examples: list[Example]
    unit_spans: list[np.ndarray]  # for each example, [units, 2]: word spans
    indices: list[int]  # each example's place in its split
    is_filler: bool = False  # a repeat that keeps a rank in step with the others, and is not scored
    features: dict[str, list[Any]] = field(default_factory=dict)  # by `Backbone.featurise`: an item for each example

    def __len__(self) -> int:
        return len(self.examples)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """From the host it never blocks, and the host keeps its copy."""
        from lightning_rationales.host import upload

        return self._apply(lambda tensor: upload(tensor, device) if tensor.is_cpu else tensor.to(device))

    def pin_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.pin_memory())

    @property
    def valid(self) -> Tensor:
        """`[batch, units]`, bool; False on padding."""
        return self.unit_sizes > 0

    def gates(self, mask: Tensor) -> Tensor:
        """Each piece's gate `[batch, length]`: its unit's in `mask`, 1 if it is always read, 0 on padding."""
        of_unit = mask.gather(1, self.unit.clamp(min=0))
        return of_unit.where(self.unit >= 0, (self.unit == ALWAYS_READ).to(mask.dtype))

    def unit_means(self, states: Tensor) -> Tensor:
        """From each piece's state `[batch, length, size]`, each unit's mean `[batch, units, size]`."""
        owners = self.unit.clamp(min=0)[..., None].expand_as(states)
        in_units = states * (self.unit >= 0)[..., None]
        sums = states.new_zeros(*self.unit_sizes.shape, states.shape[-1]).scatter_add(1, owners, in_units)
        return sums / self.unit_sizes.clamp(min=1)[..., None]

    def repeat(self, times: int) -> Batch:
        """Each example `times` times over, the copies next to each other."""
        if times == 1:
            return self
        from lightning_rationales.host import fetch, repeat_rows, upload

        copies = self._apply(lambda tensor: repeat_rows(tensor, times))
        chunks, length = fetch(copies.chunks), self.pieces.shape[1]
        copy_number = np.arange(len(chunks))[:, None] % times
        rows = chunks // length * times + copy_number
        copies.chunks = upload(np.where(chunks >= 0, rows * length + chunks % length, -1), self.chunks.device)
        for name in ("examples", "unit_spans", "indices"):
            setattr(copies, name, [item for item in getattr(self, name) for _ in range(times)])
        copies.features = {key: [item for item in items for _ in range(times)] for key, items in self.features.items()}
        return copies


@dataclass
class UnitScores(_Tensors):
    """The explainer's opinion of each unit, and how many of them to keep."""

    logits: Tensor  # [batch, units], float32
    valid: Tensor  # [batch, units], bool; False on padding
    features: Tensor  # [batch, units, size], for samplers with heads of their own
    sparsity: Tensor  # [batch]: π
    budget: Tensor  # [batch]: how many units to keep
    seeds: Tensor  # [batch]: a stable hash of each example, for choices that must not depend on the batch
    gold: Tensor | None = None  # [batch, units], bool; only when the sampler's `reads_gold` allows
    has_gold: Tensor | None = None  # [batch], bool; likewise

    def mean(self, values: Tensor) -> Tensor:
        """The float32 mean of `values` `[batch, units]` over each row's real units."""
        return values.float().masked_fill(~self.valid, 0).sum(-1) / self.valid.sum(-1).clamp(min=1)

    def repeat(self, times: int) -> UnitScores:
        """Each row `times` times over, the copies next to each other."""
        return self if times == 1 else self._apply(lambda tensor: tensor.repeat_interleave(times, dim=0))

    def row(self, index: int) -> UnitScores:
        """One example as a batch of its own, without padding."""
        units = max(int(self.valid[index].sum()), 1)
        return self._apply(lambda t: t[index : index + 1, :units] if t.ndim > 1 else t[index : index + 1])


@dataclass
class Selection:
    """A sampler's choice of units."""

    mask: Tensor  # [batch, units] in 0..1: what the predictor reads
    probs: Tensor  # [batch, units]: keep probabilities or marginals; when decoding, the units' ranking
    log_prob: Tensor | None = None  # [batch], for score-function estimators
    loss: Tensor | None = None  # [batch]: a loss of the sampler's own, such as on gold


@dataclass
class Step:
    """One training step, as a `LossTerm` or a `Phase` sees it."""

    scores: UnitScores
    selection: Selection
    gold: Tensor  # [batch, units], bool
    has_gold: Tensor  # [batch], bool
    output: Tensor  # [batch, classes] of logits, or [batch] in 0..1 for regression
    predict: Callable[..., Tensor]  # (mask) or (mask, player): the predictor's output, or that player's
    task_loss: Callable[[Tensor], Tensor]  # [batch]: the task loss of an output
    batch: Batch  # with a row for each mask
    divergence: Callable[[Tensor, Tensor], Tensor]  # [batch]: from a reference output to another


@dataclass
class Rationale:
    """What was selected in one document, in that document's words."""

    spans: list[Span] | None = None
    word_scores: np.ndarray | None = None
    sentence_scores: np.ndarray | None = None
    window: Span | None = None  # the words that the explainer read
    length: int | None = None


@dataclass
class Erasure:
    """Class probabilities without a rationale, and from it alone."""

    without: dict[str, float] | None = None
    alone: dict[str, float] | None = None


@dataclass
class Objection:
    """A passage that was left out, and the other answer that the predictor gives for it alone."""

    label: Label
    confidence: float | None  # a number has none
    spans: list[Span]  # over the example's whole text
    strength: float  # how far all that was left out outweighs the rationale


@dataclass
class Prediction:
    """A model's answer for one example: one line of an ERASER results file."""

    id: str | int
    rationales: dict[str, Rationale]
    label: Label | None = None
    scores: dict[str, float] | None = None
    erasure: Erasure = field(default_factory=Erasure)
    erasure_at: dict[float, Erasure] = field(default_factory=dict)  # by share of top-ranked units
    sampled_shares: list[float] | None = None  # the share of units kept by each of several samples
    by_label: dict[str, Rationale] = field(default_factory=dict)  # multilabel: each one's, over the whole text
    against: Objection | None = None
    contested: bool | None = None  # whether that is strong enough to warn of; None if none was looked for
    holds: bool | None = None  # under `fit_explainer`: whether the rationale alone gets the same answer

    def spans_in(self, example: Example) -> list[Span]:
        """The selected spans, counted over the example's whole text."""
        return [
            (start + example.documents[docid][0], end + example.documents[docid][0])
            for docid, rationale in self.rationales.items()
            for start, end in rationale.spans or ()
        ]

    def window_in(self, example: Example) -> Span:
        """The words that the explainer read, counted over the example's whole text."""
        edges = [
            edge + example.documents[docid][0]
            for docid, rationale in self.rationales.items()
            for edge in rationale.window or ()
        ]
        return min(edges, default=0), max(edges, default=0)
