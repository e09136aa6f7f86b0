from typing import Any


def unit_scores(model: Any, explainer: Any, batch: Any, amount: Any) -> Any:
    return model.score_units(batch, explainer=explainer)


def blank_scores(batch: Any, amount: Any) -> Any:
    from lightning_rationales.network.network import _blank_scores

    return _blank_scores(batch, amount)
