"""A pretrained Hugging Face encoder, from its files or from a stored configuration."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, AutoConfig, PretrainedConfig, PreTrainedModel
from transformers.initialization import no_init_weights
from transformers.masking_utils import sdpa_mask

from lightning_rationales.backbones import BackboneSettings
from lightning_rationales.backbones.activations import ATTENTION_DROPOUT
from lightning_rationales.errors import InputError, require
from lightning_rationales.pretrained import fetching, skips_random_weights

_HIDDEN_DROPOUT = ("hidden_dropout_prob", "dropout", "embedding_dropout", "mlp_dropout")  # by the families' names
_MISSING_SHOWN = 4
_ALWAYS_MASKED = "rationale_masked"

# On a CPU, torch keeps a kernel with its buffers for each of the last 1,024 shapes, which in bfloat16 takes
# gigabytes. Our batches seldom have a shape twice. Both caches read their size when they are first used.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "1")


def encoder_config(name: str, stored: dict[str, Any] | None, settings: BackboneSettings) -> PretrainedConfig:
    """The named encoder's configuration, or a `stored` one, with the chosen dropout rates."""
    if stored is None:
        with fetching(name):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    else:
        config = AutoConfig.for_model(**without_code(stored))
    for rate, keys in ((settings.dropout, _HIDDEN_DROPOUT), (settings.attention_dropout, ATTENTION_DROPOUT)):
        if rate is not None:
            config.update({key: rate for key in keys if hasattr(config, key)})
    return config


def without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Less the keys through which a configuration can name code to fetch and run."""
    return {
        key: value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith("_implementation") and key != "auto_map"
    }


def load_encoder(
    name: str | None, config: PretrainedConfig, kind: str = "AutoModel", **options: Any
) -> PreTrainedModel:
    """The encoder in training mode. Without a `name` its weights are random, for stored ones to replace."""
    auto_class = getattr(transformers, kind)
    options |= {"dtype": torch.float32, "trust_remote_code": False}
    if name is None:
        with no_init_weights() if skips_random_weights.get() else nullcontext():
            model = auto_class.from_config(config, **options)
        model.tie_weights()  # skipped along with the random weights
    else:
        options["use_kernels"] = False  # or on a GPU, transformers swaps layers for code from the Hub
        with fetching(name):
            model, report = auto_class.from_pretrained(
                name, config=config, output_loading_info=True, ignore_mismatched_sizes=True, **options
            )
        unusable = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        missing = sorted(key for key in unusable if not key.startswith("pooler."))
        shown = missing if len(missing) <= _MISSING_SHOWN else [*missing[:_MISSING_SHOWN], "..."]
        require(
            not missing,
            f"The encoder {name} lacks {len(missing)} of its weights, or has them in another shape, so they would "
            f"be random: {', '.join(shown)}",
        )
    if hasattr(model, "pooler") and kind == "AutoModel":
        model.pooler = None  # never used, and DDP objects to unused parameters
    return model.train()  # from_pretrained leaves dropout off, and Lightning does not turn it on


@contextmanager
def refusing_unusable(name: str | None, backbone: str) -> Iterator[None]:
    """Around a first trial of an encoder. The families fail in too many ways to list."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{backbone} cannot use the encoder {name} ({type(error).__name__}: {reason[:200]}). Choose a text "
            "encoder like BERT or RoBERTa, such as sentence-transformers/all-MiniLM-L6-v2."
        ) from None


def always_mask(model: Any) -> None:
    """Stop transformers from reading each padding mask back, to learn whether it could do without."""
    if model._supports_attention_backend and model.config._attn_implementation == "sdpa":
        model.config._attn_implementation = _ALWAYS_MASKED  # older versions of the setter refuse ModernBERT


def _mask(**arguments: Any) -> Any:
    arguments.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    return sdpa_mask(**arguments)


AttentionInterface.register(_ALWAYS_MASKED, AttentionInterface()["sdpa"])
AttentionMaskInterface.register(_ALWAYS_MASKED, _mask)


def embedded(table: nn.Module, groups: Sequence[Tensor]) -> Iterator[Tensor]:
    """The word vectors of each group of pieces `[texts, length]`."""
    if not torch.is_grad_enabled():
        return map(table, groups)  # lazily, or a long document would fill the memory
    # In one lookup, because the backward pass of each fills a gradient as big as the vocabulary.
    flat = table(torch.cat([group.flatten() for group in groups]))
    parts = flat.split([group.numel() for group in groups])
    return (part.unflatten(0, group.shape) for part, group in zip(parts, groups, strict=True))


def layers_of(model: PreTrainedModel) -> nn.ModuleList | None:
    """None for an encoder that shares one layer, as ALBERT does."""
    depth = model.config.num_hidden_layers
    lists = (module for module in model.modules() if isinstance(module, nn.ModuleList))
    return next((layers for layers in lists if len(layers) == depth), None)


def freeze_lowest(model: Any, layers: int) -> None:
    """Stop training the embeddings and the lowest `layers` layers."""
    depth = model.config.num_hidden_layers
    require(0 <= layers <= depth, f"Cannot freeze {layers} layers of an encoder that has {depth}.")
    stack = layers_of(model) or nn.ModuleList()
    require(stack or not layers, "This encoder shares its layers, so only its embeddings can be frozen.")
    for part in (model.embeddings, *stack[:layers]):
        part.requires_grad_(False)
