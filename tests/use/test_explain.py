import csv
import io
import json
import shutil
import sys
from itertools import count, islice
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lightning_rationales as lr
from tests.corpora import read_lines, table_rows, write_csv
from tests.support import read_json

TEXT = "We went by train. The film was superb. We sat in town. It was Friday."
ODD = ["👩‍👩‍👧", "🇫🇷", "e\u0301", "\u0301", "映画は最高。", "مرحبا بك؟", "שלום", "\u202e", "\u00a0", "\u3000", "\u2028"]
ODD += ["\u200b", "\r\n", "\n\n", "\t", "\x00", "\ud83d", "İ", "ﬁ", ". ", "! ", " ", "The film", "[SEP]"]


@pytest.fixture(scope="module")
def model(finished_run):
    return lr.load(finished_run)


@given(st.lists(st.lists(st.sampled_from(ODD) | st.characters(), max_size=20).map("".join), min_size=1, max_size=4))
def test_spans_are_slices_of_the_text(model, texts):
    for text, explanation in zip(texts, model.explain(texts, sparsity=1.0), strict=True):
        assert all(text[span.start : span.end] == span.text != "" for span in explanation.spans)
        edges = [edge for span in explanation.spans for edge in (span.start, span.end)]
        assert edges == sorted(edges)
        read = "".join(span.text for span in explanation.spans)
        assert list(filter(str.isalnum, read)) == list(filter(str.isalnum, text))


def test_an_empty_text_does_not_sink_its_batch(model):
    empty, full, blank = model.explain(["", TEXT, " \n"])
    assert (empty.label, empty.spans, blank.label) == (None, [], None)
    assert "empty" in empty.note
    assert full == model.explain(TEXT)[0]


def test_sparsity_can_be_changed(model):
    assert [len(model.explain(TEXT, sparsity=share)[0].spans) for share in (None, 0.25, 1.0)] == [2, 1, 4]
    with pytest.raises(lr.InputError, match="sparsity is a share"):
        model.explain(TEXT, sparsity=20)


def test_text_outside_the_window_is_reported(model):
    (explanation,) = model.explain("We sat. " * 40)
    assert "12 of 120 words lay outside" in explanation.note
    assert explanation.window == (0, 36 * 8 - 1)


def test_streaming_reads_only_a_little_ahead(model):
    numbers = count()
    assert len(list(islice(model.stream(f"Seat {n}." for n in numbers), 3))) == 3
    assert next(numbers) < 1000


def test_a_notebook_shows_the_text_as_text(model):
    shown = model.explain("<script>alert(1)</script>", "<b>")._repr_html_()
    assert "<mark" in shown
    assert "<script>" not in shown
    assert "Query: &lt;b&gt;" in shown


def test_a_moved_model_gives_the_checkpoints_predictions_without_its_encoder(encoder, tiny, reviews, cli, monkeypatch):
    own = shutil.copytree(encoder, "encoder")
    cli("fit", *tiny, "--model.encoder", own, "--data.unit", "word", "-c", "gaussian_sparsemap", "--run_dir", "run")
    shutil.rmtree(own)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the network was used"))
    lines = read_lines(Path("run/test_results.jsonl"))
    texts = [(reviews / "docs" / line["annotation_id"]).read_text() for line in lines]
    for line, explanation in zip(lines, lr.load(shutil.move("run/model", "elsewhere")).explain(texts), strict=True):
        assert explanation.scores == pytest.approx(line["classification_scores"], abs=1e-5)
        words, spans = explanation.text.split(), line["rationales"][0]["hard_rationale_predictions"]
        assert [s.text.split() for s in explanation.spans] == [words[s["start_token"] : s["end_token"]] for s in spans]


def described(finished_run, **changes):
    folder = shutil.copytree(finished_run / "model", Path("model"))
    (folder / "rationalizer.json").write_text(json.dumps(read_json(folder / "rationalizer.json") | changes))
    return folder


def test_loading_imports_a_users_sampler_only_when_trusted(finished_run, refusal, cli):
    Path("their_module.py").write_text(
        "import lightning_rationales as lr\nopen('ran', 'w').close()\nclass Theirs(lr.GumbelBernoulli): ..."
    )
    folder = described(finished_run, sampler={"class_path": "their_module.Theirs", "init_args": {}})
    message = refusal("explain", folder, "--text", TEXT)
    assert "their_module.Theirs" in message
    assert "--trust_code" in message
    assert not Path("ran").exists()
    cli("explain", folder, "--text", TEXT, "--trust_code")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"sampler": {"class_path": "lightning_rationales.load", "init_args": {"path": "."}}}, "not a MaskSampler"),
        ({"task": {}}, "damaged"),
    ],
)
def test_a_description_that_cannot_be_used_is_refused(changes, cause, finished_run, refusal):
    assert cause in refusal("explain", described(finished_run, **changes), "--text", TEXT)


def test_every_source_and_format(finished_run, model, cli, monkeypatch):
    rows = [row | {"id": f"={n}"} for n, row in enumerate(table_rows(2))]
    Path("one.txt").write_text(TEXT, "utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    sources = ["--text", TEXT, "one.txt", write_csv(Path("t.csv"), rows), "-"]
    lines = list(map(json.loads, cli("explain", finished_run, *sources, "--format", "jsonl").out.splitlines()))
    assert [line["id"] for line in lines] == ["1", "one.txt", "=0", "=1", "stdin"]
    (expected,) = model.explain(TEXT)
    for line in (lines[0], lines[1], lines[4]):
        assert (line["label"], line["scores"]) == (expected.label, pytest.approx(expected.scores, abs=1e-5))
        assert [span["text"] for span in line["spans"]] == [span.text for span in expected.spans]

    table = list(csv.DictReader(io.StringIO(cli("explain", finished_run, "t.csv", "--format", "csv").out)))
    assert [(row["id"], row["label"]) for row in table] == [(f"'{line['id']}", line["label"]) for line in lines[2:4]]
    cli("explain", finished_run, "one.txt", "--output", "page.html")
    assert f">{expected.spans[0].text}</mark>" in Path("page.html").read_text()
    shown = cli("explain", finished_run, "--text", TEXT, "--text", "\x1b[2J [red]Seat.").out
    assert f"[[{expected.spans[0].text}]]" in shown
    assert "\x1b" not in shown
    assert "[red]" in shown


def test_an_input_is_never_overwritten(finished_run, refusal):
    table = write_csv(Path("t.csv"), table_rows(2))
    assert "overwrite" in refusal("explain", finished_run, table, "--output", table)


def test_a_pipe_gets_utf8_whatever_the_locale(finished_run, cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    cli("explain", finished_run, "--text", "映画は最高。", "--format", "csv")
    assert "映画は最高。" in pipe.buffer.getvalue().decode("utf-8")
