"""A column of rationales, as spans of words. What one cell leaves open, the others settle."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from lightning_rationales.data.corpus import listed
from lightning_rationales.data.tables.columns import Row, cell_text, structure
from lightning_rationales.data.tables.passages import TAG, MarkedText, copy_spans, find, passage_spans, split_passages
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Span

RationaleUnit = Literal["sentence", "word", "character"]
_WORDS_FOR_NOTHING = {"no", "none", "nothing", "nil", "null", "nan", "na", "n/a", "n.a", "#n/a", "not applicable"}
_SIGNS_FOR_NOTHING = {"-", "--", "---", "–", "—", "/", "?", "{}"}
_SHORTEST_SURE_MASK = 3  # two numbers may be a pair of offsets
_NAME_THE_UNIT = "could count sentences, words or characters. Set --data.rationale_unit to the one that it counts."
_RANGE = r"(\d+)\s*[-–:]\s*(\d+)"
_BETWEEN = r"[\s,;|]+"
_EDGE_NAMES = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"), ("begin", "end"))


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
        self._countings: Counter[str] = Counter()  # how many offsets fit each way to count characters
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
        elif ranges := _typed_ranges(found):
            self._survey_list(ranges, marked)

    def _survey_list(self, items: list[Any], marked: MarkedText) -> None:
        masks = _masks_in(items)
        if masks and len(masks[0]) >= _SHORTEST_SURE_MASK:
            self._holds_masks = True
        elif (numbers := _whole_numbers(items)) and len(numbers) != 2:
            self._holds_indices |= self._unit is not None or len(_runs(numbers)) <= len(numbers) / 2
        if "\r\n" in marked.text or not marked.text.isascii():
            for span in filter(None, (_edges_of(item)[0] for item in [items, *items])):
                readings = _readings(span, marked.text)
                self._countings.update(counting for counting in readings if marked.is_aligned(readings[counting]))

    def spans(self, row: Row, sentences: np.ndarray) -> list[Span] | None:
        """In words, as the row's `sentences` are. None for a blank cell."""
        cell = row.cells.get("rationale")
        if not cell_text(cell).strip():
            return None
        marked = MarkedText(row.text, row.place, row.tokens)
        marked.units = self._units(marked, sentences)
        found = _parsed(cell, row.text, self._unit)
        try:
            read = self._listed(found, marked) if isinstance(found, list) else self._typed(found, marked)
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
        if self._unit not in ("sentence", "word"):
            return None
        is_in_sentences = any(len(token.split()) > 1 for token in marked.tokens or ())
        if marked.tokens and is_in_sentences == (self._unit == "sentence"):
            return marked.given_parts
        if self._unit == "word":
            return marked.spaced_words
        return [(marked.words[first, 0], marked.words[last - 1, 1]) for first, last in sentences]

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
        if self._holds_masks and (masks := _masks_in(_typed_values(cell))):
            return _masked(masks, marked)
        if ranges := _typed_ranges(cell):
            if marked.units is not None:  # people mean sentences "1-2" to hold both
                return [_of_units((first, last + 1), marked) for first, last in ranges]
            if cell not in marked.text:
                return self._bare(ranges, cell, marked)
        if _typed_values(cell) and not all(find(number, marked.text) for number in cell.split(",")):
            raise marked.refusal(cell, f"is not in the text, and {_NAME_THE_UNIT}")
        return _passages(split_passages(cell, marked.text), marked)

    def _listed(self, items: list[Any], marked: MarkedText) -> list[Span]:
        if masks := _masks_in(items):
            size = len(masks[0])
            fits_tokens = self._unit is None and size == len(marked.given_parts)
            if size >= _SHORTEST_SURE_MASK or self._holds_masks or fits_tokens:
                return _masked(masks, marked)
        if items and isinstance(items[0], int | float):
            if not isinstance(items[-1], str):
                return self._numbers(items, marked)
            items = [items]
        passages = [item for item in items if isinstance(item, str) and item.strip()]
        others = [item for item in items if not isinstance(item, str) and item not in (None, [])]
        spans = [span for item in others for span in self._item(item, marked)]
        if spans and marked.units is None:
            self._with_offsets += 1
            if any(marked.cuts_a_word(span) for span in spans) and not any(_edges_of(o)[1] for o in others):
                self._cutting_words.append(marked.place)
        return _passages(passages, marked) + spans

    def _item(self, item: Any, marked: MarkedText) -> list[Span]:
        span, quoted = _edges_of(item)
        if span is None and quoted:
            return _quoted_spans(item, quoted, marked)
        if span is None:
            raise marked.refusal(item, "is neither a passage nor a [start, end] pair.")
        if marked.units is not None:
            return [_of_units(span, marked)]
        return [_counted(span, marked, self._countings, quoted)]

    def _numbers(self, items: list[Any], marked: MarkedText) -> list[Span]:
        """The index of everything that is marked; or, of characters, one pair."""
        numbers = _whole_numbers(items)
        if numbers and marked.units is not None:
            return [_of_units(run, marked) for run in _runs(numbers)]
        if numbers and self._holds_indices:
            return self._bare(_runs(numbers), items, marked)
        if len(numbers) == 2:
            return self._bare([(numbers[0], numbers[1])], items, marked)
        raise marked.refusal(items, f"is neither a [start, end] pair nor runs of characters, and {_NAME_THE_UNIT}")

    def _bare(self, numbers: list[Span], cell: Any, marked: MarkedText) -> list[Span]:
        """Numbers that do not say what they count. They are characters if any is too large for a word's."""
        spans = [_counted(span, marked, self._countings) for span in numbers]
        if max(end for _, end in spans) > len(marked.words) + 1:
            self._counts_characters = True
        elif not self._unclear_numbers and any(marked.cuts_a_word(span) or span[1] - span[0] < 2 for span in spans):
            self._unclear_numbers = marked.refusal(cell, _NAME_THE_UNIT)
        return spans


