"""`shortcut`: one phrase is selected in much of a class, and gives the label away."""

import json
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from lightning_rationales.audit.evidence import Answered, Evidence
from lightning_rationales.audit.terms import word_codes
from lightning_rationales.data.text import plain_words, runs_in
from lightning_rationales.metrics.answers import groups_of
from lightning_rationales.metrics.phrases import Phrase, holds, typical_phrases
from lightning_rationales.records import Example, Prediction, Rationale, Task

# "Much of a class", which the share must exceed by two standard errors. A topic's own words, such as "film" or
# "prime minister", are selected in up to a third of its texts, so a short phrase has to be in more than half.
# People do not repeat four words in a row so often, unless they are boilerplate.
_MUCH, _MUCH_IF_SHORT = 0.15, 0.5
_SHORT = 4
_LONGEST_TERM = 4  # one of several labels often stands for one term, which is then its evidence
_FEWEST_DOCUMENTS = 5
# It gives the label away if it is this many times commoner in the class's texts than in the others',
# and if this share of the texts that have it are of the class.
_COMMONER = 10
_PURE = 0.8
_MOST_TRAINING_ROWS = 300
_MARKED = 0.1  # of the texts that have it. A term also stands in unmarked sentences, but boilerplate is never marked
_STEM = 6  # letters: "metastatic" and "metastasis" are one term
Phrases = Mapping[str, Sequence[Phrase]]


def check(evidence: Evidence) -> Iterator[str]:
    """A message for each class with such a phrase, in the first split that shows one."""
    for answered, phrases in _searched(evidence):
        if found := _shortcuts(evidence, answered, phrases):
            for name, (phrase, purity) in found.items():
                ignore = json.dumps([*evidence.task.reading.ignore, phrase.text], ensure_ascii=False)
                yield (
                    f'"{phrase.text}" is selected in {len(phrase.rows) / phrase.out_of:.0%} of the texts labelled '
                    f"{name!r}, and {purity:.0%} of the texts that have it are labelled so. If it is boilerplate, "
                    f"and no evidence, train again with: --data.ignore {shlex.quote(ignore)}"
                )
            return


def _searched(evidence: Evidence) -> Iterator[tuple[Answered, Phrases]]:
    """The training rows too, since the others may be few, or from a source that lacks what the model leans on."""
    for split in sorted(evidence.answered):
        yield evidence.answered[split], evidence.phrases[split]
    examples = evidence.train.examples[:_MOST_TRAINING_ROWS]
    wholly_selected = [(example, _all_of(example)) for example in examples]
    # The model is run only if the texts have a phrase that could be one.
    if evidence.predict and _shortcuts(evidence, wholly_selected, typical_phrases(evidence.task, wholly_selected)):
        answered = list(zip(examples, evidence.predict(examples), strict=True))
        yield answered, typical_phrases(evidence.task, answered)


def _all_of(example: Example) -> Prediction:
    whole = example.by_document([(0, len(example.words))])
    return Prediction(example.id, {docid: Rationale(spans) for docid, spans in whole.items()})


def _shortcuts(evidence: Evidence, answered: Answered, phrases: Phrases) -> dict[str, tuple[Phrase, float]]:
    """For each class that has one, the most often selected, with its purity."""
    task = evidence.task
    suspects = [
        (name, phrase) for name in phrases for phrase in phrases[name] if _is_in_much_of_its_class(task, phrase)
    ]
    texts = [word_codes(example.word_texts()).tobytes() for example, _ in answered] if suspects else []
    found: dict[str, tuple[Phrase, float]] = {}
    for name, phrase in suspects:
        sought = word_codes(phrase.words).tobytes()
        has_it = np.array([sought in text for text in texts])
        inside = np.array([name in groups_of(task, example.label) for example, _ in answered])
        if (~inside).sum() < _FEWEST_DOCUMENTS or has_it[inside].mean() < _COMMONER * has_it[~inside].mean():
            continue
        if (purity := float(inside[has_it].mean())) >= _PURE and not _is_evidence(evidence, name, phrase):
            found.setdefault(name, (phrase, purity))
    return found


def _is_evidence(evidence: Evidence, name: str, phrase: Phrase) -> bool:
    """Whether it is a term that names the class, or people marked it in the class's texts."""
    if len(plain_words(phrase.text)) <= _LONGEST_TERM and _stems(phrase.text) & _stems(name):
        return True
    answered = (example for pairs in evidence.answered.values() for example, _ in pairs)
    is_marked = [
        any(holds(_lower(example, *span), phrase.words) for span in runs_in(example.word_mask(example.gold)))
        for example in (*evidence.train.examples, *answered)
        if example.gold and name in groups_of(evidence.task, example.label) and holds(_lower(example), phrase.words)
    ]
    return sum(is_marked) > _MARKED * len(is_marked)


def _stems(text: str) -> set[str]:
    words = plain_words(text.replace("_", " "))
    return {word.removesuffix("s")[:_STEM] for word in words if word not in ENGLISH_STOP_WORDS}


def _lower(example: Example, start: int = 0, end: int | None = None) -> tuple[str, ...]:
    return tuple(map(str.lower, example.word_texts(start, end)))


def _is_in_much_of_its_class(task: Task, phrase: Phrase) -> bool:
    # A lone character counts half, since a script without spaces has about two to a word.
    length = sum(min(len(word) / 2, 1) for word in phrase.words if word[:1].isalnum())
    if task.multilabel and length <= _LONGEST_TERM:
        return False
    much = _MUCH_IF_SHORT if length < _SHORT else _MUCH
    error = math.sqrt(much * (1 - much) / phrase.out_of)
    return len(phrase.rows) >= max(_FEWEST_DOCUMENTS, (much + 2 * error) * phrase.out_of)
