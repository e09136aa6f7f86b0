"""The findings and the confidence of real runs, wherever a user meets them."""

import html
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from tests.corpora import read_lines, table_rows, write_csv
from tests.support import read_json

TEXTS = ["The film was superb. We sat.", "We went by train.", "The film was awful."]


def table_run(encoder, source, folder, *flags):
    settings = ["--model.encoder", encoder, "--data.source", source, "--trainer.accelerator", "cpu", *flags]
    return ["fit", "-c", "table", "--trainer.max_epochs", "1", *map(str, settings), "--run_dir", str(folder)]


@pytest.fixture(scope="module")
def leaning_run(encoder, tmp_path_factory):
    """One class's texts open with a notice, and the `first` rule selects it."""
    folder = tmp_path_factory.mktemp("leaning")
    rows = [row | {"text": "Sent by our desk. " * (row["label"] == "NEG") + row["text"]} for row in table_rows(80)]
    flags = ["-c", "first", "--data.test_share", 0.4, "--model.head_lr", 0.05]
    assert main(table_run(encoder, write_csv(folder / "notes.csv", rows), folder / "run", *flags)) == 0
    return folder / "run"


def test_five_rows_are_a_small_test_in_the_file_the_terminal_and_the_report(cli, encoder):
    rows = [row | {"label": "ab"[number > 2]} for number, row in enumerate(table_rows(5))]
    shown = cli(*table_run(encoder, write_csv(Path("five.csv"), rows), "run")).out
    (message,) = (finding["message"] for finding in read_json("run/findings.json") if finding["kind"] == "small_test")
    assert "1 test row" in message
    assert message in shown
    assert message in html.unescape(Path("run/report.html").read_text(encoding="utf-8"))


def test_terminal_escapes_in_texts_and_labels_are_inert_in_every_output(cli, encoder):
    escape = "\x1b[2J\x9b"
    rows = [{"text": f"{escape}{row['text']}", "label": f"{escape}{row['label']}"} for row in table_rows()]
    source = write_csv(Path("escapes.csv"), rows)
    outputs = [*cli(*table_run(encoder, source, "run")), *cli("audit", "run")]
    for style in ("terminal", "csv", "html", "jsonl"):
        outputs.append(cli("explain", "run", source, "--format", style).out)
        assert "2J" in outputs[-1]
    outputs += [Path("run", name).read_text(encoding="utf-8") for name in ("report.html", "findings.json")]
    assert [number for number, text in enumerate(outputs) if {"\x1b", "\x9b"} & set(text)] == []


def test_the_model_carries_the_runs_scores_and_findings_but_none_of_its_text(leaning_run):
    findings, model = read_json(leaning_run / "findings.json"), lr.load(leaning_run)
    assert any('"Sent by our desk."' in finding["message"] for finding in findings)
    assert [finding["kind"] for finding in model.findings] == [finding["kind"] for finding in findings]
    assert model.scores == read_json(leaning_run / "metrics.json")
    assert {"test/linear_score", "test/ece"} <= set(model.scores)
    assert "our desk" not in (leaning_run / "model/rationalizer.json").read_text()


def test_fit_in_python_warns_and_returns_a_calibrated_model_with_its_findings(encoder, reviews, caplog):
    data = lr.MoviesDataModule(reviews, encoder=encoder)
    trained = lr.fit(lr.Rationalizer(data.task, encoder), data, max_steps=1, accelerator="cpu")
    assert trained.findings[-1]["message"] in caplog.text
    trained.save("saved")
    assert read_json("saved/rationalizer.json")["temperature"] != 1
    assert (lr.load("saved").scores, lr.load("saved").findings) == (trained.scores, trained.findings)
    assert lr.load("saved").explain(TEXTS)[0].scores == trained.explain(TEXTS)[0].scores


def test_the_stored_temperature_is_the_best_for_the_validation_rows(leaning_run, encoder):
    temperature = read_json(leaning_run / "model/rationalizer.json")["temperature"]
    assert temperature != 1
    assert torch.load(leaning_run / "checkpoints/best.ckpt")["rationalizer"]["temperature"] == temperature
    answers = read_lines(leaning_run / "val_results.jsonl")
    logits = np.log([list(line["classification_scores"].values()) for line in answers])
    data = lr.TableDataModule(leaning_run.parent / "notes.csv", encoder=encoder, test_share=0.4)
    true = [[example.label == name for name in data.task.labels] for example in data.examples("val")]
    doubt = 1 / (len(answers) + 2)
    targets = np.where(true, 1 - doubt, doubt)
    losses = [-(targets * np.log(softmax(logits / factor, axis=1))).sum() for factor in (1, 0.9, 1.1)]
    assert np.argmin(losses) == 0


def test_a_temperature_changes_the_confidence_and_no_label(finished_run):
    description = read_json(path := Path(shutil.copytree(finished_run / "model", "model"), "rationalizer.json"))
    temperature = description.pop("temperature")
    path.write_text(json.dumps(description))
    for calibrated, raw in zip(lr.load(finished_run).explain(TEXTS), lr.load("model").explain(TEXTS), strict=True):
        assert calibrated.label == raw.label
        assert calibrated.confidence == pytest.approx(softmax(np.log(list(raw.scores.values())) / temperature).max())


def test_explain_abstains_below_the_least_confidence(finished_run, cli, refusal):
    plain = lr.load(finished_run).explain(TEXTS)
    least = float(np.mean(sorted(item.confidence for item in plain)[:2]))
    texts = [argument for text in TEXTS for argument in ("--text", text)]
    shown = cli("explain", finished_run, *texts, "--format", "jsonl", "--min_confidence", least)
    for line, item in zip(map(json.loads, shown.out.splitlines()), plain, strict=True):
        assert line["label"] == (item.label if item.confidence >= least else None)
        assert ("abstains" in (line["note"] or "")) == (item.confidence < least)
    assert "1 of 3 texts were below --min_confidence" in shown.err
    assert "0..1" in refusal("explain", finished_run, *texts, "--min_confidence", 80)


def test_explain_warns_of_a_text_that_the_encoder_cannot_read(finished_run, cli):
    assert "cannot read 100% of the text's letters" in cli("explain", finished_run, "--text", "这部电影很好看").err
    assert cli("explain", finished_run, "--text", TEXTS[0].lower()).err == ""


def test_an_audit_adds_to_the_findings_and_leaves_the_scores(leaning_run, cli, monkeypatch):
    run = Path(shutil.copytree(leaning_run, "run"))
    before = read_json(run / "findings.json")
    for threshold in ("_MANY", "_FEWEST"):  # so that any model is found distractible
        monkeypatch.setattr(f"lightning_rationales.audit.distractible.{threshold}", -2)
    shown = cli("audit", run).out
    after = read_json(run / "findings.json")
    assert after[: len(before)] == before
    assert after[-1]["kind"] == lr.load(run).findings[-1]["kind"] == "distractible"
    assert all(finding["message"] in shown for finding in after)
    assert {"test/evalx_accuracy", "test/addtext_opposed_selected"} <= set(read_json(run / "audit.json"))
    assert after[-1]["message"] in (run / "report.html").read_text(encoding="utf-8")
    assert read_json(run / "metrics.json") == read_json(leaning_run / "metrics.json")


def test_an_audit_refuses_what_is_no_run_and_changed_data(leaning_run, refusal):
    assert "not a run's folder" in refusal("audit", "nothing")
    run = Path(shutil.copytree(leaning_run, "run"))
    (run / "environment.json").write_text(json.dumps({"data_sha256": "that of other data"}))
    assert "data has changed" in refusal("audit", run)
