"""How much of each text is shown."""

import itertools
import random

import numpy as np
import pandas
import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.masks import budget_for
from tests.corpora import sentence, write_csv
from tests.support import read_json

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "max_epochs": 1}


def offer(logits, words=None, sampler=None, votes=None, sparsity=0.2, **settings):
    """NaN pads. The predictor's lead for the second class is the mean of the selected `votes`."""
    logits = torch.as_tensor(logits, dtype=torch.float32)
    valid = ~logits.isnan()
    sizes = valid.sum(-1)
    shares = torch.full((len(logits),), sparsity)
    scores = lr.UnitScores(logits.nan_to_num(), valid, logits[..., None], shares, budget_for(sparsity, sizes), sizes)

    def predict(mask):
        lead = (mask * torch.as_tensor(votes)).sum(-1) / mask.sum(-1).clamp(min=1)
        return torch.stack([torch.zeros_like(lead), lead], dim=-1).float()

    words = valid.numpy() * np.asarray(1 if words is None else words)
    return lr.Offer(scores, sampler or lr.GumbelBernoulli(), words, predict, **settings)


def fitted(length, *offers):
    length.fit(offers)
    length.is_fitted.fill_(True)
    return length


@pytest.mark.parametrize("sampler", [lr.GumbelBernoulli(), lr.SparseMAP(transition=0.5)], ids=["plain", "structured"])
@pytest.mark.parametrize("share", [0.3, None])
def test_one_price_selects_a_mean_share_and_more_where_there_is_more(sampler, share):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40, 20)) + np.linspace(-1, 1, 40)[:, None]
    given = offer(logits, rng.integers(1, 9, (40, 20)), sampler)
    selected = given.words_in(fitted(lr.Threshold(share), given).select(given))
    wanted = share * given.words.sum() if share else given.words_in(given.usual.mask).sum()
    assert selected.sum() == pytest.approx(wanted, rel=0.02)
    assert selected.min() > 0
    assert 3 * selected[:10].sum() < selected[-10:].sum()
    standardised = given.words_in(fitted(lr.Threshold(share, standardise=True), given).select(given))
    assert standardised[:10].sum() == pytest.approx(standardised[-10:].sum(), rel=0.3)


def test_a_price_keeps_the_transition():
    logits = np.random.default_rng(1).normal(size=(12, 8))
    given = offer(logits, sampler=lr.SparseMAP(transition=0.7))
    length = fitted(lr.Threshold(0.4, at_least=0), given)
    masks = np.array(list(itertools.product([0, 1], repeat=8)))
    gains = (logits - length.price.item()) @ masks.T + 0.7 * (masks[:, 1:] * masks[:, :-1]).sum(1)
    ours = length.select(given).numpy()
    found = ((logits - length.price.item()) * ours).sum(1) + 0.7 * (ours[:, 1:] * ours[:, :-1]).sum(1)
    np.testing.assert_allclose(found, gains.max(1), atol=1e-5)


def test_the_price_from_gold_has_the_best_token_f1_on_the_marked_rows():
    rng = np.random.default_rng(0)
    gold = (rng.random((30, 12)) < 0.3).astype(float)
    logits = rng.normal(size=gold.shape) + 2 * gold
    gold[:10] = np.nan

    def f1(mask):
        return 2 * (mask * gold)[10:].sum() / (mask[10:].sum() + gold[10:].sum())

    given = offer(logits, gold=gold)
    ours = f1(fitted(lr.Threshold(at_least=0), given).select(given).numpy())
    assert ours == pytest.approx(max(f1(logits >= price) for price in logits.ravel()), abs=0.015)  # it tries 80


def test_reading_stops_at_the_first_turn_that_is_sure():
    logits = [[1, 4, 3, 2], [4, 3, 2, 1], [4, 3, 2, np.nan]]
    votes = [[0, 5, 0, 0], [1, 1, 7, 0], [0.1, 0, 0, 0]]
    masks = lr.UntilSure(0.9).select(offer(logits, votes=votes))
    assert masks.tolist() == [[0, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 0]]
    assert lr.UntilSure(0.9).select(offer(logits, votes=votes, temperature=0.4))[1].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("clarity", [1.5, 0.1], ids=["as the sparsity", "more, to agree"])
def test_the_fitted_level_spends_the_usual_words_unless_the_answers_need_more(clarity):
    rng = np.random.default_rng(0)
    votes = rng.normal(size=(200, 20)) + clarity * rng.choice([-1, 1], (200, 1))
    given = offer(np.abs(votes), votes=votes, classes=votes.sum(1) > 0)
    masks = fitted(lr.UntilSure(), given).select(given)
    agreement = (given.predict(masks).argmax(-1).numpy() == (votes.sum(1) > 0)).mean()
    assert len(masks.sum(1).unique()) > 2
    if clarity > 1:
        assert 0.18 < masks.mean() <= 0.2
        assert agreement >= 0.95
    else:
        assert masks.mean() > 0.2
        assert 0.95 <= agreement < 0.97


