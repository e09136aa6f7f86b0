"""A stored file imports a module only when it is trusted, and a checkpoint is enough to explain."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import lightning_rationales as lr
from tests.corpora import table_rows

MODULE = """import lightning_rationales as lr, pytorch_lightning as pl
open('ran', 'w').close()
class Sampler(lr.GumbelBernoulli): ...
class Table(lr.TableDataModule): ...
class Model(lr.Rationalizer): ...
class Callback(pl.Callback): ...
"""
NAMED = {
    "sampler": lambda config: config["model"]["sampler"].update(class_path="strange.Sampler"),
    "short sampler": lambda config: config["model"].update(sampler="strange.Sampler"),
    "data": lambda config: config["data"].update(class_path="strange.Table"),
    "model": lambda config: config["model"].update(class_path="strange.Model"),
    "callback": lambda config: config["trainer"].update(callbacks=["strange.Callback"]),
    "its own trust": lambda config: config.update({"trust_code": True, "model.sampler": "strange.Sampler"}),
}


@pytest.fixture
def run(table_run, monkeypatch):
    """A copy of a run, beside a module that leaves the file `ran` when it is imported."""
    Path("strange.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield Path(shutil.copytree(table_run, "run"))
    sys.modules.pop("strange", None)


def naming(run, what):
    config = yaml.safe_load((run / "config.yaml").read_text())
    NAMED[what](config)
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return run


@pytest.mark.parametrize("what", NAMED)
def test_init_from_imports_nothing_that_a_runs_config_names(what, run, refusal):
    assert "--trust_code" in refusal("fit", "--init_from", naming(run, what), "--run_dir", "next")
    assert not Path("ran").exists()


def test_init_from_goes_on_when_trusted(run, cli):
    cli("fit", "--init_from", naming(run, "sampler"), "--trust_code", "--trainer.fast_dev_run", "true")
    assert Path("ran").exists()


def test_a_checkpoint_imports_only_when_trusted_or_imported_already(run):
    path = run / "checkpoints/best.ckpt"
    checkpoint = torch.load(path)
    checkpoint["rationalizer"]["sampler"]["class_path"] = "strange.Sampler"
    torch.save(checkpoint, path)
    for load in (lr.load, lr.Rationalizer.load_from_checkpoint):
        with pytest.raises(lr.InputError, match="trust_code"):
            load(path)
    assert not Path("ran").exists()
    assert type(lr.Rationalizer.load_from_checkpoint(path, trust_code=True).sampler).__name__ == "Sampler"
    assert type(lr.load(path)._model.sampler).__name__ == "Sampler"


def test_a_checkpoint_explains_as_its_export_does(table_run, cli, refusal):
    path = shutil.copy(table_run / "checkpoints/best.ckpt", "moved.ckpt")
    table = pd.DataFrame({"review": [row["text"] for row in table_rows(3)]})
    table.to_csv("new.csv", index=False)
    expected = lr.load(table_run).explain(table)
    assert lr.load(path).explain(table) == expected
    lines = cli("explain", path, "new.csv", "--format", "jsonl").out.splitlines()
    assert [json.loads(line)["scores"] for line in lines] == [item.scores for item in expected]
    assert "overwrite" in refusal("explain", path, "new.csv", "--format", "jsonl", "--output", path)
    assert "not a checkpoint" in refusal("explain", "new.csv", "--text", "Good.")


def test_audit_imports_only_when_trusted(run, refusal, cli):
    described = json.loads((run / "model/rationalizer.json").read_text())
    described["sampler"]["class_path"] = "strange.Sampler"
    (run / "model/rationalizer.json").write_text(json.dumps(described))
    assert "--trust_code" in refusal("audit", run)
    assert "config.yaml names strange.Table" in refusal("audit", naming(run, "data"))
    assert not Path("ran").exists()
    cli("audit", run, "--trust_code")
    assert Path("ran").exists()
