"""The defining property of each method that the field compares with."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from scipy.spatial.distance import jensenshannon
from sklearn.feature_extraction.text import CountVectorizer

import lightning_rationales as lr
from lightning_rationales.runs.setup import parse
from lightning_rationales.testing.models import Bench
from lightning_rationales.training.step import phase_losses
from tests.parts.test_methods import NO_DROPOUT, model_of, players_changed_by_each_update
from tests.support import plain_trainer, unit_scores


@pytest.fixture(scope="module")
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, batch_size=8)


@pytest.fixture
def batch(data):
    return next(iter(data.test_dataloader()))


def losses_of(model, batch, phase=-1, epoch=9):
    model.method.on_progress(0, epoch)
    return phase_losses(model, batch, model.method.phases(model)[phase])


def reaches(loss, player):
    gradients = torch.autograd.grad(loss.sum(), list(player.parameters()), retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


def rates_at_each_update(model, data, players, **settings):
    def look(optimizer):
        rate_of = {weights: group["lr"] for group in optimizer.param_groups for weights in group["params"]}
        seen.append([rate for player in players for rate in {rate_of[weights] for weights in player.parameters()}])

    seen = []
    model.on_before_optimizer_step = look
    plain_trainer(limit_val_batches=0, **settings).fit(model, data)
    return seen


def test_omega_on_a_mask_worked_by_hand():
    scores = unit_scores(torch.zeros(2, 5), [5, 3], sparsity=0.4)
    mask = torch.tensor([[1.0, 1, 1, 0, 1], [0, 0, 0, 0, 0]], requires_grad=True)
    selection = lr.Selection(mask, torch.zeros(2, 5))
    assert lr.SparsityContinuity(10, 3)(selection, scores).tolist() == pytest.approx([4 + 3 * 2 / 4, 4])
    assert lr.SparsityContinuity(10, 3, pooled=True)(selection, scores).tolist() == pytest.approx([1 + 3 * 2 / 6] * 2)


def test_the_straight_through_overlay_is_a_hard_two_class_gumbel_softmax():
    torch.manual_seed(0)
    sampler = parse("fit", ["-c", "demo", "-c", "straight_through"]).parts["sampler"]
    logits = torch.tensor([-1.5, 0.0, 2.0], requires_grad=True)
    rows = logits.expand(20000, 3)
    ours = sampler.sample(unit_scores(rows)).mask
    stock = torch.nn.functional.gumbel_softmax(torch.stack([0 * rows, rows], dim=-1), hard=True)[..., 1]
    assert set(ours.unique().tolist()) == {0, 1}
    torch.testing.assert_close(ours.mean(0), stock.mean(0), atol=0.015, rtol=0)
    slopes = [torch.autograd.grad(mask.mean(0).sum(), logits)[0] for mask in (ours, stock)]
    torch.testing.assert_close(*slopes, atol=0.005, rtol=0)


def test_jensen_shannon_is_scipys():
    one, other = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    expected = jensenshannon(one.softmax(-1), other.softmax(-1), axis=1) ** 2
    assert lr.Target().jensen_shannon(one, other).tolist() == pytest.approx(expected, abs=1e-6)


def test_frs_encoder_is_one_object_that_the_optimiser_lists_once(tiny):
    model = parse("fit", [*tiny, "-c", "fr"]).model()
    assert model.explainer.encoder is model.predictor.encoder
    listed = [id(weights) for group in model.configure_optimizers().param_groups for weights in group["params"]]
    assert sorted(listed) == sorted(map(id, model.parameters()))


@pytest.mark.parametrize(
    ("shares", "accumulate", "factors"),
    [([0.2, 0.2], 1, [0.2, 0.2]), ([0.0, 1.0], 1, [0.05, 1]), ([0.3] * 2, 2, [0.3])],
)
def test_drs_predictor_learns_at_the_kept_share_of_the_rate(shares, accumulate, factors, data):
    model, given = model_of(lr.DR(), data), iter(shares)
    model.sampler.sample = lambda scores: lr.Selection(next(given) * scores.valid, scores.logits.sigmoid())
    players = [model.explainer, model.predictor]
    seen = rates_at_each_update(model, data, players, limit_train_batches=2, accumulate_grad_batches=accumulate)
    assert np.array(seen) == pytest.approx(np.array([[0.01, 0.01 * factor] for factor in factors]))


def test_mgrs_rates_are_one_two_three_and_a_third_in_one_update(data):
    model = model_of(lr.MGR(), data, predictor_lr=0.03)
    players = [model.explainer, *model.method.others, model.predictor.encoder, model.predictor.head]
    seen = rates_at_each_update(model, data, players, limit_train_batches=2)
    assert np.array(seen) == pytest.approx(np.array([[0.01, 0.02, 0.03, 0.03 / 3, 0.01 / 3]] * 2))


def test_each_of_mgrs_terms_reaches_its_own_explainer_and_the_predictor(data, batch):
    model = model_of(lr.MGR(), data)
    explainers = [model.explainer, *model.method.others]
    for number in range(3):
        term = sum(losses_of(model, batch, number)[0].values())
        assert [reaches(term, explainer) for explainer in explainers] == [other == number for other in range(3)]
        assert reaches(term, model.predictor)


def test_mrd_never_learns_from_the_selections_reading_and_seeks_a_large_divergence(data, batch):
    model = model_of(lr.MRD(), data, **NO_DROPOUT)
    for phase in (0, 1):
        losses, step = losses_of(model, batch, phase)
        assert torch.autograd.grad(sum(losses.values()).sum(), step.output, allow_unused=True) == (None,)
    full, rest = (step.predict(mask).softmax(-1) for mask in (batch.valid, batch.valid * (1 - step.selection.mask)))
    torch.testing.assert_close(losses["discrepancy"], -(full * (full / rest).log()).sum(-1), atol=1e-6, rtol=1e-3)
    assert losses["discrepancy"].sum() < 0


def test_under_bert_mcd_the_teacher_stands_still_and_the_predictor_never_reads_the_full_text(data):
    model, masks = model_of(lr.BertMCD(teacher_epochs=1), data), []
    model.method.preliminary_epochs = model.method.teacher_epochs = 0
    model.predictor.register_forward_pre_hook(lambda _, given: masks.append(given[1][given[0].valid]))
    players = {"S": model.explainer, "P": model.predictor, "T": model.method.teacher}
    assert players_changed_by_each_update(model, data, players) == [{"P"}, {"S"}] * 2
    assert masks
    assert all(mask.mean() < 0.9 for mask in masks)


def test_dars_teacher_alone_moves_only_the_explainer(data):
    model = model_of(lr.DAR(teacher_epochs=1), data)
    model.method.preliminary_epochs = model.method.teacher_epochs = 0
    model.objective, both = None, model.method.losses
    model.method.losses = lambda step: {"alignment": both(step)["alignment"]}
    players = {"S": model.explainer, "P": model.predictor, "T": model.method.teacher}
    assert players_changed_by_each_update(model, data, players) == [{"S"}] * 2


def test_the_teacher_is_frozen_at_its_best_epoch_without_dropout(data, batch):
    model, teachers = model_of(lr.DAR(teacher_epochs=2), data), []

    def spoil_the_second(trainer, *_):
        if trainer.current_epoch == 1:
            model.method.teacher.head.bias.data += torch.tensor([50.0, 0.0])

    keep = LambdaCallback(
        on_train_epoch_start=spoil_the_second,
        on_train_epoch_end=lambda *_: teachers.append(copy.deepcopy(model.method.teacher).eval()),
    )
    plain_trainer(max_epochs=3, limit_train_batches=2, callbacks=[keep]).fit(model, data)
    _, step = losses_of(model.train(), batch)
    torch.testing.assert_close(model.method.teachers_output(step, batch.valid), step.predict(batch.valid, teachers[0]))


def test_grats_guider_learns_alone_first_and_then_before_the_others(data):
    model = model_of(lr.GRAT(guider_epochs=1), data)
    players = {"S": model.explainer, "P": model.predictor, "G": model.method.guider}
    assert players_changed_by_each_update(model, data, players, max_epochs=2) == [{"G"}] * 2 + [{"G"}, {"S", "P"}] * 2
    assert model.method.steps_alone == 2


def test_grats_guidance_gives_way_to_matching_and_never_reaches_the_guider(data, batch):
    model = model_of(lr.GRAT(guider_epochs=1, decay=0.1), data, **NO_DROPOUT)
    model.method.on_progress(6, 0)
    found = []
    for step in (7, 11, 20):
        torch.manual_seed(0)
        model.method.on_progress(step, 1)
        losses, _ = phase_losses(model, batch, model.method.phases(model)[1])
        assert not reaches(sum(losses.values()), model.method.guider)
        found.append([losses["guide"].sum().item(), losses["match"].sum().item()])
    (guide, _), _, (_, match) = found
    assert min(guide, match) > 0
    assert np.array(found) == pytest.approx(np.array([[guide, 0], [0.6 * guide, 0.4 * match], [0, match]]), rel=1e-4)


@pytest.mark.parametrize("method", [lr.A2R, lr.NoiseInjection])
def test_only_the_soft_heads_loss_reaches_the_explainer(method, data, batch):
    model = model_of(method(), data)
    losses, step = losses_of(model, batch)
    assert reaches(losses["soft"], model.explainer.head)
    assert not reaches(losses["task"], model.explainer)
    assert reaches(losses["soft"], model.predictor) == (method is lr.A2R)
    assert torch.equal(step.selection.mask.sum(-1).long(), step.scores.budget)


def test_noise_spares_the_top_tfidf_piece_the_query_and_evaluation(data, batch):
    model = model_of(lr.NoiseInjection(noise=0.3), data, **NO_DROPOUT)
    batches = list(data.train_dataloader())
    model.method.before_training(model, lambda *_: iter(batches))
    documents = [row[unit >= 0].tolist() for b in batches for row, unit in zip(b.pieces, b.unit, strict=True)]
    counter = CountVectorizer(analyzer=list, vocabulary=range(len(model.method.replacer.idf)))
    frequencies = (counter.transform(documents).toarray() > 0).sum(0)
    idf = np.log((1 + len(documents)) / frequencies.clip(min=1))

    changed = torch.stack([model.method.replacer(batch, 0.3).pieces != batch.pieces for _ in range(100)])
    assert not changed[:, batch.unit < 0].any()
    assert 0.25 < changed[:, batch.unit >= 0].float().mean() < 0.31
    for row, unit, ever in zip(batch.pieces, batch.unit, changed.any(0), strict=True):
        top = (counter.transform([row[unit >= 0].tolist()]).toarray()[0] * idf).argmax()
        assert not ever[(row == top) & (unit >= 0)].any()

    assert not torch.equal(losses_of(model, batch)[1].output, model(batch)[2])
    assert torch.equal(losses_of(model.eval(), batch)[1].output, model(batch)[2])


@torch.no_grad()
def test_deleting_a_losing_sentence_leaves_best_sentences_output_unchanged(tiny):
    setup = parse("fit", [*tiny, "-c", "best_sentence"])
    model, on = setup.model().eval(), Bench(None, setup.data())
    batch = next(iter(setup.data().test_dataloader()))
    _, selection, output = model(batch)
    alone = [model.predict_from(batch, batch.valid * (torch.arange(batch.valid.shape[1]) == j)) for j in range(40)]
    confidence = torch.stack(alone).amax(-1).T.masked_fill(torch.arange(40) >= batch.valid.sum(1, keepdim=True), -9)
    torch.testing.assert_close(output.amax(-1), confidence.amax(1))
    assert (selection.mask.sum(1) == 1).all()
    for example, mask, expected in zip(batch.examples, selection.mask, output, strict=True):
        sentences = [example.text[slice(*example.characters(span))] for span in example.sentences]
        del sentences[int(mask.argmin())]
        shorter = lr.Example(example.id, *lr.segment("\n".join(sentences)), example.query, example.label)
        torch.testing.assert_close(model(on.batch_of([shorter]))[2][0], expected)


@pytest.mark.parametrize("queries_vary", [False, True])
def test_best_sentences_loss_weighs_each_reading_by_its_confidence(queries_vary, data, batch):
    task = replace(data.task, has_queries=queries_vary, default_query=None if queries_vary else "")
    model = lr.Rationalizer(task, data.encoder, method=lr.BestSentence(0.2, 0.5), **NO_DROPOUT)
    losses, _ = losses_of(model, batch)
    for row in (0, len(batch) - 1):
        places = torch.arange(batch.valid.shape[1])
        candidates = range(-1 if queries_vary else 0, int(batch.valid[row].sum()))
        z = torch.stack([model.predict_from(batch, batch.valid * (places == j))[row] for j in candidates])
        expected = ((z.amax(-1) / 0.2).softmax(0) * -(z / 0.5).log_softmax(-1)[:, batch.targets[row]]).sum()
        torch.testing.assert_close(losses["task"][row], expected)


def test_best_sentence_refuses_numbers(data):
    with pytest.raises(lr.InputError, match="confidence in one class"):
        lr.Rationalizer(replace(data.task, labels=(), constant=0.5), data.encoder, method=lr.BestSentence())
