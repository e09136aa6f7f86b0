import shutil
from pathlib import Path

import pytest
import torch

from tests.support import LR_CLI, ROOT, process_group, wait_for

STALL = ["--trainer.callbacks+", "tests.runs.stall.Stall"]


@pytest.fixture(autouse=True)
def _stall_once(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("stall").touch()


def test_a_killed_fit_resumes_from_its_last_finished_epoch(tiny, finished_run, cli):
    with process_group(*LR_CLI, "fit", *tiny, *STALL, "--run_dir", "run") as process:
        wait_for("stalled", process)
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["global_step"] == 6
    said = cli("fit", "--config", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt").err
    assert "Epoch 0: task loss" not in said
    assert "Epoch 1: task loss" in said
    for name in ("metrics.json", "metrics.csv", "test_results.jsonl"):
        assert Path("run", name).read_text() == (finished_run / name).read_text()


def test_a_killed_comparison_ends_with_the_table_of_an_unbroken_one(tiny, cli):
    Path("c.yaml").write_text("{seeds: [1], rules: none, baseline: a, variants: {a: null, b: reinforce}}")
    command = ["compare", "--config", "c.yaml", *tiny, *STALL]
    with process_group(*LR_CLI, *command, "--run_dir", "broken") as process:
        wait_for("stalled", process)
    assert "Resuming" in cli(*command, "--run_dir", "broken").err
    shutil.copytree("broken/runs/b", "unbroken/runs/b")  # the kill came before this one began
    assert "1 finished, 1 to do" in cli(*command, "--run_dir", "unbroken").err
    for name in ("table.md", "table.csv", "table.tex"):
        assert Path("broken", name).read_text() == Path("unbroken", name).read_text()
