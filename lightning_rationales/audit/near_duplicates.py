"""`near_duplicates`: test rows that nearly repeat training rows."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_matrix

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.audit.linear import Text
from lightning_rationales.audit.terms import TermCounter, pairs

# The share of their word pairs that two texts have in common. Changing one word in ten leaves about this much.
_ALIKE = 0.8
# Of the test rows. Fewer can lift an accuracy by only a point or two, and most collected data has a few.
_MANY = 0.05
_MOST_ROWS = 1000  # of the test rows: enough to tell a share to about a point
_AT_ONCE = 100


def check(evidence: Evidence) -> Iterator[Finding]:
    train = evidence.train
    if not train.examples:
        return
    rows = np.random.default_rng(0).permutation(len(evidence.judged))[:_MOST_ROWS].tolist()
    twins = _twins([evidence.texts[evidence.split][row] for row in rows], train.texts)
    share_searched = len(train.examples) / train.out_of
    if len(twins) < max(_MANY * share_searched * len(rows), 2):
        return
    place, twin = twins[0]
    example, _ = evidence.judged[rows[place]]
    among = f", among a sample of {len(train.examples):,}" if train.is_partial else ""
    yield Finding(
        "near_duplicates",
        f"{len(twins):,} of {len(rows):,} {evidence.rows_name} nearly repeat a training row{among}, so the scores "
        f"are likely too good. For one, {example.id!r} repeats {train.examples[twin].id!r}. Remove the repeats, "
        "or keep them in one split with a group column.",
    )


def _twins(texts: Sequence[Text], train: Sequence[Text]) -> list[tuple[int, int]]:
    """Each text that nearly repeats a training text, with that one. Another query on one text is no repeat."""
    words = _Likeness([text.words for text in train])
    queries = _Likeness([text.query for text in train])
    twins = []
    for start in range(0, len(texts), _AT_ONCE):
        block = texts[start : start + _AT_ONCE]
        likeness = words([text.words for text in block])
        if likeness.max() >= _ALIKE:
            likeness = np.minimum(likeness, queries([text.query for text in block]))
        for row in np.flatnonzero(likeness.max(1) >= _ALIKE).tolist():
            twins.append((start + row, int(likeness[row].argmax())))
    return twins


class _Likeness:
    """Dice's coefficient between texts' sets of word pairs."""

    def __init__(self, known: Sequence[np.ndarray]) -> None:
        sets = [_pair_set(text) for text in known]
        self.count = TermCounter(sets, least=1)
        self.known: csr_matrix = self.count(sets).T.tocsr()
        self.sizes = np.array([len(terms) for terms in sets])

    def __call__(self, texts: Sequence[np.ndarray]) -> np.ndarray:
        """`[texts, known texts]`."""
        sets = [_pair_set(text) for text in texts]
        shared = (self.count(sets) @ self.known).toarray()
        return 2 * shared / np.add.outer([len(terms) for terms in sets], self.sizes)


def _pair_set(codes: np.ndarray) -> np.ndarray:
    """The start counts as a word, so that a text of one word, or none, has a pair too."""
    return np.unique(pairs(np.append(1, codes) if len(codes) else np.ones(2, np.int64)))
