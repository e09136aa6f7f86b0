"""Select, then predict, with both halves learning from one loss (Lei et al. 2016)."""

from lightning_rationales.methods import Method, Phase, Players


class Joint(Method):
    """The explainer and the predictor learn together, from the task loss under a sampled mask."""

    needs_explainer = False
    is_one_update = True

    def phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer, model.predictor])]
