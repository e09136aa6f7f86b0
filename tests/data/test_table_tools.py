"""Tables from annotation tools, folders and Python, and the labels that they hold."""

import json
import zipfile
from collections import Counter
from email.message import EmailMessage
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

import lightning_rationales as lr
from tests.corpora import table_rows, write_csv, write_lines

ROWS = table_rows(12)
PAIRS = [(row["text"], row["label"]) for row in ROWS]


def read(source, **settings):
    corpus = lr.TableDataModule(source, **settings).read()
    return [example for _, example in corpus.examples], corpus.warnings


def pairs(source, **settings):
    return [(example.text, example.label) for example in read(source, **settings)[0]]


def marked(example):
    return [" ".join(example.word_texts(*span)) for span in example.gold]


def saved(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def studio_answer(*labels, text=None, control="verdict"):
    result = [{"from_name": control, "type": "choices", "value": {"choices": list(labels)}}] * bool(labels)
    if text:
        span = {"start": text.index("Seat"), "end": text.index("Seat") + 4, "text": "Seat", "labels": ["Cue"]}
        result.append({"from_name": "evidence", "type": "labels", "value": span})
    return {"result": result}


def studio_tasks():
    return [
        {
            "id": number,
            "data": {"text": text, "label": "stale", "rationale": "stale", "confidence": 0.5},
            "annotations": [studio_answer(label, text=text)],
            "predictions": [studio_answer("predicted")],
        }
        for number, (text, label) in enumerate(PAIRS)
    ]


def test_label_studio_trains_from_its_annotations_alone():
    tasks = studio_tasks()
    tasks[0]["annotations"] = []
    tasks[1]["annotations"][0]["was_cancelled"] = True
    tasks[2]["annotations"].append(studio_answer("NEG"))
    tasks[3]["annotations"] = [*tasks[3]["annotations"] * 2, studio_answer("NEG")]
    examples, warnings = read(saved("t.json", json.dumps(tasks)))
    assert [(example.text, example.label) for example in examples] == PAIRS[3:]
    assert all(marked(example) == ["Seat"] for example in examples)
    assert "not annotated in Label Studio (2): t.json, item 1, item 2." in warnings[0]
    assert "tie between annotations (1): t.json, item 3." in warnings[1]


def test_label_studio_with_two_questions_asks_which():
    tasks = studio_tasks()
    for task in tasks:
        task["annotations"][0]["result"] += studio_answer("fine", control="quality")["result"]
    with pytest.raises(lr.InputError, match=r"\['quality', 'verdict'\].*label_column"):
        read(saved("t.json", json.dumps(tasks)))
    assert pairs("t.json", label_column="verdict") == PAIRS


def test_in_label_studio_an_empty_answer_is_no_label_and_a_missing_one_is_no_row():
    tasks = studio_tasks()
    tasks[0]["annotations"], tasks[1]["annotations"], tasks[2]["annotations"] = (
        [],
        [studio_answer()],
        [studio_answer("POS", "NEG")],
    )
    assert [label for _, label in pairs(saved("t.json", json.dumps(tasks)))][:3] == [(), ("NEG", "POS"), ("POS",)]


def test_prodigy_keeps_what_was_accepted():
    lines = [{"text": text, "accept": [label], "answer": "accept", "_task_hash": 1} for text, label in PAIRS]
    lines += [lines[0] | {"text": answer, "answer": answer} for answer in ("reject", "ignore")]
    assert pairs(write_lines(Path("t.jsonl"), lines)) == PAIRS


def test_keys_that_the_first_item_lacks_are_still_found():
    lines = [{"text": "Skipped."}, *ROWS[:-1], ROWS[-1] | {"cues": [[0, len(ROWS[-1]["text"])]]}]
    assert len(read(write_lines(Path("t.jsonl"), lines), rationale_column="cues")[0]) == 12
    with pytest.raises(lr.InputError, match="no column 'clues'"):
        read("t.jsonl", rationale_column="clues")


@pytest.mark.parametrize("layout", ["{label}/{n:02}.txt", "train/{label}/{n:02}", "{n:02}.txt"])
def test_text_files_with_classes_from_folders_or_brat(layout):
    saved("corpus/.DS_Store", "\0")
    for n, (text, label) in enumerate(PAIRS):
        path = Path(saved("corpus/" + layout.format(n=n, label=label), text))
        seat, end = text.index("Seat"), len(text)
        saved(path.with_suffix(".ann"), f"T1\t{label} {seat} {seat + 4};{end - 5} {end - 1}\tSeat ours\nA1\tSure T1\n")
    examples, warnings = read("corpus")
    assert sorted((example.text, example.label) for example in examples) == sorted(PAIRS)
    assert (marked(examples[0]), warnings) == (["Seat", "ours"], [])


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ";"), ("collection", "\t")])
def test_a_table_without_a_header(name, separator):
    saved(name, "".join(f"{label}{separator}Well, well, {text}\n" for text, label in PAIRS))
    assert pairs(name, columns=["label", "text"]) == [(f"Well, well, {text}", label) for text, label in PAIRS]


