"""Run under torchrun: trains every sampler and method, and records each rank's noise and weights."""

import os
import sys
from functools import partial

import torch
from pytorch_lightning.loggers import CSVLogger

import lightning_rationales as lr
from lightning_rationales.files import cache_root
from tests.support import METHODS, SAMPLERS, plain_trainer, with_method


class CountingData(lr.MoviesDataModule):
    def read(self):
        (cache_root() / f"read by {os.environ['RANK']}").touch()
        return super().read()

    def fingerprint(self):
        return super().fingerprint()  # or every rank would hash what `read` returns


def train(encoder, reviews, make_parts):
    torch.manual_seed(0)
    parts = make_parts()
    data, noise = CountingData(reviews, encoder=encoder, batch_size=8), []
    objective = lr.ControlledL0(multiplier_lr=0.1)
    model = lr.Rationalizer(data.task, encoder, objective=objective, sparsity=0.4, **parts)
    model.on_train_batch_start = lambda *_: noise.append(torch.rand(()).item())
    settings = {"max_epochs": 2, "accumulate_grad_batches": 2, "gradient_clip_val": 1.0} if "method" in parts else {}
    plain_trainer(devices=2, strategy="ddp", **settings).fit(model, data)
    return noise, torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


class ByHand(lr.Joint):
    is_one_update = False


class Logging(lr.GumbelBernoulli):
    def on_progress(self, step, epoch):
        rank = int(os.environ["RANK"])
        self.log("rank", rank)
        if rank == 1:
            self.log("second's alone", 7)


def logged(encoder, reviews):
    data = CountingData(reviews, encoder=encoder, batch_size=24)
    trainer = plain_trainer(devices=2, strategy="ddp", log_every_n_steps=1, logger=CSVLogger(".", "log", 0))
    trainer.fit(lr.Rationalizer(data.task, encoder, Logging()), data)


def own_scores(encoder, reviews):
    """With every example on one rank, and with an overlapping share on each."""
    torch.manual_seed(0)
    data, rank = CountingData(reviews, encoder=encoder, eval_batch_size=2), int(os.environ["RANK"])
    model, batches = lr.Rationalizer(data.task, encoder).eval(), list(data.test_dataloader())
    found = []
    for share, syncs in ((batches, False), ([batches, []][rank], True), ([batches[:4], batches[3:]][rank], True)):
        metric = lr.RationaleScores(sync_on_compute=syncs)
        for batch in share:
            metric.update(batch.examples, model.predict(batch))
        found.append(metric.compute())
    return found


if __name__ == "__main__":
    runs = {name: lambda make=make: {"sampler": make()} for name, make in SAMPLERS.items()}
    runs |= {name: partial(with_method, name) for name in METHODS} | {"by hand": lambda: {"method": ByHand()}}
    found = {name: train(*sys.argv[1:], make_parts) for name, make_parts in runs.items()}
    logged(*sys.argv[1:])
    found["scores"] = own_scores(*sys.argv[1:])
    torch.save(found, f"rank{os.environ['RANK']}.pt")
