"""Starting a model from another's weights, though its classes may be more."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.storage.description import Description, describe_parts
from lightning_rationales.training.rationalizer import Rationalizer

_ROW_FOR_EACH_CLASS = ("predictor.head.", "explainer.voter.", "explainer.usual")
_HINT = "Give the configs and flags that it was trained with. For a run, leaving out --config does that."


def require_same_backbones(model: Rationalizer, earlier: Description, name: str) -> None:
    """Weights of one shape may still mean other things, as those of word and of character n-grams do."""
    ours, theirs = _backbones(describe_parts(model)), _backbones(earlier)
    require(ours == theirs, f"{name} predicts with {theirs}, and this model with {ours}. {_HINT}")


def _backbones(description: Description) -> str:
    described = description["predictor_backbone"] or description["backbone"]
    names = []
    for part in described if isinstance(described, list) else [described]:
        given = {key: value for key, value in part["init_args"].items() if value is not None}
        arguments = ", ".join(f"{key}={value}" for key, value in sorted(given.items()))
        names.append(f"{part['class_path'].rpartition('.')[2]}({arguments})")
    return " + ".join(names)


def take_weights(model: Rationalizer, weights: Mapping[str, Tensor], labels: Sequence[str], name: str) -> list[str]:
    """Load the weights of a model with these `labels`. Returns the names of the players' weights that it lacks."""
    # A target's own are its calibration, which is fitted again.
    theirs = {_place(key): tensor for key, tensor in weights.items() if not key.startswith("target.")}
    by_class = _ROW_FOR_EACH_CLASS + ("explainer.head.",) * model.task.multilabel
    taken, lacking = {}, []
    for key, ours in model.state_dict().items():
        tensor = theirs.get(_place(key))
        if tensor is None:
            lacking += [key] * key.startswith(("explainer.", "predictor."))
            continue
        if labels and _place(key).startswith(by_class):
            tensor = _for_classes(tensor, labels, model.task.labels, is_bias=key.endswith("bias"))
        if tensor.shape == ours.shape:
            taken[key] = tensor
        else:  # a method's further players are made for the classes, and may start afresh
            require(key.startswith("method."), f"{name} is another kind of model: its {key} differs in size. {_HINT}")
    missing = [key for key in lacking if key.startswith("predictor.")]
    require(not missing, f"{name} is another kind of model: it has no {''.join(missing[:1])}. {_HINT}")
    model.load_state_dict(taken, strict=False)
    return lacking


def _place(key: str) -> str:
    """The same for an explainer's weights whether or not a method has wrapped it."""
    return key.replace("explainer.scorer.", "explainer.", 1)


def _for_classes(rows: Tensor, theirs: Sequence[str], ours: Sequence[str], is_bias: bool) -> Tensor:
    """A new class starts with no weights, and the bias of the least likely old one."""
    fresh = rows.min() if is_bias else 0.0
    widened = rows.new_zeros(len(ours), *rows.shape[1:]) + fresh
    for row, label in zip(rows, theirs, strict=True):
        if label in ours:
            widened[ours.index(label)] = row
    return widened
