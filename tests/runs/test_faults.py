"""Whatever goes wrong with a run, nothing is lost, and the message says what helps."""

import errno
import os
import re
import shutil
import signal
from datetime import datetime
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.runs import folder
from tests.corpora import write_csv, write_reviews


class Trouble(Callback):
    """Calls `strike`, if it is set, before the batch that follows `step`."""

    step, strike = 0, None

    def on_train_batch_start(self, trainer, *_):
        if Trouble.strike and trainer.global_step == Trouble.step:
            Trouble.strike()


@pytest.fixture
def trouble(monkeypatch):
    def plan(step, strike):
        monkeypatch.setattr(Trouble, "step", step)
        monkeypatch.setattr(Trouble, "strike", strike)
        return ["--trainer.callbacks+", f"{__name__}.Trouble"]

    return plan


def raising(error):
    def strike(*_, **__):
        raise error

    return strike


def contents(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file() and path.name != ".lock"}


def resume(run):
    return ["fit", "-c", f"{run}/config.yaml", "--ckpt_path", f"{run}/checkpoints/last.ckpt"]


@pytest.mark.parametrize("fault", ["fewer epochs", "truncated best", "a failure before the next checkpoint"])
def test_a_resumption_that_fails_leaves_the_run_untouched(fault, finished_run, trouble, refusal):
    best = Path(shutil.copytree(finished_run, "run"), "checkpoints/best.ckpt")
    flags, cause = ["--trainer.max_epochs", 3], "no good"
    if fault == "fewer epochs":
        flags, cause = ["--trainer.max_epochs", 1], "already trained for 2 epochs"
    elif fault == "truncated best":
        best.write_bytes(best.read_bytes()[:9000])
        cause = "best.ckpt is damaged"
    else:
        flags += trouble(16, raising(lr.InputError("no good")))
    before = contents("run")
    assert cause in refusal(*resume("run"), *flags)
    assert contents("run") == before


@pytest.mark.parametrize("failing", ["last.ckpt", "test_results.jsonl", "report.html", "metrics.json"])
def test_a_finished_run_stays_whole_if_a_write_fails_in_extending_it(failing, finished_run, cli, monkeypatch):
    def replace(scratch, target, replace=Path.replace):
        if Path(target).name == failing:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return replace(scratch, target)

    shutil.copytree(finished_run, "run")
    before = contents("run")
    monkeypatch.setattr(Path, "replace", replace)
    said = cli(*resume("run"), "--trainer.max_epochs", 3, status=1).err.partition("lr-cli: error: ")[2]
    assert f"{failing}: {os.strerror(errno.EIO)}" in said
    assert contents("run") == before


@pytest.mark.parametrize("name", ["split.json", ".20261201.backup/notes.txt", "config.yaml", "checkpoints/best.ckpt"])
def test_a_folder_with_other_files_is_refused_and_kept(name, tiny, refusal):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text("{}")
    assert "holds files that are not a run's" in refusal("fit", *tiny, "--run_dir", "mine")
    assert contents("mine") == {Path("mine", name): b"{}"}


def test_a_refused_run_deletes_only_what_it_made(tiny, trouble, refusal):
    def strike():
        Path("mine/notes.txt").write_text("keep")
        raise lr.InputError("no good")

    Path("mine").mkdir()
    refusal("fit", *tiny, *trouble(0, strike), "--run_dir", "mine")
    assert contents("mine") == {Path("mine/notes.txt"): b"keep"}


def test_a_run_killed_before_its_first_checkpoint_starts_again(finished_run, tiny, cli):
    Path("run/checkpoints/").mkdir(parents=True)
    for name in ("config.yaml", "environment.json", "metrics.csv"):
        shutil.copy(finished_run / name, "run")
    for scratch in ("run/.lr-scratch-1", "run/checkpoints/.lr-scratch-2", "run/.notes"):
        Path(scratch).touch()
    cli("fit", *tiny, "--run_dir", "run")
    assert {path.name for path in Path("run").rglob(".*")} - {".lock"} == {".notes"}
    assert Path("run/metrics.csv").read_text() == (finished_run / "metrics.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "step", "saved_at"),
    [
        ("", 1, 2),
        ("", 5, 6),
        ("-c mcd --trainer.accumulate_grad_batches 2 --model.lr_schedule linear --data.num_workers 1", 3, 4),
        ("-c fresh --model.method.teacher_epochs 1 --trainer.max_epochs 1", 7, 8),
    ],
    ids=["in the first epoch", "at an epoch's end", "in a method with phases", "in a later stage"],
)
def test_after_sigterm_a_requeued_job_ends_as_an_unbroken_one(flags, step, saved_at, tiny, trouble, cli, monkeypatch):
    command = ["fit", *tiny, *flags.split(), *trouble(step, lambda: os.kill(os.getpid(), signal.SIGTERM))]
    with pytest.raises(SystemExit) as stop:
        main(command)
    (run,) = Path("runs/movies_sib").iterdir()
    assert stop.value.code == 143
    assert torch.load(run / "checkpoints/last.ckpt")["global_step"] == saved_at
    trouble(0, None)
    cli(*command, "--run_dir", "unbroken")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "Resuming the run" in cli(*command).err
    for name in ("test_results.jsonl", "metrics.csv"):
        assert (run / name).read_text() == Path("unbroken", name).read_text()
    ours, theirs = (torch.load(Path(path, "checkpoints/last.ckpt"))["state_dict"] for path in (run, "unbroken"))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_two_runs_that_start_in_one_second_get_two_folders(monkeypatch):
    monkeypatch.setattr(folder, "datetime", type("Stopped", (), {"now": lambda: datetime(2030, 1, 1)}))
    assert folder.RunFolder.new("a").path != folder.RunFolder.new("a").path


