import csv
import json
import shutil
import statistics
from pathlib import Path

import pytest
import yaml

from lightning_rationales.cli.main import main
from lightning_rationales.compare import outputs, schedule
from lightning_rationales.compare.rows import Row
from lightning_rationales.compare.summary import Result
from lightning_rationales.files import write_text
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
    assert list(rows) == [
        (name, f"budget={n}") for name in ("IB", "random", "first", "last", "longest") for n in (1, 2)
    ]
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
    assert {path.stem for path in Path("out/plots").iterdir()} == {
        f"scores_by_{name}" for name in ("method", "model.budget", "length")
    }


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


@pytest.mark.parametrize(
    ("variant", "flag", "cause"),
    [
        ({"grid": {"model.sparsity": [0.2, 0.6]}}, ["--model.sparsity", 0.4], "a (sparsity=0.2): The flag"),
        ({"tune": {"model.sparsity": [0.2, 0.6]}}, ["--model.sparsity=0.4"], "undo this row's model.sparsity"),
        ({"grid": {"model.sparsity": [0.2]}}, ["--model.budget", 2], "undo this row's model.sparsity"),
        ("reinforce", ["--model.sampler", "SparseMAP"], "undo this row's model.sampler"),
        ("reinforce", ["--model.sampler.class_path", "SparseMAP"], "undo this row's model.sampler"),
        ({"grid": {"model.sampler.temperature": [1]}}, ["--model.sampler", "SparseMAP"], "sampler.temperature"),
        (
            {"settings": {"model": {"sampler": {"temperature": 1}}}},
            ["--model.sampler.init_args.temperature", 2],
            "undo",
        ),
        ("continuity", ["--model.terms", "null"], "undo this row's model.terms"),
        ({"grid": {"model.sparsity": [0.2]}, "tune": {"model.sparsity": [0.4]}}, [], "Vary only one"),
        ({"grid": {"model.sparsity": [0.2], "model.budget": [1]}}, [], "Vary only one"),
        ({"grid": {"seed_everything": [1, 2]}}, [], "Give `seeds`"),
        (None, ["--seed_everything", 7], "Give `seeds`"),
    ],
)
def test_nothing_undoes_what_a_row_stands_for(variant, flag, cause, compare, refusal):
    assert cause in refusal(*compare(variants={"a": variant}), *flag)


def test_a_rules_row_is_always_that_rule(compare, cli, monkeypatch):
    flags = ["--model.sampler", "SparseMAP", "--model.sampler.transition", 2, "--model.terms+", "Continuity"]
    monkeypatch.setattr(schedule.subprocess, "call", lambda *_, **__: 1)  # the runs' configs are enough
    cli(*compare(variants={"a": None}, rules="trained", grid={"model.length": ["Threshold"]}), *flags, status=1)
    models = {path.parts[2]: yaml.safe_load(path.read_text())["model"] for path in Path("out").rglob("seed-1.yaml")}
    samplers = {name: model["sampler"]["class_path"].rpartition(".")[2] for name, model in models.items()}
    assert samplers.pop(next(name for name in samplers if name.startswith("a_"))) == "SparseMAP"
    assert samplers == {rule: f"{rule.title()}Units" for rule in ("random", "first", "last", "longest")}


@pytest.mark.parametrize("names", [("a", "on", "yes"), ("Mine", "mine"), ("a", "Random"), ("1", "'1'")])
def test_names_that_could_be_confused_are_refused_with_their_line(names, compare, refusal):
    command = compare()
    Path("c.yaml").write_text("variants:\n" + "".join(f"  {name}:\n" for name in names))
    assert "line 3" in refusal(*command)


def test_only_todays_outputs_stay(compare, cli, monkeypatch):
    for name in ("plots/mine.png", "plots/scores_by_model.budget.png", "report.html", "runs/earlier/seed-1.log"):
        write_text(Path("out", name), "")
    monkeypatch.setattr(schedule.subprocess, "call", lambda *_, **__: 1)
    said = cli(*compare(variants={"a": None}), status=1).out
    assert [path.name for path in Path("out/plots").iterdir()] == ["mine.png"]
    assert not Path("out/report.html").exists()
    assert "Runs failed, in a" in said
    assert "found none" not in said


