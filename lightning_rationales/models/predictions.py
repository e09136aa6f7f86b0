"""From a batch's tensors back to the words of the original documents."""

from collections.abc import Sequence

import numpy as np

from lightning_rationales.models.targets import Answer
from lightning_rationales.records import Batch, Example, Prediction, Rationale, Selection, Span, Unit


def to_predictions(batch: Batch, selection: Selection, answers: Sequence[Answer], unit: Unit) -> list[Prediction]:
    chosen = (selection.mask > 0).cpu().numpy()
    ranking = selection.probs.detach().float().cpu().numpy().astype(np.float64).round(8)  # short in a results file
    return [
        Prediction(example.id, _rationales(example, units, chosen[row], ranking[row], unit), *answers[row])
        for row, (example, units) in enumerate(zip(batch.examples, batch.unit_spans, strict=True))
    ]


def _rationales(
    example: Example, units: np.ndarray, chosen: np.ndarray, ranking: np.ndarray, unit: Unit
) -> dict[str, Rationale]:
    selected = units[chosen[: len(units)]]
    spans = example.by_document(_runs(selected) if unit == "word" else [(a, b) for a, b in selected.tolist()])
    window = (int(units[0, 0]), int(units[-1, 1])) if len(units) else (0, 0)
    word_scores = np.zeros(len(example.words))
    word_scores[window[0] : window[1]] = np.repeat(ranking[: len(units)], units[:, 1] - units[:, 0])
    windows = example.by_document([window])
    return {
        docid: Rationale(spans[docid], word_scores[first:last], None, next(iter(windows[docid]), None), last - first)
        for docid, (first, last) in example.documents.items()
    }


def _runs(words: np.ndarray) -> list[Span]:
    """Adjacent spans merged."""
    if not len(words):
        return []
    breaks = words[1:, 0] != words[:-1, 1]
    starts, ends = words[np.append(True, breaks), 0], words[np.append(breaks, True), 1]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))
