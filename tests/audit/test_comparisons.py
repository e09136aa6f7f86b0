import csv
from pathlib import Path

import pytest
import yaml

from lightning_rationales.cli.main import main
from lightning_rationales.compare import schedule
from tests.support import read_json

ESCAPE = "\x1b[2J"
OUTPUTS = ("table.md", "table.tex", "table.csv", "costs.md", "report.html")


@pytest.fixture(scope="module")
def compared(tiny, tmp_path_factory):
    """The folder and the command of a comparison in which one variant has collapsed."""
    folder = tmp_path_factory.mktemp("compared")
    wild = {"settings": {"model.class_weights": {"POS": 1e6}}, "seeds": [1]}
    variants = {f"first{ESCAPE}": "first", "wild": wild}
    comparison = {"seeds": [1, 2], "rules": "none", "baseline": f"first{ESCAPE}", "variants": variants}
    (folder / "c.yaml").write_text(yaml.safe_dump(comparison))
    command = [
        "compare",
        "-c",
        str(folder / "c.yaml"),
        *tiny,
        "--model.aopc_thresholds",
        "[]",
        "--run_dir",
        str(folder),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "subprocess", type("InProcess", (), {"DEVNULL": None, "call": _in_process}))
        assert main(command) == 0
    return folder, command


def _in_process(command, **_):
    return main(command[3:])


def test_a_collapse_is_marked_in_every_table_and_escapes_are_inert(compared):
    folder, _ = compared
    written = {name: (folder / name).read_text(encoding="utf-8") for name in OUTPUTS}
    assert not any(ESCAPE in text for text in written.values())
    assert "collapse (1 of 1)" in written.pop("table.csv").splitlines()[-1]
    assert [text.count("wild (collapsed)") for text in written.values()][:3] == [2, 2, 1]
    assert written["report.html"].count("wild (collapsed)") == 4  # three tables, and the documents


def test_the_page_names_its_subject_and_has_the_full_text_and_the_seeds(compared, reviews, encoder):
    folder, _ = compared
    page = (folder / "report.html").read_text(encoding="utf-8")
    linear = read_json(folder / "runs/wild/seed-1/metrics.json")["test/linear_score"]
    assert f"<h1>Methods compared on {reviews.name}</h1>" in page
    assert Path(encoder).name in page
    assert f"Full text, linear model</th><td>-</td><td>{linear:.3f}</td>" in page
    assert "Only one seed, in wild." in page
    with (folder / "table.csv").open(encoding="utf-8") as stream:
        assert [row["seed agreement"] for row in csv.DictReader(stream)] == ["1.0", ""]


def test_runs_from_before_findings_are_checked_and_left_alone(compared, cli):
    folder, command = compared
    before = (folder / "table.tex").read_text(encoding="utf-8")
    for path in folder.rglob("findings.json"):
        path.unlink()
    shown = cli(*command).out
    assert "wild (collapsed)" in shown
    assert ESCAPE not in shown
    assert (folder / "table.tex").read_text(encoding="utf-8") == before
    assert not list(folder.rglob("findings.json"))
