"""Words and sentences, with their offsets, from raw or already tokenised text."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import regex

from lightning_rationales.data.sentences import sentence_starts
from lightning_rationales.errors import require
from lightning_rationales.lexical import UNSPACED, encodable, twin_patterns
from lightning_rationales.records import Span

MAX_WORDS = 1_000_000
MAX_SENTENCE_WORDS = 128  # a punctuation mark counts as a word
_LEAST_CUT_WORDS = 16

LETTER = rf"[\w--{UNSPACED}]"
# A run of letters, or else one visible character: punctuation, an emoji, or a sign of a script
# that is written without spaces.
_WORD = twin_patterns(
    rf"({LETTER}{{1,100}}(?:['’]{LETTER}{{1,20}})?\p{{M}}*|(?![\s\p{{Cc}}\p{{Cf}}])\X)",
    r"(\w{1,100}(?:'\w{1,20})?|[!-~])",
)
_PLAIN_WORD = twin_patterns(rf"{LETTER}+|[\w\p{{So}}]", r"\w+")
# A minus sign and a decimal mark are meaning.
_TYPOGRAPHY = twin_patterns(
    r"[\s\p{Cf}\p{Quotation_Mark}`ʼ′]+|(?<=\w)\p{Pd}|\p{Pd}(?!\d)|(?<!\d)[.,]|[.,](?!\d)|[;:!?。、]",
    r"""[-.,\s"'`;:!?](?<!(?<!\w)-(?=\d))(?<!\d[.,](?=\d))""",
)
_PHRASE = regex.compile(rf"\s|{UNSPACED}(?:\p{{Sentence_Terminal}}|{UNSPACED}{{7}})")
# What may stand before a word, from the weakest boundary to the strongest.
_INNER_BOUNDARIES = [
    regex.compile(pattern)
    for pattern in (
        r"(?<=\s)",
        r"(?<=\n[ \t]{0,8})",
        r"(?<=,\s{1,3}|[，、،])",
        r"(?<=,\s{1,3})(?:and|but|or|so|which|provided)\b",
        r"(?<=\s)\(\w{1,4}\)\s|(?<=:\s{1,3}|：)",
        r"(?<=;\s{1,3}|[；؛]|\.\.\s{0,3}|…\s{0,3})[^.\s]",
    )
]

Segmented = tuple[str, np.ndarray, np.ndarray]  # the text, its words' character spans, its sentences' word spans


def check_length(words: int, place: str) -> None:
    require(words <= MAX_WORDS, f"{place}: the document is over the limit of {MAX_WORDS:,} words.")


def tidy(text: str) -> str:
    """Without invisible marks and odd spacing, and with accents composed."""
    return " ".join(re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def untyped(text: str) -> str:
    """What stays when a text is typed again: not its case, spacing, quote marks, dashes, stops or HTML entities."""
    text = _folded(text)
    return _TYPOGRAPHY(text).sub("", text)


def plain_words(text: str) -> list[str]:
    """Likewise, as words without punctuation."""
    text = _folded(text)
    return _PLAIN_WORD(text).findall(text)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", html.unescape(text).replace("´", "'")).casefold()


def has_words(text: str) -> bool:
    return _WORD(text).search(text) is not None


def find_words(text: str, place: str = "The text") -> np.ndarray:
    gaps_and_words = _WORD(text).split(text, MAX_WORDS + 1)  # quicker than a match object for each
    ends = np.fromiter(map(len, gaps_and_words), np.int32).cumsum(dtype=np.int32)
    words = ends[:-1].reshape(-1, 2)
    check_length(len(words), place)
    return words


def segment(text: str, language: str = "en", place: str = "The text", parts: Sequence[str] | None = None) -> Segmented:
    """A text with its words and sentences, as an `Example` takes them. `place` names it in errors.

    `parts` is the list that the text was joined from, with spaces. Unless they are its tokens, they are its sentences.
    """
    words = find_words(text, place)
    if not len(words):
        return text, words, words
    if parts and not _are_tokens(parts):
        return text, words, spans_between([0, *np.cumsum([len(find_words(part)) for part in parts])])
    starts = words[:, 0].searchsorted(sentence_starts(encodable(text), language))
    edges = [0, *starts.tolist(), len(words)]
    cuts = [cut for span in pairwise(sorted(edges)) for cut in _cuts(text, words, *span)]
    return text, words, spans_between(edges + cuts)


def _are_tokens(parts: Sequence[str]) -> bool:
    """A token may now and then hold a space, as "New York" does."""
    return sum(_PHRASE.search(part.strip()) is not None for part in parts) < len(parts) / 5


def _cuts(text: str, words: np.ndarray, first: int, last: int) -> Iterator[int]:
    """The words at which a sentence is cut, so that no part is too long, or very short."""

    def strength(word: int) -> tuple[int, int]:
        kinds = (kind.match(text, words[word, 0]) for kind in _INNER_BOUNDARIES)
        return max((rank for rank, found in enumerate(kinds, start=1) if found), default=0), word

    while last - first > MAX_SENTENCE_WORDS:
        latest = min(first + MAX_SENTENCE_WORDS, last - _LEAST_CUT_WORDS)
        first = max(range(first + _LEAST_CUT_WORDS, latest + 1), key=strength)
        yield first


def spans_between(edges: Iterable[int]) -> np.ndarray:
    """`[spans, 2]`, from edges in any order."""
    return np.array(list(pairwise(sorted(set(edges)))), np.int32).reshape(-1, 2)


def runs_in(mask: np.ndarray) -> list[Span]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [(start, end) for start, end in edges.reshape(-1, 2).tolist()]


def join_words(sentences: Sequence[Sequence[str]], place: str) -> Segmented:
    """Tokenised sentences as one text. The words stay as given, whatever spaces they hold."""
    sizes = np.array([len(sentence) for sentence in sentences], dtype=np.int32)
    check_length(int(sizes.sum()), place)
    lengths = np.fromiter(map(len, chain.from_iterable(sentences)), np.int32)
    word_ends, sentence_ends = np.cumsum(lengths + 1, dtype=np.int32) - 1, np.cumsum(sizes, dtype=np.int32)
    return (
        "\n".join(" ".join(sentence) for sentence in sentences),
        np.stack([word_ends - lengths, word_ends], axis=1),
        np.stack([sentence_ends - sizes, sentence_ends], axis=1),
    )
