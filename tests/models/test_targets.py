"""Labels as tables really have them: a wild number, a long tail, huge numbers, and a rare class."""

import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.data.summary import TargetScale
from lightning_rationales.data.synthetic import reviews
from tests.corpora import write_csv
from tests.support import read_json

FILLER = [
    f"{first}{second}" for first in ("ta", "ri", "mo", "ke", "su", "la") for second in ("ble", "ver", "nd", "ck", "m")
]
QUICK = ["fit", "-c", "table_quick", "--model.encoder", "null", "--model.backbone", "NGrams"]


def text_with(cue, rng):
    sentences = [rng.choices(FILLER, k=rng.randint(5, 9)) for _ in range(rng.randint(4, 6))]
    rng.choice(sentences).insert(2, cue)
    return " ".join(" ".join(words).capitalize() + "." for words in sentences)


def trained(folder, label_of, wild=None):
    """A run on the synthetic reviews: its scores, and its answers to 20 new bad ones and 20 good ones."""
    rng = random.Random(0)
    table = [
        {"text": review.text, "label": label_of(review.label == "positive", rng), "split": split}
        for split, rows in (("train", 200), ("val", 50), ("test", 100))
        for review in reviews(split, rows, seed=0)
    ]
    table[8]["label"] = wild or table[8]["label"]
    source = write_csv(Path(folder, "rows.csv"), table)
    flags = ["--data.source", str(source), "--data.allow_overlap=true", "--run_dir", f"{folder}/run"]
    assert main([*QUICK, *flags, "--model.backbone.lengths=[1, 1]"]) == 0  # single words, like the linear model
    new = sorted(reviews("new", 100, seed=0), key=lambda review: review.label)
    texts = [review.text for review in new[:20] + new[-20:]]
    answers = np.array([result.label for result in lr.load(f"{folder}/run").explain(texts)])
    return read_json(f"{folder}/run/metrics.json"), answers.reshape(2, -1)


def near_2_and_4(is_high, rng):
    return 2 + 2 * is_high + rng.gauss(0, 0.3)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("clean"), near_2_and_4)


def test_on_clean_numbers_the_rationale_does_as_well_as_the_linear_model(clean):
    scores, answers = clean
    assert scores["test/mse"] <= scores["test/linear_score"]
    assert answers.mean(1) == pytest.approx([2, 4], abs=0.15)


def test_one_wild_label_is_named_and_moves_no_other_answer(clean, capsys):
    _, answers = trained(".", near_2_and_4, wild=99.5)
    assert "rows.csv, line 10 (99.5)" in capsys.readouterr().err
    assert np.abs(answers - clean[1]).mean() < 0.05


def test_huge_targets_are_learned_and_scored_as_small_ones_are(clean):
    scores, answers = trained(".", lambda is_high, rng: 1e8 + near_2_and_4(is_high, rng))
    assert answers - 1e8 == pytest.approx(clean[1], abs=0.05)
    for name in ("test/constant_score", "test/mse", "test/linear_score"):
        assert scores[name] == pytest.approx(clean[0][name], rel=0.05)


def test_skewed_prices_come_out_near_their_medians():
    _, answers = trained(".", lambda is_high, rng: [28, 497][is_high] * rng.lognormvariate(0, 1))
    assert np.median(answers, axis=1) == pytest.approx([28, 497], rel=0.35)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([0.0] * 199 + [1.0], (0, 1)),
        ([5.0] * 180 + [4.0] * 19 + [1.0], (1, 5)),
        ([2.0, 4.0] * 99 + [-999.0, 1e9], (2, 4)),
        ([1.0, 2.0, 99.0], (1, 99)),
    ],
    ids=["a rare value", "a rare rating", "wild on both sides", "too few to tell"],
)
def test_only_what_is_far_from_the_rest_is_wild(targets, expected):
    scale = TargetScale.of(np.array(targets))
    assert (scale.low, scale.high, scale.log_above) == (*expected, None)


def test_six_rows_in_600_are_learned_as_well_as_by_a_balanced_linear_model(cli):
    rng = random.Random(0)
    labels = ["fraud" if number % 100 == 7 else "fine" for number in range(600)]
    new_labels = ["fraud"] * 30 + ["fine"] * 100
    texts, new = (
        [text_with("stolen" if label == "fraud" else rng.choice(FILLER), rng) for label in these]
        for these in (labels, new_labels)
    )
    rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    cli(*QUICK, "--data.source", write_csv(Path("rows.csv"), rows), "--run_dir", "run")
    linear = make_pipeline(TfidfVectorizer(), LogisticRegression(class_weight="balanced")).fit(texts, labels)
    ours = f1_score(new_labels, [result.label for result in lr.load("run").explain(new)], pos_label="fraud")
    assert ours >= max(f1_score(new_labels, linear.predict(new), pos_label="fraud") - 0.05, 0.9)
    assert any(
        "fraud" in finding["message"] and "unmeasured" in finding["message"]
        for finding in read_json("run/findings.json")
    )
