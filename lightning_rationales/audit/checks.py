"""The checks that follow every run, and the slower ones of `lr-cli audit`. The longer ones have their own files."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lightning_rationales.audit import distractible, encodes_label, position, shortcut
from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.audit.terms import counted, pairs
from lightning_rationales.errors import InputError
from lightning_rationales.metrics.answers import score_name
from lightning_rationales.metrics.bootstrap import interval, resampled_task_scores
from lightning_rationales.metrics.collapse import all_or_nothing, one_answer
from lightning_rationales.reports.glossary import RULES

# With fewer, the 95% interval of an accuracy of 0.8 is wider than ±0.11: more than lies between a good model
# and a poor one.
_FEWEST_TESTED = 50
_FEWEST_ROWS = 10  # with fewer, the interval of a recall of 0.8 reaches below one half, and resamples understate doubt
_WEAK = 0.6  # under this, the model is wrong about the class nearly as often as it is right
_MOST_NAMED = 5
# "Clearly better" means that the paired 95% interval of the gap excludes 0, and that the gap is this share of the
# linear model's score. A large test split can prove a gap that is too small to care about.
_LEAST_GAP = 0.02
# The share of their word pairs that two texts have in common. Changing one word in ten leaves about this much.
_ALIKE = 0.8
# Of the test rows. Fewer can lift an accuracy by only a point or two, and most collected data has a few.
_MANY_REPEATS = 0.05
_MOST_COMPARED = 1000  # of the test rows: enough to tell a share to about a point


def quick_checks(evidence: Evidence) -> list[Finding]:
    """The gravest first."""
    if not evidence.answered:
        return [Finding("small_test", "No row was scored, so nothing is known about this model.")]
    messages: dict[str, Iterable[str | None]] = {
        "collapse": _collapses(evidence),
        "shortcut": shortcut.check(evidence),
        "near_duplicates": _near_duplicates(evidence),
        "weak_class": _weak_classes(evidence),
        "below_baseline": [_below_linear(evidence), _below_a_rule(evidence)],
        "position": position.check(evidence),
        "small_test": [" ".join(_too_little_tested(evidence))],
    }
    return [Finding(kind, message) for kind in messages for message in messages[kind] if message]


def slow_checks(evidence: Evidence) -> tuple[dict[str, float], list[Finding]]:
    """Their scores, named like those of `metrics.json`, and their findings."""
    if evidence.linear is None or not evidence.answered:
        raise InputError("An audit needs training examples, and a run that scored some validation or test rows.")
    assert evidence.predict is not None
    of_evalx, encodes = encodes_label.check(evidence)
    of_addtext, distracts = distractible.check(evidence, evidence.linear, evidence.predict)
    scores = {f"{evidence.split}/{name}": value for name, value in (of_evalx | of_addtext).items()}
    return scores, [*encodes, *distracts]


def _collapses(evidence: Evidence) -> Iterator[str | None]:
    yield one_answer(evidence.task, evidence.judged, evidence.rows_name)
    if evidence.learns_selection:
        yield all_or_nothing(evidence.choices[evidence.split], evidence.task.reading.unit, evidence.rows_name)


def _near_duplicates(evidence: Evidence) -> Iterator[str]:
    """Another query on one text is no repeat."""
    train = evidence.train
    if not train.examples:
        return
    rows = np.random.default_rng(0).permutation(len(evidence.judged))[:_MOST_COMPARED].tolist()
    texts = [evidence.texts[evidence.split][row] for row in rows]
    likeness = _likeness([text.words for text in texts], [text.words for text in train.texts])
    if likeness.max() >= _ALIKE:
        likeness = likeness.clip(max=_likeness([text.query for text in texts], [text.query for text in train.texts]))
    repeats = np.flatnonzero(likeness.max(1) >= _ALIKE)
    share_searched = len(train.examples) / train.out_of
    if len(repeats) < max(_MANY_REPEATS * share_searched * len(rows), 2):
        return
    (example, _), twin = evidence.judged[rows[repeats[0]]], train.examples[likeness[repeats[0]].argmax()]
    among = f", among a sample of {len(train.examples):,}" if train.is_partial else ""
    yield (
        f"{len(repeats):,} of {len(rows):,} {evidence.rows_name} nearly repeat a training row{among}, so the scores "
        f"are likely too good. For one, {example.id!r} repeats {twin.id!r}. Remove the repeats, "
        "or keep them in one split with a group column."
    )


def _likeness(texts: list[np.ndarray], known: list[np.ndarray]) -> np.ndarray:
    """`[texts, known]`: Dice's coefficient between their sets of word pairs."""
    # The start counts as a word, so that a text of one word, or none, has a pair too.
    _, counts = counted([pairs(np.append(1, codes if len(codes) else 1)) for codes in texts + known])
    sets = counts.sign().tocsr()
    ours, theirs = sets[: len(texts)], sets[len(texts) :]
    return 2 * (ours @ theirs.T).toarray() / np.add.outer(ours.getnnz(1), theirs.getnnz(1))