def _parsed(cell: Any, text: str, unit: RationaleUnit | None) -> list[Any] | str:
    """The list that a cell holds or spells, or else its text."""
    found = structure(cell)
    if isinstance(found, list | dict):
        return _objects_in(found) if isinstance(found, dict) else found
    typed = cell_text(cell).strip()
    values = _typed_values(typed)
    is_mask = len(values) >= _SHORTEST_SURE_MASK and _masks_in(values) and typed not in text
    return values if values and (unit or is_mask) else typed


def _whole_numbers(items: list[Any]) -> list[int]:
    """Empty unless all the items are."""
    numbers = [_whole_number(item) for item in items if isinstance(item, int | float)]
    whole = [number for number in numbers if number is not None]
    return whole if len(whole) == len(items) else []


def _of_units(span: Span, marked: MarkedText) -> Span:
    (first, end), units = span, marked.units or []
    if not 0 <= first <= end <= len(units):
        raise marked.refusal(list(span), f"lies outside the text, whose units count from 0 to {len(units) - 1}.")
    return (units[first][0], units[end - 1][1]) if first < end else (0, 0)


def _passages(passages: list[str], marked: MarkedText) -> list[Span]:
    return [span for passage in dict.fromkeys(passages) for span in passage_spans(passage, marked)]


def _word_for_nothing(cell: str) -> str | None:
    word = cell.strip().casefold().removesuffix(".")
    return word if word in _WORDS_FOR_NOTHING or word in _SIGNS_FOR_NOTHING else None


def _whole_number(value: Any) -> int | None:
    """5, 5.0 and "5" alike."""
    return int(text) if re.fullmatch(r"-?\d{1,18}", text := cell_text(value)) else None


def _typed_values(cell: str) -> list[Any]:
    """The numbers of "0 0 1" or "2, 5", or the tags of "O B I". Empty for any other cell."""
    values = re.split(_BETWEEN, cell.strip(",;| "))
    if all(re.fullmatch(r"\d{1,18}(\.\d*)?", value) for value in values):
        return list(map(float, values))
    return values if "O" in values and _as_mask(values) else []


def _typed_ranges(cell: str) -> list[Span]:
    """The numbers of "0-19; 40-52". A single one among them, as in "1-3, 5", is both ends of a range."""
    parts = re.split(_BETWEEN, re.sub(_RANGE, r"\1-\2", cell))
    if not re.search(_RANGE, cell) or not all(re.fullmatch(r"\d{1,18}(-\d{1,18})?", part) for part in parts):
        return []
    return [(int(part.partition("-")[0]), int(part.rpartition("-")[2])) for part in parts]


def _runs(indices: Sequence[int]) -> list[Span]:
    given = set(indices)
    starts = sorted(index for index in given if index - 1 not in given)
    ends = sorted(index + 1 for index in given if index + 1 not in given)
    return list(zip(starts, ends, strict=True))


def _objects_in(cell: dict[str, Any]) -> list[Any]:
    """One object, or those of an object of lists, such as SQuAD's {"text": [...], "answer_start": [...]}."""
    if all(isinstance(values, list) for values in cell.values()) and len(set(map(len, cell.values()))) < 2:
        return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    return [cell]


