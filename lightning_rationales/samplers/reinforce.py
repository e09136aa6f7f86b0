"""Hard Bernoulli masks trained by the score-function estimator (Lei et al. 2016)."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler, keep_probabilities


class Reinforce(MaskSampler):
    """Hard Bernoulli masks, with each example's task loss as the cost.

    Args:
        baseline: What is subtracted from the cost: a moving average of earlier batches' costs, or
            the mean cost of the same example's other samples.
        num_samples: Masks drawn for each example. Leave-one-out needs at least 2.
        momentum: How much of the moving average is kept at each step.
    """

    needs_gradient_at_zero = False
    average_cost: Tensor
    steps_seen: Tensor

    def __init__(
        self,
        baseline: Literal["moving_average", "leave_one_out"] = "moving_average",
        num_samples: int = 1,
        momentum: float = 0.9,
    ) -> None:
        super().__init__()
        require(baseline in ("moving_average", "leave_one_out"), f"Unknown baseline {baseline!r}.")
        least = 2 if baseline == "leave_one_out" else 1
        require(num_samples >= least, f"The {baseline} baseline needs num_samples of {least} or more.")
        require(0 <= momentum < 1, f"Reinforce's momentum must be in 0..1, below 1, got {momentum}.")
        self.baseline = baseline
        self.num_samples = num_samples
        self.momentum = momentum
        self.register_buffer("average_cost", torch.zeros(()))
        self.register_buffer("steps_seen", torch.zeros((), dtype=torch.long))

    def sample(self, scores: UnitScores) -> Selection:
        probs = keep_probabilities(scores)
        mask = torch.bernoulli(probs.detach())
        log_probs = -binary_cross_entropy_with_logits(scores.logits.float(), mask, reduction="none")
        return Selection(mask, probs, (log_probs * scores.valid).sum(-1))

    def surrogate_loss(self, selection: Selection, cost: Tensor) -> Tensor:
        assert selection.log_prob is not None
        cost = cost.detach().float()
        return (cost - self._baseline(cost)) * selection.log_prob

    def _baseline(self, cost: Tensor) -> Tensor:
        """Never depends on the sample that it is subtracted from, so the gradient stays unbiased."""
        if self.baseline == "leave_one_out":
            costs = cost.view(-1, self.num_samples)
            return ((costs.sum(-1, keepdim=True) - costs) / (self.num_samples - 1)).flatten()
        before = self.average_cost.clone()
        if self.training:
            self.steps_seen += 1
            # A plain mean at first, so that the initial zero is forgotten at once.
            rate = (1 / self.steps_seen).clamp(min=1 - self.momentum)
            self.average_cost += rate * (cost.mean() - before)
        return before
