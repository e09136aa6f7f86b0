"""A column of rationales, as spans of words. What one cell leaves open, the others settle."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np

from lightning_rationales.data.corpus import listed
from lightning_rationales.data.tables import offsets
from lightning_rationales.data.tables.columns import Row, cell_text, structure
from lightning_rationales.data.tables.passages import MarkedText, copy_spans, find, passage_spans, split_passages
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Span

RationaleUnit = Literal["sentence", "word", "character"]
_WORDS_FOR_NOTHING = {"no", "none", "nothing", "nil", "null", "nan", "na", "n/a", "n.a", "#n/a", "not applicable"}
_SIGNS_FOR_NOTHING = {"-", "--", "---", "–", "—", "/", "?", "{}"}
_SHORTEST_SURE_MASK = 3  # two numbers may be a pair of offsets
_NAME_THE_UNIT = "could count sentences, words or characters. Set --data.rationale_unit to the one that it counts."


class RationaleColumn:
    """Show it every row with `survey`, then ask for each row's `spans`, and then `finish`.

    `unit` is what its numbers count. With `skip_bad`, a cell that cannot be read is as a blank one.
    """

    def __init__(self, unit: RationaleUnit | None = None, skip_bad: bool = False) -> None:
        units = get_args(RationaleUnit)
        require(unit is None or unit in units, f"rationale_unit must be one of {units}, got {unit!r}.")
        self._unit, self._skip_bad = unit, skip_bad
        self._holds_copies = self._holds_masks = self._holds_indices = False
        self._means_nothing: set[str] = set()
        self._countings: Counter[str] = Counter()
        self._counts_characters = unit == "character"
        self._unclear_numbers: InputError | None = None
        self._with_offsets = 0
        self._cutting_words: list[str] = []
        self._doubts: dict[str, list[str]] = defaultdict(list)
        self._bad: dict[str, InputError] = {}  # by place

    def survey(self, row: Row) -> None:
        cell, marked = row.cells.get("rationale"), MarkedText(row.text, row.place, row.tokens)
        found = _parsed(cell, row.text, self._unit)
        if isinstance(found, list):
            self._survey_list(found, marked)
        elif (word := _word_for_nothing(found)) and not find(word, row.text, whole_words=True):
            self._means_nothing.add(word)
        elif not self._holds_copies and ("*" in found or "<" in found):
            try:
                self._holds_copies = bool(copy_spans(found, marked))
            except InputError:
                self._holds_copies = True
        elif ranges := offsets.typed_ranges(found):
            self._survey_list(ranges, marked)

    def _survey_list(self, items: list[Any], marked: MarkedText) -> None:
        masks = offsets.masks_in(items)
        if masks and len(masks[0]) >= _SHORTEST_SURE_MASK:
            self._holds_masks = True
        elif (numbers := _whole_numbers(items)) and len(numbers) != 2:
            self._holds_indices |= self._unit is not None or len(offsets.runs(numbers)) <= len(numbers) / 2
        if "\r\n" in marked.text or not marked.text.isascii():
            for span, _ in map(offsets.edges_of, [items, *items]):
                with suppress(InputError):
                    if span:
                        offsets.counted(span, marked, self._countings)
            self._countings += marked.countings

    def spans(self, row: Row, sentences: np.ndarray) -> list[Span] | None:
        """In words, as the row's `sentences` are. None for a blank cell."""
        cell = row.cells.get("rationale")
        if not cell_text(cell).strip():
            return None
        marked = MarkedText(row.text, row.place, row.tokens)
        units = self._units(marked, sentences)
        found = _parsed(cell, row.text, self._unit)
        try:
            read = self._listed(found, units, marked) if isinstance(found, list) else self._typed(found, units, marked)
        except InputError as refusal:
            self._bad[row.place] = refusal.with_traceback(None)
            return None
        for doubt in dict.fromkeys(marked.doubts):
            self._doubts[doubt].append(row.place)
        return [(start, end) for start, end in map(marked.to_words, read) if start < end]

    def finish(self) -> list[str]:
        """The warnings."""
        if self._unclear_numbers and not self._counts_characters:
            raise self._unclear_numbers
        if self._unit is None and len(self._cutting_words) > self._with_offsets / 2:
            raise InputError(f"{listed(self._cutting_words)}: the rationale cuts a word, and {_NAME_THE_UNIT}")
        if places := list(self._bad):
            require(
                self._skip_bad,
                f"{self._bad[places[0]]}\nRationales that cannot be read ({len(places):,}): {listed(places)}. "
                "Mend them, or go on without them with --data.skip_bad_rationales true.",
            )
            self._doubts["Rationales that cannot be read count as not annotated"] = places
        return [f"{doubt} ({len(places):,}): {listed(places)}." for doubt, places in self._doubts.items()]

    def _units(self, marked: MarkedText, sentences: np.ndarray) -> list[Span] | None:
        """The characters of each thing that the numbers count, unless they count characters."""
        if self._unit not in ("sentence", "word"):
            return None
        is_in_sentences = any(len(token.split()) > 1 for token in marked.tokens or ())
        if marked.tokens and is_in_sentences == (self._unit == "sentence"):
            return marked.given_parts
        if self._unit == "word":
            return marked.spaced_words
        return [(marked.words[first, 0], marked.words[last - 1, 1]) for first, last in sentences]

    def _typed(self, cell: str, units: list[Span] | None, marked: MarkedText) -> list[Span]:
        if word := _word_for_nothing(cell):
            is_nothing = word in self._means_nothing
            if find(word, marked.text, whole_words=True):
                reading = "nothing marked, as in other rows" if is_nothing else "a passage"
                marked.doubts.append(f"The rationale {word!r} is in its text too. It is read as {reading}")
            if is_nothing:
                return []
        if self._holds_copies and (spans := copy_spans(cell, marked)) is not None:
            return spans
        if self._holds_masks and (masks := offsets.masks_in(offsets.typed_values(cell))):
            return self._masked(masks, units, marked)
        if ranges := offsets.typed_ranges(cell):
            if units is not None:  # people mean sentences "1-2" to hold both
                return [_of_units((first, last + 1), units, marked) for first, last in ranges]
            if cell not in marked.text:
                return self._bare(ranges, cell, marked)
        if offsets.typed_values(cell) and not all(find(number, marked.text) for number in cell.split(",")):
            raise marked.refusal(cell, f"is not in the text, and {_NAME_THE_UNIT}")
        return _passages(split_passages(cell, marked.text), marked)

    def _listed(self, items: list[Any], units: list[Span] | None, marked: MarkedText) -> list[Span]:
        if masks := offsets.masks_in(items):
            size = len(masks[0])
            fits_tokens = self._unit is None and size == len(marked.given_parts)
            if size >= _SHORTEST_SURE_MASK or self._holds_masks or fits_tokens:
                return self._masked(masks, units, marked)
        if items and isinstance(items[0], int | float):
            if not isinstance(items[-1], str):
                return self._numbers(items, units, marked)
            items = [items]
        passages = [item for item in items if isinstance(item, str) and item.strip()]
        others = [item for item in items if not isinstance(item, str) and item not in (None, [])]
        spans = [span for item in others for span in self._item(item, units, marked)]
        if spans and units is None:
            self._with_offsets += 1
            if any(marked.cuts_a_word(span) for span in spans) and not any(offsets.edges_of(o)[1] for o in others):
                self._cutting_words.append(marked.place)
        return _passages(passages, marked) + spans

    @staticmethod
    def _masked(masks: list[list[float]], units: list[Span] | None, marked: MarkedText) -> list[Span]:
        """With no unit, the mask's length shows whether punctuation was counted apart."""
        choices = [units] if units else [marked.given_parts, marked.spaced_words, marked.words.tolist()]
        tokens = max(filter(None, choices), key=lambda spans: len(spans) == len(masks[0]))
        return offsets.mask_spans(masks, tokens, marked)

    def _item(self, item: Any, units: list[Span] | None, marked: MarkedText) -> list[Span]:
        span, quoted = offsets.edges_of(item)
        if span is None and quoted:
            return offsets.quoted_spans(item, quoted, marked)
        if span is None:
            raise marked.refusal(item, "is neither a passage nor a [start, end] pair.")
        if units is not None:
            return [_of_units(span, units, marked)]
        return [offsets.counted(span, marked, self._countings, quoted)]

    def _numbers(self, items: list[Any], units: list[Span] | None, marked: MarkedText) -> list[Span]:
        """The index of everything that is marked; or, of characters, one pair."""
        numbers = _whole_numbers(items)
        if numbers and units is not None:
            return [_of_units(run, units, marked) for run in offsets.runs(numbers)]
        if numbers and self._holds_indices:
            return self._bare(offsets.runs(numbers), items, marked)
        if len(numbers) == 2:
            return self._bare([(numbers[0], numbers[1])], items, marked)
        raise marked.refusal(items, f"is neither a [start, end] pair nor runs of characters, and {_NAME_THE_UNIT}")

    def _bare(self, numbers: list[Span], cell: Any, marked: MarkedText) -> list[Span]:
        """Numbers that do not say what they count. They are characters if any is too large for a word's."""
        spans = [offsets.counted(span, marked, self._countings) for span in numbers]
        if max(end for _, end in spans) > len(marked.words) + 1:
            self._counts_characters = True
        elif not self._unclear_numbers and any(marked.cuts_a_word(span) or span[1] - span[0] < 2 for span in spans):
            self._unclear_numbers = marked.refusal(cell, _NAME_THE_UNIT)
        return spans


