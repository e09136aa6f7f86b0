"""The rules of a sampler and of a sparsity objective, which are tried on made-up scores."""

import copy
import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.masks import budget_for
from lightning_rationales.network import attributes
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler
from lightning_rationales.testing.rules import expect, rule, same

_LENGTHS = (12, 7, 1, 9, 2)
_FEATURE_SIZE = 6
_SPARSITY = 0.3
_HALF_TYPES = (torch.float16, torch.bfloat16)


def check_sampler(sampler: MaskSampler) -> None:
    """Check shapes, ranges, padding, gradients, decoding, half precision and a state round trip."""
    rules = {
        "shapes": _sampler_shapes,
        "ranges": _sampler_ranges,
        "padding": _sampler_padding,
        "gradients": _sampler_gradients,
        "deterministic hard decoding": _sampler_decoding,
        "half precision": _sampler_half_precision,
    }
    _check(sampler, MaskSampler, rules, _sampler_behaviour)


def check_objective(objective: SparsityObjective) -> None:
    """Check shapes, ranges, padding, gradients, half precision and a state round trip."""
    rules = {
        "shapes": _objective_shapes,
        "ranges": _objective_ranges,
        "padding": _objective_padding,
        "gradients": _objective_gradients,
        "half precision": _objective_half_precision,
    }
    _check(objective, SparsityObjective, rules, lambda part: [_penalty(part, _scores())])


def _check(part: Any, kind: type, rules: dict[str, Any], behaviour: Callable[[Any], Sequence[Tensor]]) -> None:
    """On a copy, as a model would hold it. Its `behaviour` must be the same once it is saved and loaded."""
    with rule(part, "setup"):
        expect(isinstance(part, kind), f"pass an instance of a {kind.__name__} subclass.")
    with rule(part, "saving"):
        attributes.require_rebuildable(part)
    with rule(part, "setup"):
        part = _set_up(copy.deepcopy(part)).eval()
    with rule(part, "saving"):
        attributes.require_resumable(part)
    for name, check in rules.items():
        with rule(part, name):
            check(part)
    with rule(part, "state round trip"):
        attributes.announce_progress(part, step=100, epoch=2)
        twin = _restored(part)
        expect(
            all(map(same, _seeded(behaviour, part), _seeded(behaviour, twin))),
            "saved and loaded, it behaves differently. Keep state in parameters, buffers or attributes of plain data.",
        )


def _set_up(part: Any) -> Any:
    if isinstance(part, MaskSampler):
        part.setup(_FEATURE_SIZE)
    attributes.note_as_built(part)
    return part


def _restored(part: Any) -> Any:
    """The part after the trip that a checkpoint takes it on."""
    twin = _set_up(type(part)(**parts.arguments_of(part)))
    attributes.restore_state(twin, json.loads(json.dumps(attributes.state_of(part))))
    torch.save(part.state_dict(), stored := io.BytesIO())
    twin.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    return twin.train(part.training)


def _seeded(call: Callable[..., Any], part: Any, seed: int = 0, **options: Any) -> Any:
    torch.manual_seed(seed)
    return call(part, **options)


def _is_finite(values: Tensor, scores: UnitScores) -> bool:
    """With its gradient in the logits, if it has one."""
    gradients = torch.autograd.grad(values.sum(), scores.logits, materialize_grads=True) if values.requires_grad else ()
    return all(tensor.isfinite().all() for tensor in (values, *gradients))


def _scores(
    seed: int = 0, *, gold: bool = False, padding: float = 0.0, scale: float = 1.0, dtype: torch.dtype = torch.float32
) -> UnitScores:
    generator, lengths = torch.Generator().manual_seed(seed), torch.tensor(_LENGTHS)
    valid = torch.arange(max(_LENGTHS)) < lengths[:, None]
    logits = (scale * torch.randn(valid.shape, generator=generator)).masked_fill(~valid, padding)
    features = torch.randn(*valid.shape, _FEATURE_SIZE, generator=generator).masked_fill(~valid[..., None], padding)
    marked = (torch.rand(valid.shape, generator=generator) < 0.5) & valid
    return UnitScores(
        logits.to(dtype).requires_grad_(),
        valid,
        features.to(dtype).requires_grad_(),
        torch.full(lengths.shape, _SPARSITY),
        budget_for(_SPARSITY, lengths),
        torch.arange(len(lengths)) + 100 * seed,
        *((marked, marked.any(-1)) if gold else ()),
    )


# A sampler


def _sample(sampler: MaskSampler, **options: Any) -> tuple[UnitScores, Selection]:
    scores = _scores(gold=sampler.reads_gold != "never", **options).repeat(sampler.num_samples)
    return scores, sampler.train().sample(scores)


def _decode(sampler: MaskSampler, **options: Any) -> tuple[UnitScores, Selection]:
    scores = _scores(gold=sampler.reads_gold == "always", **options)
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
            for name, values in {"mask": selection.mask, "probs": selection.probs}.items():
                is_within = (values >= 0) & (values <= 1)
                expect(is_within.all(), f"{method}'s {name} leaves 0..1, at logits of size {scale:g}.")


