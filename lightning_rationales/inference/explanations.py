"""What `explain` gives."""

from dataclasses import dataclass, field, replace

from lightning_rationales.data.documents import Origin
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.records import Label, is_multilabel
from lightning_rationales.reports.passages import Passage, explanation_html, objection_text

AFTER_THE_FACT = {  # by whether the answer holds
    True: "This explains a classifier after the fact. It gives the same answer on the selected text alone.",
    False: "This explains a classifier after the fact. On the selected text alone it gives another answer.",
}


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


@dataclass(frozen=True)
class Against:
    """A passage that was left out, and the other answer that the model gives for it alone."""

    label: Label
    confidence: float | None  # a number has none
    spans: list[TextSpan]

    @property
    def text(self) -> str:
        return "\n".join(span.text for span in self.spans)


@dataclass
class Explanation:
    """A prediction, and exactly the parts of the text that it was made from, unless `holds` is set."""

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
    against: Against | None = None  # the case for another answer
    contested: bool = False  # whether that case is strong enough to warn of
    holds: bool | None = None  # of an existing classifier: whether it gives the same answer on the spans alone

    @property
    def confidence(self) -> float | None:
        """The probability of the answer, calibrated on the validation rows. Regression has none."""
        return confidence_of(self.withheld if self.label is None else self.label, self.scores)

    @property
    def abstained(self) -> bool:
        return self.label is None and bool(self.scores)

    def by_label(self) -> list["Explanation"]:
        """One for each of several labels, with its own probability and spans. Any other answer stays whole."""
        if not (is_multilabel(self.label) and self.label):
            return [self]
        spans = {label: [span for span in self.spans if getattr(span, "label", None) == label] for label in self.label}
        return [replace(self, label=label, scores={label: self.scores[label]}, spans=spans[label]) for label in spans]

    def objection(self) -> str:
        """The case against in words, if it is worth showing."""
        return objection_text(self.against.label, self.against.confidence, self.contested) if self.against else ""

    def passage(self) -> Passage:
        against = [(span.start, span.end) for span in self.against.spans] if self.against and self.objection() else []
        return Passage(self.text, [(span.start, span.end) for span in self.spans], [], self.window, against)

    def _html(self, name: str = "") -> str:
        parts = self.by_label()
        return "".join(
            explanation_html(p.passage(), p.query, p.label, p.confidence, p.note, name, p.objection()) for p in parts
        )

    def _repr_html_(self) -> str:
        return self._html()
