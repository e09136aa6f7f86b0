"""A column of rationales. What one cell leaves open, the others settle."""

from collections import defaultdict
from typing import Any

from lightning_rationales.data.places import listed
from lightning_rationales.data.tables import offsets
from lightning_rationales.data.tables.columns import Row, cell_text, structure
from lightning_rationales.data.tables.passages import MarkedText, copy_spans, find, passage_spans, split_passages
from lightning_rationales.errors import InputError
from lightning_rationales.records import Span

_WORDS_FOR_NOTHING = {"no", "none", "nothing", "nil", "null", "nan", "na", "n/a", "n.a", "#n/a", "not applicable"}
_SIGNS_FOR_NOTHING = {"-", "--", "---", "–", "—", "/", "?", "{}"}


class RationaleColumn:
    """Show it every row with `survey`, then ask for each row's `spans`, and then `finish`."""

    def __init__(self) -> None:
        self._holds_copies = False
        self._means_nothing: set[str] = set()
        self._counts_characters = False
        self._unclear_numbers: InputError | None = None
        self._with_offsets = 0
        self._cutting_words: list[str] = []
        self._doubts: dict[str, list[str]] = defaultdict(list)

    def survey(self, row: Row) -> None:
        cell = row.cells.get("rationale")
        if not isinstance(cell, str):
            return
        if (word := _word_for_nothing(cell)) and not find(word, row.text, whole_words=True):
            self._means_nothing.add(word)
        if not self._holds_copies and ("*" in cell or "<" in cell):
            self._holds_copies = bool(copy_spans(cell, MarkedText(row.text, row.place)))

    def spans(self, row: Row) -> list[Span] | None:
        """In words. None for a blank cell."""
        cell = row.cells.get("rationale")
        if not cell_text(cell).strip():
            return None
        marked = MarkedText(row.text, row.place, row.tokens)
        found = structure(cell)
        if isinstance(found, list | dict):
            characters = self._listed([found] if isinstance(found, dict) and found else list(found), marked)
        else:
            characters = self._typed(cell_text(cell).strip(), marked)
        for doubt in dict.fromkeys(marked.doubts):
            self._doubts[doubt].append(row.place)
        return [(start, end) for start, end in map(marked.to_words, characters) if start < end]

    def finish(self) -> list[str]:
        """The warnings."""
        if self._unclear_numbers and not self._counts_characters:
            raise self._unclear_numbers
        if len(self._cutting_words) > self._with_offsets / 2:
            self._doubts["Offsets are read as characters, but most of them cut a word"] = self._cutting_words
        return [f"{doubt} ({len(places):,}): {listed(places)}." for doubt, places in self._doubts.items()]

    def _typed(self, cell: str, marked: MarkedText) -> list[Span]:
        if word := _word_for_nothing(cell):
            is_nothing = word in self._means_nothing
            if find(word, marked.text, whole_words=True):
                reading = "nothing marked, as in other rows" if is_nothing else "a passage"
                marked.doubts.append(f"The rationale {word!r} is in its text too. It is read as {reading}")
            if is_nothing:
                return []
        if self._holds_copies and (spans := copy_spans(cell, marked)) is not None:
            return spans
        if ranges := offsets.typed_ranges(cell, marked.text):
            return self._bare(ranges, cell, marked)
        return self._passages(split_passages(cell, marked.text), marked)

    def _listed(self, items: list[Any], marked: MarkedText) -> list[Span]:
        if (spans := offsets.mask_spans(items, marked)) is not None:
            return spans
        if items and isinstance(items[0], int | float):
            if not isinstance(items[-1], str):
                return self._bare(offsets.bare_numbers(items, marked), items, marked)
            items = [items]
        passages = [item for item in items if isinstance(item, str) and item.strip()]
        others = [item for item in items if not isinstance(item, str) and item not in (None, [])]
        spans = [span for item in others for span in offsets.item_spans(item, marked)]
        self._with_offsets += bool(spans)
        if any(map(marked.cuts_a_word, spans)):
            self._cutting_words.append(marked.place)
        return self._passages(passages, marked) + spans

    @staticmethod
    def _passages(passages: list[str], marked: MarkedText) -> list[Span]:
        return [span for passage in dict.fromkeys(passages) for span in passage_spans(passage, marked)]

    def _bare(self, numbers: list[Span], cell: Any, marked: MarkedText) -> list[Span]:
        """Numbers that do not say what they count. They are characters if any is too large for a word's."""
        spans = [offsets.counted(span, marked) for span in numbers]
        if max(end for _, end in spans) > len(marked.words) + 1:
            self._counts_characters = True
        elif not self._unclear_numbers and any(marked.cuts_a_word(span) or span[1] - span[0] < 2 for span in spans):
            self._unclear_numbers = marked.refusal(
                cell,
                "could count sentences, words or characters. Quote passages, or write characters as [[start, end]].",
            )
        return spans


def _word_for_nothing(cell: str) -> str | None:
    word = cell.strip().casefold().removesuffix(".")
    return word if word in _WORDS_FOR_NOTHING or word in _SIGNS_FOR_NOTHING else None
