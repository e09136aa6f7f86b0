"""`position`: where a unit stands explains most of the selection."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.metrics.selections import Choice

# Both are on a scale from chance (0) to always (1). For the whole selection, "most" is over half. One end of a
# text often does hold a summary, so alone it must be taken nearly always.
_MOST = 0.5
_NEARLY_ALWAYS = 0.75
_FEWEST_DOCUMENTS = 10  # a few can agree by chance
_MOST_DOCUMENTS = 2000
_PARTS = 10
# Ways to name the place of each of so many units: from the start, from the end, and by the part that it is in.
_PLACES: tuple[Callable[[int], np.ndarray], ...] = (
    lambda size: np.arange(size),
    lambda size: np.arange(size)[::-1],
    lambda size: (_PARTS * (np.arange(size) + 0.5) / size).astype(int),
)
_ADVICE = "Unless the evidence always stands there, the rationales say little about the text."


def check(evidence: Evidence) -> Iterator[str]:
    choices = [choice for choice in evidence.choices[evidence.split] if 0 < choice.selected.sum() < len(choice)]
    if len(choices) < _FEWEST_DOCUMENTS:
        return
    choices = choices[:: -(-len(choices) // _MOST_DOCUMENTS)]
    unit = evidence.task.reading.unit
    chance = float(np.mean([choice.selected.mean() for choice in choices]))
    for name, index in (("first", 0), ("last", -1)):
        share = float(np.mean([choice.selected[index] for choice in choices]))
        if _above(chance, share) >= _NEARLY_ALWAYS:
            fact = f"The {name} {unit} is selected in {share:.0%} of the texts, where chance gives {chance:.0%}."
            yield f"{fact} {_ADVICE}"
            return
    share = max(_share_guessed(choices, places) for places in _PLACES)
    if _above(chance, share) > _MOST:
        fact = f"Position alone predicts {share:.0%} of the selected {unit}s, where chance gives {chance:.0%}."
        yield f"{fact} {_ADVICE}"


def _above(chance: float, share: float) -> float:
    return (share - chance) / (1 - chance)


def _share_guessed(choices: Sequence[Choice], places: Callable[[int], np.ndarray]) -> float:
    """The share of a selection that lies at the places most often selected in the other half of the documents."""
    size = max(_PARTS, *map(len, choices))
    shares = []
    for seen, unseen in ((choices[::2], choices[1::2]), (choices[1::2], choices[::2])):
        at = np.concatenate([places(len(choice)) for choice in seen])
        selected = np.concatenate([choice.selected for choice in seen])
        rate = np.bincount(at, selected, size) / (np.bincount(at, minlength=size) + 1)
        for choice in unseen:
            guess = np.argsort(-rate[places(len(choice))], kind="stable")[: choice.selected.sum()]
            shares.append(choice.selected[guess].mean())
    return float(np.mean(shares))
