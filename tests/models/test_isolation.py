"""The predictor reads the selected pieces and nothing else, in every encoder family."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModel

import lightning_rationales as lr
from lightning_rationales.backbones.gated_attention import Visibility, gated_attention
from lightning_rationales.data.batching import collate
from lightning_rationales.records import PADDING
from tests.corpora import write_reviews
from tests.encoders import FAMILIES
from tests.support import SAMPLERS

BASE_SIZE = ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"]
ENCODERS = [*FAMILIES, pytest.param("google/bert_uncased_L-2_H-128_A-2", marks=pytest.mark.real)]
ENCODERS += [pytest.param(name, marks=[pytest.mark.real, pytest.mark.slow]) for name in BASE_SIZE]


@pytest.fixture(scope="module")
def long_reviews(tmp_path_factory):
    return write_reviews(tmp_path_factory.mktemp("long"), (2, 2, 2), before=(12, 20), after=(12, 16))


@pytest.fixture(scope="module", params=ENCODERS)
def family(request, encoder_of, long_reviews):
    """A model, and a padded batch of inputs longer than ModernBERT's local window."""
    name = encoder_of(request.param) if request.param in FAMILIES else request.param
    data = lr.MoviesDataModule(long_reviews, encoder=name, window="head")
    batch = next(iter(data.test_dataloader()))
    assert 128 < (batch.unit != PADDING).sum(1).min() < batch.pieces.shape[1]
    torch.manual_seed(0)
    model = lr.Rationalizer(data.task, name, lr.GumbelBernoulli(straight_through=True), shared_encoder=True)
    return model.eval().requires_grad_(False), batch


def some_units(batch):
    return (torch.rand(batch.unit_sizes.shape) < 0.4).float() * (batch.unit_sizes > 0)


def unselected_pieces(batch, mask):
    return (batch.unit >= 0) & (mask.gather(1, batch.unit.clamp(min=0)) == 0)


@pytest.mark.parametrize("gates", ["hard", "soft", "needing a gradient"])
def test_unselected_pieces_have_no_effect(family, gates):
    model, batch = family
    mask = (some_units(batch) * (0.6 if gates == "soft" else 1)).requires_grad_(gates == "needing a gradient")
    hidden, others = unselected_pieces(batch, mask), torch.randint_like(batch.pieces, 4, 60)

    def output(changed):
        return model.predict_from(replace(batch, pieces=torch.where(changed, others, batch.pieces)), mask)

    original = model.predict_from(batch, mask)
    assert torch.equal(output(hidden), original)
    assert not torch.equal(output(~hidden & (batch.unit >= 0)), original)


def test_dropping_pieces_equals_masking_them_in_the_stock_encoder(family):
    model, batch = family
    mask, stock = some_units(batch), AutoModel.from_pretrained(model.settings.encoder, dtype=torch.float32).eval()
    visible = (batch.unit != PADDING) & ~unselected_pieces(batch, mask)
    segments = {"token_type_ids": batch.segments} if stock.config.model_type == "bert" else {}
    with torch.no_grad():
        expected = model.predictor.head(stock(batch.pieces, attention_mask=visible, **segments).last_hidden_state[:, 0])
    for needs_gradient in (False, True):
        output = model.predict_from(batch, mask.requires_grad_(needs_gradient))
        torch.testing.assert_close(output, expected, atol=1e-4, rtol=0)


def test_unselected_units_get_a_gradient_under_straight_through(family):
    model, batch = family
    mask = some_units(batch).requires_grad_()
    model.target.loss(model.predict_from(batch, mask), batch.targets).sum().backward()
    assert mask.grad[(mask == 0) & (batch.unit_sizes > 0)].all()


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_the_gradient_at_every_gate_is_the_true_one(name, pooling, encoder_of, long_reviews):
    data = lr.MoviesDataModule(long_reviews, encoder=encoder_of(name), window="head")
    sampler = lr.GumbelBernoulli(straight_through=True)
    model = lr.Rationalizer(data.task, data.encoder, sampler, predictor_pooling=pooling).double().eval()
    batch = next(iter(data.test_dataloader()))
    mask = some_units(batch).double().requires_grad_()
    direction = torch.rand_like(mask) * (batch.unit_sizes > 0)
    (gradient,) = torch.autograd.grad(model.predict_from(batch, mask).sum(), mask)
    moved = model.predict_from(batch, mask + 1e-4 * direction) - model.predict_from(batch, mask)
    assert (gradient * direction).sum().item() == pytest.approx(moved.sum().item() / 1e-4, rel=0.02)


@pytest.mark.parametrize("has_zero_gates", [False, True])
def test_attention_is_proportional_to_the_gate(has_zero_gates):
    query, key, value = torch.randn(3, 1, 2, 5, 4)
    gates = torch.rand(1, 5)
    visibility = Visibility(gates > 0, torch.arange(5)[None], gates, has_zero_gates)
    weights = (query @ key.mT / 2).exp() * gates
    output, _ = gated_attention(None, query, key, value, None, visibility=visibility)
    torch.testing.assert_close(output.transpose(1, 2), weights / weights.sum(-1, keepdim=True) @ value)


@pytest.mark.parametrize("name", FAMILIES)
def test_closed_gaps_leave_only_the_selected_words(name, encoder_of, long_reviews):
    data = lr.MoviesDataModule(long_reviews, encoder=encoder_of(name), window="head")
    batch = collate([data.split("train")[0], data.split("test")[0]], data.task.labels, [0, 1])
    assert batch.gold[0].nonzero() != batch.gold[1].nonzero()  # the same sentence, at another place
    for close_gaps in (True, False):
        model = lr.Rationalizer(data.task, data.encoder, close_gaps=close_gaps).eval()
        first, second = model.predict_from(batch, batch.gold.float())
        assert torch.allclose(first, second, atol=1e-6) == close_gaps


@pytest.mark.parametrize("window", ["head", "whole"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_padding_and_batch_mates_change_no_result(name, window, encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, window=window, max_length=24 if window == "whole" else 512)
    model = lr.Rationalizer(data.task, encoder, SAMPLERS[name](), sparsity=0.6, position_bias=True).eval()
    rows = [data.split("test")[index] for index in range(6)]
    with torch.no_grad():
        together = model.predict(collate(rows, data.task.labels, range(6)))
        for row, batched in zip(rows, together, strict=True):
            (alone,) = model.predict(collate([row], data.task.labels, [0]))
            assert alone.spans_in(row.example) == batched.spans_in(row.example)
            assert alone.scores == pytest.approx(batched.scores, abs=1e-5)
