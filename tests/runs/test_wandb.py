import re
from pathlib import Path

import pytest
import wandb
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from lightning_rationales.audit.findings import Finding
from lightning_rationales.runs.tracking import WandbSettings
from tests.runs.wandb_files import read_offline_runs
from tests.support import ROOT, read_json

OFFLINE = ["--config", "wandb", "--wandb.offline", "true", "--trainer.max_epochs", 1]


@pytest.fixture
def offline(monkeypatch):
    """The client reads its variables once, so it is started afresh."""
    wandb.teardown()
    monkeypatch.setenv("WANDB_MODE", "offline")
    yield
    wandb.teardown()


def test_a_resumed_run_continues_its_wandb_run(tiny, cli):
    cli("fit", *tiny, "--config", "wandb", "--wandb.offline", "true", "--trainer.max_epochs", 1, "--run_dir", "run")
    cli("fit", "-c", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt", "--trainer.max_epochs", 2)
    first, second = read_offline_runs("run")
    assert first.id == second.id
    assert (set(first.history["epoch"]), set(second.history["epoch"])) == ({0}, {1})


def test_without_the_overlay_wandb_is_not_started(tiny, cli, monkeypatch):
    monkeypatch.setattr("wandb.init", lambda **_: pytest.fail("W&B was started"))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the network was used"))
    cli("fit", *tiny, "--trainer.max_epochs", 1, "--run_dir", "run")
    assert not list(Path().rglob("wandb*"))


@pytest.mark.parametrize(
    ("flags", "is_uploaded"),
    [
        (["--data", "EraserDataModule"], False),
        (["--data", "EraserDataModule", "--wandb.documents", "true"], True),
        (["--wandb.documents", "false"], False),
    ],
)
def test_private_text_goes_up_only_when_asked_for(flags, is_uploaded, tiny, cli, monkeypatch):
    monkeypatch.setattr("lightning_rationales.runs.review.quick_checks", lambda _: [Finding("shortcut", "Acme")])
    cli("fit", *tiny, *OFFLINE, *flags, "--run_dir", "run")
    written = b"".join(path.read_bytes() for path in Path("run/wandb").rglob("*") if path.is_file())
    (run,) = read_offline_runs("run")
    assert ("rationales" in run.tables, b"Acme" in written) == (is_uploaded, is_uploaded)
    assert [finding["kind"] for finding in run.summary["findings"]] == ["shortcut"]


def test_init_from_inherits_no_wandb(tiny, cli):
    cli("fit", *tiny, *OFFLINE, "--wandb.documents", "true", "--run_dir", "first")
    cli("fit", "--init_from", "first", "--run_dir", "second")
    assert yaml.safe_load(Path("second/config.yaml").read_text())["wandb"] == vars(WandbSettings())
    assert not list(Path("second").glob("wandb*"))


def test_the_sweep_file_starts_a_run_under_the_agents_id(tiny, cli, offline, monkeypatch):
    sweep = yaml.safe_load((ROOT / "docs/sweep.yaml").read_text())
    chosen = {name: {"value": 0.3} for name in sweep["parameters"]}
    Path("chosen.yaml").write_text(yaml.safe_dump(chosen))
    for name, value in {"SWEEP_ID": "sweep", "RUN_ID": "ofagent", "SWEEP_PARAM_PATH": "chosen.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    assert (sweep["command"][0], sweep["command"][-1]) == ("lr-cli", "${args}")
    cli(*sweep["command"][1:-1], *create_sweep_command_args({"args": chosen})["args"], *tiny, "--run_dir", "run")
    (run,) = read_offline_runs("run")
    assert run.id == Path("run/wandb_id.txt").read_text() == "ofagent"
    assert run.config["model"]["sampler"]["init_args"]["temperature"] == run.config["model.sampler.temperature"] == 0.3
    assert run.summary[sweep["metric"]["name"]] == read_json("run/metrics.json")[sweep["metric"]["name"]]


def test_the_page_on_sweeps(encoder, offline):
    code = "".join(re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/sweeps.md").read_text(), re.M | re.S))
    code = re.sub('ENCODER = ".*"', f"ENCODER = {str(encoder)!r}", code).replace("n_trials=3", "n_trials=1")
    page = {}
    exec(code.replace("train_size=200, eval_size=50", "train_size=16, eval_size=4"), page)
    assert len(page["study"].best_trial.intermediate_values) == 2
    study = page["optuna"].create_study(pruner=page["optuna"].pruners.ThresholdPruner(lower=2))
    study.optimize(page["objective"], n_trials=1)
    assert study.trials[0].state.name == "PRUNED"

    page["train"]()
    with wandb.init() as theirs:
        scores = page["fit_at"](0.5).scores
        assert wandb.run is theirs
        theirs.log({"afterwards": 1})
    runs = {run.id: run for run in read_offline_runs("wandb")}
    run = runs.pop(theirs.id)
    assert [other.config["temperature"] for other in runs.values()] == [0.7]
    assert (run.history["afterwards"], len(run.history["val/task_f1"])) == ([1], 2)
    assert scores.items() <= run.summary.items()
    assert run.config["model"]["sampler"]["init_args"]["temperature"] == 0.5
    assert run.axes["val/*"] == "trainer/global_step"
