"""The case against an answer: what the model makes of the text that it left out."""

import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.masks import top_units
from lightning_rationales.metrics.calibration import fit_contest_level
from tests.corpora import read_lines
from tests.support import read_json

CUES = {
    "loan": ["The mortgage escrow was wrong.", "My mortgage lender raised the escrow."],
    "debt": ["A collector called about a debt.", "The debt collector made threats."],
    "card": ["My card was charged a fee.", "The card had a late fee."],
}
FILLER = [
    f"I {verb} on {day}." for verb in ("wrote", "waited", "asked", "went") for day in ("Monday", "Friday", "time")
]
QUICK = ["-c", "table_quick", "--model.encoder=null", "--model.backbone=NGrams", "--model.backbone.size=300"]
QUICK += ["--model.faithfulness=false", "--trainer.enable_progress_bar=false"]
MIXED = " ".join([FILLER[0], CUES["debt"][0], FILLER[1], CUES["loan"][0], FILLER[2]])
PLAIN = " ".join([FILLER[0], *CUES["loan"], FILLER[2]])


def table(rows=240):
    """A fifth of the held-out texts speak for two classes alike, so half of those are answered wrongly."""
    draw, made = random.Random(0), []
    for number in range(rows):
        label, other = draw.sample(list(CUES), 2)
        sentences = [*draw.sample(FILLER, 4), draw.choice(CUES[label])]
        split = ("train", "train", "val", "test")[number % 4]
        if number % 5 == 0 and split != "train":  # or the model would tell such rows apart by their filler
            sentences[0] = draw.choice(CUES[other])
        draw.shuffle(sentences)
        made.append({"text": " ".join(sentences), "label": label, "split": split})
    return pd.DataFrame(made).drop_duplicates("text")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("against")
    table().to_csv(folder / "table.csv", index=False)
    flags = ["--data.source", folder / "table.csv", "--data.allow_overlap", "true", "--model.sparsity", 0.2]
    assert main(["fit", *QUICK, *map(str, flags), "--run_dir", str(folder / "run")]) == 0
    return folder / "run"


