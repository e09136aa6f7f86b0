"""The code that the docs show, run as a reader would run it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from lightning_rationales.cli.main import main
from tests.corpora import read_lines
from tests.support import ROOT, read_json

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def _this_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.syspath_prepend(tmp_path)


def follow(page, languages=("python", "bash", "yaml")):
    """Run each block in order, or save it if its fence names a file. Returns the Python variables."""
    variables = {}
    for language, name, code in re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if name:
            Path(name).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, variables)
        elif language in languages:
            for command in code.replace("\\\n", " ").splitlines():
                run_in_a_shell(command)
    return variables


def run_in_a_shell(command):
    """A plain `lr-cli` command runs in this process, which has imported everything already."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "lr-cli" and not {"|", ">", "<"} & set(arguments):
        assert main(arguments) == 0
    else:
        subprocess.run(["bash", "-eo", "pipefail", "-c", command], check=True, stdin=subprocess.DEVNULL)


def test_the_guide_to_your_own_data():
    result = follow(ROOT / "docs/own-data.md")["result"]
    assert (result.label, [span.text for span in result.spans]) == ("negative", ["The ending was dreadful."])
    assert read_json("runs/reviews/metrics.json")["test/task_f1_macro"] > 0.95
    assert len(read_lines(Path("explained.jsonl"))) == 100
    assert len(read_json("tasks.json")) == 20


def test_the_guide_to_an_existing_classifier():
    result = follow(ROOT / "docs/existing-classifier.md")["result"]
    assert (result.label, [span.text for span in result.spans]) == ("negative", ["The ending was dreadful."])
    assert result.holds
    assert read_json("runs/sst/metrics.json")["val/holds"] > 0.8


def test_the_guide_to_your_own_sampler():
    follow(ROOT / "docs/own-sampler.md")
    assert read_json("runs/noisy/model/rationalizer.json")["sampler"]["init_args"] == {"noise": 1.0, "decay": 0.99}
    assert {"train/noise", "train/sharpness"} <= set(Path("runs/noisy/metrics.csv").read_text().split()[0].split(","))
    assert read_json("runs/bag/metrics.json")["test/task_f1"] > 0.9
    assert "| Mine | 1 |" in Path("runs/mine/table.md").read_text(encoding="utf-8")


def test_the_python_examples():
    assert follow(ROOT / "docs/configuration.md", ["python"])["model"].objective.beta == 0.1
    assert follow(ROOT / "docs/quick.md", ["python"])["trained"].scores["test/token_f1"] > 0.9
    assert follow(ROOT / "docs/sparsemap.md", ["python"])["mask"].sum(-1).tolist() == pytest.approx([3, 2])


NOTEBOOKS = [  # the others repeat the demo, a comparison and a guide, which have tests of their own
    pytest.param(path, id=path.stem, marks=[] if path.stem == "own_table" else pytest.mark.slow)
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_the_notebooks(path):
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=600).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("<mark" in data.get("text/html", "") or "Sparse IB" in data.get("text/markdown", "") for data in shown)
