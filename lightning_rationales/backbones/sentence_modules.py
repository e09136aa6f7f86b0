"""What a sentence-transformers model does around its transformer: its prompt, its limit, and the modules after it.

Importing that library takes seconds, so a model that only takes the mean is run without it.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn

from lightning_rationales.errors import InputError, require
from lightning_rationales.pretrained import fetching

Described = list[tuple[str, dict[str, Any]]]  # each module's class and configuration
_USABLE = ("Pooling", "WeightedLayerPooling", "Dense", "Dropout", "LayerNorm", "Normalize")
_NOT_FOUND = 404


def is_plain(encoder: str) -> bool:
    """Whether its vector is the mean of the transformer's states, for the text as it is."""
    modules = _settings(encoder, "modules.json", must_know=True)
    if not modules:
        return True
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return False
    pooling = _settings(encoder, f"{modules[1]['path']}/config.json", must_know=True)
    modes = [name for name, value in pooling.items() if name.startswith("pooling_mode_") and value]
    takes_the_mean = pooling.get("pooling_mode", modes) in ("mean", ["pooling_mode_mean_tokens"])
    of_model = _settings(encoder, "config_sentence_transformers.json")
    changes_more = of_model.get("default_prompt_name") or of_model.get("truncate_dim")
    lowers_text = _settings(encoder, "sentence_bert_config.json").get("do_lower_case")
    return takes_the_mean and pooling.get("include_prompt", True) and not (changes_more or lowers_text)


def longest_input(encoder: str) -> int | None:
    """In pieces, if its files say."""
    stated = _settings(encoder, "sentence_bert_config.json").get("max_seq_length")
    return stated or _settings(encoder, "tokenizer_config.json").get("model_max_length")


def _settings(encoder: str, name: str, must_know: bool = False) -> Any:
    """One of its JSON files, empty if it has none. Offline, a file that is not cached may still exist."""
    if Path(encoder).is_dir():
        file = Path(encoder, name)
        return json.loads(file.read_bytes()) if file.exists() else {}
    try:
        return json.loads(Path(hf_hub_download(encoder, name)).read_bytes())
    except OSError as error:
        response = getattr(error.__cause__, "response", None)
        is_absent = getattr(response, "status_code", None) == _NOT_FOUND
        if must_know and not is_absent and try_to_load_from_cache(encoder, name) is None:
            raise InputError(
                f"Cannot tell how the encoder {encoder} makes its vectors: {name} is not cached, and the Hugging Face "
                "Hub cannot be reached. Run once with a network, or give the folder of a whole copy of the model."
            ) from None
        return {}


def load_sentence_model(encoder: str) -> tuple[Any, nn.Sequential]:
    """The library's own model, and its modules after the transformer, less a last `Normalize`."""
    from sentence_transformers import SentenceTransformer

    with fetching(encoder):
        model = SentenceTransformer(encoder, device="cpu", trust_remote_code=False).float()
    first, *later = model
    kinds = [type(module).__name__ for module in later]
    require(
        type(first).__name__ == "Transformer" and set(kinds) <= set(_USABLE),
        f"The encoder {encoder} is made of {', '.join([type(first).__name__, *kinds])}. Unitwise runs a Transformer "
        f"followed by any of {', '.join(_USABLE)}. Choose another --model.encoder.",
    )
    return model, nn.Sequential(*(later[:-1] if kinds[-1:] == ["Normalize"] else later))


def describe_modules(modules: Iterable[Any]) -> Described:
    return json.loads(json.dumps([(type(module).__name__, module.get_config_dict()) for module in modules]))


def build_modules(described: Described) -> nn.Sequential:
    """With random weights. A stored model can name only these classes, and torch's activations."""
    from sentence_transformers.sentence_transformer import modules

    built = nn.Sequential()
    for kind, config in described:
        require(kind in _USABLE, f"The stored encoder names an unknown module, {kind}.")
        arguments = dict(config)
        if activation := arguments.get("activation_function"):
            arguments["activation_function"] = getattr(nn, activation.rpartition(".")[2])()
        built.append(getattr(modules, kind)(**arguments))
    return built
