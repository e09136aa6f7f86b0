"""The parts in which the code of Paranjape et al. (2020) differs from `movies_sib`. `authors.yaml` compares them."""

from dataclasses import replace

from torch import Tensor, nn
from torch.nn.functional import logsigmoid

import lightning_rationales as lr


class CappedBernoulli(lr.GumbelBernoulli):
    """Takes a log-probability for the logit, so a keep probability stays below 0.5."""

    def sample(self, scores: lr.UnitScores) -> lr.Selection:
        return super().sample(replace(scores, logits=logsigmoid(scores.logits)))


class TwoLayerHeads(lr.Transformer):
    """Puts a hidden layer before each linear head."""

    def setup(self, task: lr.Task, settings: lr.BackboneSettings) -> None:
        super().setup(task, settings)
        self.of_units = nn.Sequential(nn.Linear(self.unit_size, self.unit_size), nn.ReLU(), nn.Dropout(0.2))
        self.of_reading = nn.Sequential(nn.Linear(self.reading_size, self.reading_size), nn.ReLU())

    def units(self, batch: lr.Batch) -> Tensor:
        return self.of_units(super().units(batch))

    def read(self, batch: lr.Batch, mask: Tensor, needed: Tensor) -> Tensor:
        return self.of_reading(super().read(batch, mask, needed))
