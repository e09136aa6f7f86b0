"""The method and the backbone of the guide to your own parts, as format 2's release showed them, with a small table."""

from torch import nn

from lightning_rationales import Backbone, Method, Phase


class FullTextPredictor(Method):
    def phases(self, model):
        return [Phase([model.predictor], mask="full"), Phase([model.explainer])]


class Bag(Backbone):
    def __init__(self, size: int = 32):
        super().__init__()
        self.size = size

    def setup(self, task, settings):
        self.unit_size = self.reading_size = self.size
        self.vectors = nn.Embedding(2**7, self.size)

    def units(self, batch):
        return batch.unit_means(self.vectors(batch.pieces % 2**7))

    def read(self, batch, mask, needed):
        gates = batch.gates(mask)[..., None]
        return (gates * self.vectors(batch.pieces % 2**7)).sum(1) / gates.sum(1)
