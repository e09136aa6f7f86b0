"""The exported model: safetensors, a tokenizer and a JSON description. No pickle, and no network."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, load_model, save_model
from tokenizers import Tokenizer
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import atomic, file_sha256, read_text, write_json, write_text
from lightning_rationales.network.attributes import require_resumable
from lightning_rationales.network.network import Network
from lightning_rationales.network.post_hoc import PostHocNetwork
from lightning_rationales.pretrained import weights_to_follow
from lightning_rationales.progress import Part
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


def predicting_model(description: Description, weights: Mapping[str, Tensor]) -> Network:
    with torch.random.fork_rng(devices=[]):
        model = _untrained(description)
    needed = model.predicting_parts()
    lacking = needed.load_state_dict(weights, strict=False).missing_keys
    require(not lacking, f"The model lacks the weights {sorted(lacking)[:3]}.")
    return model


def _untrained(description: Description) -> Network:
    with weights_to_follow():
        kind = PostHocNetwork if "classifier" in description else Network
        return build_model(for_prediction(description), kind).eval()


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
    with _refusing_damage(folder):
        description = _read_description(folder)
        if not trust_code:
            require_trusted(for_prediction(description), f"The model {folder}")
        model = _untrained(description)
    _load_weights(model.predicting_parts(), folder / WEIGHTS)
    return model, _read_tokenizer(folder), description


def read_weights(folder: Path) -> tuple[Description, Tokenizer, dict[str, Tensor]]:
    """An exported model without building it, so that nothing is imported."""
    with _refusing_damage(folder):
        description = _read_description(folder)
        Task.from_dict(description["task"])
    try:
        with safe_open(folder / WEIGHTS, "pt") as file:
            weights, aliases = load_file(folder / WEIGHTS), file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS} is damaged: {str(error)[:200]}") from None
    shared = {name: weights[kept] for name, kept in aliases.items() if kept in weights}  # they are stored once
    return description, _read_tokenizer(folder), weights | shared


@contextmanager
def _refusing_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged ({type(error).__name__}: {error}).") from None


def _read_description(folder: Path) -> Description:
    for name in (DESCRIPTION, WEIGHTS, TOKENIZER):
        require((folder / name).is_file(), f"{folder} is not an exported model: it has no {name}.")
    description = migrated(json.loads(read_text(folder / DESCRIPTION)), f"The model {folder}")
    _check_files(folder, description.get("sha256", {}))
    return description


def _read_tokenizer(folder: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"{folder / TOKENIZER} is damaged: {error}") from None


def _check_files(folder: Path, checksums: dict[str, str]) -> None:
    for name in (WEIGHTS, TOKENIZER):
        require(
            name not in checksums or checksums[name] == file_sha256(folder / name),
            f"{folder / name} is damaged, or is of another model: its checksum is not the one that was saved.",
        )


def _load_weights(model: nn.Module, path: Path) -> None:
    try:
        missing, _ = load_model(model, path, strict=False)
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is of another model: {str(error)[:200]}") from None
    require(not missing, f"{path} lacks the weights {sorted(missing)[:3]}.")
    for name, weights in model.named_parameters():  # format 1 has no checksums
        require(weights.sum().isfinite(), f"{path} is damaged: the weights {name} are not finite.")