def _sampler_padding(sampler: MaskSampler) -> None:
    for method, scores, selection in _both(sampler, padding=9.0):
        expect(not selection.mask[~scores.valid].any(), f"{method}'s mask is not 0 where scores.valid is False.")
    for method, draw in (("sample", _sample), ("decode", _decode)):
        scores, high = _seeded(draw, copy.deepcopy(sampler), padding=9.0)
        _, low = _seeded(draw, copy.deepcopy(sampler), padding=-9.0)
        expect(
            same(high.mask, low.mask) and same(high.probs[scores.valid], low.probs[scores.valid]),
            f"the logits or features of padding change what {method} returns for real units.",
        )


def _sampler_gradients(sampler: MaskSampler) -> None:
    if not sampler.needs_explainer:
        return
    reached, unused = False, {name for name, weights in sampler.named_parameters() if weights.requires_grad}
    for seed, scale in ((0, 1.0), (1, 0.3), (2, 1.0), (3, 50.0)):
        scores = _scores(seed, gold=sampler.reads_gold != "never", scale=scale)
        loss = _training_loss(sampler, sampler.train().sample(scores.repeat(sampler.num_samples)))
        expect(loss.requires_grad, "no gradient reaches the explainer, through the mask or through surrogate_loss.")
        loss.backward()
        found = [tensor.grad for tensor in (scores.logits, scores.features) if tensor.grad is not None]
        own = {name: weights.grad for name, weights in sampler.named_parameters() if weights.grad is not None}
        for gradient in (*found, *own.values()):
            expect(gradient.isfinite().all(), f"a gradient is not finite, at logits of size {scale:g}.")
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
    scores, selection = _seeded(_decode, sampler, seed=1)
    expect(((selection.mask == 0) | (selection.mask == 1)).all(), "decode's mask holds values other than 0 and 1.")
    _, again = _seeded(_decode, sampler, seed=2)
    expect(same(selection.mask, again.mask) and same(selection.probs, again.probs), "decode is random.")
    for row, length in enumerate(_LENGTHS):
        alone = sampler.decode(scores.row(row))
        expect(
            same(alone.mask[0], selection.mask[row, :length]) and same(alone.probs[0], selection.probs[row, :length]),
            "decode gives an example another result alone than in a padded batch.",
        )


def _sampler_half_precision(sampler: MaskSampler) -> None:
    for dtype, scale in product(_HALF_TYPES, (1.0, 20.0)):
        with torch.autocast("cpu", dtype):
            for method, scores, selection in _both(sampler, dtype=dtype, scale=scale):
                is_finite = bool(selection.mask.isfinite().all() and selection.probs.isfinite().all())
                if method == "sample":
                    is_finite = is_finite and _is_finite(_training_loss(sampler, selection), scores)
                expect(is_finite, f"{method} or its gradient is not finite in {dtype}.")


def _sampler_behaviour(sampler: MaskSampler) -> list[Tensor]:
    _, sampled = _sample(sampler)
    return [sampled.mask, _training_loss(sampler, sampled), _decode(sampler)[1].mask]


# An objective


def _penalty(objective: SparsityObjective, scores: UnitScores, hard: bool = False) -> Tensor:
    """Under soft gates or, as SparseMAP gives them, under gates of exactly 0 and 1 that have a gradient."""
    probs = torch.sigmoid(scores.logits)
    if hard:
        probs = probs.detach().round() + (probs - probs.detach())
    return objective(Selection(probs * scores.valid, probs * scores.valid), scores)


def _objective_shapes(objective: SparsityObjective) -> None:
    shape = list(_penalty(objective, _scores()).shape)
    expect(shape == [len(_LENGTHS)], f"it must return one value for each example, [{len(_LENGTHS)}], not {shape}.")


def _objective_ranges(objective: SparsityObjective) -> None:
    for hard, when in ((False, ""), (True, " when probabilities are exactly 0 or 1")):
        scores = _scores()
        expect(_is_finite(_penalty(objective, scores, hard), scores), f"it or its gradient is not finite{when}.")


def _objective_padding(objective: SparsityObjective) -> None:
    scores = _scores(padding=9.0)
    alone = torch.cat([_penalty(objective, scores.row(row)) for row in range(len(_LENGTHS))])
    expect(same(_penalty(objective, scores), alone), "padding or batch mates change an example's penalty.")


def _objective_gradients(objective: SparsityObjective) -> None:
    reached = False
    for shift in (2.0, 2.0, -2.0):  # twice above the target, for a multiplier that starts at 0
        scores = _scores()
        penalty = _penalty(objective.train(), replace(scores, logits=scores.logits + shift))
        expect(penalty.requires_grad, "no gradient reaches the explainer.")
        (gradient,) = torch.autograd.grad(penalty.sum(), scores.logits, materialize_grads=True)
        reached |= bool(gradient.any())
    expect(reached, "the gradient that reaches the explainer is always zero.")


def _objective_half_precision(objective: SparsityObjective) -> None:
    for dtype in _HALF_TYPES:
        scores = _scores(dtype=dtype, scale=20.0)
        with torch.autocast("cpu", dtype):
            expect(_is_finite(_penalty(objective, scores), scores), f"it or its gradient is not finite in {dtype}.")
