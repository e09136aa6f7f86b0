"""The rules of a sampler."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lightning_rationales.network.attributes import announce_progress
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler
from lightning_rationales.testing.bench import (
    FEATURE_SIZE,
    HALF_TYPES,
    LENGTHS,
    expect,
    restored,
    rule,
    same,
    seeded,
    set_up_copy,
    unit_scores,
)


def check_sampler(sampler: MaskSampler) -> None:
    """Check shapes, ranges, padding, gradients, decoding, half precision and a state round trip."""
    with rule(sampler, "setup"):
        expect(isinstance(sampler, MaskSampler), "pass an instance of a MaskSampler subclass.")
    sampler = set_up_copy(sampler, lambda fresh: fresh.setup(FEATURE_SIZE)).train()
    rules = {
        "shapes": _sampler_shapes,
        "ranges": _sampler_ranges,
        "padding": _sampler_padding,
        "gradients": _sampler_gradients,
        "deterministic hard decoding": _sampler_decoding,
        "half precision": _sampler_half_precision,
        "state round trip": _sampler_round_trip,
    }
    for name, check in rules.items():
        with rule(sampler, name):
            check(sampler)


def _sample(sampler: MaskSampler, **options: Any) -> tuple[UnitScores, Selection]:
    scores = unit_scores(gold=sampler.reads_gold != "never", **options).repeat(sampler.num_samples)
    return scores, sampler.train().sample(scores)


def _decode(sampler: MaskSampler, **options: Any) -> tuple[UnitScores, Selection]:
    scores = unit_scores(gold=sampler.reads_gold == "always", **options)
    return scores, sampler.eval().decode(scores)


def _both(sampler: MaskSampler, **options: Any) -> Iterator[tuple[str, UnitScores, Selection]]:
    yield "sample", *_sample(sampler, **options)
    yield "decode", *_decode(sampler, **options)


def _training_loss(sampler: MaskSampler, selection: Selection) -> Tensor:
    cost = (selection.mask.float() * torch.randn(selection.mask.shape)).sum(-1)
    return (cost + sampler.train().surrogate_loss(selection, cost.detach())).sum()


def _sampler_shapes(sampler: MaskSampler) -> None:
    for method, scores, selection in _both(sampler):
        expect(isinstance(selection, Selection), f"{method} must return a Selection.")
        for name in ("mask", "probs"):
            tensor, shape = getattr(selection, name), list(scores.logits.shape)
            expect(list(tensor.shape) == shape, f"{method}'s {name} has the shape {list(tensor.shape)}, not {shape}.")
            expect(tensor.is_floating_point(), f"{method}'s {name} must be a float tensor, not {tensor.dtype}.")
    scores, selection = _sample(sampler)
    cost = torch.ones(len(scores.logits))
    expect(selection.log_prob is None or selection.log_prob.shape == cost.shape, "log_prob must be [batch].")
    expect(sampler.surrogate_loss(selection, cost).shape == cost.shape, "surrogate_loss must return [batch].")


def _sampler_ranges(sampler: MaskSampler) -> None:
    for scale in (1.0, 50.0):
        for method, _, selection in _both(sampler, scale=scale):
            for name in ("mask", "probs"):
                tensor = getattr(selection, name)
                expect(
                    ((tensor >= 0) & (tensor <= 1)).all(),
                    f"{method}'s {name} leaves 0..1, at logits of size {scale:g}.",
                )


def _sampler_padding(sampler: MaskSampler) -> None:
    for method, scores, selection in _both(sampler, padding=9.0):
        expect(not selection.mask[~scores.valid].any(), f"{method}'s mask is not 0 where scores.valid is False.")
    for method, draw in (("sample", _sample), ("decode", _decode)):
        torch.manual_seed(0)
        scores, high = draw(copy.deepcopy(sampler), padding=9.0)
        torch.manual_seed(0)
        _, low = draw(copy.deepcopy(sampler), padding=-9.0)
        expect(
            same(high.mask, low.mask) and same(high.probs[scores.valid], low.probs[scores.valid]),
            f"the logits or features of padding change what {method} returns for real units.",
        )


def _sampler_gradients(sampler: MaskSampler) -> None:
    if not sampler.needs_explainer:
        return
    reached, unused = False, {name for name, weights in sampler.named_parameters() if weights.requires_grad}
    for seed, scale in ((0, 1.0), (1, 0.3), (2, 1.0), (3, 50.0)):
        scores = unit_scores(seed, gold=sampler.reads_gold != "never", scale=scale)
        loss = _training_loss(sampler, sampler.train().sample(scores.repeat(sampler.num_samples)))
        expect(loss.requires_grad, "no gradient reaches the explainer, through the mask or through surrogate_loss.")
        loss.backward()
        found = [tensor.grad for tensor in (scores.logits, scores.features) if tensor.grad is not None]
        own = {name: weights.grad for name, weights in sampler.named_parameters() if weights.grad is not None}
        expect(
            all(g.isfinite().all() for g in (*found, *own.values())),
            f"a gradient is not finite, at logits of size {scale:g}.",
        )
        expect(not any(g[~scores.valid].any() for g in found), "padding receives a gradient.")
        reached |= any(gradient.any() for gradient in found)
        unused -= own.keys()
    expect(reached, "the gradient that reaches the explainer is always zero.")
    expect(not unused, f"the parameters {sorted(unused)} get no gradient, which DDP refuses.")
    if not sampler.needs_gradient_at_zero:
        scores, selection = _sample(sampler)
        closed = (selection.mask * (selection.mask == 0) * torch.randn(selection.mask.shape)).sum()
        if closed.requires_grad:
            (gradient,) = torch.autograd.grad(closed, scores.logits, materialize_grads=True)
            expect(gradient.abs().max() < 1e-6, "gates of 0 pass a gradient, but needs_gradient_at_zero is False.")


def _sampler_decoding(sampler: MaskSampler) -> None:
    scores, selection = seeded(lambda: _decode(sampler), 1)
    expect(((selection.mask == 0) | (selection.mask == 1)).all(), "decode's mask holds values other than 0 and 1.")
    _, again = seeded(lambda: _decode(sampler), 2)
    expect(same(selection.mask, again.mask) and same(selection.probs, again.probs), "decode is random.")
    for row, length in enumerate(LENGTHS):
        alone = sampler.decode(scores.row(row))
        expect(
            same(alone.mask[0], selection.mask[row, :length]) and same(alone.probs[0], selection.probs[row, :length]),
            "decode gives an example another result alone than in a padded batch.",
        )


def _sampler_half_precision(sampler: MaskSampler) -> None:
    for dtype in HALF_TYPES:
        for scale in (1.0, 20.0):
            with torch.autocast("cpu", dtype):
                for method, scores, selection in _both(sampler, dtype=dtype, scale=scale):
                    values = [selection.mask, selection.probs]
                    if method == "sample" and (loss := _training_loss(sampler, selection)).requires_grad:
                        values += torch.autograd.grad(loss, scores.logits, materialize_grads=True)
                    expect(
                        all(v.isfinite().all() for v in values), f"{method} or its gradient is not finite in {dtype}."
                    )


def _sampler_round_trip(sampler: MaskSampler) -> None:
    announce_progress(sampler, step=100, epoch=2)
    twin = restored(sampler, lambda fresh: fresh.setup(FEATURE_SIZE))

    def behaviour(part: MaskSampler) -> list[Tensor]:
        torch.manual_seed(0)
        sampled = _sample(part)[1]
        return [sampled.mask, _training_loss(part, sampled), _decode(part)[1].mask]

    expect(
        all(map(same, behaviour(sampler), behaviour(twin))),
        "saved and loaded, it behaves differently. Keep state in parameters, buffers or attributes of plain data.",
    )
