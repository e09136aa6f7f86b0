"""The rules of a sparsity objective."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_rationales.network.attributes import announce_progress
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.testing.bench import (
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


def check_objective(objective: SparsityObjective) -> None:
    """Check shapes, ranges, padding, gradients, half precision and a state round trip."""
    with rule(objective, "setup"):
        expect(isinstance(objective, SparsityObjective), "pass an instance of a SparsityObjective subclass.")
    objective = set_up_copy(objective, lambda fresh: None).eval()
    rules = {
        "shapes": _objective_shapes,
        "ranges": _objective_ranges,
        "padding": _objective_padding,
        "gradients": _objective_gradients,
        "half precision": _objective_half_precision,
        "state round trip": _objective_round_trip,
    }
    for name, check in rules.items():
        with rule(objective, name):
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
    shape = list(_penalty(objective, unit_scores()).shape)
    expect(shape == [len(LENGTHS)], f"it must return one value for each example, [{len(LENGTHS)}], not {shape}.")


def _objective_ranges(objective: SparsityObjective) -> None:
    for hard in (False, True):
        scores = unit_scores()
        expect(
            _is_finite_with_gradient(_penalty(objective, scores, hard), scores),
            "it or its gradient is not finite" + (" when probabilities are exactly 0 or 1." if hard else "."),
        )


def _objective_padding(objective: SparsityObjective) -> None:
    scores = unit_scores(padding=9.0)
    alone = torch.cat([_penalty(objective, scores.row(row)) for row in range(len(LENGTHS))])
    expect(same(_penalty(objective, scores), alone), "padding or batch mates change an example's penalty.")


def _objective_gradients(objective: SparsityObjective) -> None:
    reached = False
    for shift in (2.0, 2.0, -2.0):  # twice above the target, for a multiplier that starts at 0
        scores = unit_scores()
        penalty = _penalty(objective.train(), replace(scores, logits=scores.logits + shift))
        expect(penalty.requires_grad, "no gradient reaches the explainer.")
        (gradient,) = torch.autograd.grad(penalty.sum(), scores.logits, materialize_grads=True)
        reached |= bool(gradient.any())
    expect(reached, "the gradient that reaches the explainer is always zero.")


def _objective_half_precision(objective: SparsityObjective) -> None:
    for dtype in HALF_TYPES:
        scores = unit_scores(dtype=dtype, scale=20.0)
        with torch.autocast("cpu", dtype):
            expect(
                _is_finite_with_gradient(_penalty(objective, scores), scores),
                f"it or its gradient is not finite in {dtype}.",
            )


def _objective_round_trip(objective: SparsityObjective) -> None:
    announce_progress(objective, step=100, epoch=2)
    twin = restored(objective, lambda fresh: None)
    expect(
        same(seeded(lambda: _penalty(objective, unit_scores())), seeded(lambda: _penalty(twin, unit_scores()))),
        "saved and loaded, it behaves differently. Keep state in parameters, buffers or attributes of plain data.",
    )
