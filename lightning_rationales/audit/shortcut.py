"""`shortcut`: one phrase is selected in much of a class, and gives the label away."""

import math
from collections.abc import Iterator

import numpy as np

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.audit.terms import word_codes
from lightning_rationales.metrics.answers import groups_of
from lightning_rationales.metrics.phrases import Phrase

# "Much of a class", which the share must exceed by two standard errors. A topic's own words, such as "film" or
# "prime minister", are selected in up to a third of its texts, so a short phrase has to be in more than half.
# People do not repeat four words in a row so often, unless they are boilerplate.
_MUCH, _MUCH_IF_SHORT = 0.15, 0.5
_SHORT = 4
_FEWEST_DOCUMENTS = 5
# It gives the label away if it is this many times commoner in the class's texts than in the others',
# and if this share of the texts that have it are of the class.
_COMMONER = 10
_PURE = 0.8


def check(evidence: Evidence) -> Iterator[Finding]:
    """Both splits are searched, since test rows from another source may lack what the model leans on."""
    reported = set()
    for split in sorted(evidence.answered):
        for name, phrases in evidence.phrases[split].items():
            for phrase in filter(_is_in_much_of_its_class, phrases):
                if name in reported or (purity := _purity(evidence, split, name, phrase)) is None:
                    continue
                reported.add(name)
                yield Finding(
                    "shortcut",
                    f'"{phrase.text}" is selected in {len(phrase.rows) / phrase.out_of:.0%} of the texts labelled '
                    f"{name!r}, and {purity:.0%} of the texts that have it are labelled so. If it is boilerplate, "
                    "and no evidence, take it out of the data and train again.",
                )


def _is_in_much_of_its_class(phrase: Phrase) -> bool:
    # A lone character counts half, since a script without spaces has about two to a word.
    length = sum(min(len(word) / 2, 1) for word in phrase.words if word[:1].isalnum())
    much = _MUCH_IF_SHORT if length < _SHORT else _MUCH
    error = math.sqrt(much * (1 - much) / phrase.out_of)
    return len(phrase.rows) >= max(_FEWEST_DOCUMENTS, (much + 2 * error) * phrase.out_of)


def _purity(evidence: Evidence, split: str, name: str, phrase: Phrase) -> float | None:
    """The share of the texts with the phrase that are of the class, if the phrase gives the class away."""
    sought = word_codes(phrase.words).tobytes()
    has_it = np.array([sought in text.words.tobytes() for text in evidence.texts[split]])
    inside = np.array([name in groups_of(evidence.task, text.label) for text in evidence.texts[split]])
    if (~inside).sum() < _FEWEST_DOCUMENTS or has_it[inside].mean() < _COMMONER * has_it[~inside].mean():
        return None
    purity = float(inside[has_it].mean())
    return purity if purity >= _PURE else None