@pytest.mark.parametrize("damage", ["overwritten", "truncated", "overwritten in format 1"])
def test_damaged_weights_are_refused(damage, finished_run, refusal):
    source = Path(__file__).parents[1] / "released/format_1/classifier" if "format 1" in damage else finished_run
    path = Path(shutil.copytree(source / "model", "model"), "model.safetensors")
    replacement = {"overwritten": bytes(40), "truncated": b""}.get(damage, b"\xff" * 40)
    path.write_bytes(path.read_bytes()[:-40] + replacement)
    assert "model.safetensors is damaged" in refusal("explain", "model", "--text", "we sat .")


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), "--data.batch_size"),
        (MemoryError(), "--data.batch_size"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "--run_dir"),
        (None, "--data.batch_size"),
    ],
)
def test_a_shortage_names_the_setting_that_helps(error, remedy, tiny, trouble, cli):
    strike = raising(error) if error else lambda: torch.empty(2**60, dtype=torch.uint8)
    assert remedy in cli("fit", *tiny, *trouble(0, strike), status=1).err.partition("lr-cli: error: ")[2]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_disk_that_fills_under_a_checkpoint_is_named(tiny, cli, monkeypatch):
    with Path("/dev/full").open("wb", buffering=0) as full:
        monkeypatch.setattr(torch, "save", lambda checkpoint, _, save=torch.save: save(checkpoint, full))
        said = cli("fit", *tiny, "--trainer.max_steps=1", "--run_dir=run", status=1).err
    assert re.search(r"The disk is full \(.*best\.ckpt", said)
    assert not list(Path("run").rglob("*.ckpt"))


def test_a_long_wandb_tag_is_refused(tiny, refusal):
    assert "1 to 64 characters" in refusal("fit", *tiny, "-c", "wandb", "--wandb.tags", f"[{'x' * 65}]")


@pytest.mark.parametrize("tasks", [{"NTASKS_PER_NODE": "4"}, {}])
def test_slurms_tasks_must_match_the_devices(tasks, tiny, refusal, monkeypatch):
    for name, value in (
        {"NTASKS": "4", "JOB_NAME": "job", "PROCID": "0", "NODEID": "0", "LOCALID": "0"} | tasks
    ).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert "--trainer.devices must equal" in refusal("fit", *tiny, "--trainer.devices=2", "--trainer.strategy=ddp")


@pytest.mark.parametrize("sampler", ["sparsemap", "structured_softmax"])
def test_a_document_too_long_for_the_solver_is_refused_before_the_model_loads(sampler, encoder, refusal, monkeypatch):
    rows = [{"text": f"seat {n}. " + "we sat. " * 30000 * (n == 0), "label": "ab"[n % 2]} for n in range(12)]
    monkeypatch.setattr(lr.Transformer, "setup", raising(AssertionError("the model was loaded")))
    flags = ["--data.source", write_csv(Path("long.csv"), rows), "--data.unit=word", "--model.encoder", encoder]
    assert "the solver's limit" in refusal("fit", "-c", "table", "-c", sampler, *flags)


def test_changed_data_is_neither_resumed_nor_reused_by_a_comparison(tiny, cli, refusal):
    flags = [*tiny, "--data.source", write_reviews(Path("data")), "--trainer.max_epochs", 1]
    Path("c.yaml").write_text("{seeds: [1], rules: none, variants: {a: null}}")
    cli("fit", *flags, "--run_dir", "out/runs/a/seed-1")
    compare = ["compare", "-c", "c.yaml", *flags, "--run_dir", "out", "--check"]
    cli(*compare)
    assert "the settings changed" in refusal(*compare, "--model.method", "MCD")
    write_reviews(Path("data"), (47, 9, 11))
    before = contents("out")
    assert "the data changed" in refusal(*compare)
    assert "The data has changed" in refusal(*resume("out/runs/a/seed-1"), "--trainer.max_epochs", 2)
    assert contents("out") == before