def test_a_table_without_a_header_is_told_how_to_name_it():
    with pytest.raises(lr.InputError, match=r"--data\.columns"):
        read(saved("t.csv", "".join(f"{label},{text}\n" for text, label in PAIRS)))


def test_quote_marks_in_an_unquoted_tsv_are_text():
    rows = [('"Quiet, it says.', "NEG"), *PAIRS, ('A screen of 27"', "POS")]
    assert pairs(saved("t.tsv", "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))) == rows


def test_a_strict_workbook():
    pd.DataFrame(ROWS).to_excel("plain.xlsx", index=False)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("strict.xlsx", "w") as strict:
        for name in plain.namelist():
            part = plain.read(name).replace(
                b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml"
            )
            strict.writestr(
                name,
                part.replace(b"schemas.openxmlformats.org/officeDocument/2006", b"purl.oclc.org/ooxml/officeDocument"),
            )
    assert pairs("strict.xlsx") == PAIRS


def test_parquet_classes_have_their_names_and_hidden_ones_are_left_out():
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["NEG", "POS"]))
    rows = [{"text": text, "label": int(label == "POS")} for text, label in PAIRS] + [{"text": "Hid.", "label": -1}]
    datasets.Dataset.from_list(rows, features).to_parquet("t.parquet")
    assert pairs("t.parquet") == PAIRS


def test_a_data_sets_name_may_have_a_dot_and_two_validation_splits(monkeypatch):
    parts = {"train": ROWS[:8], "dev": ROWS[8:9], "validation": ROWS[9:10], "test": ROWS[10:]}
    found = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in parts.items()})
    monkeypatch.setattr(datasets, "load_dataset", lambda name, configuration: found)
    for source in ("someone/reviews_v1.1", found):
        assert Counter(split for split, _ in lr.TableDataModule(source).read().examples)["val"] == 2


@pytest.mark.parametrize("make", [pd.DataFrame, datasets.Dataset.from_list])
def test_rows_in_memory_read_as_their_file(make, encoder):
    def splits(source):
        data = lr.TableDataModule(source, encoder=encoder)
        return {split: [(e.id, e.text, e.label) for e in data.examples(split)] for split in data.summary.splits}

    assert splits(make(ROWS)) == splits(write_csv(Path("t.csv"), ROWS)) != splits(make(ROWS[::-1]))


def test_a_frames_blanks_arrays_and_named_index():
    frame = pd.DataFrame(ROWS, index=pd.Index(list("abcdefghijkl"), name="id")).convert_dtypes()
    frame.loc["b", "label"] = pd.NA
    frame["rationale"] = [np.array([[0, len(ROWS[0]["text"])]]), *[np.nan] * 11]
    examples, (warning,) = read(frame)
    assert [(e.id, e.gold) for e in examples[:2]] == [("a", [(0, len(examples[0].words))]), ("c", None)]
    assert "blank label (1): <DataFrame>, row 2" in warning
    with pytest.raises(lr.InputError, match="not a list"):
        lr.TableDataModule(ROWS)


SETS = [("a",), ("b",), ("a", "b"), ()] * 10


def with_cells(cell_of, sets=SETS):
    return [row | cell_of(names) for row, names in zip(table_rows(40), sets, strict=True)]


@pytest.mark.parametrize(
    ("cell_of", "settings"),
    [
        (lambda names: {"label": list(names)[::-1]}, {}),
        (lambda names: {"label": str(np.array(names))}, {}),
        (lambda names: {"label": json.dumps({"choices": names})}, {}),
        (lambda names: {"label": " | ".join(names)}, {"task_type": "multilabel"}),
        (lambda names: {"label": "#".join(names)}, {"task_type": "multilabel"}),
        (lambda names: {"label": "/".join(names)}, {"label_separator": "/"}),
        (lambda names: {name: int(name in names) for name in "ab"}, {"label_column": ["a", "b"]}),
    ],
)
def test_several_labels_a_row(cell_of, settings):
    assert [label for _, label in pairs(write_csv(Path("t.csv"), with_cells(cell_of)), **settings)] == SETS


def test_several_labels_are_stratified_and_counted(encoder):
    data = lr.TableDataModule(pd.DataFrame(with_cells(lambda names: {"label": names})), encoder=encoder)
    assert sorted(example.label for example in data.examples("test")).count(()) == 1
    assert data.summary.splits["test"].labels["a"] == 2
    assert (data.task.multilabel, data.task.labels) == (True, ("a", "b"))
    assert data.task.label_counts == tuple(sum(n in e.label for e in data.examples("train")) for n in "ab")


@pytest.mark.parametrize(
    ("cell_of", "settings"),
    [
        (lambda names: {"label": list(names)}, {}),
        (lambda names: {name: float(name in names) for name in "ab"}, {"label_column": ["a", "b"]}),
    ],
)
def test_one_label_in_a_list_or_in_0_1_columns_is_a_class(cell_of, settings):
    rows = with_cells(cell_of, SETS[:2] * 20)
    assert [label for _, label in pairs(write_lines(Path("t.jsonl"), rows), **settings)] == ["a", "b"] * 20


