"""A frozen model that reads a text together with the query, and whose own logits are the features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rationales.backbones.base import BackboneSettings
from lightning_rationales.backbones.text_encoder import TextEncoder, Texts
from lightning_rationales.errors import require
from lightning_rationales.host import fetch, upload
from lightning_rationales.lexical import STEM_LETTERS, query_overlap, unit_texts
from lightning_rationales.records import Batch, Task

_OFF_THE_SHORTLIST = -12.0  # about the lowest logit that a reranker gives


class CrossEncoder(TextEncoder):
    """A pretrained classifier of text pairs: a reranker for the explainer, or an entailment model for the predictor.

    A unit's features are the model's logits for it and the query. A reading is its logits and its first token's
    state, for the selected units joined. A unit is read if its gate is above a half, and the gate gets no gradient.

    Args:
        model: A sequence classifier on the Hugging Face Hub, or its folder. None means the model's `encoder`.
        query_first: The query comes first, as for a reranker. An entailment model takes it second, as the hypothesis.
        shortlist: Score only this many units, those that overlap most with the query. The others get a low logit.
        template: What the model reads in place of the query, which stands at `{}`.
        hypothesis_after: A mark in the query, such as `||` in `question || answer`. What precedes it joins the text.
    """

    frozen = True
    reads_every_layer = True  # a classifier gives its states no other way
    has_mask_gradient = False
    features_are_scores = True

    def __init__(
        self,
        model: str | None = None,
        query_first: bool = True,
        shortlist: int = 8,
        template: str = "{}",
        hypothesis_after: str | None = None,
    ) -> None:
        super().__init__()
        require(shortlist >= 1, f"CrossEncoder's shortlist must be 1 or more, got {shortlist}.")
        require("{}" in template, f"CrossEncoder's template needs a {{}} for the query, got {template!r}.")
        self.model = model
        self.query_first = query_first
        self.shortlist = shortlist
        self.template = template
        self.hypothesis_after = hypothesis_after
        self.needs_encoder = model is None

    def check(self, task: Task, settings: BackboneSettings) -> None:
        require(task.has_queries, "CrossEncoder reads each text with its query, and this data has no queries.")

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        from transformers import AutoModelForSequenceClassification

        self.load(self.model or settings.encoder, settings, AutoModelForSequenceClassification)
        self.unit_size = self.network.config.num_labels
        self.vector_size = self.reading_size = self.unit_size + self.network.config.hidden_size

    @property
    def reading_blocks(self) -> list[int]:
        return [self.unit_size, self.reading_size - self.unit_size]

    def summarise(self, output: Any, present: Tensor) -> Tensor:
        state = normalize(output.hidden_states[-1][:, 0].float(), dim=-1)
        return torch.cat([output.logits.float(), state], dim=-1)

    def units(self, batch: Batch) -> Tensor:
        rows, units, pairs = [], [], []
        for row, (example, spans) in enumerate(zip(batch.examples, batch.unit_spans, strict=True)):
            texts = unit_texts(example, spans)
            query = self.template.replace("{}", example.query)
            closest = np.argsort(-query_overlap(query, texts, STEM_LETTERS), kind="stable")[: self.shortlist].tolist()
            rows += [row] * len(closest)
            units += closest
            pairs += [self._pair(query, texts[unit]) for unit in closest]
        logits = self.encode(pairs)[:, : self.unit_size]
        features = logits.new_full((*batch.valid.shape, self.unit_size), _OFF_THE_SHORTLIST)
        features[tuple(upload(np.array([rows, units]), logits.device))] = logits
        return features

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        pairs = []
        for example, spans, is_open in zip(batch.examples, batch.unit_spans, fetch(mask) > 0.5, strict=True):
            selected = " ".join(unit_texts(example, spans[is_open[: len(spans)]]))
            pairs.append(self._pair(self.template.replace("{}", example.query), selected))
        return self.encode(pairs)

    def _pair(self, query: str, text: str) -> Texts:
        if self.hypothesis_after:
            context, _, query = map(str.strip, query.rpartition(self.hypothesis_after))
            text = f"{text} {context}".strip()
        return (query, text) if self.query_first else (text, query)
