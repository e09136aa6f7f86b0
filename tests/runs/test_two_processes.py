import sys
from pathlib import Path

import pytest
import torch

from lightning_rationales.runs.logs import read_curves
from tests.corpora import read_lines
from tests.support import LR_CLI, METHODS, ROOT, SAMPLERS, process_group, read_json


def run(*command):
    with process_group(*command) as process:
        assert process.wait(timeout=240) == 0


def test_every_sampler_and_method_trains_on_two_ranks(encoder, reviews, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", str(tmp_path / "cache"))
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    run(*launch, "--nproc_per_node=2", "-m", "tests.runs.two_ranks", encoder, reviews)
    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    for name in (*SAMPLERS, *METHODS):
        (noise, weights), (other_noise, other_weights) = first[name], second[name]
        assert len(noise) == len(other_noise) == (3 if name in SAMPLERS else 6)
        assert not set(noise) & set(other_noise)
        assert weights == other_weights
    assert first["by hand"][1] == pytest.approx(first["Joint"][1], abs=5e-5)
    assert len(list(tmp_path.glob("cache/read by *"))) == 1
    step = read_curves(Path("log/version_0/metrics.csv"))[0]
    assert (step["train/rank"], step["train/second's alone"]) == (0.5, 7)
    alone, *together = first["scores"] + second["scores"]
    assert together == [alone] * 5


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_two_processes_give_the_scores_and_the_results_file_of_one(accelerator, tiny, cli):
    if accelerator == "gpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    devices = ["--trainer.accelerator", accelerator, "--trainer.devices", 2, "--trainer.strategy", "ddp"]
    run(*LR_CLI, "fit", *tiny, *devices)
    (both,) = Path("runs/movies_sib").iterdir()
    alone = ["--trainer.devices", 1, "--trainer.strategy", "auto", "--run_dir", "alone"]
    cli("test", "--config", both / "config.yaml", "--ckpt_path", both / "checkpoints/best.ckpt", *alone)
    lines = read_lines(both / "test_results.jsonl")
    assert [line["annotation_id"] for line in lines] == [f"test_{number}" for number in range(11)]
    assert lines == read_lines(Path("alone/test_results.jsonl"))
    assert read_json("alone/metrics.json").items() <= read_json(both / "metrics.json").items()
