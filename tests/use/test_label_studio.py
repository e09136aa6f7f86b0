"""The tasks and their labelling config, as Label Studio's own SDK judges them."""

import json
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface
from packaging.version import Version

import lightning_rationales as lr
from tests.corpora import table_rows, write_csv
from tests.support import ROOT, read_json


def valid_tasks(path):
    interface = LabelInterface(Path(path).with_suffix(".xml").read_text())
    interface.validate()
    tasks = read_json(path)
    for task in tasks:
        assert interface.validate_task({"data": task["data"]})
        assert interface.validate_prediction(task["predictions"][0], return_errors=True) == []
    return tasks, interface


def accepted(tasks):
    """The export after every prediction was submitted as it stood."""
    return [
        task | {"id": number, "annotations": [{"id": number, "result": task["predictions"][0]["result"]}]}
        for number, task in enumerate(tasks, start=1)
    ]


def read_back(source, encoder, **settings):
    data = lr.TableDataModule(source, encoder=encoder, **settings)
    examples = [example for split in data.summary.splits for example in data.examples(split)]
    return {e.text: (e.label, [e.text[slice(*e.characters(span))] for span in e.gold]) for e in examples}


@pytest.mark.parametrize("export", ["JSON", "JSON_MIN", "CSV"])
def test_the_corrected_export_trains_as_it_is(export, table_run, encoder, cli):
    old = {"label": "old", "rationale": "Seat", "split": "unlabelled"}
    rows = [{"review": f"🎬 {row['text']}", "customer": n} | old for n, row in enumerate(table_rows(40))]
    table = write_csv(Path("pool.csv"), rows)
    cli("explain", table_run, table, "--format", "label-studio", "--sort", "uncertain", "--output", "tasks.json")
    tasks, interface = valid_tasks("tasks.json")
    scores = [task["predictions"][0]["score"] for task in tasks]
    assert sum(one > other for one, other in pairwise(scores)) <= 1  # the contested rise, and then the others
    assert sorted(int(task["data"]["customer"]) for task in tasks) == list(range(40))
    expected = {item.text: (item.label, [s.text for s in item.spans]) for item in lr.load(table_run).explain(table)}

    exported = accepted(tasks)
    answer = exported[0]["annotations"][0]["result"][0]["value"]
    answer["choices"] = ["another"]
    assert not interface.validate_annotation(exported[0]["annotations"][0])
    text = exported[0]["data"]["text"]
    answer["choices"] = [{"NEG": "POS", "POS": "NEG"}[expected[text][0]]]
    expected[text] = (answer["choices"][0], expected[text][1])
    source = Path("export.json")
    source.write_text(json.dumps(exported))
    if export != "JSON":
        Path("converted").mkdir()
        Converter(interface.config, ".").convert(str(source), "converted", export, is_dir=False)
        (source,) = Path("converted").iterdir()
    assert read_back(source, encoder) == read_back(source, encoder, text_column="review") == expected


def test_an_export_joins_the_first_table_in_a_folder(table_run, encoder):
    rows = table_rows(60)
    lr.load(table_run).explain(pd.DataFrame(rows[40:])).to_label_studio("tasks.json")
    Path("both").mkdir()
    write_csv(Path("both/train.csv"), rows[:40])
    Path("both/train_corrections.json").write_text(json.dumps(accepted(read_json("tasks.json"))))
    data = lr.TableDataModule("both", encoder=encoder)
    assert len({example.id for split in data.summary.splits for example in data.examples(split)}) == 60


def test_offsets_count_in_the_joined_text(table_run, encoder):
    frame = pd.DataFrame(table_rows(40)).assign(title="On Friday.")
    results = lr.load(table_run).explain(frame, text_column=["title", "text"])
    results.to_label_studio("tasks.json")
    Path("export.json").write_text(json.dumps(accepted(valid_tasks("tasks.json")[0])))
    expected = {item.text: (item.label, [span.text for span in item.spans]) for item in results}
    assert read_back("export.json", encoder, text_column=["title", "text"]) == expected


@pytest.mark.skipif(
    Version(version("label-studio-sdk")) < Version("2.0.11"),
    reason="This SDK takes only whole numbers, and the next that takes ours needs NumPy 2.",
)
def test_numbers_and_empty_texts(refusal):
    regressor = ROOT / "tests/released/format_1/regressor"
    results = lr.load(regressor).explain(["", "The film was superb."])
    results.to_label_studio("numbers.json")
    empty, full = (task["predictions"][0]["result"] for task in valid_tasks("numbers.json")[0])
    assert (empty, full[0]["value"]) == ([], {"number": results[1].label})
    assert "needs classes" in refusal("explain", regressor, "--text", "Seat.", "--sort", "uncertain")


def test_a_query_is_shown(finished_run, cli):
    shown = cli("explain", finished_run, "--text", "Seat.", "--query", "<b> & why?", "--format", "label-studio")
    Path("asked.json").write_text(shown.out)
    Path("asked.xml").write_text(shown.err[shown.err.index("<View>") :])
    (task,), interface = valid_tasks("asked.json")
    assert (task["data"]["query"], interface.get_object("query").value) == ("<b> & why?", "$query")
