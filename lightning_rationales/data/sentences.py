"""Where sentences start in raw text.

The layout cuts a text into blocks: paragraphs, headings, the items of a list and the turns of a chat. Within a block,
each stop is judged by the two words beside it, so time is linear and no stray mark has an effect further on.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import regex
import sentencex

_NUMBER = r"(?:\d{1,3}(?:\.\d{1,3})*|\p{L}|[ivx]{2,5}|[IVX]{2,5})"
_NUMBERING = rf"(?:[(\[]?{_NUMBER} ?[)\]]|{_NUMBER}\.(?=\s)|\d{{1,3}}(?:\.\d{{1,3}})+(?=\s+[\p{{Lu}}(“\"]))"
_BULLET = r"(?:[-+*–—](?![\d-])|[•◦‣·\p{So}\p{Co}])"
_SPEAKER = r"\p{L}[\w.'-]{0,20}(?: [\p{Lu}\d][\w.'-]{0,20}){0,2}(?: ?[(\[][^\n)\]]{1,25}[)\]])?(?:: |：)"
_TIME = r"[\[(]?(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[,T]? ?)?\d\d?:\d\d\b"
_ITEM = regex.compile(rf"{_NUMBERING}|{_BULLET}|{_TIME}|{_SPEAKER}|<\w+> ")
_LINE = regex.compile(r"(?P<quoting>(?:[ \t]*+>)*+)(?P<body>[^\n\r\u2028\u2029]*)(?:\r\n|.|\Z)", regex.DOTALL)
_UNFINISHED = regex.compile(r"(?r)(?:\b(?:an?|the|of|to|in|on|at|by|for|from|with|that|is|was|my)|\w (?:and|or)|\w-)$")
_WRAP_WIDTHS = range(35, 121)  # in characters
# Layout that was left in the text as HTML or as an escape.
_MARKUP = regex.compile(
    r"(?P<break>(?i:<[bh]r ?/?>|</(?:p|div|li|tr|h\d)>)|[\v\f])"
    r"|(?P<escape>\\n(?!\p{Ll}))|</\w+>|&nbsp;|(?<=[.!?])\u200b"
)

_FACE = r"(?:(?<=\w ?)\p{Emoji_Presentation}++|[:;]['-]?[()]+|(?<=\s)(?:=[()]+|[:;]-?[DPp/]|<3|[xX]D|\^_*\^))"
_CLOSERS = r"(?P<closers>(?:[\p{Pe}\p{Pf}\"'*_]|[“‘«](?=\s)| (?:[»”)]|'')){0,4})"
_NOTES = r"\d{1,3}(?:[,–-]\d{1,3}){0,9}"
_FOOTNOTE = rf"(?:\[{_NOTES}\]|(?<=\p{{Ll}}{{3}}\W{{1,2}}){_NOTES}(?=\s+\p{{Lu}}))?"
_STOP = regex.compile(
    rf"(?P<stop>(?:\.(?: \.)++|[\p{{Sentence_Terminal}}…]|(?<=\p{{Greek}});)++){_CLOSERS}{_FOOTNOTE}(?P<gap>[\s>]*+)"
    rf"|(?<=\S\s{{0,3}}){_FACE}\s++(?=\p{{Lu}})"
    r"|(?<=\p{Thai})(?<![ๆฯ])\s++(?![ๆฯ])(?=\p{Thai})|(?<=\w) (?=• )"
)
_ASCII_STOP = regex.compile(rf"(?=[.!?:;=<^xX])(?:{_STOP.pattern})")  # the same, but not tried at every character
_WORD_BEFORE = regex.compile(r"(?r)[\w.'’&/]{0,30}")
_WORD_AFTER = regex.compile(r"[\p{Ps}\p{Pi}\"'¿¡* ]{0,4}(\w{1,30}|\S?)")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_ONLY_A_NUMBER = regex.compile(rf"[\s>]*(?:(?:Section|Article|Clause|Step) )?{_NUMBER}", regex.I)
# The rest of a citation, as after "Fed." in "Fed. R. Civ. P. 12". The next clause's number is none.
_CITATION = regex.compile(
    rf"(?!Id\.|Ibid\.|(?=[\d(]){_NUMBERING}\s+\p{{Lu}}\p{{Ll}})"
    r"(?:(?:\p{Lu}[\p{Ll}'’]{0,6}\.,?|&) ?){0,5}(?:\d|[§¶]|\(\d|at \d)"
)
# With dots inside, one letter, or no vowel: "a.m", "J", "wks".
_SHORTENED = regex.compile(r"(?:\w{1,4}\.)+\p{L}{1,4}|(?![ai])\p{LC}|(?i:[b-df-hj-np-tv-z])[b-df-hj-np-tv-xz]{1,3}")
_PAIRED = "|".join(rf"\{opens}[^{opens}{closes}]{{1,80}}\{closes}" for opens, closes in ("()", "“”", "「」", "«»"))
_ASIDE = regex.compile(rf'{_PAIRED}|(?<!\w)"\w[^"]{{1,80}}(?<!\s)"(?!\w)')

# These lead into a name or an example, so they end no sentence.
_LEADING = regex.compile(r"[Mm]rs?|Ms|Messrs|Mme|[Dd]r|Prof|Rev|Hon|vs?|[Cc]f|[Ee]\.g|i\.e|viz|approx|[Vv]it")
# After an abbreviation, a capital is more often a name than a new sentence, unless it is one of these.
_OPENER = regex.compile(
    "a|accordingly|after|all|also|although|an|and|any|as|at|because|before|both|but|by|each|even|finally|for|from"
    "|further|he|her|here|his|how|however|i|if|in|instead|it|its|later|many|moreover|most|my|neither|no|nobody|nor|not"
    "|nothing|now|on|once|our|please|see|she|since|so|some|such|that|the|their|then|there|therefore|these|they|this"
    "|those|though|thus|to|under|we|what|when|where|whether|while|who|why|with|yet|you|your"
)


def sentence_starts(text: str, language: str) -> list[int]:
    """Character offsets, in order. `language` may have a region, as in de-DE."""
    code = language.strip().lower().replace("_", "-").partition("-")[0]
    plain = _MARKUP.sub(_as_white_space, text)
    starts = []
    for start, end in pairwise([0, *_block_starts(plain), len(plain)]):
        block = plain[start:end]
        inner = _outside_asides(block, list(_starts_in_block(block, code)))
        starts += [start + offset for offset in (0, *inner)]
    return [start - 1 if text[start - 1 : start + 1] == "\\n" else start for start in starts]


def _as_white_space(markup: regex.Match[str]) -> str:
    """Of the same length, so that offsets hold. An escape's "n" is part of the next word, so it goes with that."""
    if markup["escape"]:
        return "\n "
    return ("\n" if markup["break"] else " ") * len(markup[0])


