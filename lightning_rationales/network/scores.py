"""From the explainer's logits to what a sampler is given."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import nn

from lightning_rationales.host import fetch, may_read, upload
from lightning_rationales.masks import Amount
from lightning_rationales.network.requirements import check_size
from lightning_rationales.players.priors import overlap
from lightning_rationales.records import Batch, UnitScores

if TYPE_CHECKING:
    from lightning_rationales.network.network import Network


def unit_scores(model: "Network", explainer: nn.Module | None, batch: Batch, amount: Amount) -> UnitScores:
    """A row for each rationale of each example."""
    check_size(model.sampler, amount, batch.unit_sizes.shape[1], model.training)
    scores = blank_scores(batch, amount)
    if model.sampler.may_read_gold(model.training):
        scores = replace(scores, gold=batch.gold, has_gold=batch.has_gold)
    if explainer is None:
        if model.sampler.reads_overlap:
            scores = replace(scores, logits=overlap(batch, letters=None))
        return scores.repeat(model.target.rationales)
    logits, features = explainer(batch)
    model.finite.require({"the explainer's scores": logits}, model)
    if not may_read(logits):  # that check comes later, and until then a sampler must not crash
        logits, features = logits.nan_to_num(0.0, 0.0, 0.0), features.nan_to_num(0.0, 0.0, 0.0)
    opinions = len(logits) // len(batch)  # a method's own explainer may have one for all the rationales
    scores = replace(scores.repeat(opinions), logits=logits, features=features)
    return scores.repeat(model.target.rationales // opinions)


def blank_scores(batch: Batch, amount: Amount) -> UnitScores:
    """No opinion of any unit, with the budget of this amount."""
    logits = torch.zeros_like(batch.valid, dtype=torch.float32)
    counts = upload((fetch(batch.unit_sizes) > 0).sum(-1), logits.device)
    share, budget = amount.share_and_budget(counts)
    return UnitScores(logits, batch.valid, logits.new_zeros(*logits.shape, 0), share, budget, batch.seeds)
