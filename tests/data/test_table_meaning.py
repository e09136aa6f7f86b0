"""Columns, labels, rationales and splits of a user's table."""

from collections import Counter
from pathlib import Path

import pytest

import lightning_rationales as lr
from tests.corpora import table_rows, write_csv, write_lines
from tests.support import read_json


@pytest.fixture
def table(encoder):
    return lambda rows, **settings: lr.TableDataModule(write_csv(Path("t.csv"), rows), encoder=encoder, **settings)


def by_id(data):
    return {example.id: (split, example) for split in data.summary.splits for example in data.examples(split)}


def with_labels(labels):
    return [row | {"label": labels[n % len(labels)]} for n, row in enumerate(table_rows(30))]


def test_columns_can_be_renamed_and_joined(table):
    rows = [{"Subject": "Friday", "Body": r["text"], "Class": r["label"], "Ask": "why"} for r in table_rows()]
    _, example = by_id(table(rows, text_column=["subject", "body"], label_column="class", query_column="ask"))["1"]
    assert (example.text, example.label, example.query) == (f"Friday\n\n{rows[0]['Body']}", "NEG", "why")
    assert example.sentences[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    "cell",
    ["[[1, 7], [24, 29]]", "1-7; 24-29", '["we sat", "AWFUL"]', "“We  sat”, “awful”", "We sat | awful"],
)
def test_rationales_are_spans_or_passages(cell, table):
    rows = [{"text": " We sat.\nThe ending was awful.", "label": "NEG", "rationale": cell}]
    examples = by_id(table(rows + [row | {"rationale": ""} for row in table_rows()]))
    first, second = examples["1"][1], examples["2"][1]
    assert [first.word_texts(*span) for span in first.gold] == [["We", "sat"], ["awful"]]
    assert second.gold is None


@pytest.mark.parametrize(("cell", "cause"), [("splendid", "not in the text"), ([[3, 999]], "not a span of the text")])
def test_a_wrong_rationale_is_refused_by_row(cell, cause, encoder):
    rows = table_rows()
    rows[4]["rationale"] = cell
    with pytest.raises(lr.InputError, match=f"line 5: .*{cause}"):
        lr.TableDataModule(write_lines(Path("t.jsonl"), rows), encoder=encoder).prepare_data()


def test_the_split_is_seeded_stratified_and_blind_to_order(table):
    def splits(rows, **settings):
        return {example.text: (split, example.label) for split, example in by_id(table(rows, **settings)).values()}

    found = splits(table_rows(200))
    expected = {"train": (40, 120), "val": (5, 15), "test": (5, 15)}
    assert Counter(found.values()) == {
        (split, label): n for split, counts in expected.items() for label, n in zip(("NEG", "POS"), counts, strict=True)
    }
    assert splits(table_rows(200)[::-1]) == found != splits(table_rows(200), seed=1)


def test_equal_texts_and_groups_stay_together(table):
    rows = [row | {"group": n // 4} for n, row in enumerate(table_rows(80))]
    found = by_id(table(rows + [row | {"text": row["text"].upper(), "group": ""} for row in rows]))
    split = [found[str(n + 1)][0] for n in range(160)]
    assert all(split[n] == split[n + 80] == split[n - n % 4] for n in range(80))
    assert set(split) == {"train", "val", "test"}


def test_given_splits_are_kept_and_checked_for_overlap(table):
    rows = [row | {"split": ("Train", "dev", "TEST")[n % 3]} for n, row in enumerate(table_rows(24))]
    assert [by_id(table(rows))[n][0] for n in "123"] == ["train", "val", "test"]
    rows.append(rows[0] | {"split": "test"})
    with pytest.raises(lr.InputError, match="line 2, line 26: one text is in both train and test"):
        table(rows).prepare_data()
    assert "both train and test" in table(rows, allow_overlap=True).summary.warnings[0]


def test_doubtful_rows_are_reported_by_line(table):
    rows = table_rows()
    extra = [{"text": "No label.", "label": " "}, {"text": "Odd.", "label": "RARE"}, rows[0] | {"label": "POS"}]
    blank, conflict, rare = table(rows + extra).summary.warnings
    assert "blank label (1): t.csv, line 42" in blank
    assert "two labels, 'NEG' and 'POS': t.csv, line 2, line 44" in conflict
    assert "'RARE' is too rare to be in val and test: t.csv, line 43" in rare


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        (["0", "1", "1.0"], {}, ("0", "1")),
        (["no", "no", "No.", "ｎｏ", "yes"], {}, ("no", "yes")),
        (["007", "7", "2.5", "2.50"], {"task_type": "classification"}, ("007", "2.5", "2.50", "7")),
        (["C", "C++", "C#"], {}, ("C", "C#", "C++")),
        (["−１．５", "2", "3"], {}, (-1.5, 3)),
        (["1", "2", "3"], {"task_type": "classification"}, ("1", "2", "3")),
        (["1", "2", "3"], {"task_type": "regression"}, (1, 3)),
        (["-250.5", "0", "1e3"], {}, (-250.5, 1000)),
        (["1,250", "2,500", "3,125"], {"decimal": ","}, (1.25, 3.125)),
    ],
)
def test_what_labels_mean(labels, settings, expected, table):
    task = table(with_labels(labels), **settings).task
    assert (task.labels or task.target_range) == expected


@pytest.mark.parametrize(
    ("labels", "setting"),
    [
        (["1", "2", "3"], "task_type"),
        (["1.5", "2", "3", "n/a"], "task_type"),
        (["1,250", "2,500"], "decimal"),
        (["010", "2.5", "3"], "task_type"),
    ],
)
def test_labels_in_doubt_ask_for_a_setting(labels, setting, table):
    with pytest.raises(lr.InputError, match=f"--data.{setting}"):
        table(with_labels(labels)).prepare_data()


def test_a_total_under_the_table_is_pointed_out(table):
    total, wild = table([*with_labels(["0.5", "1", "2"]), {"text": "Total", "label": "35"}]).summary.warnings
    assert total.startswith("t.csv, line 32: 'Total'")
    assert "not learned from: t.csv, line 32" in wild


def test_tables_are_read_whole_with_weighted_classes_and_macro_f1(encoder, cli):
    source = write_csv(Path("t.csv"), [row | {"id": "same"} for row in table_rows()])
    arguments = ["-c", "table", "--data.source", source, "--model.encoder", encoder, "--data.id_column", ""]
    assert "Columns: text, label." in cli("inspect", *arguments, "--data.decimal", ",").out
    cli("fit", *arguments, "--trainer.max_epochs", 1, "--run_dir", "run")
    model = lr.Rationalizer.load_from_checkpoint("run/checkpoints/best.ckpt")
    assert model.target.weights.tolist() == pytest.approx([2, 2 / 3])
    assert (model.task.reading.window, model.predictor.encoder.close_gaps) == ("whole", True)
    assert read_json("run/run.json")["monitor"] == "val/task_f1_macro"


@pytest.mark.parametrize("separator", "|#")
def test_columns_and_a_label_separator_from_the_command_line(separator, encoder, cli):
    cells = ["a", "b", f"a{separator}b", "c"] * 10
    Path("t.tsv").write_text("".join(f"{cell}\t{row['text']}\n" for cell, row in zip(cells, table_rows(), strict=True)))
    arguments = ["--data.source", "t.tsv", "--data.columns", "[label, text]", "--data.label_separator", separator]
    shown = cli("inspect", "-c", "table", "--model.encoder", encoder, *arguments).out
    assert "A row may have several labels" in shown
    assert f"labelled a{separator}b" not in shown
