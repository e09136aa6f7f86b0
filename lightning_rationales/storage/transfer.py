"""Starting a model from another's weights, though its classes may be more."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.network.network import Network
from lightning_rationales.players.base import ClassChange, Player, Weights
from lightning_rationales.storage.description import Description, describe_parts, without_folders

_HINT = "Give the configs and flags that it was trained with. For a run, leaving out --config does that."


def require_same_backbones(model: Network, earlier: Description, weights: Mapping[str, Tensor], name: str) -> None:
    """Weights of one shape may still mean other things, as those of word and of character n-grams do."""
    present, earlier = without_folders(describe_parts(model)), without_folders(earlier)
    ours, theirs = (_names(one["predictor_backbone"] or one["backbone"]) for one in (present, earlier))
    require(ours == theirs, f"{name} predicts with {theirs}, and this model with {ours}. {_HINT}")
    if model.explainer is not None and _under("explainer.", weights):
        ours, theirs = _names(present["backbone"]), _names(earlier["backbone"])
        require(ours == theirs, f"{name} selects with {theirs}, and this model with {ours}. {_HINT}")


def _names(backbones: Any) -> str:
    names = []
    for part in backbones if isinstance(backbones, list) else [backbones]:
        # Less what is unset, as an argument is that an earlier release did not have.
        given = {key: value for key, value in part["init_args"].items() if value is not None and value is not False}
        arguments = ", ".join(f"{key}={value}" for key, value in sorted(given.items()))
        names.append(f"{part['class_path'].rpartition('.')[2]}({arguments})")
    return " + ".join(names)


def take_weights(model: Network, weights: Mapping[str, Tensor], labels: Sequence[str], name: str) -> list[str]:
    """Load the weights of a model with these `labels`. Returns the names of the explainer's weights that it lacks."""
    theirs = _carried_over(model, dict(weights), ClassChange(labels, model.task.labels))
    ours = model.state_dict()
    taken = {key: theirs[key] for key in ours if key in theirs and theirs[key].shape == ours[key].shape}
    untaken = [key for key in ours if key not in taken]
    for key in untaken:  # what only training uses may start afresh
        differs = key in theirs and key.startswith(("explainer.", "predictor."))
        require(not differs, f"{name} is another kind of model: its {key} differs in size. {_HINT}")
        require(not key.startswith("predictor."), f"{name} is another kind of model: it has no {key}. {_HINT}")
    model.load_state_dict(taken, strict=False)
    return [key for key in untaken if key.startswith("explainer.")]


def _carried_over(model: Network, weights: Weights, classes: ClassChange) -> Weights:
    for place, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Player) and (own := _under(f"{place}.", weights)):
            for key in own:
                del weights[f"{place}.{key}"]
            weights |= {f"{place}.{key}": tensor for key, tensor in module.carried_over(own, classes).items()}
    return weights


def _under(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