def _edges_of(item: Any) -> tuple[Span | None, str]:
    """The numbers of a pair, of a triple whose last value is a label, or of an object; and the text that it quotes."""
    edges, quoted = item, ""
    if isinstance(item, dict):
        item = item["value"] if isinstance(item.get("value"), dict) else item
        edges = next(([item[a], item[b]] for a, b in _EDGE_NAMES if a in item and b in item), None)
        quoted = item["text"] if isinstance(item.get("text"), str) else ""
        if edges is None and (start := _whole_number(item.get("answer_start"))) is not None:
            edges = [start, start + len(quoted)]
    elif isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[2], str):
        edges = item[:2]
    start, end = map(_whole_number, edges) if isinstance(edges, list | tuple) and len(edges) == 2 else (None, None)
    return None if start is None or end is None else (start, end), quoted


def _quoted_spans(item: dict[str, Any], quoted: str, marked: MarkedText) -> list[Span]:
    """An object with no offsets into the text. Those of Label Studio's HyperText leave out the tags."""
    quoted = quoted if find(quoted, marked.text) else quoted.replace("\\n", " ")
    shown, _ = _edges_of(item.get("globalOffsets"))
    places = find(quoted, marked.text)
    if not (shown and places):
        return passage_spans(quoted, marked)
    return [min(places, key=lambda place: abs(len(re.sub(TAG, "", marked.text[: place[0]])) - shown[0]))]


def _counted(span: Span, marked: MarkedText, usual: Counter[str], quoted: str = "") -> Span:
    """The span in code points. Its own text, or else the words' edges, show how the tool counted.

    Where several ways fit, it is the one that fits most of the column, as `usual` has them.
    """
    readings = _readings(span, marked.text)
    if quoted.strip():
        # Label Studio writes a line break in a span's text as a backslash and an n.
        spellings = [quoted.split(), quoted.replace("\\n", " ").split()]
        for start, end in readings.values():
            if marked.text[start:end].split() in spellings:
                return start, end
        places = find(quoted, marked.text)
        if span not in places:
            marked.doubts.append("A span's offsets do not give its own text, which is marked instead if it is there")
        if places:
            return min(places, key=lambda place: abs(place[0] - span[0]))
    if not readings:
        raise marked.refusal(list(span), f"is not a span of the text ({len(marked.text)} characters).")
    fitting = [counting for counting, reading in readings.items() if marked.is_aligned(reading)]
    chosen = readings[max(fitting or readings, key=usual.__getitem__)]
    if chosen != span and "\r\n" not in marked.text:
        marked.doubts.append("Offsets fit the words only as UTF-16 units, and are read so")
    return chosen


def _readings(span: Span, text: str) -> dict[str, Span]:
    """The span as it is, and as it would be if line breaks or emoji had been counted otherwise."""
    # doccano counts CRLF once, and saving on Windows lengthens line breaks. Browsers count an emoji twice.
    breaks = [(match.start(), -1) for match in re.finditer("\r\n", text)]
    emoji = [(match.start(), 1) for match in re.finditer("[\U00010000-\U0010ffff]", text)]
    countings = {"code points": [], "short breaks": breaks, "UTF-16": emoji, "both": sorted(breaks + emoji)}
    readings = {name: (_code_point(span[0], odd), _code_point(span[1], odd)) for name, odd in countings.items()}
    return {name: (start, end) for name, (start, end) in readings.items() if 0 <= start <= end <= len(text)}


def _code_point(offset: int, odd: list[tuple[int, int]]) -> int:
    """Where `offset` falls, if the characters at these places were counted so much more than once."""
    for place, extra in odd:
        if place < offset:
            offset -= extra
    return offset


def _masks_in(items: list[Any]) -> list[list[float]]:
    """One annotator's mask or tags, or several annotators'. Empty if the items are anything else."""
    masks = list(map(_as_mask, items if items and isinstance(items[0], list) else [items]))
    return masks if all(masks) else []


def _masked(masks: list[list[float]], marked: MarkedText) -> list[Span]:
    """The tokens that more than half of the masks mark. With no unit, their length shows if punctuation was apart."""
    choices = [marked.units] if marked.units else [marked.given_parts, marked.spaced_words, marked.words.tolist()]
    tokens = max(filter(None, choices), key=lambda spans: len(spans) == len(masks[0]))
    for mask in masks:
        if len(mask) != len(tokens):
            raise marked.refusal(mask, f"has a mask of {len(mask)} values, and the text has {len(tokens)} tokens.")
    is_marked = np.mean(masks, axis=0) > 0.5
    return marked.joined(span for span, keep in zip(tokens, is_marked, strict=True) if keep)


def _as_mask(values: Any) -> list[float]:
    """Empty unless the values are all in 0..1, or all tags."""
    if not isinstance(values, list):
        return []
    if all(isinstance(value, int | float) and 0 <= value <= 1 for value in values):
        return values
    if all(isinstance(value, str) and re.fullmatch(r"O|[BILUES](-.+)?", value) for value in values):
        return [value != "O" for value in values]
    return []
