"""The text that a rationale cell marks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lightning_rationales.data.text import find_words
from lightning_rationales.errors import InputError
from lightning_rationales.records import Span


@dataclass
class MarkedText:
    text: str
    place: str
    tokens: list[str] | None = None  # if the text was given as a list, which spaces join
    doubts: list[str] = field(default_factory=list)  # what the parsers want the user to know

    @cached_property
    def words(self) -> np.ndarray:
        return find_words(self.text, self.place)

    def refusal(self, cell: object, cause: str) -> InputError:
        shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)[:60]
        return InputError(f"{self.place}: the rationale {shown} {cause}")

    def is_aligned(self, span: Span) -> bool:
        return span[0] in self.words[:, 0] and span[1] in self.words[:, 1]

    def cuts_a_word(self, span: Span) -> bool:
        return any(((self.words[:, 0] < edge) & (edge < self.words[:, 1])).any() for edge in span)

    def to_words(self, span: Span) -> Span:
        """A word is marked if any of its characters is."""
        first = np.searchsorted(self.words[:, 1], span[0], side="right")
        return int(first), int(np.searchsorted(self.words[:, 0], span[1]))

    def joined(self, spans: Iterable[Span]) -> list[Span]:
        """Rising spans, with those made one that only white space parts."""
        runs: list[Span] = []
        for start, end in spans:
            if runs and not self.text[runs[-1][1] : start].strip():
                start = runs.pop()[0]
            runs.append((start, end))
        return runs
