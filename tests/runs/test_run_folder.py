import csv
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import lightning_rationales as lr
from lightning_rationales.storage.description import describe
from tests.corpora import read_lines
from tests.support import plain_trainer, read_json

FILES = ["config.yaml", "environment.json", "checkpoints/best.ckpt", "checkpoints/last.ckpt", "metrics.csv"]
FILES += ["metrics.json", "test_results.jsonl", "report.html", "model/rationalizer.json"]


def from_run(run, checkpoint="best"):
    return ["--config", run / "config.yaml", "--ckpt_path", run / "checkpoints" / f"{checkpoint}.ckpt"]


def test_a_run_leaves_every_file_with_its_format_version(finished_run):
    assert all((finished_run / name).stat().st_size for name in FILES)
    config = yaml.safe_load((finished_run / "config.yaml").read_text())
    checkpoint = torch.load(finished_run / "checkpoints/last.ckpt", weights_only=True)
    described = read_json(finished_run / "model/rationalizer.json")
    assert [stored["format_version"] for stored in (config, checkpoint["rationalizer"], described)] == [2, 3, 3]
    assert "run_dir" not in config
    assert checkpoint["epoch"] == 1
    header = (finished_run / "metrics.csv").read_text().splitlines()[0].split(",")
    assert {"train/task_loss", "train/sparsity_loss", "train/kept", "val/task_f1"} <= set(header)


def test_the_config_alone_repeats_the_run_and_another_seed_does_not(finished_run, cli):
    for seed in (1, 2):
        cli("fit", "--config", finished_run / "config.yaml", "--seed_everything", seed, "--run_dir", seed)
    first, again, other = (read_lines(Path(run, "test_results.jsonl")) for run in (finished_run, "1", "2"))
    assert first == again != other


@pytest.mark.parametrize(("command", "split"), [("test", "test"), ("validate", "val"), ("predict", "test")])
def test_a_checkpoint_is_evaluated_again(command, split, finished_run, cli):
    cli(command, *from_run(finished_run), "--run_dir", "again")
    scores, expected = read_json("again/metrics.json"), read_json(finished_run / "metrics.json")
    assert {f"{split}/task_f1", f"{split}/token_f1"} <= set(scores)
    assert scores.items() <= expected.items()


def test_flags_outrank_the_checkpoint(finished_run, cli):
    cli("test", *from_run(finished_run), "--model.sparsity", 1, "--run_dir", "again")
    assert read_json("again/metrics.json")["test/selected"] == 1


def test_a_checkpoint_loads_in_plain_python(finished_run, reviews, encoder):
    model = lr.Rationalizer.load_from_checkpoint(finished_run / "checkpoints/best.ckpt")
    (scores,) = plain_trainer().test(model, lr.MoviesDataModule(reviews, encoder=encoder), verbose=False)
    assert scores == pytest.approx({name: read_json(finished_run / "metrics.json")[name] for name in scores}, abs=1e-5)


def test_a_checkpoint_made_in_python_keeps_its_parts(reviews, encoder):
    data, trainer = lr.MoviesDataModule(reviews, encoder=encoder), plain_trainer()
    model = lr.Rationalizer(data.task, encoder, lr.Reinforce(momentum=0.5), lr.L0(0.3), [lr.Continuity(2.0)], budget=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("own.ckpt")
    loaded = lr.Rationalizer.load_from_checkpoint("own.ckpt")
    assert (loaded.sampler.momentum, loaded.objective.weight, loaded.terms[0].weight) == (0.5, 0.3, 2.0)
    assert describe(loaded) == describe(model)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("flag", "value", "validations"),
    [
        ("max_steps", 1, 1),
        ("check_val_every_n_epoch", 2, 1),
        ("check_val_every_n_epoch", 3, 1),
        ("limit_val_batches", 0, 0),
    ],
)
def test_a_run_that_skips_validations_still_ends_with_a_model(flag, value, validations, tiny, cli):
    cli("fit", *tiny, f"--trainer.{flag}", value, "--run_dir", "run")
    with Path("run/metrics.csv").open() as curves:
        assert sum(bool(row.get("val/task_f1")) for row in csv.DictReader(curves)) == validations
    facts = read_json("run/run.json")
    expected = ("best.ckpt", "val/task_f1") if validations else ("last.ckpt", None)
    assert (Path(facts["checkpoint"]).name, facts["monitor"]) == expected
    assert "test/task_f1" in read_json("run/metrics.json")
    assert Path("run/model/rationalizer.json").is_file()


