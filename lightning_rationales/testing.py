"""Checks that every sampler and objective must pass, built in or your own.

    from lightning_rationales.testing import check_sampler

    def test_my_sampler():
        check_sampler(MySampler())

Each works on a copy of the part, and raises an `AssertionError` that names the broken rule.
"""

import copy
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.masks import budget_for
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler

__all__ = ["check_objective", "check_sampler"]

_LENGTHS = (12, 7, 1, 9, 2)
_FEATURE_SIZE = 6
_SPARSITY = 0.3
_HALF_TYPES = (torch.float16, torch.bfloat16)


class _BrokenRuleError(AssertionError):
    pass


@contextmanager
def _rule(part: nn.Module, name: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, _BrokenRuleError) else f"it raised {type(error).__name__}: {error}"
            raise AssertionError(f"{type(part).__name__} breaks the rule '{name}': {cause}") from error


def _expect(condition: Any, complaint: str) -> None:
    if not condition:
        raise _BrokenRuleError(complaint)


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one.float(), other.float(), atol=1e-5)


def _seeded(call: Callable[[], Any], seed: int = 0) -> Any:
    torch.manual_seed(seed)
    return call()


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


def _restored(part: nn.Module, prepare: Callable[[Any], None]) -> Any:
    """The part after the trip that a checkpoint takes it on."""
    description = parts.describe(part)
    twin = type(part)(**description["init_args"])
    prepare(twin)
    torch.save(part.state_dict(), stored := io.BytesIO())
    twin.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    return twin.train(part.training)


def check_sampler(sampler: MaskSampler) -> None:
    """Check shapes, ranges, padding, gradients, decoding, half precision and a state round trip."""
    with _rule(sampler, "setup"):
        _expect(isinstance(sampler, MaskSampler), "pass an instance of a MaskSampler subclass.")
        sampler = copy.deepcopy(sampler).train()
        sampler.setup(_FEATURE_SIZE)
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
        with _rule(sampler, name):
            check(sampler)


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
        _expect(isinstance(selection, Selection), f"{method} must return a Selection.")
        for name in ("mask", "probs"):
            tensor, shape = getattr(selection, name), list(scores.logits.shape)
            _expect(list(tensor.shape) == shape, f"{method}'s {name} has the shape {list(tensor.shape)}, not {shape}.")
            _expect(tensor.is_floating_point(), f"{method}'s {name} must be a float tensor, not {tensor.dtype}.")
    scores, selection = _sample(sampler)
    cost = torch.ones(len(scores.logits))
    _expect(selection.log_prob is None or selection.log_prob.shape == cost.shape, "log_prob must be [batch].")
    _expect(sampler.surrogate_loss(selection, cost).shape == cost.shape, "surrogate_loss must return [batch].")


def _sampler_ranges(sampler: MaskSampler) -> None:
    for scale in (1.0, 50.0):
        for method, _, selection in _both(sampler, scale=scale):
            for name in ("mask", "probs"):
                tensor = getattr(selection, name)
                _expect(
                    ((tensor >= 0) & (tensor <= 1)).all(),
                    f"{method}'s {name} leaves 0..1, at logits of size {scale:g}.",
                )


def _sampler_padding(sampler: MaskSampler) -> None:
    for method, scores, selection in _both(sampler, padding=9.0):
        _expect(not selection.mask[~scores.valid].any(), f"{method}'s mask is not 0 where scores.valid is False.")
    for method, draw in (("sample", _sample), ("decode", _decode)):
        torch.manual_seed(0)
        scores, high = draw(copy.deepcopy(sampler), padding=9.0)
        torch.manual_seed(0)
        _, low = draw(copy.deepcopy(sampler), padding=-9.0)
        _expect(
            _same(high.mask, low.mask) and _same(high.probs[scores.valid], low.probs[scores.valid]),
            f"the logits or features of padding change what {method} returns for real units.",
        )


def _sampler_gradients(sampler: MaskSampler) -> None:
    if not sampler.needs_explainer:
        return
    reached, unused = False, {name for name, weights in sampler.named_parameters() if weights.requires_grad}
    for seed, scale in ((0, 1.0), (1, 0.3), (2, 1.0), (3, 50.0)):
        scores = _scores(seed, gold=sampler.reads_gold != "never", scale=scale)
        loss = _training_loss(sampler, sampler.train().sample(scores.repeat(sampler.num_samples)))
        _expect(loss.requires_grad, "no gradient reaches the explainer, through the mask or through surrogate_loss.")
        loss.backward()
        found = [tensor.grad for tensor in (scores.logits, scores.features) if tensor.grad is not None]
        own = {name: weights.grad for name, weights in sampler.named_parameters() if weights.grad is not None}
        _expect(
            all(g.isfinite().all() for g in (*found, *own.values())),
            f"a gradient is not finite, at logits of size {scale:g}.",
        )
        _expect(not any(g[~scores.valid].any() for g in found), "padding receives a gradient.")
        reached |= any(gradient.any() for gradient in found)
        unused -= own.keys()
    _expect(reached, "the gradient that reaches the explainer is always zero.")
    _expect(not unused, f"the parameters {sorted(unused)} get no gradient, which DDP refuses.")
    if not sampler.needs_gradient_at_zero:
        scores, selection = _sample(sampler)
        closed = (selection.mask * (selection.mask == 0) * torch.randn(selection.mask.shape)).sum()
        if closed.requires_grad:
            (gradient,) = torch.autograd.grad(closed, scores.logits, materialize_grads=True)
            _expect(gradient.abs().max() < 1e-6, "gates of 0 pass a gradient, but needs_gradient_at_zero is False.")


