"""A text with its marks, and its HTML for notebooks, W&B and `lr-cli explain`."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Real

import numpy as np

from lightning_rationales.metrics.answers import is_right
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.records import Example, Label, Prediction, Span, Task, classes_in
from lightning_rationales.reports.markup import without_controls

_WORTH_SHOWING = 0.8
SHORT_ENOUGH = 1500  # characters, for a text that is read at a glance
# Inline, as a notebook keeps no style sheet. Each differs from the others in more than its colour.
_STYLES = {
    "selected": "background:#ffe08a;color:#111;font-weight:700",
    "against": "background:#d3f0fb;color:#111;outline:1px dashed #04607e",
    "gold": "text-decoration:underline 2px #0b57d0;text-underline-offset:3px",
    "unread": "opacity:.55;font-style:italic",
}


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
    if label is None:
        text = "no prediction"
    else:
        text = f"{label:.4g}" if isinstance(label, Real) else ", ".join(classes_in(label)) or "no label"
    return text if confidence is None else f"{text} ({confidence:.0%})"


def objection_text(label: Label, confidence: float | None, contested: bool) -> str:
    """Empty for a case that is both uncontested and unsure: most long texts have such a passage."""
    if not contested and (confidence or 0) < _WORTH_SHOWING:
        return ""
    opening = "Contested" if contested else "Against"
    return f"{opening}: a passage that was left out speaks for {label_text(label, confidence)}."


def escape(text: str) -> str:
    return html.escape(without_controls(text))


def marked_html(passage: Passage) -> str:
    parts = []
    for text, kinds in passage.stretches():
        tag, style = ("mark" if "selected" in kinds else "span", ";".join(_STYLES[k] for k in _STYLES if k in kinds))
        parts.append(f'<{tag} style="{style}">{escape(text)}</{tag}>' if kinds else escape(text))
    # The class stops a notebook from reading dollar signs as mathematics.
    opening = '<div dir="auto" class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;line-height:1.6">'
    return f"{opening}{''.join(parts)}</div>"


def explanation_html(
    passage: Passage,
    query: str,
    label: Label | None,
    confidence: float | None,
    note: str | None,
    name: str = "",
    objection: str = "",
) -> str:
    answer = label_text(label, confidence)
    title = f"{name}: {answer}" if name else answer
    objected = f'<div><span style="{_STYLES["against"]}">{escape(objection)}</span></div>' if objection else ""
    asked = f"<div><i>Query: {escape(query)}</i></div>" if query else ""
    noted = f"<div><small>{escape(note)}</small></div>" if note else ""
    frame = "margin:1em 0;padding-left:.8em;border-left:3px solid #999"
    return f'<div style="{frame}"><b>{escape(title)}</b>{asked}{marked_html(passage)}{objected}{noted}</div>\n'


def plain_page(title: str, fragments: Iterable[str], after_the_fact: bool) -> Iterator[str]:
    meaning = "Each prediction was made from the text in bold on yellow alone."
    if after_the_fact:
        meaning = "Each prediction was made from the whole text. The part in bold on yellow explains it after the fact."
    yield (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<body style="font:16px system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem">'
        f"<h1>{escape(title)}</h1><p>{meaning}</p>\n"
    )
    yield from fragments
    yield "</body></html>\n"
