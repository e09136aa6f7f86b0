"""ERASER's results format: predictions to lines, and lines back to checked predictions."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rationales.data.eraser import checked_span
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import read_json_lines, read_lines, write_text
from lightning_rationales.records import Erasure, Example, Objection, Prediction, Rationale

# A document's numbers of words and of sentences, given its id and the place that names it.
SizeOf = Callable[[str, str], tuple[int, int]]
_WITHOUT, _ALONE = "comprehensiveness_classification_scores", "sufficiency_classification_scores"
_KINDS = {str: "a label", tuple: "a list", float: "a number"}
_NEGATIVE_SCORE = re.compile(r'classification_scores"\s*:\s*\{[^{}]*"\s*:\s*-')  # faster than parsing twice


def write_results(path: Path, predictions: Iterable[Prediction]) -> None:
    write_text(path, (json.dumps(_line(prediction), separators=(",", ":")) + "\n" for prediction in predictions))


def _present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _line(prediction: Prediction) -> dict[str, Any]:
    def erasure_fields(erasure: Erasure) -> dict[str, Any]:
        return _present(**{_WITHOUT: erasure.without, _ALONE: erasure.alone})

    rationales = [
        _present(
            docid=docid,
            hard_rationale_predictions=[{"start_token": a, "end_token": b} for a, b in rationale.spans or ()],
            soft_rationale_predictions=None if rationale.word_scores is None else rationale.word_scores.tolist(),
            window=rationale.window,
        )
        for docid, rationale in prediction.rationales.items()
    ]
    thresholded = [{"threshold": t} | erasure_fields(erasure) for t, erasure in prediction.erasure_at.items()]
    return _present(
        annotation_id=prediction.id,
        rationales=rationales,
        classification=prediction.label,
        classification_scores=prediction.scores,
        **erasure_fields(prediction.erasure),
        thresholded_scores=thresholded or None,
        sampled_shares=prediction.sampled_shares,
        spans_by_label={label: rationale.spans for label, rationale in prediction.by_label.items()} or None,
        against=prediction.against and vars(prediction.against),
        contested=prediction.contested,
    )


def read_results(path: Path, size_of: SizeOf) -> Iterator[tuple[str, Prediction]]:
    """Each prediction after its place. Every line must have the same optional fields."""
    first, seen = None, set()
    are_logits = any(map(_NEGATIVE_SCORE.search, read_lines(path)))  # if any line's are, or are log-probabilities
    for place, line in read_json_lines(path):
        try:
            prediction = _prediction(line, place, size_of, are_logits)
        except KeyError as error:
            raise InputError(f"{place}: the field {error} is missing.") from None
        except (TypeError, AttributeError) as error:
            raise InputError(f"{place}: a field has the wrong type ({error}).") from None
        require(prediction.id not in seen, f"{place}: the annotation_id {prediction.id!r} was used before.")
        seen.add(prediction.id)
        given = _optional_fields(prediction)
        first = given if first is None else first
        require(given == first, f"{place}: give {sorted(given ^ first)} on every line or on none.")
        yield place, prediction


def _softmax(logits: dict[str, float]) -> dict[str, float]:
    weights = np.exp(np.array(list(logits.values())) - max(logits.values()))
    return dict(zip(logits, (weights / weights.sum()).tolist(), strict=True))


def _optional_fields(prediction: Prediction) -> set[str]:
    rationales = prediction.rationales.values()
    given = {
        f"{_KINDS.get(type(prediction.label))} as the classification": prediction.label is not None,
        _WITHOUT: prediction.erasure.without is not None,
        _ALONE: prediction.erasure.alone is not None,
        "soft_rationale_predictions": any(r.word_scores is not None for r in rationales),
        "soft_sentence_predictions": any(r.sentence_scores is not None for r in rationales),
    }
    return {name for name, is_given in given.items() if is_given} | {f"threshold {t}" for t in prediction.erasure_at}


def _prediction(line: dict[str, Any], place: str, size_of: SizeOf, are_logits: bool) -> Prediction:
    identifier, label = line["annotation_id"], line.get("classification")
    require(isinstance(identifier, str | int), f"{place}: annotation_id must be a string or an integer.")
    if has_several := isinstance(label, list):
        require(set(map(type, label)) <= {str}, f"{place}: a list as the classification must hold strings.")
        label = tuple(sorted(label))
    elif label is not None and not isinstance(label, str):
        require(
            type(label) in (int, float) and math.isfinite(label) and "classification_scores" not in line,
            f"{place}: classification must be a string or, for regression, a number without classification_scores.",
        )
        label = float(label)

    def distribution(record: dict[str, Any], name: str) -> dict[str, float] | None:
        scores = record.get(name)
        if scores is None or has_several:  # each label has a probability of its own
            return scores
        is_valid = label in scores and (are_logits or min(scores.values()) >= 0 < sum(scores.values()))
        require(is_valid, f"{place}: {name} must be probabilities or logits that include the classification {label!r}.")
        return _softmax(scores) if are_logits else scores

    def erasure(record: dict[str, Any]) -> Erasure:
        return Erasure(distribution(record, _WITHOUT), distribution(record, _ALONE))

    rationales = {str(r["docid"]): _rationale(r, place, size_of) for r in line["rationales"]}
    require(len(rationales) == len(line["rationales"]), f"{place}: a docid appears twice in the rationales.")
    against = line.get("against")
    prediction = Prediction(
        identifier,
        rationales,
        label,
        distribution(line, "classification_scores"),
        erasure(line),
        {float(entry["threshold"]): erasure(entry) for entry in line.get("thresholded_scores") or ()},
        line.get("sampled_shares"),
        {name: Rationale(list(map(tuple, spans))) for name, spans in line.get("spans_by_label", {}).items()},
        against and Objection(**against | {"spans": list(map(tuple, against["spans"]))}),
        line.get("contested"),
    )
    require(
        prediction.scores is not None or (prediction.erasure == Erasure() and not prediction.erasure_at),
        f"{place}: faithfulness scores need classification_scores to compare with.",
    )
    return prediction


def _rationale(record: dict[str, Any], place: str, size_of: SizeOf) -> Rationale:
    words, sentences = size_of(str(record["docid"]), place)
    spans = record.get("hard_rationale_predictions")
    if spans is not None:
        spans = [checked_span(span["start_token"], span["end_token"], words, place) for span in spans]
        for one, other in pairwise(sorted({span for span in spans if span[0] < span[1]})):
            require(one[1] <= other[0], f"{place}: the predicted spans {one} and {other} overlap.")

    def soft(name: str, expected: int) -> np.ndarray | None:
        if record.get(name) is None:
            return None
        scores = np.array(record[name])
        require(scores.dtype.kind in "fiub" and np.isfinite(scores).all(), f"{place}: {name} must be numbers.")
        require(scores.shape == (expected,), f"{place}: {name} has {scores.size} scores, expected {expected}.")
        return scores.astype(np.float64)

    window = record.get("window")
    return Rationale(
        spans,
        soft("soft_rationale_predictions", words),
        soft("soft_sentence_predictions", sentences),
        window and (window[0], window[1]),
        words,
    )


def sizes_in(examples: Iterable[Example]) -> SizeOf:
    known = {docid: (b - a, len(e.sentences)) for e in examples for docid, (a, b) in e.documents.items()}

    def size_of(docid: str, place: str) -> tuple[int, int]:
        require(docid in known, f"{place}: the document {docid!r} is not in this split.")
        return known[docid]

    return size_of


def read_answered(path: Path, examples: Iterable[Example]) -> list[tuple[Example, Prediction]]:
    """A run's own results, each with its example."""
    by_id = {example.id: example for example in examples}
    return [(by_id[prediction.id], prediction) for _, prediction in read_results(path, sizes_in(by_id.values()))]
