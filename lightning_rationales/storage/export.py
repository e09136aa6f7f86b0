"""The exported model: safetensors, a tokenizer and a JSON description. No pickle, and no network."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_model
from tokenizers import Tokenizer
from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.base_part import Part
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import atomic, file_sha256, read_text, write_json, write_text
from lightning_rationales.network.attributes import require_resumable
from lightning_rationales.network.network import Network
from lightning_rationales.network.post_hoc import PostHocNetwork
from lightning_rationales.pretrained import weights_to_follow
from lightning_rationales.records import Task
from lightning_rationales.storage.description import (
    build_model,
    describe,
    for_prediction,
    named_parts,
    require_trusted,
    without_folders,
)
from lightning_rationales.storage.migrations import Description, migrated

DESCRIPTION, WEIGHTS, TOKENIZER = "rationalizer.json", "model.safetensors", "tokenizer.json"
CARD = "README.md"


def describe_with_data(model: Network, data: object) -> Description:
    """With the names of the columns that it was trained on, which new tables are then read by."""
    return describe(model) | {"table": vars(Layout.of(getattr(data, "__dict__", {})))}


def check_export(model: Network) -> None:
    """Refuse, before training, a model with a user's own parts if it could not be resumed or loaded as it will be."""
    own = [part for part in model.modules() if isinstance(part, Part | Network) and not parts.is_ours(part)]
    if not own:
        return
    description = describe(model)
    named = {class_path for _, class_path in named_parts(description)}
    with torch.random.fork_rng(devices=[]):
        for part in own:
            if parts.class_path_of(type(part)) in named:
                parts.require_importable(type(part))
            if isinstance(part, Part):
                require_resumable(part)
    try:
        predicting_copy(model)
    except TypeError as error:
        raise InputError(
            f"{type(model).__name__} cannot be exported: it cannot be made again from its arguments ({error}). "
            "Let its constructor pass **kwargs on."
        ) from None


def predicting_copy(model: Network) -> Network:
    """What `load` would make of the model's export: in float32, on the CPU, without what only training needs."""
    return predicting_model(describe(model), model.state_dict())


def predicting_model(description: Description, weights: Mapping[str, Tensor], what: object = "The model") -> Network:
    """`what` names the weights, should they be refused."""
    with torch.random.fork_rng(devices=[]), weights_to_follow():
        model = build_model(for_prediction(description), PostHocNetwork if "classifier" in description else Network)
    try:
        lacking = model.predicting_parts().load_state_dict(weights, strict=False).missing_keys
    except RuntimeError as error:
        raise InputError(f"{what} is damaged, or is of another model: {str(error)[:200]}") from None
    require(not lacking, f"{what} lacks the weights {sorted(lacking)[:3]}.")
    return model.eval()


def write_export(
    model: Network, tokenizer: Tokenizer, description: Description, folder: Path, card: str | None = None
) -> None:
    """`description` is that of the model as it was trained, with whatever is to be stored beside it."""
    with atomic(folder) as scratch:
        scratch.mkdir()
        save_model(model.predicting_parts(), str(scratch / WEIGHTS))
        tokenizer.save(str(scratch / TOKENIZER))
        checksums = {name: file_sha256(scratch / name) for name in (WEIGHTS, TOKENIZER)}
        write_json(scratch / DESCRIPTION, without_folders(description) | {"sha256": checksums})
        if card is not None:
            write_text(scratch / CARD, card)
        (scratch / WEIGHTS).chmod((scratch / DESCRIPTION).stat().st_mode)  # safetensors makes it private


def read_export(folder: Path, trust_code: bool) -> tuple[Network, Tokenizer, Description]:
    description, tokenizer, weights = read_weights(folder)
    with _refusing_damage(folder / DESCRIPTION, KeyError, TypeError, AttributeError):
        if not trust_code:
            require_trusted(for_prediction(description), f"The model {folder}")
        model = predicting_model(description, weights, folder / WEIGHTS)
    for name, values in model.named_parameters():  # format 1 has no checksums
        require(values.sum().isfinite(), f"{folder / WEIGHTS} is damaged: the weights {name} are not finite.")
    return model, tokenizer, description


def read_weights(folder: Path) -> tuple[Description, Tokenizer, dict[str, Tensor]]:
    """An exported model without building it, so that nothing is imported."""
    for name in (DESCRIPTION, WEIGHTS, TOKENIZER):
        require((folder / name).is_file(), f"{folder} is not an exported model: it has no {name}.")
    with _refusing_damage(folder / DESCRIPTION, json.JSONDecodeError, KeyError, TypeError, AttributeError):
        description = migrated(json.loads(read_text(folder / DESCRIPTION)), f"The model {folder}")
        Task.from_dict(description["task"])
        checksums = description.get("sha256", {})
        for name in (WEIGHTS, TOKENIZER):
            require(
                name not in checksums or checksums[name] == file_sha256(folder / name),
                f"{folder / name} is damaged, or is of another model: its checksum is not the one that was saved.",
            )
    with _refusing_damage(folder / TOKENIZER, Exception):  # tokenizers raises nothing more specific
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    with _refusing_damage(folder / WEIGHTS, SafetensorError), safe_open(folder / WEIGHTS, "pt") as file:
        weights, aliases = load_file(folder / WEIGHTS), file.metadata() or {}
    shared = {name: weights[kept] for name, kept in aliases.items() if kept in weights}  # they are stored once
    return description, tokenizer, weights | shared


@contextmanager
def _refusing_damage(file: Path, *signs: type[Exception]) -> Iterator[None]:
    try:
        yield
    except signs as error:
        raise InputError(f"{file} is damaged ({type(error).__name__}: {str(error)[:200]}).") from None
