"""From a batch's tensors back to the words of the original documents."""

import numpy as np
from torch import Tensor

from lightning_rationales.data.text import runs_in
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.players.targets import Answer, Target
from lightning_rationales.records import Batch, Example, Objection, Prediction, Rationale, Selection, Span, Unit


def predictions_of(batch: Batch, selection: Selection, output: Tensor, target: Target, unit: Unit) -> list[Prediction]:
    """`selection` has a row for each rationale of each example."""
    shape = (len(batch), -1, selection.mask.shape[1])
    chosen = (selection.mask > 0).cpu().numpy().reshape(shape)
    ranking = selection.probs.detach().float().cpu().numpy().astype(np.float64).reshape(shape)
    ranking = ranking.round(8)  # short in a results file
    rows = zip(batch.examples, batch.unit_spans, chosen, ranking, target.answers(output), strict=True)
    return [_prediction(*row, target, unit) for row in rows]


def add_objections(
    predictions: list[Prediction], batch: Batch, found: tuple[Tensor, Tensor, Tensor], target: Target, unit: Unit
) -> None:
    """`found` is what `find_objections` gives."""
    passages, readings, strengths = found
    rows = zip(
        batch.unit_spans, (passages > 0).cpu().numpy(), target.answers(readings), strengths.tolist(), strict=True
    )
    for prediction, example, row in zip(predictions, batch.examples, rows, strict=True):
        units, passage, (label, scores), strength = row
        prediction.contested = bool(passage.any()) and target.contests(strength)
        if passage.any():
            spans = spans_of(example, units, passage, unit)
            prediction.against = Objection(label, confidence_of(label, scores), spans, strength)


def _prediction(
    example: Example,
    units: np.ndarray,
    chosen: np.ndarray,
    ranking: np.ndarray,
    answer: Answer,
    target: Target,
    unit: Unit,
) -> Prediction:
    """With several labels, `rationales` joins those of the labels that are given."""
    label, scores = answer
    behind = target.rows_behind(label)
    if behind is None:
        return Prediction(example.id, _rationales(example, units, chosen[0], ranking[0], unit), label, scores)
    rows = list(behind.values())
    highest = (ranking[rows] if rows else ranking).max(0)
    joined = _rationales(example, units, np.logical_or.reduce(chosen[rows]), highest, unit)
    own = {name: _rationale(example, units, chosen[row], ranking[row], unit) for name, row in behind.items()}
    return Prediction(example.id, joined, label, scores, by_label=own)


def _rationale(example: Example, units: np.ndarray, chosen: np.ndarray, ranking: np.ndarray, unit: Unit) -> Rationale:
    """Over the example's whole text."""
    window = (int(units[0, 0]), int(units[-1, 1])) if len(units) else (0, 0)
    word_scores = np.zeros(len(example.words))
    word_scores[window[0] : window[1]] = np.repeat(ranking[: len(units)], units[:, 1] - units[:, 0])
    if example.original is not None:
        word_scores, window = example.original.scores(word_scores), example.original.window(window)
    return Rationale(spans_of(example, units, chosen, unit), word_scores, None, window, len(word_scores))


def _rationales(
    example: Example, units: np.ndarray, chosen: np.ndarray, ranking: np.ndarray, unit: Unit
) -> dict[str, Rationale]:
    """For each of the documents that the example joins."""
    whole = _rationale(example, units, chosen, ranking, unit)
    assert whole.word_scores is not None
    example = example.whole
    spans, windows = example.by_document(whole.spans or ()), example.by_document([whole.window or (0, 0)])
    return {
        docid: Rationale(
            spans[docid], whole.word_scores[first:last], None, next(iter(windows[docid]), None), last - first
        )
        for docid, (first, last) in example.documents.items()
    }


def spans_of(example: Example, units: np.ndarray, chosen: np.ndarray, unit: Unit) -> list[Span]:
    spans = [(start, end) for start, end in units[chosen[: len(units)]].tolist()]
    if unit == "word":
        spans = runs_in(example.word_mask(spans))
    return spans if example.original is None else example.original.spans(spans)