def _parsed(cell: Any, text: str, unit: RationaleUnit | None) -> list[Any] | str:
    """The list that a cell holds or spells, or else its text."""
    found = structure(cell)
    if isinstance(found, list | dict):
        return offsets.objects_in(found) if isinstance(found, dict) else found
    typed = cell_text(cell).strip()
    values = offsets.typed_values(typed)
    is_mask = len(values) >= _SHORTEST_SURE_MASK and offsets.masks_in(values) and typed not in text
    return values if values and (unit or is_mask) else typed


def _whole_numbers(items: list[Any]) -> list[int]:
    """Empty unless all the items are."""
    numbers = [offsets.whole_number(item) for item in items if isinstance(item, int | float)]
    whole = [number for number in numbers if number is not None]
    return whole if len(whole) == len(items) else []


def _of_units(span: Span, units: list[Span], marked: MarkedText) -> Span:
    first, end = span
    if not 0 <= first <= end <= len(units):
        raise marked.refusal(list(span), f"lies outside the text, whose units count from 0 to {len(units) - 1}.")
    return (units[first][0], units[end - 1][1]) if first < end else (0, 0)


def _passages(passages: list[str], marked: MarkedText) -> list[Span]:
    return [span for passage in dict.fromkeys(passages) for span in passage_spans(passage, marked)]


def _word_for_nothing(cell: str) -> str | None:
    word = cell.strip().casefold().removesuffix(".")
    return word if word in _WORDS_FOR_NOTHING or word in _SIGNS_FOR_NOTHING else None
