"""Where sentences start in raw text: sentencex's boundaries, mended for how people type."""

import re

import regex
import sentencex

_FACE = r"[:;]['-]?[()]+|(?<=\s)(?:=[()]+|[:;]-?[DPp/]|<3|[xX]D|\^_*\^)"
_EMOTICON = regex.compile(rf"(?:{_FACE})(?=[\s.,!?]|$)")
_AFTER_EMOTICON = regex.compile(rf"(?<=\S\s*)(?:{_FACE})\s+(?=\p{{Lu}})")
_BULLET = r"(?:[-+*>–—](?![\d-])|[•◦‣·\p{So}])"
_TURN = r"[\[(]?\d\d?:\d\d\b|<\w+> |\p{L}[\w.'-]{0,20}(?: [\p{Lu}\d][\w.'-]{0,20}){0,2}: "
_ITEM = regex.compile(rf"^[ \t]*(?:{_BULLET}|{_TURN})", regex.MULTILINE)
_HEADING = regex.compile(rf"^\p{{Lu}}[^\n]{{0,30}}\n[ \t]*{_BULLET}", regex.MULTILINE)
_SENTENCE_START = regex.compile(r"(?<=[.!?\n]\s*)")
_UNSPACED_STOP = re.compile("[。！？｡．]")
_WINDOW, _MARGIN = 4000, 1000


def sentence_starts(text: str, language: str) -> list[int]:
    """Character offsets, in no order. `language` may have a region, as in de-DE."""
    code = re.split("[-_]", language.strip().lower())[0]
    calm = _without_stray_quotes(_EMOTICON.sub(lambda face: re.sub("[()]", " ", face[0]), text))
    starts = _in_windows(calm, code) if _UNSPACED_STOP.search(text) else _boundaries(calm, code)
    return starts + [face.end() for face in _AFTER_EMOTICON.finditer(text)] + _item_starts(text)


def _boundaries(text: str, language: str) -> list[int]:
    return [sentence["start_index"] for sentence in sentencex.get_sentence_boundaries(language, text)]


def _in_windows(text: str, language: str) -> list[int]:
    """On text without spaces, sentencex takes quadratic time. Each window begins at a sentence of the last."""
    starts, offset = [], 0
    while len(text) - offset > _WINDOW:
        found = [start for start in _boundaries(text[offset : offset + _WINDOW], language) if start > 0]
        settled = [offset + start for start in found if start < _WINDOW - _MARGIN]
        starts += settled
        offset = settled[-1] if settled else offset + _WINDOW - 2 * _MARGIN
    return starts + [offset + start for start in _boundaries(text[offset:], language) if start > 0]


def _without_stray_quotes(text: str) -> str:
    """sentencex pairs straight quotes in turn, so an inch mark or an unclosed quote would hide full stops."""
    hidden: dict[int, str] = {}
    opened, goes_on = None, False
    for mark in re.finditer('"', text):
        place = mark.start()
        before, after = text[max(place - 1, 0) : place] or " ", text[place + 1 : place + 2] or " "
        opens = (before.isspace() or before in "([") and after.isalnum()
        closes = not before.isspace() and before not in "([:" and (after.isspace() or after in ".,;:!?)")
        if opens:
            # A quotation of several paragraphs opens again at each. Its sentences are kept apart to its end.
            goes_on = opened is not None and _SENTENCE_START.match(text, place) is not None
            if opened is not None:
                hidden[opened] = text[opened + 1]
            opened = place
        elif opened is not None:
            if goes_on:
                hidden |= {opened: text[opened + 1], place: " "}
            opened, goes_on = None, False
        elif closes or (before.isascii() and before.isdigit()):
            hidden[place] = " "
        else:
            opened = place
    return re.sub('"', lambda mark: hidden.get(mark.start(), '"'), text) if hidden else text


def _item_starts(text: str) -> list[int]:
    """The items of a list and the turns of a chat. One such line alone may be wrapped prose."""
    starts = [item.start() for item in _ITEM.finditer(text)] if "\n" in text else []
    return starts + [heading.start() for heading in _HEADING.finditer(text)] if len(starts) > 1 else []
