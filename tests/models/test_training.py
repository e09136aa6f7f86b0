import logging

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

import lightning_rationales as lr
from lightning_rationales.errors import TrainingError
from tests.corpora import write_beer
from tests.encoders import FAMILIES
from tests.support import OBJECTIVES, SAMPLERS, first_losses, plain_trainer

TRAINABLE = [name for name, make in SAMPLERS.items() if make().needs_explainer]


def model_and_batch(encoder, reviews, sampler=None, objective=None, unit="sentence", **settings):
    data = lr.MoviesDataModule(reviews, encoder=encoder, unit=unit, batch_size=8)
    model = lr.Rationalizer(data.task, encoder, sampler, objective, sparsity=0.4, **settings)
    return model, next(iter(data.train_dataloader()))


def total_loss(model, batch):
    return sum(loss.mean() for loss in first_losses(model, batch).values())


@pytest.mark.parametrize("name", TRAINABLE)
def test_the_task_gradient_reaches_the_explainer(name, encoder, reviews):
    model, batch = model_and_batch(encoder, reviews, SAMPLERS[name](), unit="word")
    total_loss(model, batch).backward()
    assert model.explainer.head.weight.grad.abs().max() > 1e-6
    assert model.explainer.encoder.model.get_input_embeddings().weight.grad.any()


@pytest.mark.parametrize("unit", ["sentence", "word"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_every_objective_changes_what_every_sampler_learns(name, unit, encoder, reviews):
    model, batch = model_and_batch(encoder, reviews, SAMPLERS[name](), unit=unit, terms=[lr.Continuity()])

    def gradients(objective):
        model.objective = objective
        torch.manual_seed(0)
        found = torch.autograd.grad(total_loss(model, batch), list(model.parameters()))
        assert all(gradient.isfinite().all() for gradient in found)
        return dict(zip(dict(model.named_parameters()), found, strict=True))

    model.sampler.eval()  # or REINFORCE's baseline would move between the calls
    plain = gradients(None)
    assert plain["predictor.head.weight"].any()
    for kind, make in OBJECTIVES.items():
        found = gradients(make())
        assert torch.equal(found["predictor.head.weight"], plain["predictor.head.weight"])
        if model.explainer and "KL" in kind:  # an exact budget leaves the L0 penalties nothing to change
            assert not torch.allclose(found["explainer.head.weight"], plain["explainer.head.weight"])


@pytest.mark.parametrize(
    ("objective", "low", "high"),
    [
        (None, 0.3, 1),
        (lambda: lr.KLPrior(20.0), 0.07, 0.13),
        (lambda: lr.ControlledL0(20.0), 0, 0.13),
        (lambda: lr.L0(20.0), 0, 0.03),
    ],
    ids=["none", "KLPrior", "ControlledL0", "L0"],
)
def test_the_objective_decides_how_much_is_kept(objective, low, high, encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=8)
    model = lr.Rationalizer(data.task, encoder, objective=objective and objective(), sparsity=0.1, head_lr=0.02)
    plain_trainer(max_epochs=10, limit_val_batches=0).fit(model, data)
    scores, selection, _ = model.eval()(next(iter(data.test_dataloader())))
    assert low < scores.mean(selection.probs).mean() < high


@pytest.mark.parametrize(
    ("accelerator", "precision"),
    [("cpu", "bf16-mixed"), *(pytest.param("gpu", p, marks=pytest.mark.gpu) for p in ("32", "16-mixed", "bf16-mixed"))],
)
@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_trains_in_each_precision(name, accelerator, precision, encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, window="whole", max_length=32, batch_size=8)
    model = lr.Rationalizer(data.task, encoder, SAMPLERS[name](), lr.KLPrior(), sparsity=0.4)
    finite = []
    model.on_before_optimizer_step = lambda _: finite.append(all(p.grad.isfinite().all() for p in model.parameters()))
    settings = {"accelerator": accelerator, "devices": 1, "precision": precision, "gradient_clip_val": 1.0}
    plain_trainer(limit_train_batches=1.0 if precision == "16-mixed" else 2, limit_val_batches=1, **settings).fit(
        model, data
    )
    assert any(finite) if precision == "16-mixed" else finite == [True, True]  # a loss scaler overflows on purpose


def test_overfitting_repeats_the_same_batches(encoder, reviews):
    data, seen = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=4), []
    record = LambdaCallback(on_train_batch_start=lambda trainer, model, batch, index: seen.append(list(batch.indices)))
    plain_trainer(max_epochs=2, overfit_batches=2, callbacks=[record]).fit(lr.Rationalizer(data.task, encoder), data)
    assert len(seen) == 4
    assert seen[:2] == seen[2:]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_learns_with_supervision(family, encoder_of, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder_of(family), batch_size=8)
    rates = dict.fromkeys(("explainer_lr", "predictor_lr", "head_lr"), 0.01)
    settings = {"budget": 1, "pooling": "mean", "predictor_pooling": "mean", "close_gaps": True, **rates}
    model = lr.Rationalizer(data.task, data.encoder, terms=[lr.Supervision()], **settings)
    trainer = plain_trainer(max_epochs=8, limit_val_batches=0)
    trainer.fit(model, data)
    (scores,) = trainer.test(model, data, verbose=False)
    assert (scores["test/accuracy"], scores["test/token_f1"]) == (1, 1)


@pytest.mark.parametrize("name", [name for name in TRAINABLE if not SAMPLERS[name]().needs_gradient_at_zero])
def test_dropping_closed_units_leaves_the_gradient_the_same(name, encoder, reviews):
    model, batch = model_and_batch(encoder, reviews, SAMPLERS[name](), unit="word", dropout=0.0, attention_dropout=0.0)
    gradients = []
    for keeps_closed_units in (False, True):
        model.sampler.eval().needs_gradient_at_zero = keeps_closed_units
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(total_loss(model, batch), list(model.parameters())))
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-3)


