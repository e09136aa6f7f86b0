"""What commit 91d4342 stored still opens, and what it offered is still there. `write_format_1.py` made the files."""

import inspect
import re
import shutil
import warnings
from dataclasses import asdict
from functools import reduce
from pathlib import Path

import pytest
import torch
import yaml

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.experiments import configs
from tests.corpora import read_lines
from tests.released.write_format_1 import RUNS, TEXTS, parameters
from tests.support import flattened, plain_trainer, read_json

STORED = Path(__file__).parent / "format_1"
INTERFACE = read_json(STORED / "interface.json")


def restored(name):
    """A copy of a stored run in the current folder, with the absolute paths that the release would have written."""
    run = shutil.copytree(STORED / name, Path(name))
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["model"]["encoder"] = str(STORED / "encoder")
    config["data"]["init_args"]["source"] = str(STORED / config["data"]["init_args"]["source"])
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run


def assert_holds(found, expected, tolerance=1e-5):
    found, expected = flattened(found), flattened(expected)
    assert {key: found.get(key) for key in expected} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("name", RUNS)
def test_an_exported_model_explains_as_it_did(name):
    lr.load(STORED / name).save("saved again")
    for folder in (STORED / name, "saved again"):
        explained = [asdict(item) | {"window": list(item.window)} for item in lr.load(folder).explain(TEXTS)]
        assert_holds(explained, read_json(STORED / name / "explained.json"))


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_loads_whole_and_scores_as_it_did(name, cli):
    run = restored(name)
    best = run / "checkpoints/best.ckpt"
    weights = torch.load(best, weights_only=True)["state_dict"]
    torch.testing.assert_close(lr.Rationalizer.load_from_checkpoint(best).state_dict(), weights)
    cli("test", "-c", run / "config.yaml", "--ckpt_path", best, "--run_dir", "again")
    assert_holds(read_lines(Path("again/test_results.jsonl")), read_lines(run / "test_results.jsonl"))
    expected = {key: value for key, value in read_json(run / "metrics.json").items() if key.startswith("test/")}
    assert_holds(read_json("again/metrics.json"), expected)


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_resumes_to_the_weights_that_it_reached(name, cli):
    run = restored(name)
    (run / "metrics.json").unlink()
    shown = cli("fit", "-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt").err
    assert "Resuming the run" in shown
    assert re.findall(r"^Epoch \d", shown, re.M) == ["Epoch 1"]
    assert (run / "metrics.json").exists()
    last = torch.load(run / "checkpoints/last.ckpt")["state_dict"]
    assert_holds({key: weights.tolist() for key, weights in last.items()}, read_json(run / "last_heads.json"), 1e-3)


@pytest.mark.parametrize("name", ["regressor", "learned_sigma"])
def test_a_run_is_audited_and_its_model_keeps_its_scores(name, cli):
    run = restored(name)
    cli("audit", run)
    assert "small_test" in [finding["kind"] for finding in read_json(run / "findings.json")]
    assert_holds(
        [item.scores for item in lr.load(run).explain(TEXTS)],
        [item["scores"] for item in read_json(run / "explained.json")],
    )


def test_a_setting_that_is_new_makes_another_run(refusal):
    run = restored("classifier")
    resume = ["fit", "-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/last.ckpt", "--run_dir", run]
    assert "already holds a run" in refusal(*resume, "--model.method", "MCD")


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_every_argument_keeps_its_name_place_and_default(name):
    released, found = INTERFACE["signatures"][name], parameters(reduce(getattr, name.split("."), lr))
    positional = [item for item in released if not item.startswith(("keyword ", "**"))]
    assert found[: len(positional)] == positional
    assert set(released) <= set(found)
    assert all("=" in item or "*" in item for item in set(found) - set(released))


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_flag_is_still_offered(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(INTERFACE["flags"][command]) <= set(re.findall(r"(?<!\S)--?[\w.+]+", capsys.readouterr().out))


def test_every_config_is_still_shipped():
    assert set(INTERFACE["configs"]["names"]) <= set(configs.shipped())


def test_every_released_argument_works_without_a_warning(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder)
    names = [item.removeprefix("keyword ").partition("=")[0] for item in INTERFACE["signatures"]["Rationalizer"][2:]]
    defaults = {name: inspect.signature(lr.Rationalizer).parameters[name].default for name in names}
    saved = lr.Rationalizer(data.task, encoder).description()["encoder_config"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = lr.Rationalizer(data.task, "nowhere", **defaults | {"saved_encoder": saved, "budget": 2})
    assert (model.settings["budget"], model.settings["encoder"]) == (2, "nowhere")


@pytest.mark.parametrize(("method", "calls"), [(lr.Joint, 3), (lr.MCD, 6)])
def test_a_subclass_that_overrides_losses_is_called(method, calls, encoder, reviews):
    class Shrinking(lr.Rationalizer):
        calls = 0

        def losses(self, batch):
            self.calls += 1
            losses, step = super().losses(batch)
            return losses | {"bias": 1e3 * self.explainer.head.bias.expand(len(batch))}, step

    data = lr.MoviesDataModule(reviews, encoder=encoder)
    model = Shrinking(data.task, encoder, head_lr=0.1, method=method())
    before = model.explainer.head.bias.item()
    plain_trainer(limit_val_batches=0).fit(model, data)
    assert model.calls == calls
    assert model.explainer.head.bias.item() == pytest.approx(before - 0.1 * calls, abs=0.01)
