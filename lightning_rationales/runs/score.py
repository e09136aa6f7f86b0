"""A results file beside the data that it answers, and its scores."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_rationales.data.beer import ASPECTS, BeerFolder, holds_beer
from lightning_rationales.data.corpus import class_key, class_names
from lightning_rationales.data.eraser import EraserFolder, holds_eraser
from lightning_rationales.data.results import SizeOf, read_results, sizes_in
from lightning_rationales.data.sources import as_folder
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import read_json_lines
from lightning_rationales.metrics import total
from lightning_rationales.metrics.scoring import count, eraser_scores
from lightning_rationales.records import Annotation, Erasure, Prediction

log = logging.getLogger(__name__)

_NAMED = 3  # faulty rows that a message names


def score_file(
    data: Path,
    split: str,
    results: Path,
    iou_thresholds: Sequence[float],
    aopc_thresholds: Sequence[float],
    strict: bool = False,
) -> dict[str, Any]:
    """ERASER's scores of a results file, on ERASER data, Beer data or the data of a run's config."""
    first = next((line for _, line in read_json_lines(results)), None)
    if first is None:
        raise InputError(f"{results} is empty.")
    require(not strict or first.get("classification") is not None, f"{results}: --strict needs classifications.")
    truth, size_of = _truth(data, split, first)
    annotations = [annotation for annotation, _ in truth]
    documents = {annotation.id: docids for annotation, docids in truth}
    strays = []
    classes = _classes(annotations)
    by_id, counts = {a.id: replace(a, label=_class_of(a.label, classes)) for a in annotations}, []
    answers: set[str] = set()
    for place, prediction in read_results(results, size_of):
        if prediction.id not in by_id:
            twin = next((known for known in by_id if str(known) == str(prediction.id)), None)
            hint = "" if twin is None else f" The data has it as {twin!r}: keep its type."
            raise InputError(f"{place}: the annotation_id {prediction.id!r} is not in the {split} split.{hint}")
        if (own := documents[prediction.id]) and (others := prediction.rationales.keys() - own):
            strays.append(f"{place}: {prediction.id!r} is about {sorted(own)}, and not {min(others)!r}.")
        absent = sorted(set(aopc_thresholds) - set(prediction.erasure_at))
        require(
            not (prediction.erasure_at and absent),
            f"{place}: no thresholded_scores at {absent}. Pass --aopc_thresholds "
            + " ".join(map(str, sorted(prediction.erasure_at))),
        )
        counts.append(count(by_id.pop(prediction.id), _in_classes(prediction, classes), iou_thresholds))
        answers.update([prediction.label] if isinstance(prediction.label, str) else [])
    if unknown := sorted(answer for answer in answers if class_key(answer) not in classes):
        log.warning(
            "%s answers %s, which the %s split never has: it has %s.", results, unknown, split, [*classes.values()]
        )
    require(
        not strays,
        "\n".join([f"The rationales of {len(strays):,} lines name another example's document.", *strays[:_NAMED]]),
    )
    require(
        not by_id,
        f"{results} has no line for {len(by_id):,} examples of the {split} split, such as {[*by_id][:_NAMED]}. "
        "Give every example a line, with no spans where nothing is selected.",
    )
    return eraser_scores(total(counts), iou_thresholds, aopc_thresholds)


def _classes(annotations: Iterable[Annotation]) -> dict[str, str]:
    """Each class's name, by what its spellings have in common."""
    counts = Counter(annotation.label for annotation in annotations if isinstance(annotation.label, str))
    return {class_key(spelling): name for spelling, name in class_names(counts, notes=[]).items()}


def _class_of(label: Any, classes: Mapping[str, str]) -> Any:
    return classes.get(class_key(label), label) if isinstance(label, str) else label


def _in_classes(prediction: Prediction, classes: Mapping[str, str]) -> Prediction:
    """The prediction with the data's spelling of each label."""

    def respelt(scores: dict[str, float] | None) -> dict[str, float] | None:
        if scores is None:
            return None
        merged: dict[str, float] = defaultdict(float)
        for label, score in scores.items():
            merged[_class_of(label, classes)] += score
        return dict(merged)

    def erasure(given: Erasure) -> Erasure:
        return Erasure(respelt(given.without), respelt(given.alone))

    return replace(
        prediction,
        label=_class_of(prediction.label, classes),
        scores=respelt(prediction.scores),
        erasure=erasure(prediction.erasure),
        erasure_at={threshold: erasure(given) for threshold, given in prediction.erasure_at.items()},
    )


def _truth(data: Path, split: str, first: dict[str, Any]) -> tuple[list[tuple[Annotation, set[str]]], SizeOf]:
    """The annotations with their documents. The results' first line says if it is regression, and of which aspect."""
    is_regression = type(first.get("classification")) in (int, float) and "classification_scores" not in first
    if data.suffix in (".yaml", ".yml"):
        # These import torch, which scoring ERASER's own files must not wait for.
        from lightning_rationales.runs.folder import RunFolder, read_json
        from lightning_rationales.runs.setup import parse

        module = parse("score", ["--config", str(data)]).data()
        if data.name == "config.yaml" and (record := read_json(RunFolder(data.parent).split)):
            module.keep_split(record)
        examples = list(module.examples(split))
    else:
        folder = as_folder(data, lambda path: holds_eraser(path) or holds_beer(path), "ERASER or Beer data")
        if holds_eraser(folder):
            files = EraserFolder(folder)
            return list(files.annotations(split, is_regression)), files.size
        aspect = str(first.get("annotation_id")).partition("-")[0]
        require(aspect in ASPECTS, "For Beer, an annotation_id is <aspect>-<split>-<number>, as in aroma-test-0.")
        corpus = BeerFolder(folder, aspect).corpus(binarize=not is_regression)
        examples = [example for name, example in corpus.examples if name == split]
    return [(example.annotation(), set(example.documents)) for example in examples], sizes_in(examples)
