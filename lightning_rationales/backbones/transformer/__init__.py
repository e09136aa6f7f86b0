"""A pretrained encoder that reads the whole text at once, under gated attention."""

from lightning_rationales.backbones.transformer.backbone import Transformer

__all__ = ["Transformer"]
