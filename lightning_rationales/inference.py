"""Using a trained model on new text."""

import copy
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from lightning_rationales.data.batching import collate, evaluation_batches
from lightning_rationales.data.encoding import Encoded, encode
from lightning_rationales.data.text import segment
from lightning_rationales.data.vocabulary import MUCH_UNKNOWN, Vocabulary
from lightning_rationales.errors import InputError, require
from lightning_rationales.masks import Amount
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.models.description import Description
from lightning_rationales.models.export import DESCRIPTION, TOKENIZER, WEIGHTS, read_export, write_export
from lightning_rationales.models.rationalizer import Rationalizer
from lightning_rationales.records import Example, Label, Prediction
from lightning_rationales.reports.html import explanation_html
from lightning_rationales.reports.passages import Passage

log = logging.getLogger(__name__)

# Texts are sorted by length within a pool of this size, and nothing outside it is in memory.
_POOL_TEXTS, _POOL_PIECES = 512, 200_000
_SHOWN_IN_A_NOTEBOOK = 50
_UNKNOWN = "{:.0%} of the text's pieces are unknown to the encoder, so the answer may mean little."


@dataclass(frozen=True)
class TextSpan:
    """Selected characters: `explanation.text[start:end] == text`. `score` is the explainer's ranking."""

    start: int
    end: int
    text: str
    score: float


@dataclass
class Explanation:
    """A prediction, and exactly the parts of the text that it was made from."""

    text: str = field(repr=False)
    query: str = field(repr=False)
    label: Label | None  # a class, a number for regression, or None: the text has no words, or the model abstains
    scores: dict[str, float]  # each class's probability; empty for regression
    spans: list[TextSpan]
    window: tuple[int, int]  # the characters that the explainer read
    note: str | None = None  # says so if the text was empty or partly unread, or why the model abstains

    @property
    def confidence(self) -> float | None:
        """The probability of the likeliest class, calibrated on the validation rows. Regression has none."""
        return confidence_of(self.label, self.scores)

    @property
    def abstained(self) -> bool:
        return self.label is None and bool(self.scores)

    def passage(self) -> Passage:
        return Passage(self.text, [(span.start, span.end) for span in self.spans], [], self.window)

    def _repr_html_(self) -> str:
        return explanation_html(self.passage(), self.query, self.label, self.scores, self.note)


class Explanations(list[Explanation]):
    """A list that shows itself in a notebook."""

    def _repr_html_(self) -> str:
        more = f"<p>And {len(self) - _SHOWN_IN_A_NOTEBOOK:,} more.</p>" if len(self) > _SHOWN_IN_A_NOTEBOOK else ""
        return "".join(item._repr_html_() for item in self[:_SHOWN_IN_A_NOTEBOOK]) + more


