"""A user's optimiser and scheduler, under Lightning's steps (Joint) and under ours (MCD)."""

import math
from functools import partial

import pytest
import torch
from pytorch_lightning import cli
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch.optim import SGD, lr_scheduler

import lightning_rationales as lr
from lightning_rationales.training import optimisation
from tests.support import METHODS, plain_trainer, with_method

RATES = {"explainer_lr": 0.01, "predictor_lr": 0.02, "head_lr": 0.04}
both_ways = pytest.mark.parametrize("method", ["Joint", "MCD"])


@pytest.fixture(scope="module")
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, batch_size=4, max_length=24)


def model_of(data, method="Joint", **arguments):
    torch.manual_seed(0)
    return lr.Rationalizer(data.task, data.encoder, **with_method(method) | RATES | arguments)


def rates_seen(model, data, ckpt_path=None, callbacks=(), **settings):
    """Each group's rate before each batch. An epoch has two."""
    seen = []
    note = LambdaCallback(
        on_train_batch_start=lambda trainer, *_: seen.append([g["lr"] for g in trainer.optimizers[0].param_groups])
    )
    settings = {"max_epochs": 2, "limit_train_batches": 2, "limit_val_batches": 0} | settings
    plain_trainer(callbacks=[note, *callbacks], **settings).fit(model, data, ckpt_path=ckpt_path, weights_only=True)
    return torch.tensor(seen, dtype=torch.float64)


def assert_rates(seen, factors):
    torch.testing.assert_close(seen, torch.tensor([[f * rate for rate in RATES.values()] for f in factors]).double())


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_an_optimiser_and_a_scheduler(method, data):
    halving = partial(lr_scheduler.StepLR, step_size=1, gamma=0.5)
    model = model_of(data, method, objective=lr.KLPrior(), optimizer=partial(SGD, momentum=0.9), lr_scheduler=halving)
    seen = rates_seen(model, data, limit_train_batches=1)
    assert model.trainer.optimizers[0].defaults["momentum"] == 0.9
    assert set(seen[0].tolist()) <= set(RATES.values())
    assert torch.equal(seen[1], seen[0] / 2)


@both_ways
@pytest.mark.parametrize(("interval", "factors"), [(None, [1, 1, 0.5, 0.5]), ("step", [1, 0.5, 0.25, 0.125])])
def test_a_scheduler_steps_each_epoch_unless_told_otherwise(interval, factors, method, data):
    halving = {"class_path": "torch.optim.lr_scheduler.ExponentialLR", "init_args": {"gamma": 0.5}}
    assert_rates(
        rates_seen(model_of(data, method, lr_scheduler=halving, lr_scheduler_interval=interval), data), factors
    )


@both_ways
def test_warm_up_rises_and_falls_over_the_trainers_steps(method, data):
    model = model_of(data, method, lr_scheduler=partial(lr.WarmUp, share=0.5, decay="cosine"))
    falling = [(1 + math.cos(math.pi * step / 6)) / 2 for step in range(2, 6)]
    assert_rates(rates_seen(model, data, max_epochs=3), [1 / 3, 2 / 3, *falling])


def test_one_rate_for_all_keeps_the_players_in_proportion(data):
    assert_rates(rates_seen(model_of(data, optimizer=partial(SGD, lr=0.03)), data), [3] * 4)
    cycle = partial(lr_scheduler.OneCycleLR, max_lr=0.05, pct_start=0.5)
    assert_rates(rates_seen(model_of(data, lr_scheduler=cycle), data)[:2], [5 / 25, 5])


