"""Several labels a row, each from a rationale of its own."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.metrics import total
from lightning_rationales.metrics.answers import answer_counts, class_scores, constant_score
from lightning_rationales.metrics.calibration import Thresholds
from tests.corpora import read_lines, sentence, write_csv
from tests.support import METHODS, plain_trainer, read_json, with_method

CUES = {"acting": "The film was superb.", "music": "The text was awful.", "plot": "We rode a zebra."}
FILLER = "We sat in town."


def rows(count):
    rng, made = random.Random(0), []
    for number in range(count):
        labels = [label for label in CUES if rng.random() < 0.35]
        sentences = [
            *map(CUES.get, labels),
            *(sentence(rng).capitalize() for _ in range(3)),
            f"Seat {number} was ours.",
        ]
        made.append({"text": " ".join(rng.sample(sentences, len(sentences))), "label": "|".join(labels)})
    return made


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("multilabel") / "labels.csv", rows(150))


@pytest.fixture(scope="module")
def run(table):
    model = ["--model.encoder=null", "--model.backbone=NGrams", "--model.backbone.size=500", "--model.budget=1"]
    data = [f"--data.source={table}", "--data.task_type=multilabel", "--data.val_share=0.2", "--data.test_share=0.2"]
    assert main(["fit", "-c", "table_quick", *model, *data, f"--run_dir={table.parent / 'run'}"]) == 0
    return table.parent / "run"


def test_each_label_is_given_from_its_own_sentence(run):
    model = lr.load(run)
    both, none = model.explain([f"{CUES['plot']} {FILLER} {CUES['acting']}", f"{FILLER} We went by train."])
    assert (both.label, none.label, none.spans) == (("acting", "plot"), (), [])
    assert [(span.label, span.text) for span in both.spans] == [(label, CUES[label]) for label in both.label]
    for part in both.by_label():
        assert model.explain(part.spans[0].text)[0].scores[part.label] == pytest.approx(both.scores[part.label])
    scores = both.scores
    assert both.confidence == pytest.approx(scores["acting"] * (1 - scores["music"]) * scores["plot"])
    assert model.explain(both.text, min_confidence=1)[0].confidence == both.confidence


def test_the_run_is_scored_tested_again_audited_and_evaluated(run, table, cli):
    scores = read_json(run / "metrics.json")
    assert scores["test/task_f1_micro"] == scores["test/task_f1_macro"] == 1
    assert read_json(run / "run.json")["monitor"] == "val/task_f1_micro"
    cli("test", "-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/best.ckpt", "--run_dir", "again")
    assert read_lines(Path("again/test_results.jsonl")) == read_lines(run / "test_results.jsonl")
    cli("audit", run)
    assert json.loads(cli("evaluate", run, table).out)["task_f1_micro"] == 1


def test_every_output_keeps_the_labels_apart(run, cli):
    explain = ["explain", run, "--text", f"{CUES['plot']} {FILLER} {CUES['music']}"]
    shown = cli(*explain).out
    assert shown.index("1: music") < shown.index(f"[[{CUES['music']}]]") < shown.index("1: plot")
    assert [span["label"] for span in json.loads(cli(*explain, "--format=jsonl").out)["spans"]] == ["music", "plot"]
    assert cli(*explain, "--format=html").out.count("<mark") == 2
    row = lr.load(run).explain(explain[-1]).to_frame().iloc[0]
    assert (row["label"], row["rationale plot"], row["rationale acting"]) == (("music", "plot"), CUES["plot"], "")


def test_accepted_label_studio_tasks_train_as_they_are(run):
    given = rows(40)
    config = lr.load(run).explain([row["text"] for row in given]).to_label_studio("tasks.json")
    assert 'choice="multiple"' in config.read_text()
    accepted = [task | {"annotations": task["predictions"]} for task in read_json("tasks.json")]
    Path("export.json").write_text(json.dumps(accepted))
    data = lr.TableDataModule("export.json", encoder=None, task_type="multilabel")
    found = {example.text: "|".join(example.label) for name in data.summary.splits for example in data.examples(name)}
    assert found == {row["text"]: row["label"] for row in given}


def test_a_labels_output_depends_on_its_own_mask_alone(table, encoder):
    data = lr.TableDataModule(str(table), encoder=encoder, task_type="multilabel", eval_batch_size=2)
    model, batch = lr.Rationalizer(data.task, encoder).eval(), next(iter(data.test_dataloader()))
    mask = model(batch)[1].mask
    changed = mask.clone()
    changed[4] = batch.valid[1] * (1 - mask[4])
    output = model.predict_from(batch, mask)
    assert ((model.predict_from(batch, changed) - output).abs().sum(1) > 1e-5).tolist() == [
        row == 4 for row in range(6)
    ]
    sampled_twice = model.predict_from(batch, mask.repeat_interleave(2, dim=0))
    torch.testing.assert_close(sampled_twice, output.repeat_interleave(2, dim=0))


REFUSING = ("A2R", "NoiseInjection", "BestSentence", "BertMCD", "DAR", "GRAT")
PARTS = {name: lambda name=name: with_method(name) for name in METHODS if name not in REFUSING} | {
    "several samples": lambda: {"sampler": lr.Reinforce("leave_one_out", 2), "terms": [lr.Agreement()]},
    "structured": lambda: {"sampler": lr.GaussianSparseMAP(learn_sigma=True), "sentence_weight": 0.5},
    "a rule": lambda: {"sampler": lr.RandomUnits()},
}


@pytest.mark.parametrize("name", PARTS)
def test_other_parts_train_on_several_labels(name, table, encoder):
    data = lr.TableDataModule(str(table), encoder=encoder, task_type="multilabel", batch_size=4, max_length=24)
    model = lr.Rationalizer(data.task, encoder, objective=lr.KLPrior(), **PARTS[name]())
    before = model.predictor.head.weight.clone()
    trainer = plain_trainer(max_epochs=model.method.preliminary_epochs + 1, limit_train_batches=1)
    trainer.fit(model, data)
    assert (model.predictor.head.weight != before).any(1).all()
    assert "val/task_f1_micro" in trainer.callback_metrics


@pytest.mark.parametrize("name", REFUSING)
def test_the_other_methods_refuse_several_labels(name, table, encoder):
    data = lr.TableDataModule(str(table), encoder=encoder, task_type="multilabel", max_length=24)
    with pytest.raises(lr.InputError, match=name):
        lr.Rationalizer(data.task, encoder, method=METHODS[name]())


def test_the_scores_are_scikit_learns():
    true, given = np.random.default_rng(0).random((2, 60, 4)) < [0.5, 0.3, 0.1, 0.05]
    names = np.array(list("abcd"))
    totals = total(answer_counts(tuple(names[a]), tuple(names[b])) for a, b in zip(true, given, strict=True))
    averages = {"task_f1_micro": "micro", "task_f1_macro": "macro", "task_f1": "weighted"}
    expected = {name: f1_score(true, given, average=average) for name, average in averages.items()}
    assert class_scores(totals) == pytest.approx(expected | {"accuracy": accuracy_score(true, given)})
    always = np.tile([True, True, False, False], (60, 1))
    assert constant_score(totals, ("a", "b")) == pytest.approx(f1_score(true, always, average="micro"))


def test_thresholds_recover_the_true_probabilities_and_cut_at_half_the_best_f1():
    rng = np.random.default_rng(0)
    logits, offsets = rng.normal(size=(20_000, 3)), np.array([-3.0, -1.0, 0.0])
    true = rng.random(logits.shape) < 1 / (1 + np.exp(-(2 * logits + offsets)))
    found = Thresholds.fit(logits, true)
    assert (found.temperature, *found.offsets) == pytest.approx((0.5, *offsets), abs=0.08)
    best = f1_score(true, found.probabilities(logits) >= found.least, average="micro")
    assert found.least == pytest.approx(best / 2, abs=0.05)  # Lipton et al. (2014)