def _weak_classes(evidence: Evidence) -> Iterator[str]:
    weak = []
    measured = {name: scores for name, scores in evidence.by_class.items() if scores["support"] >= _FEWEST_ROWS}
    for name in sorted(measured, key=lambda name: measured[name]["f1-score"]):
        precision, recall = measured[name]["precision"], measured[name]["recall"]
        if recall < _WEAK:
            weak.append(f"the model finds only {recall:.0%} of the rows of {name!r}")
        elif precision < _WEAK:
            weak.append(f"the answer {name!r} is right only {precision:.0%} of the time")
    if weak:
        yield f"On the {evidence.rows_name}, {_listed(weak)}."


def _below_linear(evidence: Evidence) -> str | None:
    task, split = evidence.task, evidence.split
    if split not in evidence.linear_answers or len(evidence.judged) < _FEWEST_ROWS:
        return None
    key, name, sign = ("mse", "a mean squared error", -1) if task.is_regression else (score_name(task), "an F1", 1)
    ours, theirs = evidence.scores[f"{split}/{key}"], evidence.scores[f"{split}/linear_score"]
    if sign * (theirs - ours) <= _LEAST_GAP * theirs:
        return None
    our_resamples = resampled_task_scores(task, evidence.labels, evidence.answers)
    their_resamples = resampled_task_scores(task, evidence.labels, evidence.linear_answers[split])
    least_gap, _ = interval(sign * (their_resamples - our_resamples))
    if least_gap <= 0:
        return None
    return (
        f"A linear model of the whole text's words is clearly better: it has {name} of {theirs:.3g}, "
        f"and this model {ours:.3g}."
    )


def _below_a_rule(evidence: Evidence) -> str | None:
    """A tie counts: a learned explainer has to beat what needs no learning."""
    scores, split = evidence.scores, evidence.split
    rules = {name: scores[key] for name in RULES if (key := f"{split}/rule_{name}_token_f1") in scores}
    if not rules or not evidence.learns_selection or len(evidence.judged) < _FEWEST_ROWS:
        return None
    best = max(rules, key=rules.__getitem__)
    ours = scores[f"{split}/token_f1"]
    if rules[best] < ours:
        return None
    return (
        f"Taking {RULES[best].format(unit=evidence.task.reading.unit)} matches the gold rationales at least as well: "
        f"that has a token F1 of {rules[best]:.3g}, and this model {ours:.3g}."
    )


def _too_little_tested(evidence: Evidence) -> Iterator[str]:
    if evidence.split != "test":
        yield (
            "No test row was scored. These scores are of the validation rows, which also choose the checkpoint, "
            "so expect worse on new text."
        )
    elif (rows := len(evidence.judged)) < _FEWEST_TESTED:
        tested = "1 test row" if rows == 1 else f"{rows} test rows"
        yield f"The scores rest on {tested}, and may be far from those on new text. Test on {_FEWEST_TESTED} or more."
    sizes = {name: int(scores["support"]) for name, scores in evidence.by_class.items()}
    few = [f"{name!r} has {sizes[name]}" for name in sorted(sizes, key=sizes.__getitem__) if sizes[name] < _FEWEST_ROWS]
    if few:
        yield f"A class with under {_FEWEST_ROWS} {evidence.rows_name} is unmeasured: {_listed(few)}."


def _listed(items: Sequence[str]) -> str:
    others = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + (f"; and likewise for {others} more" if others > 0 else "")
