"""The exported model: safetensors, a tokenizer and a JSON description. No pickle, and no network."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_model, save_model
from tokenizers import Tokenizer

from lightning_rationales import parts
from lightning_rationales.errors import InputError, check_format, require
from lightning_rationales.files import atomic, read_text, write_json
from lightning_rationales.models.checkpoints import FORMAT_VERSION
from lightning_rationales.models.rationalizer import Rationalizer

DESCRIPTION, WEIGHTS, TOKENIZER = "rationalizer.json", "model.safetensors", "tokenizer.json"


def export(model: Rationalizer, tokenizer: Tokenizer, folder: Path) -> None:
    with atomic(folder) as scratch:
        write_json(scratch / DESCRIPTION, model.description())
        save_model(model, str(scratch / WEIGHTS))
        (scratch / WEIGHTS).chmod((scratch / DESCRIPTION).stat().st_mode)  # safetensors makes it private
        tokenizer.save(str(scratch / TOKENIZER))


def read_export(folder: Path, trust_code: bool) -> tuple[Rationalizer, Tokenizer]:
    """The model without its objective and terms, which only training needs."""
    for name in (DESCRIPTION, WEIGHTS, TOKENIZER):
        require((folder / name).is_file(), f"{folder} is not an exported model: it has no {name}.")
    try:
        description = json.loads(read_text(folder / DESCRIPTION))
        check_format(description.get("format_version"), FORMAT_VERSION, f"The model {folder}")
        sampler = description["sampler"]["class_path"]
        require(
            trust_code or parts.is_built_in(sampler),
            f"The model {folder} needs the sampler {sampler}, which is not built in. Loading it imports and runs "
            f"the module `{sampler.rpartition('.')[0]}`. If you trust that, pass --trust_code, or trust_code=True.",
        )
        training_only: dict[str, Any] = {
            "objective": None,
            "terms": [],
            "encoder_config": dict(description["encoder_config"]),
        }
        model = Rationalizer.from_description(description | training_only)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged ({type(error).__name__}: {error}).") from None
    try:
        missing, _ = load_model(model, folder / WEIGHTS, strict=False)
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{folder / WEIGHTS} is damaged, or is of another model: {str(error)[:200]}") from None
    require(not missing, f"{folder / WEIGHTS} lacks the weights {sorted(missing)[:3]}.")
    try:
        return model.eval(), Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"{folder / TOKENIZER} is damaged: {error}") from None
