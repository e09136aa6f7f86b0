"""The model's flat arguments, as the typed settings of the parts that read them."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from lightning_rationales.backbones import BackboneSettings
from lightning_rationales.errors import require
from lightning_rationales.masks import Amount
from lightning_rationales.metrics.scoring import AOPC_THRESHOLDS
from lightning_rationales.players.explainer import ExplainerSettings
from lightning_rationales.players.targets import TargetSettings

_Model = TypeVar("_Model", bound=type)


@dataclass(kw_only=True)
class Rates:
    """How fast the weights learn.

    Args:
        explainer_lr: Adam's learning rate for the explainer's backbone.
        predictor_lr: The same for the backbone of the predictor, and of a method's further players.
        head_lr: The same for the heads, and for the parameters of the sampler, objective and terms.
        embedding_lr: The same for the word embeddings. None means the rate of their backbone.
        predictor_slowdown: Divides the learning rates of the predictor's backbone.
        lr_schedule: `linear` warms up over the first 5% of a stage's steps, and then falls to 0 at its last.
        weight_decay: Decoupled weight decay.
    """

    explainer_lr: float = 5e-5
    predictor_lr: float = 5e-5
    head_lr: float = 5e-5
    embedding_lr: float | None = None
    predictor_slowdown: float = 1.0
    lr_schedule: Literal["constant", "linear"] = "constant"
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("explainer_lr", "predictor_lr", "head_lr", "embedding_lr", "weight_decay"):
            require((getattr(self, name) or 0) >= 0, f"{name} must be 0 or more, got {getattr(self, name)}.")
        require(self.predictor_slowdown > 0, "predictor_slowdown must be above 0.")
        choices = ("constant", "linear")
        require(self.lr_schedule in choices, f"lr_schedule must be one of {choices}, got {self.lr_schedule!r}.")


_GROUPS = (Amount, BackboneSettings, ExplainerSettings, Rates, TargetSettings)


@dataclass(kw_only=True)
class Settings(TargetSettings, Rates, ExplainerSettings, BackboneSettings, Amount):
    """Every group of settings in one, so that each part can be handed its own.

    Args:
        shared_encoder: Use one backbone for both halves, trained at `explainer_lr`.
        frozen_explainer_layers: Freeze the explainer's embeddings and this many of its lowest layers.
        frozen_predictor_layers: The same for the predictor.
        aopc_thresholds: The shares of top-ranked units for AOPC. Each costs two predictor passes at test.
        faithfulness: False skips those passes, and the one for comprehensiveness. A cross-encoder makes them slow.
        case_against: False skips the passes in which the predictor reads what was left out.
        compile: Train the encoders' layers under `torch.compile`. The first steps then take a minute or more.
    """

    shared_encoder: bool = False
    frozen_explainer_layers: int | None = None
    frozen_predictor_layers: int | None = None
    aopc_thresholds: Sequence[float] = AOPC_THRESHOLDS
    faithfulness: bool = True
    case_against: bool = True
    compile: bool = False

    def __post_init__(self) -> None:
        for group in _GROUPS:
            group.__post_init__(self)
        require(all(0 < share <= 1 for share in self.aopc_thresholds), "aopc_thresholds must be shares in 0..1.")
        require(
            self.predictor_slowdown == 1 or not self.shared_encoder,
            "A shared encoder has one learning rate, so predictor_slowdown cannot be used with it.",
        )


def takes_settings(model: _Model) -> _Model:
    """Spell out a constructor's `**settings` in its signature and its docstring, for `help` and `--help`."""
    constructor: Any = vars(model)["__init__"]
    signature = inspect.signature(constructor)
    *own, _ = signature.parameters.values()
    settings = inspect.signature(Settings).parameters
    added = [parameter for name, parameter in settings.items() if name not in signature.parameters]
    constructor.__signature__ = signature.replace(parameters=[*own, *added])
    described = [(inspect.getdoc(group) or "").partition("Args:\n")[2] for group in (*_GROUPS, Settings)]
    model.__doc__ = "\n".join([inspect.getdoc(model) or "", *described])
    return model
