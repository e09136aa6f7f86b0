"""From a batch's tensors back to the words of the original documents."""

from functools import partial

import numpy as np
from torch import Tensor

from lightning_rationales.data.text import runs_in
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Example, Prediction, Rationale, Selection, Span, Unit


def predictions_of(batch: Batch, selection: Selection, output: Tensor, target: Target, unit: Unit) -> list[Prediction]:
    """`selection` has a row for each rationale of each example."""
    shape = (len(batch), -1, selection.mask.shape[1])
    chosen = (selection.mask > 0).cpu().numpy().reshape(shape)
    ranking = selection.probs.detach().float().cpu().numpy().astype(np.float64).reshape(shape)
    ranking = ranking.round(8)  # short in a results file
    predictions = []
    for row, (label, scores) in enumerate(target.answers(output)):
        example, masks, rankings = batch.examples[row], chosen[row], ranking[row]
        rationale = partial(_rationale, example, batch.unit_spans[row], unit)
        behind = target.rows_behind(label)
        if behind is None:
            whole, by_label = rationale(masks[0], rankings[0]), {}
        else:  # the rationales of the labels that are given, joined and apart
            given = list(behind.values())
            whole = rationale(masks[given].any(0), (rankings[given] if given else rankings).max(0))
            by_label = {name: rationale(masks[own], rankings[own]) for name, own in behind.items()}
        predictions.append(Prediction(example.id, _by_document(example.whole, whole), label, scores, by_label=by_label))
    return predictions


def _rationale(example: Example, units: np.ndarray, unit: Unit, chosen: np.ndarray, ranking: np.ndarray) -> Rationale:
    """Over the example's whole text."""
    window = (int(units[0, 0]), int(units[-1, 1])) if len(units) else (0, 0)
    word_scores = np.zeros(len(example.words))
    word_scores[window[0] : window[1]] = np.repeat(ranking[: len(units)], units[:, 1] - units[:, 0])
    if example.original is not None:
        word_scores, window = example.original.scores(word_scores), example.original.window(window)
    return Rationale(spans_of(example, units, chosen, unit), word_scores, None, window, len(word_scores))


def _by_document(example: Example, whole: Rationale) -> dict[str, Rationale]:
    """For each of the documents that the example joins."""
    assert whole.word_scores is not None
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
