"""Run under torchrun: trains every sampler and method, and records each rank's noise and weights."""

import os
import sys

import torch

import lightning_rationales as lr
from lightning_rationales.files import cache_root
from tests.support import METHODS, SAMPLERS, plain_trainer


class CountingData(lr.MoviesDataModule):
    def read(self):
        (cache_root() / f"read by {os.environ['RANK']}").touch()
        return super().read()


def train(encoder, reviews, sampler=None, method=None):
    torch.manual_seed(0)
    data, noise = CountingData(reviews, encoder=encoder, batch_size=8), []
    objective = lr.ControlledL0(multiplier_lr=0.1)
    model = lr.Rationalizer(
        data.task, encoder, sampler and sampler(), objective, method=method and method(), sparsity=0.4
    )
    model.on_train_batch_start = lambda *_: noise.append(torch.rand(()).item())
    settings = {"max_epochs": 2, "accumulate_grad_batches": 2, "gradient_clip_val": 1.0} if method else {}
    plain_trainer(devices=2, strategy="ddp", **settings).fit(model, data)
    return noise, torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


class ByHand(lr.Joint):
    is_one_update = False


if __name__ == "__main__":
    found = {name: train(*sys.argv[1:], sampler=make) for name, make in SAMPLERS.items()}
    found |= {name: train(*sys.argv[1:], method=make) for name, make in (METHODS | {"by hand": ByHand}).items()}
    torch.save(found, f"rank{os.environ['RANK']}.pt")