def test_a_moved_run_resumes_to_the_unbroken_result(finished_run, tiny, cli):
    run = shutil.copytree(finished_run, Path("moved"))
    cli("fit", *from_run(run, "last"), "--trainer.max_epochs", 3)
    cli("fit", *tiny, "--trainer.max_epochs", 3, "--run_dir", "unbroken")
    for name in ("metrics.json", "metrics.csv", "test_results.jsonl"):
        assert (run / name).read_text() == Path("unbroken", name).read_text()


def test_training_stops_early_and_all_its_time_is_counted(tiny, cli):
    frozen = [f"--model.{part}_lr=0" for part in ("explainer", "predictor", "head")]
    cli("fit", *tiny, *frozen, "--trainer.max_epochs", 9, "--patience", 1, "--run_dir", "run")
    best, last = (torch.load(f"run/checkpoints/{name}.ckpt", weights_only=True) for name in ("best", "last"))
    facts = read_json("run/run.json")
    assert (best["epoch"], facts["epochs"]) == (0, 2)
    assert facts["training_seconds"] == last["callbacks"]["EpochLog"]["seconds"]


def test_a_run_is_never_overwritten(finished_run, tiny, refusal):
    before = (finished_run / "metrics.json").stat().st_mtime_ns
    assert "already holds a run" in refusal("fit", *tiny, "--run_dir", finished_run)
    assert (finished_run / "metrics.json").stat().st_mtime_ns == before


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(tiny, cli):
    Path("souring.py").write_text(
        "import lightning_rationales as lr\n"
        "class Souring(lr.L0):\n"
        "    calls = 0\n"
        "    def forward(self, selection, scores):\n"
        "        self.calls += 1\n"
        "        return super().forward(selection, scores) / (self.calls < 9)\n"
    )
    said = cli("fit", *tiny, "--model.objective", "souring.Souring", "--run_dir", "run", status=1)
    assert "epoch 1, step 8: NaN or infinity in the sparsity loss" in said.err
    assert all(
        p.isfinite().all() for p in lr.Rationalizer.load_from_checkpoint("run/checkpoints/last.ckpt").parameters()
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data.source", "nowhere"], "nowhere: no such file"),
        (["--model.encoder", "./no/such/encoder"], "Cannot load the encoder './no/such/encoder'"),
        (["--model.sparsity", 1.5], "sparsity is a share"),
        (["--model.sparsity", 0], "sparsity is a share"),
        (["--config", "nothing"], "no such config"),
        (["--ckpt_path", "gone.ckpt"], "gone.ckpt: no such checkpoint"),
        (["--monitor", "test/task_f1"], "Cannot monitor test/task_f1"),
        (["--model.sampler", "absent.Sampler"], "absent"),
        (["--trainer.accelerator", "tpu"], "do not work here"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_folder(flags, cause, tiny, refusal):
    assert cause in refusal("fit", *tiny, *flags, "--run_dir", "run")
    assert not Path("run").exists()


def test_a_checkpoint_of_a_later_format_is_refused(finished_run, refusal):
    checkpoint = torch.load(finished_run / "checkpoints/best.ckpt", weights_only=True)
    checkpoint["rationalizer"]["format_version"] = 7
    torch.save(checkpoint, "later.ckpt")
    assert "format version 7" in refusal("test", "--config", finished_run / "config.yaml", "--ckpt_path", "later.ckpt")
