import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import f1_score, matthews_corrcoef
from torchmetrics.functional.classification import multiclass_calibration_error

from lightning_rationales.metrics import total
from lightning_rationales.metrics.answers import correlation, task_score
from lightning_rationales.metrics.bootstrap import resampled_scores, resampled_task_scores
from lightning_rationales.metrics.calibration import fit_temperature
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.metrics.selections import Choice, agreement, share_by_place
from lightning_rationales.records import Annotation, Prediction, Task


def drawn(rows, labels="abc"):
    """Logits, classes drawn from their softmax, and the counts of a model that is three times too sure."""
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(rows, len(labels)))
    true = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    counts = []
    for index, row in zip(true, softmax(3 * logits, axis=1), strict=True):
        answer = Prediction(0, {}, labels[row.argmax()], dict(zip(labels, row.tolist(), strict=True)))
        counts.append(count(Annotation(0, labels[index], None), answer))
    return logits, true, counts


def test_ece_agrees_with_torchmetrics():
    logits, true, counts = drawn(500)
    expected = multiclass_calibration_error(torch.tensor(3 * logits).softmax(1), torch.tensor(true), 3, n_bins=10)
    assert run_scores(total(counts))["ece"] == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.parametrize("temperature", [0.2, 1, 3])
def test_the_temperature_that_was_applied_is_recovered(temperature):
    logits, true, _ = drawn(4000)
    assert fit_temperature(softmax(temperature * logits, axis=1), true) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_make_a_model_certain():
    probabilities = np.array([[0.7, 0.3]] * 8)
    calibrated = softmax(np.log(probabilities[0]) / fit_temperature(probabilities, [0] * 8))
    assert calibrated[0] == pytest.approx(9 / 10, abs=1e-3)


def test_scores_from_matrices_agree_with_scikit_learn_and_with_counts():
    logits, true, counts = drawn(60, "ab")
    task, labels, answers = Task(("a", "b")), ["ab"[i] for i in true], ["ab"[i] for i in logits.argmax(1)]
    assert task_score(task, labels, answers) == pytest.approx(f1_score(labels, answers, average="weighted"))
    assert correlation(task, labels, answers) == pytest.approx(matthews_corrcoef(labels, answers))
    assert resampled_task_scores(task, labels, answers) == pytest.approx(resampled_scores(counts, ["task_f1"])[:, 0])


def test_agreement_and_places_on_a_worked_example():
    def choice(*selected):
        return Choice(np.array([[0, 2], [2, 4], [4, 8]]), np.array(selected, bool))

    assert agreement([[choice(1, 0, 0)], [choice(1, 0, 1)]]) == (2 * 2 / 8, 2 * (2 * 6 / 8) / 8)
    assert share_by_place([choice(1, 0, 0), choice(1, 1, 0)], 2) == pytest.approx([5 / 6, 1 / 6])
