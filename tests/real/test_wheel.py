import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, read_json

pytestmark = pytest.mark.real


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_wheel_works_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    venv.create("env")
    python, lr_cli = tmp_path / "env/bin/python", tmp_path / "env/bin/lr-cli"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *Path("dist").glob("*.whl"))
    # The dependencies are borrowed, which saves minutes. A path file does not bring the editable install with it.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import lightning_rationales as lr; print(lr.__file__)").startswith(str(packages))

    assert "synthetic" in run(lr_cli, "configs", "demo")
    run(lr_cli, "fit", "--config", "demo", "--run_dir", "run")
    assert read_json("run/metrics.json")["test/token_f1"] > 0.9
    text = "It runs for ninety minutes. The music was superb. I saw it on Friday."
    line = json.loads(run(lr_cli, "explain", "run", "--text", text, "--format", "jsonl"))
    assert (line["label"], [span["text"] for span in line["spans"]]) == ("positive", ["The music was superb."])
