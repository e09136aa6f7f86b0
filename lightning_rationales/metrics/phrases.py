"""The phrases that are selected in one class's documents, and seldom in the others'."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from lightning_rationales.metrics.answers import groups_of
from lightning_rationales.records import Example, Prediction, Task

_MOST_WORDS = 100_000  # of selected text; beyond it, documents are sampled
_COUNTED_UP_TO = 4  # words; a longer phrase is grown from one of these
_LONGEST = 40
_GROWS_WITH = 0.8  # a phrase takes in a neighbouring word that so many of its documents share
_TYPICAL = 3  # times as often selected in the class as outside it
_TYPICAL_IF_EMPTY = 10  # the same, for function words and numbers
_ENOUGH, _COMMON = 16, 0.1  # past so many phrases, only those in this share of the class are added
_MOST_SEEDS = 400
Words = tuple[str, ...]


@dataclass
class Phrase:
    text: str  # as one of the documents writes it
    words: Words  # in lower case
    rows: list[int]  # the class's documents in which it is selected
    out_of: int  # the class's documents that were looked at


@dataclass
class _Stretch:
    """Selected words that follow each other."""

    row: int
    start: int
    words: Words


_Place = tuple[_Stretch, int]


def typical_phrases(task: Task, answered: Sequence[tuple[Example, Prediction]]) -> dict[str, list[Phrase]]:
    """For each true class, its typical phrases, the most often selected first."""
    stretches = _sample_stretches(answered)
    phrases_in = {row: set(_short_phrases(own)) for row, own in stretches.items()}
    overall = Counter(chain.from_iterable(phrases_in.values()))
    members = defaultdict(list)
    for row in stretches:
        for name in groups_of(task, answered[row][0].label):
            members[name].append(row)

    found: dict[str, list[Phrase]] = {}
    for name, rows in sorted(members.items()):
        inside = Counter(chain.from_iterable(phrases_in[row] for row in rows))
        phrases: list[Phrase] = []
        for seed in _typical(inside, len(rows), overall, len(stretches))[:_MOST_SEEDS]:
            if len(phrases) >= _ENOUGH and inside[seed] < _COMMON * len(rows):
                break
            if not any(holds(phrase.words, seed) for phrase in phrases):
                holding = chain.from_iterable(stretches[row] for row in rows if seed in phrases_in[row])
                places = [(stretch, start) for stretch in holding for start in _starts(stretch.words, seed)]
                phrases.append(_grown(places, len(seed), answered, len(rows)))
        found[name] = sorted(phrases, key=lambda phrase: -len(phrase.rows))
    return found


def _typical(inside: Counter[Words], members: int, overall: Counter[Words], documents: int) -> list[Words]:
    """Those of a class's phrases that the other documents have much more seldom, the commonest first."""
    typical = []
    for phrase, count in inside.items():
        if count < 2 or not (phrase[0][:1].isalnum() and phrase[-1][:1].isalnum()):
            continue
        share_outside = (overall[phrase] - count) / max(documents - members, 1)
        says_little = all(word in ENGLISH_STOP_WORDS or not word.isalpha() for word in phrase)
        if count / members >= share_outside * (_TYPICAL_IF_EMPTY if says_little else _TYPICAL):
            typical.append(phrase)
    return sorted(typical, key=lambda phrase: (-inside[phrase], -len(phrase), phrase))


def holds(words: Words, phrase: Words) -> bool:
    return any(True for _ in _starts(words, phrase))


def _starts(words: Words, phrase: Words) -> Iterator[int]:
    return (at for at, word in enumerate(words) if word == phrase[0] and words[at : at + len(phrase)] == phrase)


def _short_phrases(stretches: Sequence[_Stretch]) -> Iterator[Words]:
    for stretch in stretches:
        for size in range(1, _COUNTED_UP_TO + 1):
            yield from zip(*(stretch.words[offset:] for offset in range(size)), strict=False)


def _sample_stretches(answered: Sequence[tuple[Example, Prediction]]) -> dict[int, list[_Stretch]]:
    stretches: dict[int, list[_Stretch]] = {}
    words = 0
    for row in np.random.default_rng(0).permutation(len(answered)).tolist():
        example, prediction = answered[row]
        stretches[row] = []
        for start, end in prediction.spans_in(example):
            stretches[row].append(_Stretch(row, start, tuple(map(str.lower, example.word_texts(start, end)))))
            words += end - start
        if words > _MOST_WORDS:
            break
    return stretches


def _grown(places: list[_Place], size: int, answered: Sequence[tuple[Example, Prediction]], out_of: int) -> Phrase:
    """The phrase of `size` words at these places, with the words that nearly always stand around it."""
    needed = max(_GROWS_WITH * _documents(places), 2)
    while size < _LONGEST and _documents(following := _with_commonest_word(places, size)) >= needed:
        places = following
        size += 1
    while size < _LONGEST and _documents(preceding := _with_commonest_word(places, -1)) >= needed:
        places = [(stretch, start - 1) for stretch, start in preceding]
        size += 1
    stretch, start = places[0]
    example = answered[stretch.row][0]
    first, last = example.characters((stretch.start + start, stretch.start + start + size))
    rows = sorted({stretch.row for stretch, _ in places})
    return Phrase(" ".join(example.text[first:last].split()), stretch.words[start : start + size], rows, out_of)


def _with_commonest_word(places: Sequence[_Place], offset: int) -> list[_Place]:
    """The largest group of the places that have the same word at this offset from their start."""
    by_word = defaultdict(list)
    for stretch, start in places:
        if 0 <= start + offset < len(stretch.words):
            by_word[stretch.words[start + offset]].append((stretch, start))
    return max(by_word.values(), key=_documents, default=[])


def _documents(places: Sequence[_Place]) -> int:
    return len({stretch.row for stretch, _ in places})
