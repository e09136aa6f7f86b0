"""pyhighlights' FR model, and our batches in its format. Importing this module fails without the peer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyhighlights
from cinnamon.registry import Registry
from pyhighlights.components.data import HighlightCollator, HighlightExample, HuggingFaceTokenizer
from pyhighlights.configurations.keys import TRANSFORMER_BACKBONE, TRANSFORMER_FR

from lightning_rationales.pretrained import fetching
from lightning_rationales.records import Batch

Registry.build(directory=Path(pyhighlights.__file__).parent)


def folded_rationalizer(encoder: str, batches: Sequence[Batch]) -> tuple[Any, list[Any]]:
    Registry.retrieve_configuration(TRANSFORMER_BACKBONE).pretrained_model_card = encoder
    with fetching(encoder):
        model = Registry.from_key(TRANSFORMER_FR)
    backbone = model.predictor_backbone.transformer
    assert backbone.name_or_path == encoder
    for layer in backbone.encoder.layer:
        layer.attention.self.dropout.p = 0.0
    collate = HighlightCollator(HuggingFaceTokenizer(encoder), max_length=512)

    def converted(batch: Batch) -> Any:
        rows = zip(batch.indices, batch.examples, batch.unit_spans, batch.targets.tolist(), strict=True)
        return collate([HighlightExample(i, e.word_texts(units[0, 0], units[-1, 1]), y) for i, e, units, y in rows])

    return model, list(map(converted, batches))
