import numpy as np
import pytest
from sklearn import metrics

from lightning_rationales.metrics import total
from lightning_rationales.metrics.bootstrap import difference_intervals, resampled_scores
from lightning_rationales.metrics.scoring import count, eraser_scores, run_scores
from lightning_rationales.records import Annotation, Erasure, Prediction, Rationale


def span_scores(*documents):
    return run_scores(
        total(
            count(
                Annotation(0, None, {"d": gold}), Prediction(0, {"d": Rationale(predicted, window=(0, 10), length=20)})
            )
            for gold, predicted in documents
        )
    )


def labelled(truths, answers, **options):
    pairs = zip(truths, answers, strict=True)
    return [count(Annotation(0, t, None), Prediction(0, {}, a), **options) for t, a in pairs]


def test_span_scores_worked_by_hand():
    scores = span_scores(([(0, 4), (0, 4), (12, 16)], [(0, 1), (1, 4)]), ([], [(0, 2)]), ([(2, 4)], []))
    expected = {
        "iou_f1": 0.25,  # precision (1/2 + 0) / 2 over those that predict, recall (1/2 + 0) / 2 over those with gold
        "iou_f1_0.1": 0.5,
        "token_precision": 4 / 6,
        "token_recall": 4 / 10,
        "token_f1": 0.5,
        "token_f1_macro": 2 / 9,
        "token_f1_annotated": 1 / 3,  # precision (1 + 0) / 2, recall (1/2 + 0) / 2
        "gold_in_window": 6 / 10,
        "selected": 6 / 60,
    }
    assert scores == pytest.approx(expected)


def test_matching_is_not_one_to_one():
    assert span_scores(([(0, 4)], [(0, 2), (2, 4)]))["iou_f1"] == pytest.approx(4 / 3)


@pytest.mark.parametrize("seed", range(5))
def test_task_scores_match_scikit_learn(seed):
    truths, answers = (np.random.default_rng([seed, n]).choice(list("abc"), 12).tolist() for n in range(2))
    scores = run_scores(total(labelled(truths, answers)), constant="a")
    assert scores["task_f1"] == pytest.approx(metrics.f1_score(truths, answers, average="weighted"))
    assert scores["task_f1_macro"] == pytest.approx(metrics.f1_score(truths, answers, average="macro"))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truths, answers))
    assert scores["constant_score"] == pytest.approx(metrics.f1_score(truths, ["a"] * 12, average="weighted"))


def test_regression_scores():
    scores = run_scores(total(labelled([1e8 + 1, 1e8 + 3], [1e8 + 2, 1e8 + 6], constant=1e8 + 1)), constant=1e8 + 1)
    assert (scores["mse"], scores["constant_score"]) == (5, 2)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_scores_match_scikit_learn_under_ties(seed):
    ranking, truth = np.random.default_rng(seed).integers(0, 4, 15) / 4, np.arange(15) < 5
    totals = count(Annotation(0, None, {"d": [(0, 5)]}), Prediction(0, {"d": Rationale(word_scores=ranking)}))
    precision, recall, _ = metrics.precision_recall_curve(truth, ranking)
    expected = {
        "auprc": metrics.auc(recall, precision),
        "average_precision": metrics.average_precision_score(truth, ranking),
        "roc_auc_score": metrics.roc_auc_score(truth, ranking),
    }
    assert eraser_scores(totals, [], [])["token_soft_metrics"] == pytest.approx(expected)


def test_faithfulness_follows_the_predicted_class():
    erasure = Erasure(without={"a": 0.3, "b": 0.7}, alone={"a": 0.8, "b": 0.2})
    scores = run_scores(count(Annotation(0, "b", None), Prediction(0, {}, "a", {"a": 0.9, "b": 0.1}, erasure)))
    assert (scores["comprehensiveness"], scores["sufficiency"]) == pytest.approx((0.6, 0.1))


def accuracy_resamples(right):
    return resampled_scores(labelled(["a"] * len(right), np.where(right, "a", "b").tolist()), ["accuracy"])


def test_the_bootstrap_is_paired_and_matches_the_normal_interval():
    theirs = np.arange(400) < 200
    ours = np.arange(400) < 240
    ((low, high),) = difference_intervals({1: accuracy_resamples(ours)}, {1: accuracy_resamples(theirs)})
    half_width = 1.96 * (0.1 * 0.9 / 400) ** 0.5  # unpaired, it would be twice as wide
    assert (low, high) == pytest.approx((0.1 - half_width, 0.1 + half_width), abs=0.005)


def test_the_bootstrap_also_resamples_seeds():
    right, wrong = accuracy_resamples([True] * 9), accuracy_resamples([False] * 9)
    assert difference_intervals({1: right, 2: wrong}, {1: wrong, 2: wrong}).tolist() == [[0, 1]]
