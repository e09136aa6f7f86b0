"""A frozen model that reads a text together with the query, and whose own logits are the features."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rationales import parts
from lightning_rationales.backbones import BackboneSettings, with_features
from lightning_rationales.backbones.memory import Memory, Texts
from lightning_rationales.backbones.text_encoder import TextEncoder, selected_texts
from lightning_rationales.errors import require
from lightning_rationales.host import upload, upload_rows
from lightning_rationales.lexical import STEM_LETTERS, query_overlap, unit_texts
from lightning_rationales.masks import fit_to_limit
from lightning_rationales.records import Batch, Example, Task

_OFF_THE_SHORTLIST = -12.0  # about the lowest logit that a reranker gives
_SAYS_IRRELEVANT = re.compile(r"neutral|irrelevant|unrelated|^(no|not|non|neg|negative|false)([\W_]|$)", re.IGNORECASE)


class CrossEncoder(TextEncoder):
    """A pretrained classifier of text pairs: a reranker for the explainer, or an entailment model for the predictor.

    A unit's feature is the model's log odds that it bears on the query. A reading is the logits and the first token's
    state, for the selected units joined. A unit is read if its gate is above a half, and the gate gets no gradient.
    Of a selection that is too long for the model, the best units that fit are read, and only they are shown.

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
        require("{}" in template, f"CrossEncoder's template needs a {{}} for the query, got {template!r}.")
        self.model = model
        self.query_first = query_first
        self.shortlist = parts.at_least(self, "shortlist", shortlist, 1)
        self.template = template
        self.hypothesis_after = hypothesis_after
        self.needs_encoder = model is None

    def check(self, task: Task, settings: BackboneSettings) -> None:
        require(task.has_queries, "CrossEncoder reads each text with its query, and this data has no queries.")

    def build(self, task: Task, settings: BackboneSettings) -> None:
        is_new = not self.stored
        self.load(settings, "AutoModelForSequenceClassification")
        config = self.network.config
        self.labels = config.num_labels
        if is_new and self.labels > 1:  # a stored model without this key has a weight for each logit
            named = (int(index) for index, name in config.id2label.items() if _SAYS_IRRELEVANT.search(name))
            self.stored["irrelevant"] = next(named, 0)
        self.unit_size = 1 if "irrelevant" in self.stored else self.labels
        self.vector_size = self.reading_size = self.labels + config.hidden_size
        self._sizes = Memory()

    @property
    def reading_blocks(self) -> list[int]:
        return [self.labels, self.reading_size - self.labels]

    def summarise(self, output: Any, present: Tensor) -> Tensor:
        state = normalize(output.hidden_states[-1][:, 0].float(), dim=-1)
        return torch.cat([output.logits.float(), state], dim=-1)

    # What depends on the text alone: the units' sizes, and for the explainer their logits

    def _name(self, kind: str) -> str:
        return f"CrossEncoder {kind} {self.fingerprint} {self.query_first, self.template, self.hypothesis_after}"

    def featurise(self, batch: Batch, for_units: bool = True) -> Batch:
        if for_units:
            return with_features(batch, self._name(f"logits of {self.shortlist}"), self._logits)
        return with_features(batch, self._name("sizes"), self._room_and_sizes)

    def _logits(self, batch: Batch) -> list[np.ndarray]:
        shortlists, pairs = [], []
        for example, spans in zip(batch.examples, batch.unit_spans, strict=True):
            texts = unit_texts(example, spans)
            overlaps = query_overlap(self._query(example), texts, STEM_LETTERS)
            shortlists.append(np.argsort(-overlaps, kind="stable")[: self.shortlist].tolist())
            pairs += [self._pair(example, texts[unit]) for unit in shortlists[-1]]
        vectors = iter(self._memory.of(self.fingerprint).recall(pairs, self.frozen_vectors))
        logits = [np.full((len(spans), self.unit_size), _OFF_THE_SHORTLIST, np.float32) for spans in batch.unit_spans]
        for rows, shortlist in zip(logits, shortlists, strict=True):
            rows[shortlist] = self._scores(np.stack([next(vectors)[: self.labels] for _ in shortlist]))
        return logits

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        if "irrelevant" not in self.stored:
            return logits
        against = self.stored["irrelevant"]
        return (np.logaddexp.reduce(np.delete(logits, against, axis=1), axis=1) - logits[:, against])[:, None]

    def _room_and_sizes(self, batch: Batch) -> list[np.ndarray]:
        """For each example, how many pieces are left beside its query, and then how many each unit takes."""

        def measure(texts: Texts) -> np.ndarray:
            context, hypothesis = self._context_and_hypothesis(texts[0])
            # Some tokenizers split a word differently after a space.
            sizes = [max(self.count_pieces(text), self.count_pieces(f" {text}"), 1) for text in texts[1:]]
            return np.array([self.room(hypothesis) - self.count_pieces(f" {context}".rstrip()), *sizes])

        units = map(unit_texts, batch.examples, batch.unit_spans)
        inputs = [(self._query(example), *texts) for example, texts in zip(batch.examples, units, strict=True)]
        return self._sizes.of(self.fingerprint).recall(inputs, lambda new: map(measure, new))

    def _query(self, example: Example) -> str:
        return self.template.replace("{}", example.query)

    def _context_and_hypothesis(self, query: str) -> tuple[str, str]:
        if not self.hypothesis_after:
            return "", query
        context, _, hypothesis = query.rpartition(self.hypothesis_after)
        return context.strip(), hypothesis.strip()

    def _pair(self, example: Example, text: str) -> Texts:
        context, hypothesis = self._context_and_hypothesis(self._query(example))
        text = f"{text} {context}".strip()
        return (hypothesis, text) if self.query_first else (text, hypothesis)

    # The forward pass

    def units(self, batch: Batch) -> Tensor:
        logits = self.featurise(batch).features[self._name(f"logits of {self.shortlist}")]
        return upload_rows(logits, batch.unit_sizes, padding=_OFF_THE_SHORTLIST)

    def readable(self, batch: Batch, mask: Tensor, ranking: Tensor) -> Tensor:
        table = np.zeros((len(batch), 1 + mask.shape[1]), np.int64)
        of_examples = self.featurise(batch, for_units=False).features[self._name("sizes")]
        for row, measured in zip(table, of_examples, strict=True):
            row[: len(measured)] = measured
        room, sizes = table[:, 0], table[:, 1:]
        sizes = np.where(sizes <= room[:, None], sizes, 0)  # a unit that can never fit must not keep the others out
        return fit_to_limit(mask, ranking, upload(sizes, mask.device), upload(room.copy(), mask.device))

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        pairs = [self._pair(example, text) for example, text in selected_texts(batch, mask)]
        return upload(np.stack(self._memory.of(self.fingerprint).recall(pairs, self.frozen_vectors)), mask.device)
