"""What each released format stored still opens. The `write_format_N.py` scripts made the files."""

import pickle
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import yaml

import lightning_rationales as lr
from tests.corpora import read_lines
from tests.support import flattened, read_json

HERE = Path(__file__).parent
RUNS = sorted(path.parent.relative_to(HERE).as_posix() for path in HERE.glob("format_*/*/checkpoints"))
TEXTS = ["We went by train. The film was superb. We sat in town.", "The film was awful. We went on Friday."]


def restored(name):
    """A copy of a stored run in the current folder, beside the data and the encoders that its config names."""
    shutil.copytree((HERE / name).parent, Path.cwd(), dirs_exist_ok=True)
    run = Path(Path(name).name)
    config = yaml.safe_load((run / "config.yaml").read_text())
    # The release would have written these as absolute paths.
    for settings, key in ((config["model"], "encoder"), (config["data"]["init_args"], "source")):
        settings[key] = settings[key] and str(Path(settings[key]).resolve())
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run


def assert_holds(found, expected, tolerance=1e-5):
    found, expected = flattened(found), flattened(expected)
    assert {key: found.get(key) for key in expected} == pytest.approx(expected, abs=tolerance)


def as_stored(value):
    if isinstance(value, dict):
        return {key: as_stored(inner) for key, inner in value.items()}
    return [as_stored(inner) for inner in value] if isinstance(value, list | tuple) else value


def explained(model, query=None):
    return as_stored([asdict(item) for item in model.explain(TEXTS, query)])


def test_every_format_has_its_runs():
    assert [name.partition("/")[0] for name in RUNS] == ["format_1"] * 5 + ["format_2"] * 5 + ["format_3"] * 3


@pytest.mark.parametrize("name", RUNS)
def test_an_exported_model_explains_as_it_did(name):
    is_own = name.endswith("own_parts")
    query = "the film" if name.endswith("cross_encoder") else None
    lr.load(HERE / name, trust_code=is_own).save("saved again")
    for folder in (HERE / name, "saved again"):
        assert_holds(explained(lr.load(folder, trust_code=is_own), query), read_json(HERE / name / "explained.json"))


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_loads_whole_and_scores_as_it_did(name, cli):
    run = restored(name)
    best = run / "checkpoints/best.ckpt"
    cli("test", "-c", run / "config.yaml", "--ckpt_path", best, "--run_dir", "again")
    assert_holds(read_lines(Path("again/test_results.jsonl")), read_lines(run / "test_results.jsonl"))
    expected = {key: value for key, value in read_json(run / "metrics.json").items() if key.startswith("test/")}
    expected.pop("test/linear_score", None)  # the baseline is trained anew, and is no part of what was stored
    assert_holds(read_json("again/metrics.json"), expected)
    weights = torch.load(best, weights_only=True)["state_dict"]
    torch.testing.assert_close(lr.Rationalizer.load_from_checkpoint(best).state_dict(), weights)


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_resumes_to_the_weights_that_it_reached(name, cli):
    run = restored(name)
    (run / "metrics.json").unlink()
    shown = cli("fit", "-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt").err
    assert "Resuming the run" in shown
    assert len(re.findall(r"^Epoch \d: task loss", shown, re.M)) == 1
    assert (run / "metrics.json").exists()
    last = torch.load(run / "checkpoints/last.ckpt")["state_dict"]
    # A solver's last digits depend on the machine.
    is_solved = re.search("Convex|Phrases", (run / "config.yaml").read_text())
    for key, expected in read_json(run / "last_heads.json").items():
        tolerance = 0.01 * last[key].abs().max().item() if is_solved and key.startswith("predictor.") else 1e-3
        torch.testing.assert_close(last[key], torch.tensor(expected), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["format_1/regressor", "format_1/learned_sigma", "format_2/convex"])
def test_a_run_is_audited_and_its_model_keeps_its_scores(name, cli):
    run = restored(name)
    cli("audit", run)
    assert "small_test" in [finding["kind"] for finding in read_json(run / "findings.json")]
    assert_holds(
        [item.scores for item in lr.load(run).explain(TEXTS)],
        [item["scores"] for item in read_json(run / "explained.json")],
    )


def test_a_setting_that_is_new_makes_another_run(refusal):
    run = restored("format_1/classifier")
    resume = ["fit", "-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt", "--run_dir", run]
    assert "already holds a run" in refusal(*resume, "--model.method", "MCD")


def test_the_explainer_of_a_classifier_explains_as_it_did():
    run = restored("format_3/post_hoc")
    lr.load(run).save("saved again")
    for explainer in (lr.load(run), lr.load("saved again", classifier="classifier")):
        assert_holds(explained(explainer), read_json(run / "explained.json"))


@pytest.mark.parametrize("name", ["format_2", "format_3"])
def test_a_pickled_estimator_answers_as_it_did(name):
    estimator = pickle.loads((HERE / name / "estimator.pickle").read_bytes())
    found = {
        "labels": estimator.predict(TEXTS).tolist(),
        "probabilities": estimator.predict_proba(TEXTS).tolist(),
        "explained": explained(estimator),
    }
    assert_holds(found, read_json(HERE / name / "estimator.json"))
