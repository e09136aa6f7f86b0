"""A text with its marks, ready to be shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from lightning_rationales.metrics.answers import is_right
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.records import Example, Label, Prediction, Span, Task

_WORTH_SHOWING = 0.8
SHORT_ENOUGH = 1500  # characters, for a text that is read at a glance


@dataclass
class Passage:
    text: str
    selected: list[Span]  # in characters, like the others
    gold: list[Span]
    window: Span
    against: list[Span] = field(default_factory=list)

    @classmethod
    def of(cls, example: Example, selected: Sequence[Span], window: Span, against: Sequence[Span] = ()) -> "Passage":
        """From spans of words."""

        def characters(spans: Sequence[Span]) -> list[Span]:
            return [example.characters(span) for span in spans if span[0] < span[1]]

        start, end = example.characters(window) if window[0] < window[1] else (0, 0)
        read = (start if window[0] else 0, end if window[1] < len(example.words) else len(example.text))
        return cls(example.text, characters(selected), characters(example.gold or []), read, characters(against))

    def stretches(self) -> Iterator[tuple[str, set[str]]]:
        """The text in order, each part with those of "selected", "against", "gold" and "unread" that apply."""
        unread = [(0, self.window[0]), (self.window[1], len(self.text))]
        kinds = {"selected": self.selected, "against": self.against, "gold": self.gold, "unread": unread}
        edges = np.unique([edge for spans in kinds.values() for span in spans for edge in span])
        covered = {kind: np.zeros(len(edges), bool) for kind in kinds}
        for kind, spans in kinds.items():
            for span in spans:
                covered[kind][slice(*np.searchsorted(edges, span))] = True
        for index, (start, end) in enumerate(pairwise(edges.tolist())):
            yield self.text[start:end], {kind for kind in kinds if covered[kind][index]}


@dataclass
class Case:
    """A labelled example with a model's answer."""

    id: str | int
    query: str
    label: Label | None
    answer: Label | None
    confidence: float | None
    passage: Passage
    contested: bool = False
    objection: str = ""  # the case against the answer in words, if it is worth showing

    @classmethod
    def of(cls, example: Example, prediction: Prediction) -> "Case":
        against, contested = prediction.against, bool(prediction.contested)
        objection = objection_text(against.label, against.confidence, contested) if against else ""
        marked = against.spans if against and objection else []
        passage = Passage.of(example, prediction.spans_in(example), prediction.window_in(example), marked)
        confidence = confidence_of(prediction.label, prediction.scores)
        return cls(
            example.id, example.query, example.label, prediction.label, confidence, passage, contested, objection
        )


def featured(task: Task, cases: Sequence[Case]) -> dict[int, str]:
    """The first row of each kind, with its caption. Short texts come first, and nothing else is chosen."""
    rows = sorted(range(len(cases)), key=lambda row: len(cases[row].passage.text) > SHORT_ENOUGH)
    if all(case.answer is None for case in cases):
        return dict.fromkeys(rows[:1], "A rationale of the rule's")
    right = {row for row in rows if is_right(task, cases[row].label, cases[row].answer)}
    contested = {row for row in rows if cases[row].contested}
    captions: dict[int, str] = {}
    for kind, members in {"right": right - contested, "wrong": set(rows) - right, "contested": contested}.items():
        if unused := [row for row in rows if row in members and row not in captions]:
            captions[unused[0]] = f"A {kind} answer"
    return captions


def label_text(label: Label | None, confidence: float | None = None) -> str:
    if isinstance(label, tuple):
        label = ", ".join(label) or "no label"
    text = "no prediction" if label is None else label if isinstance(label, str) else f"{label:.4g}"
    return text if confidence is None else f"{text} ({confidence:.0%})"


def objection_text(label: Label, confidence: float | None, contested: bool) -> str:
    """Empty for a case that is both uncontested and unsure: most long texts have such a passage."""
    if not contested and (confidence or 0) < _WORTH_SHOWING:
        return ""
    opening = "Contested" if contested else "Against"
    return f"{opening}: a passage that was left out speaks for {label_text(label, confidence)}."