def test_the_trade_off_is_drawn_against_the_measured_length():
    def result(variant, point, selected, score):
        return Result(Row(variant, point), {}, [None], 1, {"test/selected": [selected], "test/task_f1": [score]})

    results = [result("a", {"model.sparsity": share}, share + 0.05, 1 - share) for share in (0.4, 0.2)]
    plots = outputs._plots([*results, result("full", {}, 1.0, 0.9)], ["test/task_f1", "test/selected"])
    (panel,) = plots["Scores by length"].axes
    assert [bars.lines[0].get_xydata().tolist() for bars in panel.containers] == [
        [[0.25, 0.8], [0.45, 0.6]],
        [[1, 0.9]],
    ]
    assert outputs._plots(results[:1], ["test/task_f1"]) == {}


def test_a_second_command_on_the_folder_is_refused(compare, cli, monkeypatch):
    command = compare(variants={"a": None})
    statuses = []

    def run_beside_another(run, **_):
        statuses.append(main([*map(str, command), "--model.sparsity", "0.6"]))
        return main(run[3:])

    monkeypatch.setattr(schedule.subprocess, "call", run_beside_another)
    assert "Another command is using out" in cli(*command).err
    assert statuses == [2]


def test_a_folder_with_someone_elses_table_is_refused(compare, refusal):
    Path("out").mkdir()
    Path("out/table.csv").write_text("mine")
    assert "table.csv is no comparison's" in refusal(*compare(variants={"a": None}))


SAMPLER = """
import lightning_rationales as lr
class Edited(lr.GumbelBernoulli):
    def decode(self, scores):
        return super().decode({})
"""


def test_runs_of_edited_code_are_named_and_kept(compare, cli, refusal):
    Path("edited.py").write_text(SAMPLER.format("scores"))
    variants = {"a": {"settings": {"model.sampler": "edited.Edited"}}}
    cli(*compare(variants=variants))
    assert "the settings changed: out/runs/a/seed-1." in refusal(*compare(variants=variants), "--model.sparsity", 0.6)
    Path("edited.py").write_text(SAMPLER.format("scores=scores"))
    for seeds in ([1], [1, 2]):
        said = refusal(*compare(variants=variants, seeds=seeds))
        assert "the code of edited.Edited changed: out/runs/a/seed-1." in said
    Path("out/runs").rename("old")
    assert "1 to do" in cli(*compare(variants=variants)).err


@pytest.mark.parametrize(("edited", "cause"), [("data/train.jsonl", "the data"), ("encoder/config.json", "the model")])
def test_an_edit_while_the_runs_go_on_gives_no_table(edited, cause, compare, reviews, encoder, refusal, monkeypatch):
    def run_and_edit(run, **_):
        status = main(run[3:])
        Path(edited).write_text(Path(edited).read_text() + "\n")
        return status

    copies = ["--data.source", shutil.copytree(reviews, "data"), "--model.encoder", shutil.copytree(encoder, "encoder")]
    monkeypatch.setattr(schedule.subprocess, "call", run_and_edit)
    said = refusal(*compare(variants={"a": None, "b": None}), *copies)
    assert cause in said
    assert "changed: out/runs/b/seed-1." in said
    assert Path("out/runs/b/seed-1/metrics.json").exists()
    assert not Path("out/table.md").exists()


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
    variants = {"IB": None, "RL": {"configs": "reinforce", "grid": {"model.budget": [2]}}}
    cli(*compare(variants=variants), "--config", "wandb", "--wandb.offline", "true")
    runs = {run.name: run for run in read_offline_runs("out")}
    assert {name: run.group for name, run in runs.items()} == dict.fromkeys(
        ["IB, seed 1", "RL (budget=2), seed 1", "summary"], "out"
    )
    run, folder = runs["RL (budget=2), seed 1"], next(Path("out/runs").glob("RL*/seed-1"))
    saved = yaml.safe_load((folder / "config.yaml").read_text())
    assert all(run.config[key] == saved[key] for key in ("model", "data", "trainer", "seed_everything"))
    assert [run.config[key] for key in ("row", "variant", "grid")] == ["RL (budget=2)", "RL", {"model/budget": 2}]
    assert len(run.history["train/task_loss"]) == 3
    assert run.axes["*"] == "trainer/global_step"
    assert read_json(folder / "metrics.json").items() <= run.summary.items()
    assert run.summary["findings"] == read_json(folder / "findings.json") != []
    assert [row[0] for row in run.tables["rationales"]["data"]] == [f"test_{number}" for number in range(11)]
    summary = runs["summary"].tables["summary"]
    column = summary["columns"].index("test/token_f1 mean")
    assert [row[column] for row in summary["data"]] == [float(row["test/token_f1 mean"]) for row in table()]
