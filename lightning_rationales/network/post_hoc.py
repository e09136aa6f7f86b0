"""The model of `fit_explainer`: our explainer and length, around someone else's classifier as the predictor."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales.network.network import Network
from lightning_rationales.network.predictions import predictions_of, spans_of
from lightning_rationales.players.classifier import Classifier
from lightning_rationales.records import Batch, Example, Prediction, UnitScores

_LEAST_PROBABILITY = 1e-5  # a classifier may give 0, which has no logarithm


class PostHocNetwork(Network):
    """Its answer is the classifier's on the whole text, and so does not come from the selection."""

    classifier: Classifier

    def within_reach(self, example: Example) -> Example:
        """With only those sentences, or parts of one, that the classifier reads. The rest is outside the window."""
        start, end = self.classifier.reach(example.text)
        first = min(int(np.searchsorted(example.words[:, 0], start)), len(example.words) - 1)
        last = max(int(np.searchsorted(example.words[:, 1], end, side="right")), first + 1)
        sentences = example.sentences.clip(first, last).astype(np.int32)
        return replace(example, sentences=sentences[sentences[:, 0] < sentences[:, 1]])

    def texts_under(self, batch: Batch, mask: Tensor) -> list[str]:
        """Each row's spans, joined by spaces. With all its units, a row is its text as it stands."""
        texts = []
        for example, units, chosen in zip(batch.examples, batch.unit_spans, (mask > 0).cpu().numpy(), strict=True):
            is_whole = chosen[: len(units)].all()
            texts.append(example.text if is_whole else self._joined(example, units, chosen))
        return texts

    def _joined(self, example: Example, units: np.ndarray, chosen: np.ndarray) -> str:
        spans = spans_of(example, units, chosen, self.task.reading.unit)
        return " ".join(example.text[slice(*example.characters(span))] for span in spans)

    def _probabilities(self, texts: list[str]) -> np.ndarray:
        """An empty text costs no call, and has no answer."""
        probabilities = np.zeros((len(texts), len(self.task.labels)))
        probabilities[list(map(bool, texts))] = self.classifier.probabilities(list(filter(None, texts)))
        return probabilities

    def predict_from(
        self, batch: Batch, mask: Tensor, ranking: Tensor | None = None, player: nn.Module | None = None
    ) -> Tensor:
        probabilities = self._probabilities(self.texts_under(batch, mask)).clip(_LEAST_PROBABILITY)
        return torch.from_numpy(np.log(probabilities)).to(mask.device, torch.float32)

    def score_units(
        self, batch: Batch, sparsity: float | None = None, explainer: nn.Module | None = None
    ) -> UnitScores:
        answers = self.predict_from(batch, batch.valid).argmax(-1)
        return super().score_units(replace(batch, targets=answers), sparsity, explainer)

    def predict(self, batch: Batch, sparsity: float | None = None) -> list[Prediction]:
        with self.classifier.remembering():
            scores = self.score_units(batch, sparsity)
            selection = self.sampler.decode(scores) if sparsity else self.select(batch, scores)
            whole = self._probabilities([example.text for example in batch.examples])
            chosen = (selection.mask > 0).cpu().numpy()
            alone = self._probabilities(list(map(self._joined, batch.examples, batch.unit_spans, chosen)))
        predictions = predictions_of(batch, selection, torch.from_numpy(whole), self.target, self.task.reading.unit)
        for prediction, own, of_spans in zip(predictions, whole, alone, strict=True):
            prediction.scores = dict(zip(self.task.labels, own.tolist(), strict=True))
            prediction.holds = bool(of_spans.any() and of_spans.argmax() == own.argmax())
        return predictions
