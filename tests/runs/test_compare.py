import csv
import json
import statistics
from pathlib import Path

import pytest
import yaml

from lightning_rationales.cli.main import main
from lightning_rationales.compare import schedule
from tests.runs.wandb_files import read_offline_runs
from tests.support import read_json


@pytest.fixture
def compare(tiny, monkeypatch):
    """Writes a comparison and gives its command. Its runs are made in this process, which is much quicker."""
    monkeypatch.setattr(schedule, "subprocess", type("InProcess", (), {"DEVNULL": None, "call": _in_process}))

    def command(**comparison):
        Path("c.yaml").write_text(yaml.safe_dump({"seeds": [1], "rules": "none"} | comparison, sort_keys=False))
        return ["compare", "--config", "c.yaml", *tiny, "--trainer.max_epochs", 1, "--run_dir", "out"]

    return command


def _in_process(command, **_):
    return main(command[3:])


def table():
    with Path("out/table.csv").open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_the_table_has_every_row_with_its_spread_and_interval(compare, cli):
    variants = {"IB": {"seeds": [1, 2]}}
    cli(*compare(variants=variants, grid={"model.budget": [1, 2]}, rules="untrained", baseline="first"))
    rows = {(row["variant"], row["settings"]): row for row in table()}
    assert list(rows) == [(name, f"budget={n}") for name in ("IB", "random", "first", "last") for n in (1, 2)]
    values = [read_json(path)["test/token_f1"] for path in Path("out/runs").glob("IB_budget=2*/*/metrics.json")]
    ours, rule = rows["IB", "budget=2"], rows["first", "budget=2"]
    found = [float(ours[f"test/token_f1 {name}"]) for name in ("mean", "std", "min", "max", "diff")]
    mean = statistics.mean(values)
    difference = mean - float(rule["test/token_f1 mean"])
    assert found == pytest.approx([mean, statistics.stdev(values), min(values), max(values), difference])
    assert float(ours["test/token_f1 diff low"]) < difference < float(ours["test/token_f1 diff high"])
    assert rule["test/task_f1 mean"] == ""
    for name in ("table.md", "table.tex", "report.html"):
        assert f"{mean:.3f}" in Path("out", name).read_text(encoding="utf-8")
    assert len(list(Path("out/plots").glob("*.png"))) == 2


def test_tuning_goes_by_validation_and_finished_runs_are_skipped(compare, cli):
    command = compare(variants={"IB": {"tune": {"model.objective.beta": [0.1, 2.0]}}})
    cli(*command)
    for best in ("0.1", "2.0"):
        for path in Path("out/runs").glob("*/*/metrics.json"):
            is_best = f"beta={best}" in str(path)
            path.write_text(json.dumps(read_json(path) | {"val/task_f1": +is_best, "test/task_f1": 1 - is_best}))
        assert "2 finished, 0 to do" in cli(*command).err
        assert [(row["tuned"], float(row["test/task_f1 mean"])) for row in table()] == [(f"beta={best}", 0)]


def test_only_the_chosen_setting_gets_the_seeds_that_do_not_tune(compare, cli):
    variants = {"IB": {"tune": {"model.sparsity": [1.0, 0.2]}}}
    command = compare(variants=variants, seeds=[1, 2], tuning_seeds=1, tune_on="val/token_f1")
    cli(*command)
    scores = {
        path.parent.parent: read_json(path)["val/token_f1"] for path in Path("out/runs").glob("*/seed-1/metrics.json")
    }
    (further,) = Path("out/runs").glob("*/seed-2")
    assert len(scores) == 2
    assert scores[further.parent] == max(scores.values()) > min(scores.values())
    assert [(row["seeds"], row["failed"]) for row in table()] == [("2", "0")]
    assert "3 finished, 0 to do" in cli(*command).err


def test_a_failed_run_does_not_stop_the_others(compare, cli):
    failing = {"settings": {"model.objective.beta": 1e300}}
    assert "1 of 2 runs failed" in cli(*compare(variants={"bad": failing, "good": None}), status=1).err
    assert [(row["seeds"], row["failed"]) for row in table()] == [("0", "1"), ("1", "0")]


@pytest.mark.parametrize(
    ("comparison", "cause"),
    [
        ({"variants": {"a": None, "b": {"settings": {"model.sparsity": 7}}}}, "b: sparsity is a share"),
        ({"variants": {"a": None, "b": "nothing"}}, "no such config"),
        ({"variants": {"a": None}, "tune_on": "test/task_f1"}, "validation scores only"),
        ({"variants": {"a": None}, "baseline": "b"}, "baseline 'b'"),
        ({"variants": {"a": {"setings": {}}}}, "unknown key 'setings'"),
    ],
)
def test_every_variant_is_checked_before_one_trains(comparison, cause, compare, refusal):
    assert cause in refusal(*compare(**comparison))
    assert not Path("out").exists()


def test_a_method_in_the_current_folder_is_compared_beside_rules_that_do_not_use_it(compare, cli):
    Path("my_method.py").write_text(
        "import lightning_rationales as lr\n"
        "class Mine(lr.Method):\n"
        "    def phases(self, model):\n"
        "        return [lr.Phase([model.predictor], mask='detached'), lr.Phase([model.explainer])]\n"
    )
    cli(*compare(variants={"Mine": None}, rules="untrained"), "--model.method", "my_method.Mine")
    methods = {
        path.parts[2]: yaml.safe_load(path.read_text())["model"]["method"] for path in Path("out").rglob("config.yaml")
    }
    assert methods.pop("Mine") == {"class_path": "my_method.Mine"}
    assert set(methods.values()) == {None}
    assert {row["failed"] for row in table()} == {"0"}
    cli("explain", "out/runs/Mine/seed-1", "--text", "we sat .")  # only training needed its code


def test_runs_are_spread_over_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in schedule.slots(3, "all")] == ["3", "5", "3"]


def test_a_comparison_is_one_wandb_group(compare, cli):
    cli(*compare(variants={"IB": None, "RL": "reinforce"}), "--config", "wandb", "--wandb.offline", "true")
    runs = {run.name: run for run in read_offline_runs("out")}
    assert {name: run.group for name, run in runs.items()} == dict.fromkeys(
        ["IB, seed 1", "RL, seed 1", "summary"], "out"
    )
    run, folder = runs["RL, seed 1"], Path("out/runs/RL/seed-1")
    saved = yaml.safe_load((folder / "config.yaml").read_text())
    assert all(run.config[key] == saved[key] for key in ("model", "data", "trainer", "seed_everything"))
    assert len(run.history["train/task_loss"]) == 3
    assert read_json(folder / "metrics.json").items() <= run.summary.items()
    assert run.summary["findings"] == read_json(folder / "findings.json") != []
    assert [row[0] for row in run.tables["rationales"]["data"]] == [f"test_{number}" for number in range(11)]
    summary = runs["summary"].tables["summary"]
    column = summary["columns"].index("test/token_f1 mean")
    assert [row[column] for row in summary["data"]] == [float(row["test/token_f1 mean"]) for row in table()]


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