@pytest.mark.parametrize("length", [3, 8, 40])
def test_a_planted_sentence_for_another_class_is_selected_or_against(run, length):
    draw, model = random.Random(length), lr.load(run)
    for _ in range(8):
        label, other = draw.sample(list(CUES), 2)
        sentences = [*draw.choices(FILLER, k=length), *draw.choices(CUES[label], k=2 + length // 4)]
        planted = draw.choice(CUES[other])
        sentences.insert(draw.randrange(len(sentences)), planted)
        (item,) = model.explain(" ".join(sentences))
        if planted not in [span.text for span in item.spans]:
            assert (item.against.label, item.against.text) == (other, planted)


def test_a_neutral_sentence_is_no_case_against(run):
    texts = [" ".join([*FILLER[start::3], *cues]) for cues in CUES.values() for start in range(3)]
    for item in lr.load(run).explain(texts):
        assert item.against is None


@pytest.mark.parametrize("of_nothing", [6.0, 0.0])
def test_a_default_answer_for_neutral_text_is_no_case_against(run, monkeypatch, of_nothing):
    """As a predictor that was trained on rationales alone: it is sure of `card` wherever it reads no cue."""
    model = lr.load(run)
    labels = model._model.task.labels

    def predict_from(batch, mask, ranking=None):
        output = torch.zeros(len(batch), len(labels))
        for row, example, spans, gates in zip(output, batch.examples, batch.unit_spans, mask, strict=True):
            read = {example.text[slice(*example.characters(span))] for span in spans[gates[: len(spans)].numpy() > 0]}
            row += torch.tensor([8.0 * len(read & set(CUES[label])) for label in labels])
            if not row.any():
                row[labels.index("card")] = 6.0 if read else of_nothing
        return output

    monkeypatch.setattr(model._model, "predict_from", predict_from)
    plain, mixed = model.explain([" ".join([*FILLER[:4], CUES["loan"][0]]), MIXED])
    assert (plain.label, plain.against, plain.contested) == ("loan", None, False)
    assert {mixed.spans[0].text, mixed.against.text} == {CUES["loan"][0], CUES["debt"][0]}


def test_a_rationale_that_fills_the_predictor_leaves_room_for_the_case(run, monkeypatch):
    def one_unit(batch, mask, ranking):
        return top_units(ranking + 10 * mask, batch.valid, torch.ones(len(mask))).bool()

    model = lr.load(run)
    monkeypatch.setattr(model._model.predictor.encoder, "readable", one_unit)
    (item,) = model.explain(MIXED)
    assert {item.label, item.against.label} == {"loan", "debt"}


def test_the_case_is_the_same_models_reading_of_its_passage_and_leaves_the_answer_alone(run):
    model = lr.load(run)
    mixed, plain = model.explain([MIXED, PLAIN])
    (span,) = mixed.against.spans
    assert MIXED[span.start : span.end] == span.text
    assert {mixed.label, mixed.against.label} == {"loan", "debt"}
    (alone,) = model.explain(span.text)
    assert (alone.label, alone.confidence) == (mixed.against.label, pytest.approx(mixed.against.confidence, abs=1e-5))
    assert (alone.against, alone.contested) == (None, False)
    assert mixed.contested
    assert not plain.contested
    assert model.explain(MIXED)[0].against.text == span.text

    model._model.settings.case_against = False
    (without,) = model.explain(MIXED)
    assert (without.label, without.spans, without.against) == (mixed.label, mixed.spans, None)


def test_the_scores_count_the_results_and_a_checkpoint_keeps_its_level(run, cli):
    scores, lines = read_json(run / "metrics.json"), read_lines(run / "test_results.jsonl")
    test = table().query("split == 'test'")
    contested = np.array([line["contested"] for line in lines])
    right = np.array([line["classification"] for line in lines]) == test.label.to_numpy()
    assert scores["test/contested"] == pytest.approx(contested.mean())
    assert scores["test/accuracy_contested"] == pytest.approx(right[contested].mean())
    assert scores["test/accuracy_uncontested"] == pytest.approx(right[~contested].mean())
    assert scores["test/accuracy_uncontested"] > scores["test/accuracy_contested"] + 0.2
    assert 0 < scores["val/contested"] <= 0.2
    assert read_json(run / "model/rationalizer.json")["contest_level"] is not None
    assert [item.contested for item in lr.load(run).explain(test)] == contested.tolist()
    cli("test", "-c", run / "config.yaml", "--ckpt_path", "best", "--run_dir", "again")
    assert read_json("again/metrics.json")["test/contested"] == scores["test/contested"]


def test_the_level_separates_wrong_answers_and_contests_at_most_a_fifth():
    strengths = np.array([5.0, 4.0, 3.0, 2.0, 1.0, *[-np.inf] * 15])
    assert fit_contest_level(strengths, np.isin(strengths, (5, 4))) == 3.5
    assert fit_contest_level(strengths, np.isfinite(strengths)) == 1.5
    assert fit_contest_level(strengths, np.zeros(20, bool)) is None
    assert fit_contest_level(np.full(20, -np.inf), np.arange(20) < 3) is None


def test_every_output_shows_it(run, cli):
    def shown(*flags):
        return cli("explain", run, "--text", PLAIN, "--text", MIXED, *flags).out

    results = lr.load(run).explain([PLAIN, MIXED])
    against = results[1].against
    assert f"((against: {against.text}))" in shown()
    for text in (shown(), shown("--format", "html"), results._repr_html_()):
        assert text.count("Contested:") == 1
        assert f"speaks for {against.label}" in text
    line = json.loads(shown("--format", "jsonl").splitlines()[1])
    assert (line["contested"], line["against"]["label"]) == (True, against.label)
    assert line["against"]["spans"][0]["text"] == against.text
    row = list(csv.DictReader(io.StringIO(shown("--format", "csv"))))[1]
    assert (row["contested"], row["against"], row["against passage"]) == ("True", against.label, against.text)
    frame = results.to_frame()
    assert frame["contested"].tolist() == [False, True]
    assert frame["against confidence"][1] == against.confidence


def test_the_contested_are_sorted_before_the_unsure(run):
    results = lr.load(run).explain([PLAIN, FILLER[0], MIXED])
    assert results[1].confidence < results[2].confidence
    assert [item.text for item in results.least_certain()] == [MIXED, FILLER[0], PLAIN]


def test_a_number_is_opposed_from_the_other_side_of_the_usual_value():
    rows = table(120).query("label != 'card'").assign(label=lambda rows: np.where(rows.label == "loan", 9.0, 1.0))
    data = lr.TableDataModule(rows, encoder=None, task_type="regression", allow_overlap=True)
    model = lr.Rationalizer(
        data.task, None, lr.FirstUnits(), backbone=lr.NGrams(size=300), method=lr.Convex(), budget=2
    )
    trained = lr.fit(model, data, max_epochs=1, enable_progress_bar=False)
    (item,) = trained.explain(" ".join([CUES["loan"][0], FILLER[0], FILLER[1], CUES["debt"][0]]))
    assert item.label > 5 > item.against.label
    assert (item.against.text, item.against.confidence) == (CUES["debt"][0], None)
    assert "test/accuracy_contested" not in trained.scores
    assert "test/contested" in trained.scores


def test_stored_models_get_it_at_a_fixed_level_but_not_with_several_labels():
    stored = Path(__file__).parents[1] / "released/format_2"
    text = "We went by train. The film was superb. We sat in town. The film was awful."
    model = lr.load(stored / "convex")
    (item,) = model.explain(text)
    assert model._model.target.contest_level is None
    assert {item.spans[0].text, item.against.text} == {"The film was superb.", "The film was awful."}
    assert item.contested
    (several,) = lr.load(stored / "several_labels").explain(text)
    assert (several.against, several.contested) == (None, False)