@pytest.mark.parametrize(
    ("cell", "settings", "cause"),
    [
        ("a#b", {}, "'a#b' one class or several.*label_separator '#'"),
        ("[1, 2]", {}, "one class or several"),
        (["a", "a", "b"], {}, "votes"),
        (["a", "b"], {"task_type": "classification"}, "task_type multilabel"),
        ('[{"start": 0, "end": 2}]', {}, "label_column"),
    ],
)
def test_labels_that_could_mean_two_things_are_refused(cell, settings, cause):
    rows = with_cells(lambda names: {"label": names}, [cell, *"ab" * 19, "a"])
    with pytest.raises(lr.InputError, match=f"line 1: .*{cause}"):
        read(write_lines(Path("t.jsonl"), rows), **settings)


def test_a_class_may_hold_a_separator():
    names = ["C#", "C", "Food, drink", "Food"] * 10
    assert [label for _, label in pairs(pd.DataFrame(with_cells(lambda name: {"label": name}, names)))] == names


@pytest.mark.parametrize(
    ("extra", "hint"),
    [
        (lambda n: {"Group": f"team {n % 3}"}, "--data.group_column ''"),
        (lambda n: {"rationales": "Seat"}, "'rationales'"),
    ],
)
def test_columns_that_may_not_mean_what_their_names_say_are_pointed_out(extra, hint):
    assert hint in read(pd.DataFrame([row | extra(n) for n, row in enumerate(table_rows())]))[1][0]


@pytest.mark.parametrize("write", [write_lines, write_csv])
def test_argilla_annotators_vote(write):
    def row(text, *answers, status=("submitted",) * 3):
        spans = [[{"label": "cue", "start": text.index(word), "end": len(text)}] for word in ("Seat", "ours", "Seat")]
        return {"text": text, "label.responses": answers, "label.responses.status": status, "why.responses": spans}

    rows = [row(text, label, label, label) for text, label in PAIRS]
    rows[0] = row(PAIRS[0][0], "POS", "NEG")
    rows[1] = row(PAIRS[1][0])
    rows[2] = row(PAIRS[2][0], "POS", "NEG", "POS")
    rows[3] = row(PAIRS[3][0], "POS", "NEG", "NEG", status=("submitted", "discarded", "draft"))
    path = write(Path("t.csv" if write is write_csv else "t.jsonl"), rows)
    examples, (tie, unanswered, *_) = read(path, label_column="label.responses", rationale_column="why.responses")
    assert [(example.text, example.label) for example in examples] == PAIRS[2:]
    assert all(marked(example)[0].startswith("Seat") for example in examples)
    assert "tie between annotations (1)" in tie
    assert "not annotated (1)" in unanswered


def test_label_studios_short_export_votes_and_leaves_out_what_nobody_opened():
    rows = [{"id": 99, "text": "Never opened."}]
    for number, (text, label) in enumerate(PAIRS):
        answers = [{"choices": [label, "any"]}, "other", {"choices": ["any", label]}][: 3 if number else 2]
        task = {"id": number, "text": text}
        rows += [task | {"label": a, "annotator": n, "annotation_id": 3 * number + n} for n, a in enumerate(answers)]
    assert pairs(saved("t.json", json.dumps(rows))) == [(text, (label, "any")) for text, label in PAIRS[1:]]


@pytest.mark.parametrize("name", ["/data/upload/1/{}-a", "https://files.invalid/{}.txt?key=1", "C:\\My texts\\{}.pdf"])
def test_the_names_of_files_are_not_texts(name):
    with pytest.raises(lr.InputError, match="row 1: most texts are only a file's name"):
        read(pd.DataFrame([row | {"text": name.format(number)} for number, row in enumerate(ROWS)]))


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("{}", {"cte": "base64"}),
        ("{}", {"cte": "quoted-printable", "charset": "latin-1"}),
        ("<html><head><style>p {{}}</style></head><p>{}</p></html>", {"subtype": "html"}),
    ],
)
def test_an_email_is_its_decoded_body(form, settings):
    for number, (text, label) in enumerate(PAIRS):
        mail = EmailMessage()
        mail["Subject"] = "Été"
        mail.set_content(form.format(f"{text} Voilà."), **settings)
        mail.add_attachment(b"\0", maintype="image", subtype="png")
        Path(saved(f"mail/{label}/{number}.eml", "")).write_bytes(bytes(mail))
    assert sorted(pairs("mail")) == sorted((f"{text} Voilà.", label) for text, label in PAIRS)
    assert pairs("mail", text_column=["subject", "text"])[0][0].startswith("Été\n\n")


@pytest.mark.parametrize("settings", [{}, {"task_type": "multilabel"}])
@pytest.mark.parametrize("vectors", [([1, 0], [0, 1]), ("[1. 0.]", "[0. 1.]"), ([0.2, 0.8], [0.9, 0.1])])
def test_a_value_for_each_class_is_not_a_list_of_labels(vectors, settings):
    with pytest.raises(lr.InputError, match=r"row 1: .*0/1"):
        read(pd.DataFrame(with_cells(lambda cell: {"label": cell}, vectors * 20)), **settings)
