"""A table as people save it gives the same examples as a clean one."""

import bz2
import csv
import json
import lzma
from pathlib import Path

import datasets
import openpyxl
import pyarrow.parquet
import pytest

import lightning_rationales as lr
from lightning_rationales.data.tables.columns import Columns
from lightning_rationales.data.tables.table import Table
from tests.corpora import table_rows, write_csv, write_lines

ROWS = [
    *table_rows(12),
    {"text": 'A naïve café film, "so so"; we left.\nThen we sat.', "label": "NEG"},
    {"text": "NA", "label": "None"},
    {"text": "None", "label": "None"},
    {"text": "null", "label": "None"},
]


@pytest.fixture
def read(encoder):
    def read(source, **settings):
        data = lr.TableDataModule(source, encoder=encoder, **settings)
        return sorted((e.text, e.label, split) for split in data.summary.splits for e in data.examples(split))

    return read


def edited(change, rows=ROWS, **dialect):
    path = write_csv(Path("edited.csv"), rows, **dialect)
    path.write_bytes(change(path.read_bytes().decode()).encode())
    return path


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Reviews")
    for row in (["Our reviews"], [], ["Text", "Label"], *(list(row.values()) for row in ROWS), [None, None]):
        sheet.append(row)
    book.save("table.xlsx")
    return "table.xlsx"


def parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), "table.parquet")
    return "table.parquet"


def saved_dataset():
    datasets.Dataset.from_list(ROWS).class_encode_column("label").save_to_disk("saved")
    return "saved"


def compressed(name, library):
    Path(name).write_bytes(library.compress(write_csv(Path("plain.csv"), ROWS).read_bytes()))
    return name


QUALTRICS = 'What did you think?,Overall?\r\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\r\n'
SAVINGS = {
    "bzip2": lambda: compressed("t.csv.bz2", bz2),
    "xz": lambda: compressed("t.csv.xz", lzma),
    "Qualtrics": lambda: edited(lambda text: text.replace("label\r\n", f"label\r\n{QUALTRICS}")),
    "SurveyMonkey": lambda: edited(lambda text: text.replace("label\r\n", "label\r\nOpen-Ended Response,Response\r\n")),
    "BOM": lambda: write_csv(Path("t.csv"), ROWS, "utf-8-sig"),
    "UTF-16": lambda: write_csv(Path("t.txt"), ROWS, "utf-16", delimiter="\t"),
    "UTF-16 without a mark": lambda: write_csv(Path("t.csv"), ROWS, "utf-16-le"),
    "Windows-1252": lambda: write_csv(Path("t.csv"), ROWS, "cp1252"),
    "CRLF inside cells": lambda: edited(lambda text: text.replace("\n", "\r\n"), lineterminator="\n"),
    "semicolons": lambda: write_csv(Path("t.csv"), ROWS, delimiter=";"),
    "TSV": lambda: write_csv(Path("t.tsv"), ROWS, delimiter="\t"),
    "title": lambda: edited(lambda text: f"sep=,\r\nReviews; exported on Friday\r\n\r\n{text}"),
    "empty rows": lambda: edited(lambda text: text.replace("POS\r\n", "POS\r\n,\r\n\r\n")),
    "headers": lambda: edited(lambda text: text.replace("text,label", " Text ,LABEL\u00a0")),
    "labels": lambda: edited(lambda text: text.replace("POS\r", " pos \r", 1)),
    "JSON Lines": lambda: write_lines(Path("t.jsonl"), ROWS),
    "JSON": lambda: saved("t.json", json.dumps(ROWS, indent=2)),
    "wrapped JSON": lambda: saved("t.json", json.dumps({"version": 1, "data": ROWS})),
    "JSON columns": lambda: saved("t.json", json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]})),
    "xlsx": workbook,
    "Parquet": parquet,
    "saved data set": saved_dataset,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_same_examples(saving, read):
    clean = read(write_csv(Path("clean.csv"), ROWS))
    assert [(text, label) for text, label, _ in clean] == sorted(tuple(row.values()) for row in ROWS)
    assert read(SAVINGS[saving]()) == clean


def test_a_data_set_is_fetched_by_name(read, monkeypatch):
    hub = {"someone/reviews": datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS))}
    monkeypatch.setattr(datasets, "load_dataset", lambda name, configuration: hub[name])
    assert read("someone/reviews") == read(write_csv(Path("clean.csv"), ROWS))
    with pytest.raises(lr.InputError, match="neither a file nor a Hugging Face data set"):
        read("someone/else")


def test_decimal_commas(read):
    rows = [row | {"label": f"{n * 100.25:.2f}".replace(".", ",")} for n, row in enumerate(table_rows(12))]
    labels = sorted(label for _, label, _ in read(write_csv(Path("t.csv"), rows, delimiter=";")))
    assert labels == [n * 100.25 for n in range(12)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("text,", "body,", 1), r"line 1: no column 'text' among \['body', 'label'\]"),
        (lambda text: text.replace("Seat 1 ", "Seat 1, ", 1), "line 3: 3 cells under a header of 2"),
        (lambda text: text + '"never closed,NEG\r\n', "line 19: a quote mark is not closed"),
        (lambda text: text.replace("label", "label,Label", 1), "two columns are named 'label'"),
        (lambda text: "", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(change, cause, read):
    with pytest.raises(lr.InputError, match=cause):
        read(edited(change))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Zażółć gęślą jaźń, bo ten film był naprawdę świetny", "cp1250"),
        ("Очень хороший фильм", "cp1251"),
        ("Очень хороший фильм", "koi8-r"),
        ("Η ταινία ήταν πολύ καλή", "cp1253"),
        ("とても良い映画でした。俳優の演技が素晴らしく、もう一度見たいと思います。", "shift_jis"),
        ("这部电影非常好看", "gb18030"),
    ],
)
def test_old_encodings(text, encoding, read):
    rows = [row | {"text": f"{text} {n}"} for n, row in enumerate(ROWS)]
    assert read(write_csv(Path("t.csv"), rows, encoding))[0][0] == f"{text} 0"


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_cells_in_single_quotes_ask_for_the_setting(quoting, read):
    rows = [*ROWS[:12], {"text": "Well, well.", "label": "NEG"}]
    path = write_csv(Path("t.csv"), rows, quotechar="'", quoting=quoting)
    with pytest.raises(lr.InputError, match=r"--data\.quote"):
        read(path)
    assert read(path, quote="single") == read(write_csv(Path("clean.csv"), rows))


def test_a_data_sets_name_keeps_its_slash_on_windows(monkeypatch):
    class OnWindows(type(Path())):
        def as_posix(self):
            return "/".join(self.parts)

        def __str__(self):
            return "\\".join(self.parts)

    hub = {"someone/reviews": datasets.Dataset.from_list(ROWS)}
    monkeypatch.setattr(datasets, "load_dataset", lambda name, configuration: hub[name])
    assert len(list(Table(OnWindows("someone/reviews")).rows(Columns("text", {})))) == len(ROWS)
