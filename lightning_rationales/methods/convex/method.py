"""The `Convex` method."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.methods.base import Method, Phase, Splits
from lightning_rationales.methods.convex.linear import Linear, Matrix, matrix, solve, spread, stacked, zeros
from lightning_rationales.methods.convex.search import Problem, fit_head
from lightning_rationales.methods.convex.voting import VotingExplainer
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Batch, Task

_SUPPORT_PENALTY = 30.0
_MOST_UNITS = 100_000  # for the explainer's starting point
_LOGIT_RANGE = 1e4


class Convex(Method):
    """Solves the linear heads exactly, with their penalties chosen on validation. It is for frozen backbones.

    A linear model of the whole text gives each unit a vote. The explainer starts as a linear estimate of which
    units support their text's answer, and goes on to learn through the sampler and the objective. The predictor's
    head is solved for the selected units, at the start and before each validation.

    Args:
        vote_weight: The starting weight, in a unit's logit, of its support for the whole text's answer. It lets the
            selection carry that answer. None means 2; 0.5 where queries vary; 0 for regression.
    """

    needs_explainer = False
    needs_many_steps = False
    replaces_players = True
    shares: Tensor  # of the predictor's blocks of features; zeros until they are chosen
    has_started: Tensor

    def __init__(self, vote_weight: float | None = None) -> None:
        super().__init__()
        require((vote_weight or 0) >= 0, f"Convex's vote_weight must be 0 or more, got {vote_weight}.")
        self.vote_weight = vote_weight

    def setup(self, model: Any) -> None:
        self.register_buffer("shares", torch.zeros(len(model.predictor.encoder.reading_blocks), dtype=torch.float64))
        self.register_buffer("has_started", torch.tensor(False))
        backbones = [player.encoder for player in (model.explainer, model.predictor) if player is not None]
        require(
            not any(weights.requires_grad for backbone in backbones for weights in backbone.parameters()),
            "Convex solves the heads over fixed features, so its backbones must be frozen, as NGrams, Unitwise and "
            "CrossEncoder are. To train this backbone, use --model.method Joint.",
        )
        self._votes = model.explainer is not None and not model.explainer.encoder.features_are_scores
        if self._votes:
            encoder = model.explainer.encoder
            require(encoder.unit_size == encoder.reading_size, "Convex needs units and readings of the same features.")
            weight = _default_vote_weight(model.task) if self.vote_weight is None else float(self.vote_weight)
            model.explainer = VotingExplainer(model.explainer, model.target, weight)

    def phases(self, model: Any) -> list[Phase]:
        return [Phase([], mask="decoded") if model.explainer is None else Phase([model.explainer])]

    def before_training(self, model: Any, splits: Splits) -> None:
        if self.has_started:  # resumed
            return
        if self._votes:
            self._solve_voter(model, splits)
            _start_from_support(model.explainer, splits("train", "Scoring the units"))
        if model.explainer is not None:
            _centre_logits(model, splits("train", "Scoring the units"))
        self._solve_predictor(model, splits)
        self.has_started.fill_(True)

    def before_validation(self, model: Any, splits: Splits) -> None:
        if model.explainer is not None:
            self._solve_predictor(model, splits)

    def _solve_voter(self, model: Any, splits: Splits) -> None:
        explainer = model.explainer
        (problem,) = _problems(model, explainer.encoder, splits, lambda batch: batch.valid.float(), "Reading the texts")
        solution = fit_head(problem)
        solution.head.copy_to(explainer.voter)
        expected = explainer.expected(solution.head(problem.blocks)[: problem.training_rows])
        explainer.usual.copy_(expected.mean(0))
        if explainer.encoder.reading_blocks == model.predictor.encoder.reading_blocks:
            # Selections that were made by these votes would flatter the blocks that overfit.
            self.shares.copy_(torch.from_numpy(solution.shares))

    def _solve_predictor(self, model: Any, splits: Splits) -> None:
        def selected(batch: Batch) -> Tensor:
            return model.sampler.decode(model.score_units(batch)).mask.float()

        problems = _problems(model, model.predictor.encoder, splits, selected, "Reading the selections")
        heads = []
        for problem in problems:
            solution = fit_head(problem, self.shares.cpu().numpy() if self.shares.any() else None)
            self.shares.copy_(torch.from_numpy(solution.shares))
            heads.append(solution.head)
        Linear.side_by_side(heads).copy_to(model.predictor.head)


def _default_vote_weight(task: Task) -> float:
    if task.is_regression:
        return 0.0  # the units that push a number furthest exaggerate it
    return 0.5 if task.queries_vary else 2.0  # a model of the whole text cannot follow a query


def _problems(
    model: Any, encoder: Any, splits: Splits, masks_of: Callable[[Batch], Tensor], title: str
) -> list[Problem]:
    """For each of the masks that an example has, the backbone's readings under it, with the model's own task loss."""
    target = model.target

    def read(batch: Batch) -> list[list[Any]]:
        masks = masks_of(batch).unflatten(0, (len(batch), -1)).unbind(1)
        targets = target.of_each_rationale(batch.targets).cpu().unflatten(0, (len(batch), len(masks), -1)).unbind(1)
        readings = (encoder.read(batch, mask, mask > 0).split(encoder.reading_blocks, dim=-1) for mask in masks)
        return [[own, *map(matrix, blocks)] for own, blocks in zip(targets, readings, strict=True)]

    def problem(*batches: list[Any]) -> Problem:
        of_targets, *of_blocks = zip(*batches, strict=True)
        targets = torch.cat(of_targets).to(model.device)  # [rows, the rationales that this mask stands for, ...]
        outputs_each = target.size // target.rationales

        def loss(raw: Tensor, rows: np.ndarray) -> Tensor:
            output = target(raw.to(model.device).view(-1, outputs_each))
            return target.loss(output, targets[rows].flatten(0, 1)).view(len(rows), -1).sum(1).cpu()

        training_rows = sum(map(len, of_targets[: len(training)]))
        return Problem([stacked(parts) for parts in of_blocks], loss, targets.shape[1] * outputs_each, training_rows)

    training, validation = (_of_all_ranks(map(read, splits(split, title))) for split in ("train", "val"))
    return list(map(problem, *training, *validation))


def _start_from_support(explainer: VotingExplainer, batches: Iterable[Batch]) -> None:
    """Set the head and the position bias to a ridge regression of each unit's support, at a deviation of 1.

    One unit's vote is noisy. What the supporting units of all texts have in common is not.
    """
    scorer, collected, units = explainer.scorer, [], 0
    for batch in batches:
        blocks = explainer.encoder.unit_blocks(batch)
        support = explainer.support(batch, blocks)[batch.valid].cpu()
        if scorer.position_bias is not None:
            blocks.append(scorer.position_bias.nearness(batch.valid))
        collected.append([support, *(_unit_rows(block, batch.valid) for block in blocks)])
        units += len(support)
        if units >= _MOST_UNITS:
            break
    of_support, *of_blocks = zip(*_of_all_ranks(collected), strict=True)
    support = torch.cat(of_support)
    features = [stacked(parts) for parts in of_blocks]
    start = zeros(features, support.shape[1])
    ridge = solve(features, lambda outputs: (outputs - support).square() / 2, _SUPPORT_PENALTY, start)
    weights = ridge.weight / torch.tensor([spread(column.numpy()) for column in ridge(features).split(1, dim=1)])
    scorer.head.weight.copy_(weights[: scorer.head.in_features].T)
    if scorer.position_bias is not None:
        scorer.position_bias.heights.copy_(weights[scorer.head.in_features :].mean(1) / scorer.position_bias.GAIN)


def _unit_rows(block: Tensor, valid: Tensor) -> Matrix:
    """`[batch, units, size]`, sparse or not, as one row for each real unit."""
    if not block.is_sparse:
        return matrix(block[valid])
    row, unit, column = block.indices()
    number = valid.flatten().cumsum(0).view_as(valid) - 1
    places, shape = torch.stack([number[row, unit], column]), (int(valid.sum()), block.shape[-1])
    return matrix(torch.sparse_coo_tensor(places, block.values(), shape, is_coalesced=True, check_invariants=False))


def _centre_logits(model: Any, batches: Iterable[Batch]) -> None:
    """Shift the logits until the mean keep probability is the share to select, as samplers and objectives expect."""

    def logits_and_shares(batch: Batch) -> np.ndarray:
        scores = model.score_units(batch)
        shares = scores.sparsity[:, None].expand_as(scores.logits)
        return torch.stack([scores.logits, shares])[:, scores.valid].double().cpu().numpy()

    logits, shares = np.hstack(_of_all_ranks(map(logits_and_shares, batches)))
    share = min(shares.mean(), 0.99)
    shift = optimize.brentq(lambda shift: special.expit(logits + shift).mean() - share, -_LOGIT_RANGE, _LOGIT_RANGE)
    getattr(model.explainer, "scorer", model.explainer).head.bias += shift


def _of_all_ranks(items: Iterable[Any]) -> Sequence[Any]:
    """Every process then solves the same problem, and gets the same weights."""
    return [item for share in gather_objects(list(items)) for item in share]
