"""What `explain` gives."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_rationales.data.documents import Origin
from lightning_rationales.errors import require
from lightning_rationales.inference import label_studio, rows
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.records import Label
from lightning_rationales.reports.html import explanation_html
from lightning_rationales.reports.passages import Passage

if TYPE_CHECKING:
    import pandas

_SHOWN_IN_A_NOTEBOOK = 50


@dataclass(frozen=True)
class TextSpan:
    """Selected characters: `explanation.text[start:end] == text`. `score` is the explainer's ranking."""

    start: int
    end: int
    text: str
    score: float


@dataclass(frozen=True)
class LabelSpan(TextSpan):
    """Part of the rationale of one of several labels."""

    label: str


@dataclass(frozen=True)
class TextUnit:
    """A sentence or a word that the explainer scored, whether or not it was selected."""

    start: int
    end: int
    text: str
    score: float
    selected: bool


@dataclass
class Explanation:
    """A prediction, and exactly the parts of the text that it was made from."""

    text: str = field(repr=False)
    query: str = field(repr=False)
    label: Label | None  # a class, a number, a tuple of labels, or None: the text has no words, or the model abstains
    scores: dict[str, float]  # each class's probability; empty for regression
    spans: list[TextSpan]
    window: tuple[int, int]  # the characters that the explainer read
    note: str | None = None  # says so if the text was empty or partly unread, or why the model abstains
    units: list[TextUnit] = field(default_factory=list, repr=False, compare=False)  # all those in the window
    origin: Origin = field(default_factory=Origin, repr=False, compare=False)
    withheld: Label | None = field(default=None, repr=False, compare=False)  # the answer, if the model abstains

    @property
    def confidence(self) -> float | None:
        """The probability of the answer, calibrated on the validation rows. Regression has none."""
        return confidence_of(self.withheld if self.label is None else self.label, self.scores)

    @property
    def abstained(self) -> bool:
        return self.label is None and bool(self.scores)

    def by_label(self) -> list["Explanation"]:
        """One for each of several labels, with its own probability and spans. Any other answer stays whole."""
        if not (isinstance(self.label, tuple) and self.label):
            return [self]
        spans = {label: [span for span in self.spans if getattr(span, "label", None) == label] for label in self.label}
        return [replace(self, label=label, scores={label: self.scores[label]}, spans=spans[label]) for label in spans]

    def passage(self) -> Passage:
        return Passage(self.text, [(span.start, span.end) for span in self.spans], [], self.window)

    def _html(self, name: str = "") -> str:
        parts = self.by_label()
        return "".join(explanation_html(p.passage(), p.query, p.label, p.confidence, p.note, name) for p in parts)

    def _repr_html_(self) -> str:
        return self._html()


class Explanations(list[Explanation]):
    """A list that shows itself in a notebook, and converts to a DataFrame or to Label Studio's tasks."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Explanations(found) if isinstance(index, slice) else found

    def least_certain(self, count: int | None = None) -> "Explanations":
        """All of them or `count`, from the lowest confidence up."""
        require(
            not self or any(item.scores or item.label is None for item in self),
            "A regression model gives no confidence to sort by.",
        )
        return Explanations(least_certain(self, count))

    def to_frame(self, units: bool = False) -> "pandas.DataFrame":
        """A row for each text, with the input's columns and index. With `units`, a row for each unit."""
        import pandas

        if units:
            made = [(item, vars(unit)) for item in self for unit in item.units]
        else:
            made = [(item, rows.frame_row(item, self._labels)) for item in self]
        index = pandas.Index([item.origin.index for item, _ in made])
        return pandas.DataFrame([row for _, row in made], index)

    def to_label_studio(self, path: str | Path) -> Path:
        """Write tasks with the label and the spans filled in. Returns the labelling config, written beside them."""
        require(any(item.units for item in self), "There is no explained text to make tasks of.")
        multilabel = any(isinstance(answer, tuple) for item in self for answer in (item.label, item.withheld))
        form = label_studio.Form.of(self[0], self._labels, any(item.query for item in self), multilabel)
        return label_studio.write_tasks(self, form, Path(path).expanduser())

    @property
    def _labels(self) -> list[str]:
        return next((list(item.scores) for item in self if item.scores), [])

    def _repr_html_(self) -> str:
        more = f"<p>And {len(self) - _SHOWN_IN_A_NOTEBOOK:,} more.</p>" if len(self) > _SHOWN_IN_A_NOTEBOOK else ""
        return "".join(item._repr_html_() for item in self[:_SHOWN_IN_A_NOTEBOOK]) + more


def least_certain(items: Iterable[Explanation], count: int | None) -> list[Explanation]:
    """Ties keep their order, and empty texts come last. With a count, only so many are held in memory."""

    def certainty(item: Explanation) -> float:
        return float("inf") if item.confidence is None else item.confidence

    require(count is None or count >= 0, f"The count must be 0 or more, got {count}.")
    return sorted(items, key=certainty) if count is None else heapq.nsmallest(count, items, key=certainty)
