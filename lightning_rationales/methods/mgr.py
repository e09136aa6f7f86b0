"""Multi-generator rationalization (Liu et al. 2023)."""

import copy

from torch import nn

from lightning_rationales.errors import require
from lightning_rationales.methods import Method, Phase, Players, explainer_of, require_separate_players
from lightning_rationales.players.explainer import LinearExplainer


class MGR(Method):
    """K explainers share one predictor, so that no one of them can teach it a private code.

    The loss is `Σ_i loss(P(m_i)) + Ω(m_i)`. Explainer i learns at i times the rate, and the predictor at 1/K
    of it. The first explainer is the one that is kept.

    Args:
        explainers: K.
    """

    def __init__(self, explainers: int = 3) -> None:
        super().__init__()
        require(explainers >= 2, f"MGR needs 2 or more explainers, got {explainers}.")
        self.explainers = explainers

    def setup(self, model: Players) -> None:
        require_separate_players(self, model)
        others = [copy.deepcopy(explainer_of(model, LinearExplainer)) for _ in range(self.explainers - 1)]
        for other in others:
            other.head.reset_parameters()
        self.others = nn.ModuleList(others)

    def phases(self, model: Players) -> list[Phase]:
        further = [Phase([other, model.predictor], explainer=other, shares_update=True) for other in self.others]
        return [Phase([model.explainer, model.predictor]), *further]

    def rate_factors(self, model: Players) -> dict[nn.Module, float]:
        of_others = {other: float(number) for number, other in enumerate(self.others, start=2)}
        return {model.predictor: 1 / self.explainers, **of_others}
