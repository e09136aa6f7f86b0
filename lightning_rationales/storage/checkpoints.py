"""The checkpoint format: Lightning's, with the model's description as plain data."""

import pickle
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from tokenizers import Tokenizer

from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.errors import InputError, require
from lightning_rationales.masks import Amount
from lightning_rationales.network.attributes import note_as_built, restore_state
from lightning_rationales.network.network import Network
from lightning_rationales.players.targets import target_for
from lightning_rationales.records import Task
from lightning_rationales.storage.description import (
    build_model,
    calibrate_as_stored,
    describe_parts,
    for_prediction,
    reads_otherwise,
    require_trusted,
)
from lightning_rationales.storage.export import describe_with_data, predicting_model
from lightning_rationales.storage.migrations import Description, migrated

CHECKPOINT_KEY = "rationalizer"
_TOKENIZER_KEY = "rationalizer_tokenizer"
Checkpoint = dict[str, Any]
_Model = TypeVar("_Model", bound=Network)


def read_checkpoint(path: str | Path, weights_only: bool = True) -> Checkpoint:
    require(Path(path).is_file(), f"{path}: no such checkpoint.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=weights_only)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, UnicodeError):
        raise InputError(f"{path} is damaged, or is not a checkpoint.") from None
    require(
        isinstance(checkpoint, dict) and CHECKPOINT_KEY in checkpoint,
        f"{path} is not a lightning-rationales checkpoint.",
    )
    checkpoint[CHECKPOINT_KEY] = migrated(checkpoint[CHECKPOINT_KEY], f"The checkpoint {path}")
    return checkpoint


def add_description(model: Network, checkpoint: Checkpoint, data: object) -> None:
    """With the DataModule's tokenizer and columns, if there is one, so that a checkpoint is enough to explain."""
    model.finite.require({f"the weights {name}": weights for name, weights in model.named_parameters()})
    checkpoint[CHECKPOINT_KEY] = describe_with_data(model, data)
    if vocabulary := getattr(data, "vocabulary", None):
        checkpoint[_TOKENIZER_KEY] = vocabulary.tokenizer.to_str()


def read_for_prediction(path: Path, trust_code: bool) -> tuple[Network, Tokenizer, Description]:
    """What `read_export` would give for the model in a checkpoint."""
    checkpoint = read_checkpoint(path)
    description = checkpoint[CHECKPOINT_KEY]
    if not trust_code:
        require_trusted(for_prediction(description), f"The checkpoint {path}")
    model = predicting_model(description, checkpoint["state_dict"], path)
    if _TOKENIZER_KEY in checkpoint:
        return model, Tokenizer.from_str(checkpoint[_TOKENIZER_KEY]), description
    return model, Vocabulary.of_encoder(model.settings.encoder).tokenizer, description


def load_checkpoint(
    kind: type[_Model],
    path: str | Path,
    strict: bool = True,
    weights_only: bool = True,
    trust_code: bool = False,
    **overrides: Any,
) -> _Model:
    """The model in a checkpoint, unless `overrides` change its arguments. It needs no network."""
    checkpoint = read_checkpoint(path, weights_only)
    description = checkpoint[CHECKPOINT_KEY]
    if not trust_code:
        require_trusted(description, f"The checkpoint {path}")
    model = build_model(description, kind, **overrides)
    _keep_another_length(model, checkpoint, description)
    model.load_state_dict(checkpoint["state_dict"], strict=strict)
    return model


def restore(model: Network, checkpoint: Checkpoint) -> None:
    """Take what a checkpoint holds beside the weights, which Lightning then loads."""
    description = migrated(checkpoint.get(CHECKPOINT_KEY, {}), "The checkpoint")
    require(
        not reads_otherwise(model, description),
        "The checkpoint's heads were trained on other features of the encoder than this model takes. "
        "Make the model with Rationalizer.load_from_checkpoint, which keeps them.",
    )
    _keep_another_length(model, checkpoint, description)
    model.task = _task_as_trained(model, checkpoint, Task.from_dict(description["task"]))
    model.target = target_for(model.task, model.settings).to(model.predictor.head.weight.device)
    note_as_built(model.target)
    calibrate_as_stored(model.target, description)
    restore_state(model, description["state"])


def _keep_another_length(model: Network, checkpoint: Checkpoint, description: Description) -> None:
    """A trained model may be given any length. What the checkpoint's own was fitted to then stays behind."""
    amounts = [setting.name for setting in fields(Amount)]
    is_same_amount = all(getattr(model.settings, name) == description["settings"].get(name) for name in amounts)
    if is_same_amount and describe_parts(model)["length"] == description["length"]:
        return
    weights = {name: value for name, value in checkpoint["state_dict"].items() if not name.startswith("length.")}
    checkpoint["state_dict"] = weights | ({} if model.length is None else model.length.state_dict(prefix="length."))


def _task_as_trained(model: Network, checkpoint: Checkpoint, trained: Task) -> Task:
    """The model's task on the checkpoint's scale, once the checkpoint is known to be of this model."""
    require(
        trained.labels == model.task.labels,
        f"The checkpoint has the labels {list(trained.labels)}, but the data has {list(model.task.labels)}.",
    )
    ours = {name: weights.shape for name, weights in model.state_dict().items()}
    theirs = {name: weights.shape for name, weights in checkpoint["state_dict"].items()}
    differing = sorted({name for name, _ in ours.items() ^ theirs.items()})
    require(
        not differing,
        f"The checkpoint is of another model ({', '.join(differing[:2])} differ). Use its run's config.yaml.",
    )
    # The weights mean what they meant in training, whatever data they are tested on.
    return model.task.on_scale_of(trained)
