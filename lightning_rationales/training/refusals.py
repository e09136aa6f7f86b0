"""Refusing a trainer, or its data, that the model cannot work with."""

from typing import Any

import numpy as np
from pytorch_lightning import Trainer

from lightning_rationales.backbones import Backbone
from lightning_rationales.backbones.text_encoder import TextEncoder
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.vocabulary import MOST_ILLEGIBLE, illegible_share
from lightning_rationales.errors import require
from lightning_rationales.network import requirements
from lightning_rationales.network.network import Network
from lightning_rationales.pretrained import have_one_vocabulary
from lightning_rationales.samplers import MaskSampler

OTHER_LIGHTNING = "This package is built on `pytorch_lightning`, whose classes do not mix with those of `lightning`."
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 100, 1000
_MULTILINGUAL_ENCODER = "--model.encoder google-bert/bert-base-multilingual-cased"
_MULTILINGUAL_SENTENCE_ENCODER = "--model.encoder sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def check(model: Network, trainer: Any, stage: str) -> None:
    """Refuse data that the model cannot read, and a trainer that would stop before the predictor's stage."""
    requirements.check_gold(model.sampler, model.terms, model.task, stage)
    if trainer is None:
        return
    check_hardware(trainer)
    theirs = getattr(trainer.datamodule, "encoder", None)
    ours = model.settings.encoder
    if ours and theirs and not model.backbones.were_stored:  # a loaded model's encoder may be gone
        require(have_one_vocabulary(ours, str(theirs)), requirements.other_encoders(model, theirs))
    if stage != "fit":
        return
    if isinstance(trainer.datamodule, RationaleDataModule) and not model.backbones.were_stored:
        _require_legible(model, trainer.datamodule)
    _require_within_limits(model, trainer.datamodule)
    _require_teachable(model)
    preliminary = model.method.preliminary_epochs
    require(
        not 0 < (trainer.max_epochs or 0) <= preliminary or trainer.fast_dev_run,
        f"{type(model.method).__name__} spends {preliminary} epochs on earlier stages, so max_epochs must be higher.",
    )


def check_hardware(trainer: Trainer) -> None:
    require(
        trainer.strategy.root_device.type != "mps",
        "Apple's GPU lacks the float64 that the solvers and the scores use. Set the trainer's accelerator to cpu.",
    )
    require(
        trainer.precision in _PRECISIONS,
        f"The weights stay in float32, so the trainer's precision is one of {', '.join(_PRECISIONS)}, "
        f"and not {trainer.precision}.",
    )


def _require_legible(model: Network, data: RationaleDataModule) -> None:
    """Refuse an encoder that does not know the script of the training texts."""
    split = data.split("train")
    sample = np.unique(np.linspace(0, len(split) - 1, _SAMPLED_TEXTS, dtype=int)).tolist()
    texts = [split[index].example.text[:_SAMPLED_CHARACTERS] for index in sample]
    for backbone in model.predicting_parts().modules():
        if isinstance(backbone, TextEncoder):
            name, tokenizer = backbone.encoder_name, backbone.tokenizer
            advice = "a multilingual CrossEncoder" if backbone.features_are_scores else _MULTILINGUAL_SENTENCE_ENCODER
        elif isinstance(backbone, Backbone) and backbone.reads_pieces and backbone.needs_encoder:
            name, tokenizer, advice = data.encoder, data.vocabulary.tokenizer, _MULTILINGUAL_ENCODER
        else:
            continue
        share = illegible_share(tokenizer, texts)
        require(
            share <= MOST_ILLEGIBLE,
            f"The encoder {name} cannot read this text: {share:.0%} of its letters are unknown to it, or are of a "
            f"script in which it knows no words. Use {advice}. "
            "Or use none: --model.encoder null --model.backbone NGrams",
        )


def _require_teachable(model: Network) -> None:
    """Refuse an explainer that is to learn through the mask, if no gradient comes that way."""
    sampler, reader = model.sampler, model.predictor.encoder
    if reader.has_mask_gradient or not sampler.needs_explainer:
        return
    has_gold = sampler.reads_gold != "never" or any(term.needs_gold for term in model.terms)
    has_surrogate = type(sampler).surrogate_loss is not MaskSampler.surrogate_loss
    require(
        has_gold or has_surrogate or all(phase.mask != "sampled" for phase in model.method.phases(model)),
        f"{type(reader).__name__} passes no gradient to the mask, so under {type(sampler).__name__} the explainer "
        "would learn nothing from the task. Use --model.sampler Reinforce, or another backbone.",
    )


def _require_within_limits(model: Network, data: object) -> None:
    method, name = model.method, type(model.method).__name__
    rows = len(data.split("train")) if isinstance(data, RationaleDataModule) else 0
    require(
        method.most_rows is None or rows <= method.most_rows,
        f"{name} takes at most {method.most_rows or 0:,} training rows, and there are {rows:,}. Train on a sample.",
    )
    labels = len(model.task.labels)
    require(
        method.most_labels is None or labels <= method.most_labels,
        f"{name} takes at most {method.most_labels or 0:,} labels, and there are {labels:,}. Join or drop rare ones.",
    )
