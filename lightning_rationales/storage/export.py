"""The exported model: safetensors, a tokenizer and a JSON description. No pickle, and no network."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, load_model, save_model
from tokenizers import Tokenizer
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import atomic, file_sha256, read_text, write_json, write_text
from lightning_rationales.methods.joint import Joint
from lightning_rationales.network.network import Network
from lightning_rationales.pretrained import weights_to_follow
from lightning_rationales.records import Task
from lightning_rationales.storage.description import Description, for_prediction, migrated, named_parts

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer

DESCRIPTION, WEIGHTS, TOKENIZER = "rationalizer.json", "model.safetensors", "tokenizer.json"
CARD = "README.md"


def predicting_copy(model: "Rationalizer") -> Network:
    """A float32 copy on the CPU, without the players and losses that only training needs."""
    stand_ins = [(model.method, Joint()), (model.objective, None), (model.terms, nn.ModuleList())]
    stand_ins += [(model.evaluation.latest, None)]
    replaced = {id(part): stand_in for part, stand_in in stand_ins}
    return copy.deepcopy(model, replaced).cpu().float().eval()


def write_export(
    model: Network, tokenizer: Tokenizer, description: Description, folder: Path, card: str | None = None
) -> None:
    """`model` is a `predicting_copy`, and `description` that of the model that it was made from."""
    with atomic(folder) as scratch:
        scratch.mkdir()
        save_model(model, str(scratch / WEIGHTS))
        tokenizer.save(str(scratch / TOKENIZER))
        checksums = {name: file_sha256(scratch / name) for name in (WEIGHTS, TOKENIZER)}
        write_json(scratch / DESCRIPTION, description | {"sha256": checksums})
        if card is not None:
            write_text(scratch / CARD, card)
        (scratch / WEIGHTS).chmod((scratch / DESCRIPTION).stat().st_mode)  # safetensors makes it private


def read_export(folder: Path, trust_code: bool) -> tuple[Network, Tokenizer, Description]:
    with _refusing_damage(folder):
        description = _read_description(folder)
        needed = for_prediction(description)
        if not trust_code:
            _require_built_in(folder, needed)
        with weights_to_follow():
            model = Network.from_description(needed)
    model.method = Joint()  # it has set the players up, and its own are not in the file
    _load_weights(model, folder / WEIGHTS)
    return model.eval(), _read_tokenizer(folder), description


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


def _require_built_in(folder: Path, description: Description) -> None:
    for role, class_path in named_parts(description):
        require(
            parts.is_built_in(class_path),
            f"The model {folder} needs the {role} {class_path}, which is not built in. Loading it imports and runs "
            f"the module `{class_path.rpartition('.')[0]}`. If you trust that, pass --trust_code, or trust_code=True.",
        )


def _load_weights(model: Network, path: Path) -> None:
    try:
        missing, _ = load_model(model, path, strict=False)
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is of another model: {str(error)[:200]}") from None
    require(not missing, f"{path} lacks the weights {sorted(missing)[:3]}.")
    for name, weights in model.named_parameters():  # format 1 has no checksums
        require(weights.sum().isfinite(), f"{path} is damaged: the weights {name} are not finite.")