def _sampler_decoding(sampler: MaskSampler) -> None:
    scores, selection = _seeded(lambda: _decode(sampler), 1)
    _expect(((selection.mask == 0) | (selection.mask == 1)).all(), "decode's mask holds values other than 0 and 1.")
    _, again = _seeded(lambda: _decode(sampler), 2)
    _expect(_same(selection.mask, again.mask) and _same(selection.probs, again.probs), "decode is random.")
    for row, length in enumerate(_LENGTHS):
        alone = sampler.decode(scores.row(row))
        _expect(
            _same(alone.mask[0], selection.mask[row, :length]) and _same(alone.probs[0], selection.probs[row, :length]),
            "decode gives an example another result alone than in a padded batch.",
        )


def _sampler_half_precision(sampler: MaskSampler) -> None:
    for dtype in _HALF_TYPES:
        for scale in (1.0, 20.0):
            with torch.autocast("cpu", dtype):
                for method, scores, selection in _both(sampler, dtype=dtype, scale=scale):
                    values = [selection.mask, selection.probs]
                    if method == "sample" and (loss := _training_loss(sampler, selection)).requires_grad:
                        values += torch.autograd.grad(loss, scores.logits, materialize_grads=True)
                    _expect(
                        all(v.isfinite().all() for v in values), f"{method} or its gradient is not finite in {dtype}."
                    )


def _sampler_round_trip(sampler: MaskSampler) -> None:
    twin = _restored(sampler, lambda fresh: fresh.setup(_FEATURE_SIZE))

    def behaviour(part: MaskSampler) -> list[Tensor]:
        torch.manual_seed(0)
        sampled = _sample(part)[1]
        return [sampled.mask, _training_loss(part, sampled), _decode(part)[1].mask]

    _expect(
        all(map(_same, behaviour(sampler), behaviour(twin))),
        "rebuilt from its arguments and state_dict, it behaves differently. Keep state in parameters or buffers.",
    )


def check_objective(objective: SparsityObjective) -> None:
    """Check shapes, ranges, padding, gradients, half precision and a state round trip."""
    with _rule(objective, "setup"):
        _expect(isinstance(objective, SparsityObjective), "pass an instance of a SparsityObjective subclass.")
        objective = copy.deepcopy(objective).eval()
    rules = {
        "shapes": _objective_shapes,
        "ranges": _objective_ranges,
        "padding": _objective_padding,
        "gradients": _objective_gradients,
        "half precision": _objective_half_precision,
        "state round trip": _objective_round_trip,
    }
    for name, check in rules.items():
        with _rule(objective, name):
            check(objective)


def _penalty(objective: SparsityObjective, scores: UnitScores, hard: bool = False) -> Tensor:
    """Under soft gates or, as SparseMAP gives them, under gates of exactly 0 and 1 that have a gradient."""
    probs = torch.sigmoid(scores.logits)
    if hard:
        probs = probs.detach().round() + (probs - probs.detach())
    return objective(Selection(probs * scores.valid, probs * scores.valid), scores)


def _is_finite_with_gradient(penalty: Tensor, scores: UnitScores) -> bool:
    gradients = (
        torch.autograd.grad(penalty.sum(), scores.logits, materialize_grads=True) if penalty.requires_grad else ()
    )
    return all(values.isfinite().all() for values in (penalty, *gradients))


def _objective_shapes(objective: SparsityObjective) -> None:
    shape = list(_penalty(objective, _scores()).shape)
    _expect(shape == [len(_LENGTHS)], f"it must return one value for each example, [{len(_LENGTHS)}], not {shape}.")


def _objective_ranges(objective: SparsityObjective) -> None:
    for hard in (False, True):
        scores = _scores()
        _expect(
            _is_finite_with_gradient(_penalty(objective, scores, hard), scores),
            "it or its gradient is not finite" + (" when probabilities are exactly 0 or 1." if hard else "."),
        )


def _objective_padding(objective: SparsityObjective) -> None:
    scores = _scores(padding=9.0)
    alone = torch.cat([_penalty(objective, scores.row(row)) for row in range(len(_LENGTHS))])
    _expect(_same(_penalty(objective, scores), alone), "padding or batch mates change an example's penalty.")


def _objective_gradients(objective: SparsityObjective) -> None:
    reached = False
    for shift in (2.0, 2.0, -2.0):  # twice above the target, for a multiplier that starts at 0
        scores = _scores()
        penalty = _penalty(objective.train(), replace(scores, logits=scores.logits + shift))
        _expect(penalty.requires_grad, "no gradient reaches the explainer.")
        (gradient,) = torch.autograd.grad(penalty.sum(), scores.logits, materialize_grads=True)
        reached |= bool(gradient.any())
    _expect(reached, "the gradient that reaches the explainer is always zero.")


def _objective_half_precision(objective: SparsityObjective) -> None:
    for dtype in _HALF_TYPES:
        scores = _scores(dtype=dtype, scale=20.0)
        with torch.autocast("cpu", dtype):
            _expect(
                _is_finite_with_gradient(_penalty(objective, scores), scores),
                f"it or its gradient is not finite in {dtype}.",
            )


def _objective_round_trip(objective: SparsityObjective) -> None:
    twin = _restored(objective, lambda fresh: None)
    _expect(
        _same(_seeded(lambda: _penalty(objective, _scores())), _seeded(lambda: _penalty(twin, _scores()))),
        "rebuilt from its arguments and state_dict, it behaves differently. Keep state in parameters or buffers.",
    )
