"""Run under torchrun: trains every sampler, and records each rank's noise and weights."""

import os
import sys

import torch

import lightning_rationales as lr
from lightning_rationales.files import cache_root
from tests.support import SAMPLERS, plain_trainer


class CountingData(lr.MoviesDataModule):
    def read(self):
        (cache_root() / f"read by {os.environ['RANK']}").touch()
        return super().read()


def train(make, encoder, reviews):
    torch.manual_seed(0)
    data, noise = CountingData(reviews, encoder=encoder, batch_size=8), []
    model = lr.Rationalizer(data.task, encoder, make(), lr.ControlledL0(multiplier_lr=0.1), sparsity=0.4)
    model.on_train_batch_start = lambda *_: noise.append(torch.rand(()).item())
    plain_trainer(devices=2, strategy="ddp").fit(model, data)
    return noise, model.predictor.head.weight.tolist()


if __name__ == "__main__":
    torch.save({name: train(make, *sys.argv[1:]) for name, make in SAMPLERS.items()}, f"rank{os.environ['RANK']}.pt")
