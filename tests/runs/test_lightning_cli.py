"""`RationaleCLI`, and what a Lightning user does by habit."""

import csv
import logging
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.cli import LightningCLI

import lightning_rationales as lr
from lightning_rationales import stages
from lightning_rationales.config import files
from lightning_rationales.runs import logs, trainers
from tests.corpora import read_lines
from tests.support import ROOT, plain_trainer, read_json

BRIEFLY = ["--trainer.max_epochs", "1", "--model.faithfulness", "false"]


def config_in(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_the_subclass_in_the_docs_adds_an_argument(tiny, cli, capsys, monkeypatch):
    code = re.search(r"```python my_cli.py\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)[1]
    Path("my_cli.py").write_text(code)
    monkeypatch.setattr(sys, "argv", ["my_cli.py", "fit", *tiny, *BRIEFLY, "--try_on", "we sat .", "--run_dir=run"])
    runpy.run_path("my_cli.py", run_name="__main__")
    assert str(lr.load("run").explain("we sat .")) in capsys.readouterr().out
    assert config_in("run")["try_on"] == "we sat ."
    monkeypatch.setattr(sys, "argv", ["my_cli.py", "fit", *tiny, "--model.sparsity", "2"])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path("my_cli.py", run_name="__main__")


def test_it_takes_what_a_lightning_cli_takes(tiny):
    class Mine(lr.RationaleCLI):
        def add_arguments_to_parser(self, parser):
            parser.add_lightning_class_args(EarlyStopping, "stop")
            parser.add_argument("--loud", action="store_true")
            parser.link_arguments("patience", "stop.patience")

    flags = [*tiny, "--stop.monitor", "val/mse", "--patience", "7", "--loud"]
    built = Mine(args=flags, run=False, trainer_defaults={"accumulate_grad_batches": 3, "max_epochs": 9})
    assert isinstance(built, LightningCLI)
    assert built.model.task == built.datamodule.task
    assert (built.trainer.accumulate_grad_batches, built.trainer.max_epochs, built.config.loud) == (3, 2, True)
    assert built.trainer.early_stopping_callback.patience == 7
    assert not list(Path().iterdir())


def test_each_config_is_read_once(tiny, monkeypatch):
    read = []
    monkeypatch.setattr(files, "read_text", lambda path: read.append(path.stem) or path.read_text())
    with pytest.raises(SystemExit):
        lr.RationaleCLI(args=["fit", *tiny, "-c", "cpu", "--print_config"])
    assert read == ["movies_sib", "cpu"]


def test_an_optimizer_and_a_scheduler_keep_the_players_rates_and_are_recorded(tiny):
    flags = ["--optimizer", "SGD", "--optimizer.momentum", "0.5", "--lr_scheduler", "WarmUp", "--model.head_lr", "0.3"]
    first = lr.RationaleCLI(args=["fit", *tiny, *BRIEFLY, *flags, "-c", "mcd", "--run_dir", "run"])
    (optimizer,) = first.trainer.optimizers
    assert (type(optimizer), optimizer.defaults["momentum"]) == (torch.optim.SGD, 0.5)
    assert {group["initial_lr"] for group in optimizer.param_groups} == {0.01, 0.3}
    again = lr.RationaleCLI(args=["fit", "-c", "run/config.yaml"])
    torch.testing.assert_close(again.model.state_dict(), first.model.state_dict())


def test_a_logger_a_checkpoint_callback_and_a_profiler_of_ones_own(tiny, cli, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "propagate", True)
    flags = ["--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "logs", "--trainer.profiler", "simple"]
    flags += ["--trainer.callbacks+", "ModelCheckpoint", "--trainer.callbacks.save_last", "true"]
    cli("fit", *tiny, *BRIEFLY, *flags, "--trainer.callbacks.every_n_train_steps", 4, "--run_dir", "run")
    logged = Path("logs/lightning_logs/version_0")
    assert yaml.safe_load((logged / "hparams.yaml").read_text())["data"] == config_in("run")["data"]
    *_, last_row = csv.DictReader((logged / "metrics.csv").read_text().splitlines())
    assert float(last_row["test/task_f1"]) == read_json("run/metrics.json")["test/task_f1"]
    steps = {path.stem: torch.load(path)["global_step"] for path in Path("run/checkpoints").iterdir()}
    assert steps == {"best": 6, "last": 6, "latest": 4, "epoch=0-step=4": 4}
    assert re.findall(r"(\w+) Profiler Report", caplog.text)[:1] == ["FIT"]


def test_averaged_weights_are_the_ones_exported(tiny, cli):
    cli("fit", *tiny, *BRIEFLY, "--trainer.callbacks+", "WeightAveraging", "--run_dir", "run")
    best, exported = torch.load("run/checkpoints/best.ckpt"), lr.load("run")._model.predictor.head.weight
    assert torch.equal(exported, best["state_dict"]["predictor.head.weight"])
    assert not torch.equal(exported, best["current_model_state"]["predictor.head.weight"])


def test_a_seed_is_drawn_recorded_and_kept_for_the_next_sitting(tiny, cli, capsys):
    def drawn(*flags):
        with pytest.raises(SystemExit):
            cli("fit", *tiny, "--seed_everything", "true", *flags, "--print_config")
        return yaml.safe_load(capsys.readouterr().out)["seed_everything"]

    cli("fit", *tiny, *BRIEFLY, "--seed_everything", "true", "--run_dir", "run")
    assert config_in("run")["seed_everything"] == drawn("--run_dir", "run") != drawn()


def test_a_fast_dev_run_keeps_nothing(tiny, cli):
    for flags in ([], ["--run_dir", "run", "-c", "fresh"]):
        assert "nothing is kept" in cli("fit", *tiny, "--trainer.fast_dev_run", "true", *flags).err
    assert not list(Path().iterdir())


def test_best_and_last_name_a_runs_checkpoints(finished_run, tiny, cli, refusal):
    run = shutil.copytree(finished_run, Path("run"))
    cli("test", "-c", run / "config.yaml", "--ckpt_path", "best", "--run_dir", "again")
    assert read_lines(Path("again/test_results.jsonl")) == read_lines(run / "test_results.jsonl")
    cli("validate", *tiny, "--ckpt_path", "last", "--run_dir", run, "--trainer.default_root_dir", "out")
    (facts,) = Path("out").rglob("run.json")
    assert read_json(facts)["checkpoint"] == str(run / "checkpoints/last.ckpt")
    assert "needs a run that has best.ckpt" in refusal("test", *tiny, "--ckpt_path", "best")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("fit --trainer.val_check_interval 99", "must be less than or equal to the number of the training batches"),
        ("fit --trainer.limit_val_batches 0.01", "Please increase the `limit_val_batches`"),
        ("fit --trainer.precision bf16-true --model.backbone NGrams", "stay in float32"),
        ("fit --trainer.callbacks+ StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.1", "WeightAveraging, "),
        ("fit --trainer.callbacks+ ModelCheckpoint --trainer.callbacks.filename best", "another filename"),
        ("fit --trainer.logger lightning.pytorch.loggers.CSVLogger", "built on `pytorch_lightning`"),
        ("fit --trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor val/los", "`val/los` which is not"),
        ("fit --seed_everything -1", "A seed must be from 0"),
        ("fit --optimizer.lr 0.1", "settings but no class"),
        ("test", "scores a trained model"),
        ("predict", "scores a trained model"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_run(flags, cause, tiny, refusal):
    assert cause in refusal(*flags.split(), *tiny)
    assert not list(Path().glob("runs/*/*"))


def test_validation_by_the_clock_and_a_progress_bar_of_ones_own(tiny, cli):
    flags = ["--trainer.val_check_interval", "00:01:00:00", "--trainer.callbacks+", "TQDMProgressBar"]
    cli("fit", *tiny, *BRIEFLY, *flags, "--trainer.enable_progress_bar", "null", "--run_dir", "run")
    assert read_json("run/run.json")["checkpoint"].endswith("best.ckpt")


def test_a_fault_in_a_users_code_keeps_its_traceback(encoder, reviews):
    class Faulty(Callback):
        def on_train_start(self, *_):
            int("x")

    data = lr.MoviesDataModule(reviews, encoder=encoder)
    with pytest.raises(ValueError, match=r"^invalid literal"):
        lr.fit(lr.Rationalizer(data.task, encoder), data, callbacks=[Faulty()])


def test_auto_never_means_apples_gpu(monkeypatch):
    monkeypatch.setattr("pytorch_lightning.accelerators.MPSAccelerator.is_available", staticmethod(lambda: True))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert trainers.build_trainer({"accelerator": "auto"}).strategy.root_device.type == "cpu"


def test_a_trainer_of_ones_own_that_cannot_work_is_told_why(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder)
    model = lr.Rationalizer(data.task, encoder, backbone=lr.NGrams(size=50))
    with pytest.raises(lr.InputError, match="stay in float32"):
        plain_trainer(precision="bf16-true").fit(model, data)
    of_lightning = {"__name__": "lightning.pytorch.utilities.compile", "model": model}  # where its Trainer first looks
    with pytest.raises(TypeError, match="from pytorch_lightning import Trainer"):
        exec("isinstance(model, int)", of_lightning)


def test_a_piped_run_says_its_device_pace_and_scores_in_a_few_lines(tiny, cli, monkeypatch):
    monkeypatch.setattr(logs, "_LARGE_ENCODER", 10)
    monkeypatch.setattr(logs, "_FIRST_STEPS", 2)
    monkeypatch.setattr(stages, "SECONDS_BETWEEN_LINES", 0)
    out, err = cli("fit", *tiny, *BRIEFLY, "--trainer.enable_progress_bar", "null", "--run_dir", "run")
    for said in ("Device: the CPU", "--config small", "An epoch of 6 batches takes about", "Epoch 0: batch 4 of 6."):
        assert err.count(said) == 1
    assert "\r" not in out + err
    scores = read_json("run/metrics.json")
    assert f"F1: {scores['test/task_f1']:.3f}. A linear model on the whole text has" in out
    assert re.search(rf"gold rationales: {scores['test/token_f1']:.3f}. Taking .*sentences", out)
    assert "sampled_sparsity" not in out


def test_a_long_stage_off_a_terminal_gets_a_line_every_few_minutes(caplog, capsys, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(stages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with caplog.at_level(logging.INFO):
        for _ in stages.tracked(range(400), "Encoding", "examples", 400):
            clock.now += 1
    assert caplog.messages == [f"Encoding: {done} of 400 examples done." for done in (5, 185, 365)]
    assert not capsys.readouterr().err


class Weighted(lr.Rationalizer):
    def __init__(self, *arguments, weight: float = 1.0, **settings):
        super().__init__(*arguments, **settings)
        self.weight = weight

    def training_step(self, batch, batch_index):
        return super().training_step(batch, batch_index) * self.weight


class PassesOn(lr.MoviesDataModule):
    def __init__(self, folder: str, **kwargs):
        super().__init__(folder, **kwargs)
        self.folder = folder


def test_subclasses_of_the_model_and_the_data_are_recorded_whole(encoder, reviews):
    seed_everything(3, workers=True)
    data = PassesOn(str(reviews), encoder=encoder, unit="word", batch_size=24)
    model = Weighted(data.task, encoder, weight=-1.0, head_lr=0.1, faithfulness=False, optimizer=torch.optim.SGD)
    lr.fit(model, data, "run", max_epochs=1)
    again = lr.RationaleCLI(args=["fit", "-c", "run/config.yaml"])
    assert (type(again.model), again.model.weight, again.datamodule.unit) == (Weighted, -1.0, "word")
    torch.testing.assert_close(again.model.state_dict(), model.state_dict())
    assert config_in(again.run_dir)["model"]["class_path"] == config_in("run")["model"]["class_path"]


def test_a_model_that_no_config_could_build_or_of_another_unit_is_refused(encoder, reviews):
    class Fixed(lr.Rationalizer):
        def __init__(self, task):
            super().__init__(task, encoder)

    data = lr.MoviesDataModule(reviews, encoder=encoder)
    with pytest.raises(lr.InputError, match="could not build Fixed again"):
        lr.fit(Fixed(data.task), data, "run")
    with pytest.raises(lr.InputError, match="made for the unit sentence, and the data has word"):
        lr.fit(lr.Rationalizer(data.task, encoder), lr.MoviesDataModule(reviews, encoder=encoder, unit="word"))