class TrainedModel:
    """What `fit` and `load` return."""

    def __init__(self, model: Rationalizer, vocabulary: Vocabulary, description: Description | None = None) -> None:
        self._model, self._vocabulary, self._task = model, vocabulary, model.task
        self._description = description or model.description()
        self._has_warned = False

    def save(self, folder: str | Path) -> None:
        """Write the model for `load`, into a folder that is new, empty, or holds an earlier model alone."""
        folder = Path(folder).expanduser()
        require(folder.is_dir() or not folder.exists(), f"Cannot save the model as {folder}: it is a file.")
        others = sorted({path.name for path in folder.glob("*")} - {DESCRIPTION, WEIGHTS, TOKENIZER})
        require(not others, f"{folder} holds other files, such as {''.join(others[:1])}. Save to a new folder.")
        write_export(self._model, self._vocabulary.tokenizer, self._description, folder.resolve())

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes, or nothing for regression."""
        return self._task.labels

    @property
    def scores(self) -> dict[str, float]:
        """Those of the run that made it, as in `metrics.json`. Empty if it was stored without them."""
        return dict(self._description.get("scores", {}))

    @property
    def findings(self) -> list[dict[str, str]] | None:
        """That run's, each a `kind` and a `message` that quotes no document. None if it was never checked."""
        return copy.deepcopy(self._description.get("findings"))

    def explain(
        self,
        texts: str | Iterable[str],
        queries: str | Iterable[str | None] | None = None,
        sparsity: float | None = None,
        *,
        min_confidence: float | None = None,
        batch_size: int = 32,
        progress: bool = False,
    ) -> Explanations:
        """An explanation for each text, in order. See `stream` for the arguments."""
        return Explanations(
            self.stream(
                texts, queries, sparsity, min_confidence=min_confidence, batch_size=batch_size, progress=progress
            )
        )

    def stream(
        self,
        texts: str | Iterable[str],
        queries: str | Iterable[str | None] | None = None,
        sparsity: float | None = None,
        *,
        min_confidence: float | None = None,
        batch_size: int = 32,
        progress: bool = False,
    ) -> Iterator[Explanation]:
        """Like `explain`, but lazily, in memory that does not grow with the number of texts.

        Args:
            texts: The texts, or one text.
            queries: One query for all the texts, or one for each, for a model trained with queries.
            sparsity: The share of the units to select, in place of the one used in training.
            min_confidence: Abstain below this confidence: the label is then None, and the note says why.
            batch_size: The most texts in one pass.
            progress: Show a progress bar.
        """
        if sparsity is not None:
            Amount(sparsity=sparsity)  # refuses a bad one
        require(batch_size >= 1, f"batch_size must be 1 or more, got {batch_size}.")
        if min_confidence is not None:
            require(0 <= min_confidence <= 1, f"min_confidence is a probability, in 0..1; got {min_confidence}.")
            require(self.labels, "min_confidence needs classes: a regression model gives no confidence.")
        for item in self._stream([texts] if isinstance(texts, str) else texts, queries, sparsity, batch_size, progress):
            yield _abstaining(item, min_confidence or 0)

    def _stream(
        self,
        texts: Iterable[str],
        queries: str | Iterable[str | None] | None,
        sparsity: float | None,
        batch_size: int,
        progress: bool,
    ) -> Iterator[Explanation]:
        pool: list[Encoded | Explanation] = []
        pieces = 0
        pairs = _paired(tqdm(texts, "Explaining", unit=" texts", disable=not progress, leave=False), queries)
        for number, (text, query) in enumerate(pairs, start=1):
            pool.append(item := self._prepare(text, query, f"Text {number}"))
            pieces += len(item) if isinstance(item, Encoded) else 0
            if len(pool) >= _POOL_TEXTS or pieces >= _POOL_PIECES:
                yield from self._explain_pool(pool, sparsity, batch_size)
                pool, pieces = [], 0
        yield from self._explain_pool(pool, sparsity, batch_size)

    def _prepare(self, text: Any, query: str | None, place: str) -> Encoded | Explanation:
        text = "" if text is None or text != text else text  # a data frame's blank cell is NaN
        require(isinstance(text, str), f"{place} is not a string, but {type(text).__name__}.")
        segmented = segment(text, self._task.reading.language, place)
        query = query.strip() if isinstance(query, str) else ""
        if not len(segmented[1]):
            return Explanation(text, query, None, {}, [], (0, len(text)), "The text is empty: there is no prediction.")
        require(self._task.has_queries or not query, f"{place} has a query, but this model was trained without any.")
        if not query and self._task.default_query is None:
            raise InputError(f"{place} has no query, and this model was trained with one for every text.")
        example = Example(place, *segmented, query or self._task.default_query or "")
        return encode(example, self._vocabulary, self._task.reading)

    def _explain_pool(self, pool: list[Any], sparsity: float | None, batch_size: int) -> list[Explanation]:
        waiting = [index for index, item in enumerate(pool) if isinstance(item, Encoded)]
        for members in evaluation_batches(np.array([len(pool[index]) for index in waiting]), batch_size):
            indices = [waiting[member] for member in members]
            batch = collate([pool[index] for index in indices], self.labels, indices).to(self._model.device)
            with torch.inference_mode():
                predictions = self._model.predict(batch, sparsity)
            for index, prediction in zip(indices, predictions, strict=True):
                pool[index] = _explanation(pool[index], prediction, self._unknown_share(pool[index]))
        return pool

    def _unknown_share(self, encoded: Encoded) -> float:
        share = self._vocabulary.count_unknown(encoded.pieces) / max(len(encoded.pieces), 1)
        if share > MUCH_UNKNOWN and not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s Any other such text has it in its note.", encoded.example.id, _UNKNOWN.format(share))
        return share


def _paired(texts: Iterable[str], queries: str | Iterable[str | None] | None) -> Iterator[tuple[Any, Any]]:
    if queries is None or isinstance(queries, str):
        yield from zip(texts, repeat(queries))
        return
    ended = object()
    for text, query in zip_longest(texts, queries, fillvalue=ended):
        require(text is not ended and query is not ended, "There must be as many queries as texts.")
        yield text, query


def _abstaining(item: Explanation, least: float) -> Explanation:
    if item.confidence is None or item.confidence >= least:
        return item
    reason = f"The model abstains: its confidence, {item.confidence:.3f}, is below {least:g}."
    return replace(item, label=None, note=f"{reason} {item.note or ''}".strip())


def _explanation(encoded: Encoded, prediction: Prediction, unknown_share: float) -> Explanation:
    example, (rationale,) = encoded.example, prediction.rationales.values()
    assert rationale.word_scores is not None
    spans = []
    for first, last in rationale.spans or ():
        start, end = example.characters((first, last))
        spans.append(TextSpan(start, end, example.text[start:end], float(rationale.word_scores[first:last].mean())))
    notes = []
    if unread := len(example.words) - (encoded.window[1] - encoded.window[0]):
        notes.append(f"{unread:,} of {len(example.words):,} words lay outside the model's window, and were not read.")
    if encoded.query_was_cut:
        notes.append("The query was too long, and its middle was not read.")
    if unknown_share > MUCH_UNKNOWN:
        notes.append(_UNKNOWN.format(unknown_share))
    window = Passage.of(example, [], encoded.window).window
    scores = prediction.scores or {}
    return Explanation(example.text, example.query, prediction.label, scores, spans, window, " ".join(notes) or None)


def load(path: str | Path, device: str | torch.device = "cpu", *, trust_code: bool = False) -> TrainedModel:
    """Load a run's exported model. It needs no network.

    Args:
        path: A run's folder, or its `model` folder, wherever that has been moved.
        device: Where to run it, such as "cuda".
        trust_code: Allow the import of a part that is not built in, which runs its module.
    """
    folder = Path(path).expanduser()
    require(folder.is_dir(), f"{folder}: no such folder. Give a run's folder, or its model folder.")
    if not (folder / DESCRIPTION).exists() and (folder / "model").is_dir():
        folder = folder / "model"
    model, tokenizer, description = read_export(folder, trust_code)
    require(model.sampler.reads_gold != "always", f"{folder} selects the gold rationale, which new text does not have.")
    return TrainedModel(moved_to(model, device), Vocabulary(tokenizer), description)


def moved_to(model: Rationalizer, device: str | torch.device) -> Rationalizer:
    try:
        return model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