@both_ways
def test_a_plateau_lowers_the_rates_and_a_resumed_run_misses_none(method, data):
    def model():  # no loss is below a hundredth of the best, so each validation after the first is a plateau
        never_better = {"monitor": "val/loss", "patience": 0, "factor": 0.5, "threshold": 0.99}
        return model_of(data, method, lr_scheduler=partial(cli.ReduceLROnPlateau, **never_better))

    settings = {"max_epochs": 4, "limit_train_batches": 1, "limit_val_batches": 1}
    saving = ModelCheckpoint(".", "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    assert_rates(rates_seen(model(), data, None, [saving], enable_checkpointing=True, **settings), [1, 1, 0.5, 0.25])
    assert_rates(rates_seen(model(), data, "epoch=1.ckpt", **settings), [0.5, 0.25])


def test_torchs_plateau_follows_the_task_score_upwards(data):
    model = model_of(data, lr_scheduler=lr_scheduler.ReduceLROnPlateau)
    rates_seen(model, data, max_epochs=1, limit_val_batches=1)
    scheduler = model.trainer.lr_scheduler_configs[0].scheduler
    assert (scheduler.mode, scheduler.best) == ("max", model.evaluation.latest.scores["task_f1"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"optimizer": lambda weights: SGD(weights)}, "functools.partial"),
        ({"optimizer": torch.optim.LBFGS}, "Cannot train with LBFGS"),
        ({"lr_scheduler": lr_scheduler.StepLR}, "step_size"),
        ({"lr_scheduler_interval": "step"}, "needs an lr_scheduler"),
        ({"lr_scheduler": partial(cli.ReduceLROnPlateau, monitor="val_loss")}, "Choose from .*val/loss"),
    ],
)
def test_what_cannot_work_is_refused(arguments, cause, data):
    with pytest.raises(lr.InputError, match=cause):
        rates_seen(model_of(data, **arguments), data, limit_val_batches=1)


@both_ways
def test_the_rate_finder_sets_every_rate_and_leaves_the_weights(method, data):
    model, trainer = model_of(data, method), plain_trainer(limit_val_batches=0, max_epochs=2)
    before = torch.nn.utils.parameters_to_vector(model.parameters()).clone()
    found = Tuner(trainer).lr_find(model, datamodule=data, num_training=15, min_lr=1e-5, max_lr=1e-2)
    assert found.results["lr"][-1] == pytest.approx(1e-2)
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.parameters()), before)
    assert {model.hparams[name] for name in RATES} == set(rates_seen(model, data)[0].tolist()) == {found.suggestion()}


def test_hparams_are_plain_data_that_reach_a_logger(data):
    model = model_of(data, sampler=lr.SparseMAP(transition=2.0), optimizer=partial(torch.optim.Adam, betas=(0.8, 0.9)))
    logger = CSVLogger(".", "log", 0)
    rates_seen(model, data, max_epochs=1, logger=logger)
    model.trainer.save_checkpoint("last.ckpt")
    stored = torch.load("last.ckpt", weights_only=True)["hyper_parameters"]
    assert stored["optimizer"] == {"class_path": "torch.optim.Adam", "init_args": {"betas": [0.8, 0.9]}}
    assert (stored["head_lr"], stored["sampler"]["init_args"]["transition"]) == (0.04, 2.0)
    assert logger.experiment.hparams == stored


class Tempered(lr.GumbelBernoulli):
    def __init__(self):
        super().__init__()
        self.sharpness = torch.nn.Parameter(torch.ones(()))


def test_a_part_has_its_own_rate_and_no_decay_unless_it_asks(data):
    def rates_and_decays(**attributes):
        model = model_of(data, sampler=type("Mine", (Tempered,), attributes)(), weight_decay=0.1)
        groups = model.configure_optimizers().param_groups
        of_weights = {weights: (group["lr"], group["weight_decay"]) for group in groups for weights in group["params"]}
        return of_weights[model.sampler.sharpness], of_weights[model.explainer.head.weight]

    assert rates_and_decays() == ((0.04, 0), (0.04, 0.1))
    assert rates_and_decays(learning_rate=0.5, weight_decay=0.3) == ((0.5, 0.3), (0.04, 0.1))


def test_a_checkpoint_whose_parts_share_the_heads_group_resumes(data, monkeypatch):
    def train(epochs, checkpoint=None):
        model = model_of(data, sampler=lr.GaussianSparseMAP(learn_sigma=True), weight_decay=0.1)
        assert rates_seen(model, data, checkpoint, max_epochs=epochs).shape[1] == 3
        model.trainer.save_checkpoint(f"{epochs}.ckpt")
        return model.state_dict()

    with monkeypatch.context() as as_released:
        as_released.setattr(optimisation, "_of_parts", lambda *_: ())
        train(1)
        unbroken = train(3)
    train(2, "1.ckpt")
    torch.testing.assert_close(train(3, "2.ckpt"), unbroken, atol=0, rtol=0)


def test_a_checkpoint_resumes_only_with_its_own_optimiser(data):
    model = model_of(data)
    rates_seen(model, data, max_epochs=1)
    model.trainer.save_checkpoint("last.ckpt")
    with pytest.raises(lr.InputError, match="cannot resume with another optimizer"):
        rates_seen(model_of(data, optimizer=SGD), data, "last.ckpt")
