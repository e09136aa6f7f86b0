"""A run in words: its data, its model, its checkpoint and its scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_rationales.config.files import Config
from lightning_rationales.metrics.answers import score_name
from lightning_rationales.metrics.scoring import lower_is_better
from lightning_rationales.records import Task
from lightning_rationales.reports.glossary import RULES, in_words

_WINDOWS = {"head": "the start of each text", "tfidf": "the part most like the query", "whole": "each whole text"}


def _class_name(part: Mapping[str, Any]) -> str:
    return str(part["class_path"]).rpartition(".")[2]


def _short(source: object) -> str:
    """A path's last part, or the whole of a name on the Hub."""
    path = Path(str(source))
    return path.name if path.is_absolute() else str(source)


def data_in_words(config: Config) -> str:
    settings = config["data"].get("init_args", {})
    kind = f"{_class_name(config['data']).removesuffix('DataModule') or 'Your'} data"
    name = _short(settings["source"]) if isinstance(settings.get("source"), str) else kind
    return f"{name}, {settings['aspect']}" if settings.get("aspect") else name


def encoder_in_words(config: Config) -> str:
    """The encoder's name, with the backbones unless it is read in the usual way."""
    model = config["model"]
    backbones = model.get("backbone") or []
    names = [_class_name(part) for part in (backbones if isinstance(backbones, list) else [backbones])]
    if not model["encoder"]:
        return " and ".join(names)
    encoder = _short(model["encoder"])
    return encoder if names in ([], ["Transformer"]) else f"{encoder} ({' and '.join(names)})"


def parts_in_words(config: Config) -> str:
    model = config["model"]
    names = [_class_name(model[role]) for role in ("method", "sampler", "objective", "length") if model.get(role)]
    return f"The model is {', '.join(name for name in names if name != 'Joint')}, on {encoder_in_words(config)}."


def reading_in_words(task: Task, selected: float | None) -> str:
    """`selected` is the share of the words that it was measured to select."""
    reads = f"The model reads {_WINDOWS[task.reading.window]}"
    if selected is None:
        return f"{reads}."
    amount = f"{selected:.0%} of the words"
    if task.reading.unit == "sentence":
        amount = f"sentences that hold {amount}"
    return f"{reads}, selects {amount}, and answers from those alone."


def checkpoint_in_words(facts: Mapping[str, Any], curves: Sequence[Mapping[str, float]]) -> str:
    monitor = facts.get("monitor")
    checked = [row for row in curves if monitor in row and "epoch" in row]
    if not (monitor and checked):
        checkpoint = facts.get("checkpoint")
        return f"The checkpoint is {Path(checkpoint).name}." if checkpoint else "No checkpoint is on record."
    if len(checked) == 1:
        return f"The checkpoint is that of epoch {checked[0]['epoch']:.0f}, the only one that was validated."
    best = (min if lower_is_better(monitor) else max)(checked, key=lambda row: row[monitor])
    name, _ = in_words(monitor.removeprefix("val/"))
    return (
        f"Epoch {best['epoch']:.0f} was chosen, of epochs 0 to {checked[-1]['epoch']:.0f}: "
        f"its {name} on the validation rows was the best, at {best[monitor]:.3g}."
    )


def scores_in_words(scores: Mapping[str, float], task: Task) -> Iterator[str]:
    """The few that matter, each beside its baseline. The report has them all."""
    main = score_name(task)
    if main in scores:
        line = f"{in_words(main)[0]}: {_number(scores[main])}."
        if "linear_score" in scores:
            line += f" A linear model on the whole text has {_number(scores['linear_score'])}."
        if "constant_score" in scores:
            line += f" Always giving one answer has {_number(scores['constant_score'])}."
        yield line
    if task.monitor == "val/task_f1_macro" and "task_f1_macro" in scores:
        yield f"Macro F1, in which every class counts alike: {_number(scores['task_f1_macro'])}."
    if "accuracy" in scores:
        yield f"{scores['accuracy']:.1%} of the answers are right."
    if "accuracy_contested" in scores:
        yield f"{scores['contested']:.0%} are contested, and {scores['accuracy_contested']:.0%} of those are right."
    if "selected" in scores:
        yield f"The rationales hold {scores['selected']:.0%} of the words."
    if "token_f1" in scores:
        line = f"Token F1 against the gold rationales: {_number(scores['token_f1'])}."
        rules = {rule: scores[key] for rule in RULES if (key := f"rule_{rule}_token_f1") in scores}
        if best := max(rules, key=rules.__getitem__, default=None):
            line += f" Taking {RULES[best].format(unit=task.reading.unit)} has {_number(rules[best])}."
        yield line


def _number(score: float) -> str:
    return f"{score:.3f}" if score == 0 or 0.01 <= score < 100 else f"{score:.4g}"
