"""Tables into `explain` and `evaluate`, and explanations back out as tables."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import lightning_rationales as lr
from lightning_rationales.data.split_record import Content
from tests.corpora import read_lines, table_rows, write_csv, write_lines
from tests.support import ROOT, read_json

TEXTS = [row["text"] for row in table_rows(6)]


@pytest.fixture(scope="module")
def model(table_run):
    return lr.load(table_run)


@pytest.fixture(scope="module")
def expected(model):
    return [(item.text, item.label, item.spans[0].text) for item in model.explain(TEXTS)]


def answers(results):
    return [(item.text, item.label, item.spans[0].text) for item in results]


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame({"stars": 5, "Review": TEXTS, "text": "not this"}),
        pd.DataFrame({"stars": 5, "text": TEXTS}),
        pd.DataFrame({"any name": TEXTS}),
        pd.Series(TEXTS, dtype="string"),
        np.array(TEXTS),
        {"text": TEXTS, "stars": [5] * 6},
        [{"review": text} for text in TEXTS],
    ],
)
def test_a_table_is_explained_by_its_rows(given, model, expected):
    assert answers(model.explain(given)) == expected


@pytest.mark.parametrize("blank", [pd.NA, None, np.nan, pd.NaT, np.float32("nan")])
def test_a_blank_cell_is_an_empty_text(blank, model):
    for given in ([blank, TEXTS[0]], pd.DataFrame({"text": [blank, TEXTS[0]]}, dtype=object)):
        assert [item.label is None for item in model.explain(given, [blank, blank])] == [True, False]


@pytest.mark.parametrize(
    ("texts", "queries", "cause"),
    [
        (TEXTS[:2], ["", 7], "Text 2: the query is not a string, but int"),
        (TEXTS, 7, "queries must be a string"),
        (TEXTS[:1], {"query": "a"}, "queries must be a string"),
        ([TEXTS[0], 7], None, "Text 2 is not a string"),
        (b"bytes", None, "Text 1 is not a string, but bytes"),
        ({"a": TEXTS[0], "b": TEXTS[1]}, None, "no column 'review' among"),
        (pd.DataFrame({"a": TEXTS, "b": 1}), None, "text_column"),
    ],
)
def test_what_is_not_text_is_refused(texts, queries, cause, model):
    with pytest.raises(lr.InputError, match=cause):
        model.explain(texts, queries)


def test_a_frame_comes_back_with_its_index_and_columns(model):
    given = pd.DataFrame({"review": TEXTS, "label": "old", "customer": range(6)}, index=list("uvwxyz"))
    results = model.explain(given)
    frame = results.to_frame()
    pd.testing.assert_frame_equal(frame[["review", "customer"]], given[["review", "customer"]])
    assert (list(frame["label"]), set(frame["input_label"])) == ([item.label for item in results], {"old"})
    doubtful = results.least_certain()[:2].to_frame()
    assert list(doubtful.index) == list(frame["confidence"].nsmallest(2).index)


def test_every_unit_has_a_score(model):
    results = model.explain(TEXTS[:2])
    for item in results:
        assert " ".join(unit.text for unit in item.units) == item.text
        (best,) = [unit for unit in item.units if unit.selected]
        assert (best.start, best.end, best.score) == (
            item.spans[0].start,
            item.spans[0].end,
            pytest.approx(item.spans[0].score),
        )
        assert best.score == max(unit.score for unit in item.units) > min(unit.score for unit in item.units)
    assert list(results.to_frame(units=True).index) == [0, 0, 0, 1, 1, 1]


def test_the_command_keeps_the_inputs_columns_and_sorts(table_run, model, cli):
    rows = [{"review": text, "label": "old", "sum": "-5.50"} for text in TEXTS]
    write_lines(Path("new.jsonl"), [*rows[:-1], rows[-1] | {"late": [1]}])
    cli("explain", table_run, "new.jsonl", "--output", "all.csv")
    table = list(csv.DictReader(io.StringIO(Path("all.csv").read_text())))
    assert [(row["review"], row["input_label"], row["sum"]) for row in table] == [(t, "old", "-5.50") for t in TEXTS]
    assert [row["late"] for row in table] == [""] * 5 + ["[1]"]
    cli("explain", table_run, "new.jsonl", "--sort", "uncertain", "--limit", 3, "--units", "--output", "few.jsonl")
    lines = read_lines(Path("few.jsonl"))
    assert [line["review"] for line in lines] == [item.text for item in model.explain(TEXTS).least_certain(3)]
    assert [line["confidence"] for line in lines] == sorted(float(row["confidence"]) for row in table)[:3]
    assert len(lines[0]["units"]) == 3


def test_a_released_run_has_its_columns_in_its_config(cli):
    run = shutil.copytree(ROOT / "tests/released/format_1/classifier", Path("run"))
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace("text_column: text", "text_column: review"))
    write_csv(Path("new.csv"), [{"review": TEXTS[0], "stars": 5}])
    assert json.loads(cli("explain", run, "new.csv", "--format", "jsonl").out)["spans"]


def test_a_text_file_is_a_table_if_it_has_the_header(table_run, cli, refusal, monkeypatch):
    def ids(*arguments):
        shown = cli("explain", table_run, *arguments, "--format", "jsonl")
        return [json.loads(line)["id"] for line in shown.out.splitlines()], shown.err

    table = write_csv(Path("t.txt"), [{"id": f"r{n}", "review": TEXTS[n]} for n in range(2)], "utf-16", delimiter="\t")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table.read_bytes())))
    assert ids(table) == ids("-") == (["r0", "r1"], "")
    Path("prose.txt").write_text("The text, as we read it, was superb.\nWe sat in town.\n")
    assert ids("prose.txt") == (["prose.txt"], "")
    Path("bare.txt").write_text("".join(f"r{n}\t{TEXTS[n]}\n" for n in range(2)))
    assert "looks like a table" in refusal("explain", table_run, "bare.txt")
    assert ids("bare.txt", "--whole") == (["bare.txt"], "")
    assert ids("bare.txt", "--data.columns", "[id, review]") == (["r0", "r1"], "")


@pytest.mark.parametrize("bad", ['{"text": "Seat.", "query": "Why?"}', '{"text": "Seat.'])
def test_a_bad_row_leaves_the_results_before_it(bad, table_run, refusal):
    table = write_lines(Path("t.jsonl"), [{"text": text} for text in TEXTS])
    table.write_text(f"{table.read_text()}{bad}\n")
    message = refusal("explain", table_run, table, "--output", "out.jsonl")
    assert "t.jsonl, line 7" in message
    assert "The 6 results before it are in out.jsonl" in message
    assert [line["text"] for line in read_lines(Path("out.jsonl"))] == TEXTS
    Path("out.jsonl").write_text("earlier")
    assert "out.partial.jsonl" in refusal("explain", table_run, table, "--output", "out.jsonl")
    assert (Path("out.jsonl").read_text(), len(read_lines(Path("out.partial.jsonl")))) == ("earlier", 6)


def test_evaluate_scores_every_row_as_scikit_learn_does(table_run, model, cli):
    texts = [f"Seat {n}. {row['text'].split('. ')[0]}. Row {n}, aisle {n}." for n, row in enumerate(table_rows(30))]
    labels = ["NEG", "POS", "POS"] * 9 + ["POS", "NEG", "other"]
    rows = [
        {"review": text, "verdict": label.lower(), "split": "train"} for text, label in zip(texts, labels, strict=True)
    ]
    write_csv(Path("new.csv"), [*rows, rows[0] | {"verdict": ""}])
    shown = cli("evaluate", table_run, "new.csv")
    scores, predicted = json.loads(shown.out), [item.label for item in model.explain(texts)]
    assert scores["rows"] == 30
    assert scores["accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    assert scores["task_f1"] == pytest.approx(f1_score(labels, predicted, average="weighted"))
    assert "no class ['other']" in shown.err
    assert "blank label (1): new.csv, line 32" in shown.err
    assert "trained on" not in shown.err
    assert model.evaluate(pd.DataFrame({"text": texts, "label": labels})) == pytest.approx(scores)


def test_evaluate_takes_one_class_and_scores_rationales(model):
    (item,) = model.explain(f"{TEXTS[0]} We sat.")
    scores = model.evaluate([{"text": item.text, "label": item.label, "rationale": item.spans[0].text}], seen_rows=True)
    assert (scores["rows"], scores["accuracy"], scores["token_f1"]) == (1, 1, 1)


def test_evaluate_scores_numbers():
    regressor = lr.load(ROOT / "tests/released/format_1/regressor")
    errors = np.array([item.label for item in regressor.explain(TEXTS)]) - range(6)
    table = {"text": TEXTS, "label": range(6)}
    assert regressor.evaluate(table, only_new_rows=True)["mse"] == pytest.approx((errors**2).mean())


def test_evaluate_refuses_what_it_cannot_score(table_run, refusal):
    write_csv(Path("numbers.csv"), [{"text": f"We sat in row {n}.", "label": n % 2} for n in range(4)])
    assert "among the model's ['NEG', 'POS']" in refusal("evaluate", table_run, "numbers.csv")
    assert "no column 'verdict'" in refusal("evaluate", table_run, write_csv(Path("t.csv"), [{"text": "Seat."}]))
    assert "no such file" in refusal("evaluate", table_run, "absent.csv")


def test_a_model_with_no_record_of_its_rows_is_scored_only_on_the_users_word(table_run, cli, refusal, monkeypatch):
    source = table_run.parent / "reviews.csv"
    assert json.loads(cli("evaluate", table_run, source, "--only_new_rows").out)["rows"] == 8  # a record outranks it
    shutil.copytree(table_run / "model", "copied")
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", "another user")
    assert "--only_new_rows" in refusal("evaluate", "copied", source)
    for flags in (["--only_new_rows", "true"], ["--seen_rows"]):
        assert json.loads(cli("evaluate", "copied", source, *flags).out)["rows"] == 80


def test_evaluate_leaves_out_the_rows_that_the_model_has_seen(table_run, cli, refusal):
    source = table_run.parent / "reviews.csv"
    lr.load(table_run).save("saved")
    for folder in (table_run, "saved", shutil.copytree(table_run / "model", "copied")):
        shown = cli("evaluate", folder, source)
        assert json.loads(shown.out)["rows"] == 8
        assert json.loads(shown.out)["accuracy"] == read_json(table_run / "metrics.json")["test/accuracy"]
        assert "near copies: 72 rows" in shown.err
    assert json.loads(cli("evaluate", table_run, source, "--seen_rows").out)["rows"] == 80
    trained = read_json(table_run / "split.json")["splits"]["train"]
    seen = pd.read_csv(source).loc[lambda rows: [" ".join(Content.of(t)).strip() in trained for t in rows["review"]]]
    seen.assign(review=seen["review"] + " Regards, Ann.").to_csv("seen.csv", index=False)
    assert "--seen_rows" in refusal("evaluate", table_run, "seen.csv")
    assert not any(trained[0].split()[0].encode() in path.read_bytes() for path in Path("saved").iterdir())
