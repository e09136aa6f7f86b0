"""`fit_explainer`, on a classifier whose reasons are known."""

import json
import os
import random
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import transformers
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch.nn.functional import one_hot

import lightning_rationales as lr
from tests.corpora import sentence, write_csv
from tests.support import ROOT

CLASSES = ["bad", "good"]


def reviews(count, seed):
    rng, texts = random.Random(seed), []
    for number in range(count):
        sentences = [sentence(rng).capitalize() for _ in range(5)]
        sentences[rng.randrange(5)] = f"We sat {('awful', 'superb')[number % 2]} ."
        texts.append(" ".join(sentences))
    return texts


TEXTS, NEW = reviews(60, seed=0), reviews(10, seed=1)


class Counting:
    """It goes by two words, and notes what it is asked."""

    def __init__(self):
        self.batches = []

    @property
    def asked(self):
        return [text for batch in self.batches for text in batch]

    def __call__(self, texts):
        self.batches.append(texts)
        good = np.array([0.45 + 0.5 * ("superb" in text) - 0.4 * ("awful" in text) for text in texts])
        return np.stack([1 - good, good], axis=1)


class Bag(lr.Backbone):
    """A feature for each piece. The tests' random encoder is too small to tell words apart."""

    def setup(self, task, settings):
        self.unit_size = self.reading_size = 200

    def units(self, batch):
        return batch.unit_means(one_hot(batch.pieces, self.unit_size).float())


@pytest.fixture(scope="module")
def fit(encoder):
    def fit(classifier=None, texts=TEXTS, classes=CLASSES, **settings):
        settings |= {"encoder": encoder, "backbone": Bag()}
        return lr.fit_explainer(classifier or Counting(), texts, classes=classes, **settings)

    return fit


@pytest.fixture(scope="module")
def explainer(fit):
    return fit()


@pytest.fixture(scope="module")
def hugging_face(encoder, tmp_path_factory):
    """A classifier with random weights, which reads 20 pieces."""
    folder = tmp_path_factory.mktemp("classifier")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(encoder, id2label=dict(enumerate(CLASSES)))
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(encoder, model_max_length=20, pad_token="[PAD]").save_pretrained(folder)
    return folder


def alone(result):
    return " ".join(span.text for span in result.spans)


@pytest.mark.parametrize("unit", ["sentence", "word"])
def test_it_finds_the_reason_and_keeps_the_classifiers_answer(unit, fit):
    for result, scores in zip(fit(unit=unit).explain(NEW), Counting()(NEW), strict=True):
        assert list(result.scores.values()) == scores.tolist()
        assert result.label == CLASSES[scores.argmax()]
        assert ("awful", "superb")[scores.argmax()] in alone(result)
        assert len(alone(result)) < len(result.text) / 3
        assert result.holds


def test_the_calls_are_announced_batched_and_few(fit, caplog, capsys):
    classifier = Counting()
    explainer = fit(classifier, batch_size=8)
    assert "Asking:   0%" not in capsys.readouterr().err  # a log gets no progress bar
    announced = int(re.search(r"at most (\d+) texts", caplog.text)[1])
    assert len(classifier.asked) == len(set(classifier.asked)) <= announced <= 8 * len(TEXTS)
    assert max(map(len, classifier.batches)) == 8
    classifier.batches.clear()
    results = explainer.explain(NEW)
    assert sorted(classifier.asked) == sorted({*NEW, *map(alone, results)})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_run_goes_on_without_repeating_a_call(fit):
    def classifier(texts):
        if os.getpid() != parent and Path("asked").exists() and len(Path("asked").read_text().splitlines()) > 100:
            os.kill(os.getpid(), signal.SIGKILL)
        with Path("asked").open("a") as asked:
            asked.writelines(f"{text}\n" for text in texts)
        return Counting()(texts)

    parent = os.getpid()
    if (child := os.fork()) == 0:
        try:
            fit(classifier, run_dir="run")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    fit(classifier, run_dir="run")
    fit(unbroken := Counting())
    assert sorted(Path("asked").read_text().splitlines()) == sorted(unbroken.asked)
    with pytest.raises(lr.InputError, match="already holds a run"):
        fit(classifier, run_dir="run")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: 1 / 0, "raised ZeroDivisionError"),
        (lambda rows: rows * np.nan, "nan"),
        (lambda rows: rows[:, 1], r"shape \(32,\)"),
        (lambda rows: rows[1:], r"shape \(31, 2\)"),
        (np.log, "add up to 1"),
        (lambda rows: ["good"] * len(rows), "rows of probabilities"),
    ],
)
def test_a_classifier_that_fails_is_named_and_its_answers_are_kept(spoil, cause, fit):
    counting = Counting()

    def classifier(texts):
        rows = counting(texts)
        return spoil(rows) if len(counting.batches) == 2 else rows

    with pytest.raises(lr.InputError, match=f"The classifier .*{cause}.*run it again"):
        fit(classifier, run_dir="run")
    fit(classifier, run_dir="run")
    assert not set(counting.batches[0]) & set(counting.asked[32:])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": None}, "Name the classifier's classes"),
        ({"classifier": 3}, "not a classifier"),
        ({"texts": TEXTS[:5]}, "20 texts or more"),
        ({"texts": [text.replace(".", ",") for text in TEXTS]}, "unit='word'"),
        ({"sparsity": 0.5, "length": lr.UntilSure()}, "give one"),
        ({"classifier": lambda texts: [[0.5, 0.5]] * len(texts)}, "same scores"),
    ],
)
def test_mistakes_are_named(settings, cause, fit):
    with pytest.raises(lr.InputError, match=cause):
        fit(**settings)


