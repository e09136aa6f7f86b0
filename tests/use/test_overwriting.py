"""An output replaces only the file that was named for it, and never an input."""

import io
from pathlib import Path

import pytest

import lightning_rationales as lr
from tests.corpora import table_rows, write_csv


@pytest.mark.parametrize("command", ["explain", "evaluate"])
def test_an_output_is_no_file_of_the_input_folder_or_of_the_run(command, table_run, refusal):
    Path("data").mkdir()
    table = write_csv(Path("data/train.csv"), table_rows(4))
    choice = ["--format", "jsonl"] if command == "explain" else []
    for output in (table, *filter(Path.is_file, table_run.rglob("[!.]*"))):
        before = output.read_bytes()
        assert "would overwrite" in refusal(command, table_run, "data", "--output", output, *choice)
        assert output.read_bytes() == before
    checkpoint, output = table_run / "checkpoints/best.ckpt", table_run / "metrics.json"
    assert "would overwrite" in refusal(command, checkpoint, "data", "--output", output, *choice)


def test_an_output_is_not_the_standard_input(table_run, refusal, monkeypatch):
    before = write_csv(Path("rows.csv"), table_rows(4)).read_bytes()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(before)))
    assert "standard input" in refusal("explain", table_run, "--output", "rows.csv")
    assert Path("rows.csv").read_bytes() == before


def test_earlier_partial_results_are_kept(table_run, cli):
    for name in ("out.jsonl", "out.partial.jsonl"):
        Path(name).write_text("earlier")
    cli("explain", table_run, "--text", "We sat.", "--output", "out.jsonl")
    assert {path.name: path.read_text() == "earlier" for path in Path().iterdir()} == {
        "out.jsonl": False,
        "out.partial.jsonl": True,
    }


def test_a_labelling_config_is_replaced_unless_it_was_edited(table_run, cli, refusal):
    arguments = ["explain", table_run, "--text", "We sat.", "--format", "label-studio", "--output", "tasks.json"]
    cli(*arguments)
    cli(*arguments)
    config = Path("tasks.xml")
    config.write_text(edited := config.read_text().replace("#f5c400", "red"))
    assert "tasks.xml, which was edited" in refusal(*arguments)
    with pytest.raises(lr.InputError, match="was edited"):
        lr.load(table_run).explain("We sat.").to_label_studio("tasks.json")
    assert config.read_text() == edited
