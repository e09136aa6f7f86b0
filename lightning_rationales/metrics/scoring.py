"""The one path from predictions to scores, shared by training, `score` and `compare`."""

from collections.abc import Sequence
from typing import Any

from lightning_rationales.metrics import Counts, answers, calibration, mean, one_observation, ratio, spans, total
from lightning_rationales.metrics.faithfulness import faithfulness_counts
from lightning_rationales.records import Annotation, Label, Prediction, Rationale, Task

RUN_IOU_THRESHOLDS = (0.1, 0.5)
AOPC_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.5)
_AGREEMENT = ("iou_f1", "iou_f1_0.1", "token_f1", "token_f1_macro", "token_f1_annotated", "auprc")
_RULES = ("first", "last", "random", "longest", "overlap")
SCORE_NAMES = (
    *("task_f1", "task_f1_macro", "task_f1_micro", "accuracy", "mse", "constant_score", "linear_score", "ece"),
    *("loss", "contested", "accuracy_contested", "accuracy_uncontested"),
    *(*_AGREEMENT, "token_precision", "token_recall", "gold_in_window"),
    *("comprehensiveness", "sufficiency", "selected", "sampled_sparsity", "sampled_sparsity_var"),
    *(f"rule_{rule}_{name}" for rule in _RULES for name in ("token_f1", "iou_f1_0.1")),
)


def lower_is_better(score_name: str) -> bool:
    return score_name.endswith(("mse", "ece", "loss", "sufficiency", "sufficiency_aopc"))


def monitorable_scores(task: Task) -> list[str]:
    """The scores that can choose a checkpoint."""
    names = ["mse"] if task.is_regression else ["task_f1", "task_f1_macro", "accuracy"]
    if task.multilabel:
        names.append("task_f1_micro")
    if "val" in task.gold_splits:
        names += _AGREEMENT
    return [*names, "loss"]


def count(
    annotation: Annotation,
    prediction: Prediction,
    iou_thresholds: Sequence[float] = RUN_IOU_THRESHOLDS,
    constant: Label | None = None,
) -> Counts:
    """Everything that one example adds to the scores. `constant` is the answer that reads nothing."""
    parts = [faithfulness_counts(prediction), calibration.contest_counts(annotation.label, prediction)]
    if annotation.label is not None and prediction.label is not None:
        parts.append(answers.answer_counts(annotation.label, prediction.label, constant))
        parts.append(calibration.confidence_counts(annotation.label, prediction))
    if shares := prediction.sampled_shares:
        parts.append(one_observation("sampled", sum(shares) / len(shares)))
        parts.append(one_observation("sampled²", sum(share**2 for share in shares) / len(shares)))
    for docid in {**prediction.rationales, **(annotation.spans or {})}:
        rationale = prediction.rationales.get(docid, Rationale())
        if rationale.spans is not None:
            parts.append({"documents with spans": 1})
        if rationale.length is not None:
            parts.append({"words": rationale.length, "selected": len(spans.words_of(rationale.spans or ()))})
        if annotation.spans is None:
            continue
        gold = annotation.spans.get(docid, [])
        parts.append(spans.span_counts(gold, rationale.spans or (), iou_thresholds))
        if rationale.length is not None:
            first, last = rationale.window or (0, 0)
            parts.append({"gold in window": sum(first <= word < last for word in spans.words_of(gold))})
        if rationale.word_scores is not None:
            parts.append(spans.ranking_counts("token", gold, rationale.word_scores))
        if rationale.sentence_scores is not None:
            marked = annotation.sentence_spans.get(docid, [])
            parts.append(spans.ranking_counts("sentence", marked, rationale.sentence_scores))
    return total(parts)


def run_scores(totals: Counts, constant: Label | None = None) -> dict[str, float]:
    """The scores of `metrics.json`, each only where it is defined."""
    scores: dict[str, float | None] = {"mse": mean(totals, "mse")}
    scores |= answers.class_scores(totals)
    scores["ece"] = calibration.expected_error(totals)
    scores |= calibration.contest_scores(totals)
    scores["loss"] = mean(totals, "loss")
    if constant is not None:
        scores["constant_score"] = answers.constant_score(totals, constant)
    if gold_words := totals.get(("token", "gold")):
        tokens = spans.micro(totals, "token")
        scores |= {
            "iou_f1": spans.iou_macro(totals, 0.5)["f1"],
            "iou_f1_0.1": spans.iou_macro(totals, 0.1)["f1"],
            "token_f1": tokens["f1"],
            "token_precision": tokens["p"],
            "token_recall": tokens["r"],
            "token_f1_macro": spans.macro(totals, "token")["f1"],
            "token_f1_annotated": spans.annotated_token_f1(totals),
            "auprc": mean(totals, ("token", "auprc")),
            "gold_in_window": totals.get("gold in window", 0) / gold_words,
        }
    scores |= {name: mean(totals, name) for name in ("comprehensiveness", "sufficiency")}
    scores["selected"] = ratio(totals.get("selected", 0), totals.get("words", 0))
    if (share := mean(totals, "sampled")) is not None:
        scores["sampled_sparsity"] = share
        scores["sampled_sparsity_var"] = max((mean(totals, "sampled²") or 0.0) - share**2, 0.0)
    return {name: float(value) for name, value in scores.items() if value is not None}


def eraser_scores(totals: Counts, iou_thresholds: Sequence[float], aopc_thresholds: Sequence[float]) -> dict[str, Any]:
    """The scores under the keys of ERASER's own scorer."""
    scores: dict[str, Any] = {}
    if totals.get("documents with spans") and ("token", "gold") in totals:
        scores["iou_scores"] = [
            {"threshold": t, "micro": spans.micro(totals, t), "macro": spans.iou_macro(totals, t)}
            for t in iou_thresholds
        ]
        for name, level in (("rationale_prf", "span"), ("token_prf", "token")):
            scores[name] = {"instance_micro": spans.micro(totals, level), "instance_macro": spans.macro(totals, level)}
    for level in ("token", "sentence"):
        if mean(totals, (level, "auprc")) is not None:
            scores[f"{level}_soft_metrics"] = {name: mean(totals, (level, name)) for name in spans.RANKING_SCORES}
    if answers.confusion(totals):
        scores["classification_scores"] = _classification_scores(totals, aopc_thresholds)
    elif of_label_sets := answers.class_scores(totals):
        scores["multilabel_scores"] = of_label_sets
    if mean(totals, "mse") is not None:
        scores["regression_scores"] = {name: mean(totals, name) for name in ("mse", "mae")}
    return scores


def _classification_scores(totals: Counts, aopc_thresholds: Sequence[float]) -> dict[str, Any]:
    rows, accuracy = answers.by_class(totals), answers.class_scores(totals)["accuracy"]
    macro, weighted = answers.averages(rows)
    report = {**rows, "accuracy": accuracy, "macro avg": macro, "weighted avg": weighted}
    scores: dict[str, Any] = {"accuracy": accuracy, "prf": report}
    for name in ("comprehensiveness", "sufficiency"):
        scores |= {key: mean(totals, key) for key in (name, f"{name}_entropy", f"{name}_kl")}
        points = [p for t in sorted(aopc_thresholds) if (p := mean(totals, (name, t))) is not None]
        scores[f"{name}_aopc"] = sum(points) / len(points) if points else None
        scores[f"{name}_aopc_points"] = points or None
    scores["aopc_thresholds"] = list(aopc_thresholds) if scores["sufficiency_aopc_points"] else None
    return scores