def test_holds_is_the_answer_on_the_spans_alone(explainer):
    texts = ["We sat superb . We sat awful . We sat .", "Awful . We went . We sat .", *NEW[:2]]
    explainer.save("saved")

    def by_length(texts):
        return [[0.2, 0.8] if len(text) > 30 else [0.7, 0.3] for text in texts]

    results = lr.load("saved", classifier=by_length).explain(texts, sparsity=0.2)
    assert [result.holds for result in results] == [False, True, False, False]
    assert "another answer" in results[0].note
    (longer,) = lr.load("saved", classifier=by_length).explain("We went by the train . " * 5)
    assert (longer.holds, len(longer.spans)) == (True, 2)


@pytest.mark.parametrize(
    ("settings", "units"),
    [({"length": lr.Threshold(0.2)}, 1), ({"length": lr.UntilSure(0.9)}, 1), ({"budget": 3}, 3)],
)
def test_any_length_is_used_and_saved(settings, units, fit):
    explainer = fit(**settings)
    explainer.save("saved")
    results = lr.load("saved", classifier=Counting()).explain(NEW)
    assert results == explainer.explain(NEW)
    assert min(len(result.spans) for result in results) == units


def test_what_is_saved_is_the_selector_alone(explainer):
    explainer.save("saved")
    assert {path.suffix for path in Path("saved").iterdir()} == {".md", ".safetensors", ".json"}
    assert "after the fact" in Path("saved/README.md").read_text()
    with pytest.raises(lr.InputError, match="classifier="):
        lr.load("saved")
    with pytest.raises(lr.InputError, match="predicts by itself"):
        lr.load(ROOT / "tests/released/format_2/convex", classifier=Counting())


def test_a_scikit_learn_pipeline_names_its_classes(fit):
    def trained(labels):
        return make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, labels * 30)

    explainer = fit(classifier := trained([7, 10]), classes=None)
    assert [result.label for result in explainer.explain(NEW)] == list(map(str, classifier.predict(NEW)))
    explainer.save("saved")
    with pytest.raises(lr.InputError, match=r"of \['7', '10'\], not of \['a', 'b'\]"):
        lr.load("saved", classifier=trained(["a", "b"]))


def test_text_past_what_the_classifier_reads_is_never_shown(fit):
    (result,) = fit(max_characters=60).explain("We sat . " * 9 + "We sat superb .", sparsity=1)
    assert max(span.end for span in result.spans) == result.window[1] == 60
    assert "not read" in result.note


def test_a_hugging_face_classifier_from_the_command_line(hugging_face, encoder, cli, refusal):
    table = write_csv(Path("texts.csv"), [{"review": text} for text in TEXTS[:20]])
    flags = ["--config", "existing_classifier", "--data.source", table, "--model.encoder", encoder]
    flags += ["--data.text_column", "review", "--run_dir", "run"]
    assert "--model.classifier" in refusal("fit", *flags)
    assert "not been trained to classify" in refusal("fit", *flags, "--model.classifier", encoder)
    flags += ["--model.classifier", hugging_face]
    assert "max_epochs" in refusal("fit", *flags, "--trainer.max_epochs", 3)
    assert "at most" in cli("fit", *flags, "--data.unit", "word", "--model.length", "Threshold").err
    assert str(hugging_face) not in Path("run/model/rationalizer.json").read_text()

    pipeline = transformers.pipeline("text-classification", str(hugging_face))
    line = json.loads(cli("explain", "run", table, "--format", "jsonl", "--sparsity", 1).out.splitlines()[0])
    (best,) = pipeline(TEXTS[0], truncation=True)
    assert (line["label"], line["confidence"]) == (best["label"], pytest.approx(best["score"], abs=1e-5))
    assert len(line["spans"][0]["text"].split()) == 18
    for given in (pipeline, pipeline.model):
        assert lr.load("run", classifier=given).explain(TEXTS[0])[0].label == best["label"]
    for form in ("terminal", "jsonl", "csv", "html", "label-studio"):
        shown = " ".join(cli("explain", "run", "--text", "We sat . We went .", "--format", form).out.split())
        assert "after the fact" in shown
        assert "bold on yellow alone" not in shown
    write_csv(Path("labelled.csv"), [{"text": TEXTS[0], "label": best["label"]}])
    assert json.loads(cli("evaluate", "run", "labelled.csv").out)["accuracy"] == 1


def test_a_classifier_from_the_hub_is_loaded_as_it_was(hugging_face, fit, monkeypatch):
    pipeline = transformers.pipeline("text-classification", str(hugging_face))
    pipeline.model.config.name_or_path, pipeline.model.config._commit_hash = "ada/films", "c0ffee"
    fit(pipeline, TEXTS[:20], None).save("saved")
    fetched = []
    monkeypatch.setattr(
        "lightning_rationales.players.classifier._pipeline", lambda *name: fetched.append(name) or pipeline
    )
    assert lr.load("saved").labels == tuple(CLASSES)
    assert fetched == [("ada/films", "c0ffee")]
    pipeline.model.classifier.bias.data += 1
    with pytest.raises(lr.InputError, match="other weights"):
        lr.load("saved")


def test_setfit_names_its_classes_and_reads_only_so_far(hugging_face, fit):
    """A stand-in with SetFit's attributes."""
    body = SimpleNamespace(tokenizer=transformers.AutoTokenizer.from_pretrained(hugging_face), max_seq_length=16)
    head = SimpleNamespace(classes_=np.arange(2))
    setfit = SimpleNamespace(model_body=body, model_head=head, labels=CLASSES, predict_proba=Counting())
    (result,) = fit(setfit, classes=None).explain("We sat superb . " * 9, sparsity=1)
    assert (result.label, len(alone(result).split())) == ("good", 14)