def _block_starts(text: str) -> Iterator[int]:
    """The lines that do not carry on from the line above."""
    lines = [line for line in _LINE.finditer(text) if line["body"].strip()]
    bodies = [line["body"].strip() for line in lines]
    is_item = [_ITEM.match(body) is not None for body in bodies]
    has_list = sum(is_item) > 1  # one such line alone may be wrapped prose
    first = 0  # the block's first line
    for number in range(1, len(lines)):
        above, body = bodies[number - 1], bodies[number]
        is_cased = not bodies[first][0].islower()
        width = max(map(len, bodies[max(number - 3, 0) : number + 2]))
        is_full = width in _WRAP_WIDTHS and len(above) + len(body.split(maxsplit=1)[0]) > 0.8 * width
        if lines[number]["quoting"].count(">") != lines[number - 1]["quoting"].count(">"):
            is_new = True
        elif lines[number].start() > lines[number - 1].end():  # a blank line, which a PDF's text has within sentences
            is_new = is_item[number] or not (is_cased and is_full and above[-1].isalpha() and body[0].islower())
        elif is_item[number] and (has_list or above[-1] in ".:;"):
            is_new = not (is_full and _UNFINISHED.search(above[-10:]))
        elif body[0].islower() and (is_cased or above[-1] == ","):
            is_new = above[-1] in ":;" and not is_full
        else:
            is_new = not (is_full or _UNFINISHED.search(above[-10:]))
        if is_new:
            first = number
            yield lines[number].start()


def _starts_in_block(block: str, language: str) -> Iterator[int]:
    start = 0
    for stop in (_ASCII_STOP if block.isascii() else _STOP).finditer(block):
        if stop.end() < len(block) and _ends_sentence(stop, start, language):
            start = stop.end()
            yield start


def _ends_sentence(stop: regex.Match[str], start: int, language: str) -> bool:
    """`start` is where the sentence began."""
    block, mark = stop.string, stop["stop"]
    if mark is None:  # an emoticon, a bullet, or a space in Thai
        return True
    before = _WORD_BEFORE.match(block, start, stop.start())[0]
    after = _WORD_AFTER.match(block, stop.end())[1]
    if block[stop.end()] in ".,;:)、，" or (stop["closers"] and (after.islower() or after.startswith(("と", "って")))):
        return False
    if mark == "．":
        return not after[:1].isdigit()
    if not stop["gap"] and mark.isascii():
        is_typo = before.isalpha() and before[-2:].islower() and block[stop.end()].isupper() and after.istitle()
        if not (is_typo or _UNSPACED.match(after)):  # a number, an address or a file's name
            return False
    if mark.endswith(("..", ". .", "…")):
        return after[:1].isupper()
    if mark != ".":
        return True
    if stop.start() - start < 30 and _ONLY_A_NUMBER.fullmatch(block, start, stop.start()):
        return False
    if not before or stop["closers"]:
        return True
    if len(before) <= 7 and before.istitle() and _CITATION.match(block, stop.end()):
        return False
    return _is_full_stop(before, after, language, is_cased=block[start].isupper())


@lru_cache(maxsize=1 << 14)
def _is_full_stop(before: str, after: str, language: str, is_cased: bool) -> bool:
    """Whether the dot between two words ends a sentence. sentencex knows each language's abbreviations."""
    if _LEADING.fullmatch(before):
        return False
    if before.endswith((".com", ".org", ".net", ".gov", ".edu", ".co.uk")):
        return True
    is_opener = _OPENER.fullmatch(after.lower()) is not None
    following = "Name" if language == "en" else after  # German's "3." is an ordinal before a month
    is_listed = len(sentencex.segment(language, f"So {before}. {following}")) == 1
    if not (is_listed or _SHORTENED.fullmatch(before)):
        # Who begins sentences with capitals has shortened a word, as in "susp. fracture".
        return is_opener or not (is_cased and after.islower() and len(before) <= 5)
    if language != "en" or not after[:1].isupper():
        return False
    return is_opener or (before.isalpha() and before.islower())  # "They said no. Ann left."


def _outside_asides(block: str, starts: list[int]) -> list[int]:
    """A short quotation or bracket within a sentence may hold one stop of its own."""
    hidden = set()
    for aside in _ASIDE.finditer(block):
        first, last = bisect_left(starts, aside.start()), bisect_right(starts, aside.end() - 1)
        if aside.start() > 0 and last - first == 1 and starts[first] > aside.start():
            hidden.add(starts[first])
    return [start for start in starts if start not in hidden]
