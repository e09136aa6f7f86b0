"""A user's sampler whose attributes change in training, which format 3 stores beside the weights."""

import torch

from lightning_rationales import GumbelBernoulli


class Annealed(GumbelBernoulli):
    def __init__(self, decay: float = 0.9, **kwargs):
        super().__init__(**kwargs)
        self.decay = decay
        self.seen = {"steps": (), "scale": torch.ones(2)}

    def on_progress(self, step, epoch):
        self.temperature *= self.decay
        self.seen = {"steps": (*self.seen["steps"], step), "scale": self.seen["scale"] * self.decay}