def test_gold_reaches_a_sampler_only_when_it_may_read_it(encoder, reviews):
    for sampler, expected in ((lr.GumbelBernoulli, (0, 0)), (lr.Pipeline, (1, 0)), (lr.GoldRationale, (1, 1))):
        model, batch = model_and_batch(encoder, reviews, sampler())
        assert tuple(model.train(mode).score_units(batch).gold is not None for mode in (True, False)) == expected


def test_supervised_examples_lose_the_objective_and_the_others_keep_it(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, gold_share=0.25, batch_size=48)
    model = lr.Rationalizer(data.task, encoder, objective=lr.KLPrior(), terms=[lr.Supervision()])
    batch = next(iter(data.train_dataloader()))
    losses = first_losses(model, batch)
    assert batch.has_gold.sum() == 12
    assert torch.equal(losses["supervision"] > 0, batch.has_gold)
    assert torch.equal(losses["sparsity"] > 0, ~batch.has_gold)


def test_each_part_has_its_own_rate_and_frozen_layers_have_none(encoder, reviews):
    rates = {"explainer_lr": 0.1, "predictor_lr": 0.4, "head_lr": 0.3, "embedding_lr": 0.8, "predictor_slowdown": 2}
    model, _ = model_and_batch(encoder, reviews, frozen_explainer_layers=1, **rates)
    rate_of = {
        weights: group["lr"] for group in model.configure_optimizers().param_groups for weights in group["params"]
    }

    def rates_in(module):
        return {rate_of.get(weights) for weights in module.parameters()}

    explainer, predictor = model.explainer.encoder.model, model.predictor.encoder.model
    assert rates_in(explainer.embeddings) == rates_in(explainer.encoder.layer[0]) == {None}
    assert rates_in(explainer.encoder.layer[1]) == {0.1}
    assert rates_in(predictor.encoder) == {0.2}
    assert rates_in(predictor.get_input_embeddings()) == {0.4}
    assert rates_in(model.explainer.head) == rates_in(model.predictor.head) == {0.3}


def test_a_linear_schedule_rises_and_falls_to_zero(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=1)
    model, seen = lr.Rationalizer(data.task, encoder, lr.FullText(), lr_schedule="linear", predictor_lr=1e-3), []
    model.on_before_optimizer_step = lambda optimizer: seen.append(optimizer.param_groups[0]["lr"])
    plain_trainer(limit_val_batches=0).fit(model, data)
    assert (seen[0], seen[24], seen[-1]) == pytest.approx((1e-3 / 2.4, 5e-4, 1e-3 / 48))


def test_sentence_weight_pulls_each_word_to_its_sentences_mean(encoder, reviews):
    model, batch = model_and_batch(encoder, reviews, unit="word", sentence_weight=0.75)
    pulled = model.eval().score_units(batch).logits
    model.explainer.sentence_weight = 0
    plain = model.score_units(batch).logits
    for row, example in enumerate(batch.examples):
        for start, end in example.sentences:
            words = plain[row, start:end]
            torch.testing.assert_close(pulled[row, start:end], 0.25 * words + 0.75 * words.mean())


def test_class_weights_scale_each_examples_loss(encoder, reviews):
    model, _ = model_and_batch(encoder, reviews, class_weights={"POS": 3})
    negative, positive = model.target.loss(torch.zeros(2, 2), torch.tensor([0, 1]))
    assert positive == pytest.approx(3 * negative)


def test_with_label_smoothing_the_loss_is_least_short_of_certainty(encoder, reviews):
    model, _ = model_and_batch(encoder, reviews, label_smoothing=0.3)
    logits = torch.tensor([[0.15, 0.85]]).log().requires_grad_()
    model.target.loss(logits, torch.tensor([1])).backward()
    assert logits.grad.abs().max() < 1e-6


def test_an_empty_selection_still_gives_a_prediction_and_scores(encoder, tmp_path):
    data = lr.BeerDataModule(write_beer(tmp_path), encoder=encoder, aspect="aroma")
    model = lr.Rationalizer(data.task, encoder, lr.SparseMAP(exact_budget=False), predictor_pooling="mean")
    torch.nn.init.constant_(model.explainer.head.bias, -100)
    (scores,) = plain_trainer().test(model, data, verbose=False)
    assert scores["test/selected"] == scores["test/token_f1"] == 0
    assert 0 < scores["test/mse"] < 1


@pytest.mark.parametrize(
    ("half", "bias", "warning"),
    [
        ("explainer", -30.0, "keeps almost nothing"),
        ("explainer", 30.0, "keeps almost everything"),
        ("explainer", 0.0, "the same score"),
        ("predictor", 0.0, "answers 'NEG' for 9 of the 9"),
    ],
)
def test_a_collapse_is_said_in_words(half, bias, warning, encoder, reviews, caplog):
    data = lr.MoviesDataModule(reviews, encoder=encoder)
    model = lr.Rationalizer(data.task, encoder, head_lr=0.0)
    torch.nn.init.zeros_(getattr(model, half).head.weight)
    torch.nn.init.constant_(getattr(model, half).head.bias, bias)
    with caplog.at_level(logging.WARNING):
        plain_trainer().fit(model, data)
    assert f"The {half} has collapsed" in caplog.text
    assert warning in caplog.text


def test_a_non_finite_loss_names_its_cause(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder)
    model = lr.Rationalizer(data.task, encoder, objective=lr.L0(float("inf")))
    with pytest.raises(TrainingError, match="step 0: NaN or infinity in the sparsity loss"):
        plain_trainer().fit(model, data)