def test_max_words_keeps_the_strongest_that_fit_and_never_nothing():
    words = [[6, 5, 3, 1], [20, 11, 4, 2], [30, 12, 20, 40]]
    given = offer([[4, 3, 2, 1]] * 3, words, max_words=10)
    capped = given.capped(torch.tensor([[1.0, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]]))
    assert capped.tolist() == [[1, 0, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]]


def test_a_predictor_that_learns_by_steps_meets_several_lengths():
    budgets = lr.UntilSure().in_training(offer(np.zeros((200, 10)), sparsity=0.3).scores).budget
    assert budgets.unique().tolist() == [1, 2, 3, 4, 5, 6]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """One to three marked verdicts among ten sentences."""
    rng, rows = random.Random(0), []
    for number in range(80):
        label = ("awful", "superb")[number % 2]
        marked = [f"{what} was {label} ." for what in rng.sample(["Music", "Acting", "Story"], rng.randint(1, 3))]
        sentences = rng.sample([*marked, *(sentence(rng).capitalize() for _ in range(10 - len(marked)))], 10)
        rows.append({"text": "\n\n".join(sentences), "label": label, "rationale": repr(marked).replace("'", '"')})
    return write_csv(tmp_path_factory.mktemp("verdicts") / "rows.csv", rows)


def test_a_length_is_stored_with_the_model_and_an_explicit_amount_overrules_it(verdicts, cli):
    flags = [
        "--model.encoder=null",
        "--model.backbone=NGrams",
        "--model.backbone.size=300",
        "--trainer.accelerator=cpu",
    ]
    cli("fit", "-c", "table_quick", "--data.source", verdicts, *flags, "--model.length=Threshold", "--run_dir=run")
    scores = read_json("run/metrics.json")
    assert scores["test/token_f1"] > 0.95
    texts = ["Music was superb .\n\nWe sat .\n\nIt rained .", "Music was awful .\n\nWe sat .\n\nStory was awful ."]
    model = lr.load("run")
    assert [len(item.spans) for item in model.explain(texts)] == [1, 2]
    assert [len(item.spans) for item in model.explain(texts, sparsity=1)] == [3, 3]

    def selected(*flags):
        folder = f"again{len(flags)}{flags[-1][-1]}"
        cli("test", "-c", "run/config.yaml", "--ckpt_path=best", "--run_dir", folder, *flags)
        return read_json(f"{folder}/metrics.json")["test/selected"]

    assert selected("--model.sparsity=1") == 1
    assert selected("--model.length.share=0.7") == pytest.approx(0.7, abs=0.1)
    assert selected("--model.length.share=0.7", "--model.max_words=4") < scores["test/selected"]


@pytest.mark.parametrize("length", [lr.Threshold(0.3), lr.UntilSure()], ids=["Threshold", "UntilSure"])
def test_a_model_that_learns_by_steps_takes_a_length(length, verdicts):
    data = lr.TableDataModule(verdicts, encoder=None)
    backbone = lr.NGrams(size=200)
    model = lr.Rationalizer(data.task, None, lr.SparseMAP(), backbone=backbone, length=length, head_lr=0.1)
    results = lr.fit(model, data, **QUIET).explain([example.text for example in data.examples("train")])
    assert len({len(item.spans) for item in results}) > 1


def test_with_several_labels_only_those_that_hold_count_towards_the_share():
    rng, words = random.Random(0), ["awful", "plain", "superb", "quaint"]
    labels = rng.choices(words, k=80)
    texts = ["\n\n".join([f"It was {label} .", *(sentence(rng).capitalize() for _ in range(7))]) for label in labels]
    data = lr.TableDataModule(pandas.DataFrame({"text": texts, "label": labels}), encoder=None, task_type="multilabel")
    parts = {"method": lr.Convex(), "backbone": lr.NGrams(size=100), "length": lr.Threshold(0.3)}
    scores = lr.fit(lr.Rationalizer(data.task, None, **parts), data, **QUIET).scores
    assert scores["val/selected"] == pytest.approx(0.3, abs=0.05)


def test_what_a_length_cannot_serve_is_refused():
    with pytest.raises(lr.InputError, match="FirstUnits has none"):
        lr.Rationalizer(lr.Task(("a", "b")), None, lr.FirstUnits(), backbone=lr.NGrams(), length=lr.Threshold())
    with pytest.raises(lr.InputError, match="no confidence"):
        lr.Rationalizer(lr.Task(()), None, backbone=lr.NGrams(), length=lr.UntilSure(0.9))
