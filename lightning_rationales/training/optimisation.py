"""Which weights learn at which rate: the optimiser, its groups, and its schedule."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from lightning_rationales import parts
from lightning_rationales.backbones import Backbone, WithWordVectors
from lightning_rationales.base_part import Part
from lightning_rationales.errors import InputError, require
from lightning_rationales.methods import Method
from lightning_rationales.metrics.scoring import lower_is_better
from lightning_rationales.network.network import Network
from lightning_rationales.players import Player
from lightning_rationales.players.explainer import LinearExplainer

Maker = Callable[..., Any] | dict[str, Any]  # a class, a `partial` of one, or `{class_path, init_args}`
Interval = Literal["step", "epoch"]
Group = dict[str, Any]

_RATES_OF_SCHEDULERS = ("base_lr", "max_lr")  # they replace the optimiser's own
_DECAYS = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "none": lambda done: 1.0,
}


class Optimisation:
    """One optimiser for all the players, with a group of weights for each rate."""

    def __init__(self, optimizer: Maker | None, scheduler: Maker | None, interval: Interval | None) -> None:
        self.optimizer, self.optimizer_arguments = _class_and_arguments(optimizer, Optimizer, "optimizer")
        self.scheduler, self.scheduler_arguments = _class_and_arguments(scheduler, LRScheduler, "lr_scheduler")
        require(interval in (None, "step", "epoch"), f"lr_scheduler_interval is step or epoch, got {interval!r}.")
        require(
            interval is None or (self.scheduler and not issubclass(self.scheduler, ReduceLROnPlateau)),
            "lr_scheduler_interval needs an lr_scheduler, other than ReduceLROnPlateau, which follows each validation.",
        )
        self.interval = interval
        self.expect({})

    def described(self) -> dict[str, Any]:
        """What was chosen, as a config gives it."""
        chosen = {
            "optimizer": (self.optimizer, self.optimizer_arguments),
            "lr_scheduler": (self.scheduler, self.scheduler_arguments),
        }
        return {name: _described(kind, arguments) for name, (kind, arguments) in chosen.items() if kind is not None}

    def expect(self, checkpoint: dict[str, Any]) -> None:
        """Note what a checkpoint was trained with, since training may resume from it."""
        states = checkpoint.get("optimizer_states")
        self._stored_sizes = [len(group["params"]) for group in states[0]["param_groups"]] if states else None
        self._stored_classes = _classes_in(checkpoint.get("hyper_parameters", {})) if states else None

    def configure(self, model: Network, trainer: Any) -> Any:
        """What `configure_optimizers` returns."""
        require(
            self._stored_classes in (None, _classes_in(self.described())),
            f"The checkpoint holds the state of {self._stored_classes}, so it cannot resume with another optimizer or "
            "lr_scheduler. To go on from its weights alone, use --init_from.",
        )
        optimizer = self._optimizer(model)
        if self.scheduler is None and model.settings.lr_schedule == "constant":
            return optimizer
        kind = self.scheduler or WarmUp
        interval = self.interval or ("step" if issubclass(kind, WarmUp | OneCycleLR | CyclicLR) else "epoch")
        arguments = _completed(kind, self.scheduler_arguments, model, trainer, interval)
        first_rate = self.optimizer_arguments.get("lr", model.settings.explainer_lr)
        for name in arguments.keys() & _RATES_OF_SCHEDULERS:
            if isinstance(arguments[name], int | float):
                arguments[name] = _in_proportion(optimizer.param_groups, arguments[name], first_rate)
        config = {"scheduler": _built(kind, optimizer, arguments), "interval": interval}
        if trainer.lightning_module.automatic_optimization:
            config["reduce_on_plateau"] = False  # see `step_on_plateau`
        return {"optimizer": optimizer, "lr_scheduler": config}

    def groups(self, model: Network) -> list[Group]:
        groups = parameter_groups(model, parts_apart=True)
        if self._stored_sizes not in (None, [len(group["params"]) for group in groups]):
            groups = parameter_groups(model, parts_apart=False)  # as in the checkpoints of formats 1 and 2
        if "lr" in self.optimizer_arguments:
            rates = _in_proportion(groups, self.optimizer_arguments["lr"], model.settings.explainer_lr)
            groups = [group | {"lr": rate} for group, rate in zip(groups, rates, strict=True)]
        return groups

    def _optimizer(self, model: Network) -> Optimizer:
        kind, arguments = self.optimizer or torch.optim.AdamW, dict(self.optimizer_arguments)
        if model.settings.weight_decay or "weight_decay" in inspect.signature(kind).parameters:
            arguments.setdefault("weight_decay", model.settings.weight_decay)
        if self.optimizer is None:
            arguments["fused"] = next(model.parameters()).device.type in ("cpu", "cuda")
        optimizer = _built(kind, self.groups(model), arguments)
        # Or Lightning would refuse to clip under mixed precision, and show float16's gradients to hooks still scaled.
        optimizer._step_supports_amp_scaling = False
        return optimizer


def _class_and_arguments(maker: Any, base: type, role: str) -> tuple[type | None, dict[str, Any]]:
    """An argument that is None is left to the model, or else to the class."""
    arguments: dict[str, Any] = {}
    if isinstance(maker, dict):
        maker, arguments = parts.class_of(maker["class_path"], base), maker.get("init_args") or {}
    elif isinstance(maker, partial) and not maker.args:
        maker, arguments = maker.func, maker.keywords
    require(
        maker is None or (isinstance(maker, type) and issubclass(maker, base)),
        f"{role} must be a subclass of {base.__name__}, or a functools.partial of one with keywords, so that the run "
        f"can record it. Got {maker!r}.",
    )
    return maker, {name: value for name, value in arguments.items() if value is not None}


def _described(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value if isinstance(value, bool | int | float | str | None) else repr(value)

    is_torchs = getattr(torch.optim, kind.__name__, None) is kind  # whose own modules are private
    class_path = f"torch.optim.{kind.__name__}" if is_torchs else parts.class_path_of(kind)
    return {"class_path": class_path, "init_args": {name: plain(value) for name, value in arguments.items()}}


def _classes_in(described: dict[str, Any]) -> str:
    names = [described[role]["class_path"] for role in ("optimizer", "lr_scheduler") if role in described]
    return " and ".join(names) or "the default optimiser"


def _built(kind: type, first: Any, arguments: dict[str, Any]) -> Any:
    try:
        return kind(first, **arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot train with {kind.__name__}: {error}") from None


def _in_proportion(groups: Sequence[Group], wanted: float, explainer_rate: float) -> list[float]:
    """One rate that was given for all: the explainer gets it, and the others keep their ratios to the explainer."""
    require(explainer_rate > 0, "One rate for all the players is set in proportion to explainer_lr, which is 0.")
    return [wanted * (group["lr"] / explainer_rate) for group in groups]


def _completed(kind: type, given: dict[str, Any], model: Network, trainer: Trainer, interval: Interval) -> Group:
    """A scheduler's arguments, with those that only the trainer or the task can know."""
    arguments, taken = dict(given), inspect.signature(kind).parameters
    if issubclass(kind, ReduceLROnPlateau):
        arguments.setdefault("mode", "min" if lower_is_better(given.get("monitor", model.task.monitor)) else "max")
    if "total_steps" in taken and not given.keys() & {"total_steps", "epochs"}:
        steps = trainer.estimated_stepping_batches if interval == "step" else trainer.max_epochs or -1
        require(0 <= steps < math.inf, "This learning-rate schedule needs an end: set trainer.max_epochs or max_steps.")
        arguments["total_steps"] = steps
    if issubclass(kind, WarmUp) and "preliminary_steps" in taken and model.method.preliminary_epochs:
        trainer.fit_loop.setup_data()
        each_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        steps = model.method.preliminary_epochs * (each_epoch if interval == "step" else 1)
        arguments.setdefault("preliminary_steps", steps)
    return arguments


class _Claim(NamedTuple):
    weights: Iterator[nn.Parameter]
    rate: float
    decay: float | None = None  # None leaves it to the optimiser


def parameter_groups(model: Network, parts_apart: bool = True) -> list[Group]:
    """Every trainable weight once, at the rate of the first to claim it."""
    rates, method = model.settings, model.method
    further_explainers = [player for player in method.modules() if isinstance(player, LinearExplainer)]
    explainers = nn.ModuleList(filter(None, [model.explainer, *further_explainers]))
    claims = [
        *_of_backbones(explainers, rates.explainer_lr, rates.embedding_lr, slowdown=1),
        *_of_backbones(model.predictor, rates.predictor_lr, rates.embedding_lr, rates.predictor_slowdown),
        *_of_backbones(method, rates.predictor_lr, rates.embedding_lr, rates.predictor_slowdown),
        *(_Claim(player.parameters(), rates.head_lr) for player in method.rate_factors(model)),
        *(_of_parts(model, rates.head_lr) if parts_apart else ()),
        _Claim(model.parameters(), rates.head_lr),
    ]
    groups = []
    taken: set[nn.Parameter] = set()
    for claim in claims:
        if fresh := [weights for weights in claim.weights if weights.requires_grad and weights not in taken]:
            decay = {} if claim.decay is None else {"weight_decay": claim.decay}
            groups.append({"params": fresh, "lr": claim.rate, **decay})
            taken.update(fresh)
    return groups


def _of_backbones(player: nn.Module, rate: float, of_vectors: float | None, slowdown: float) -> Iterator[_Claim]:
    for backbone in (module for module in player.modules() if isinstance(module, Backbone)):
        if of_vectors is not None and isinstance(backbone, WithWordVectors):
            yield _Claim(backbone.word_vectors().parameters(), of_vectors / slowdown, backbone.weight_decay)
        yield _Claim(backbone.parameters(), _own_rate(backbone, rate / slowdown), backbone.weight_decay)


def _of_parts(model: nn.Module, head_rate: float) -> Iterator[_Claim]:
    """A temperature or a multiplier is no weight to shrink. What a method holds in modules is its players'."""
    for part in model.modules():
        if isinstance(part, Part) and not isinstance(part, Backbone | Player):
            weights = part.parameters(recurse=not isinstance(part, Method))
            yield _Claim(weights, _own_rate(part, head_rate), part.weight_decay or 0.0)


def _own_rate(part: Part, otherwise: float) -> float:
    return otherwise if part.learning_rate is None else part.learning_rate


class WarmUp(LambdaLR):
    """Each player's rate rises from 0 at the start of a stage, and falls back to 0 at its end.

    Args:
        optimizer: The optimiser.
        share: The share of a stage's steps over which the rates rise.
        decay: The shape of the fall. With `none` the rates stay up.
        total_steps: The steps of all stages. None leaves it to the trainer.
        preliminary_steps: Those of a method's earlier stages, which rise and fall on their own. None likewise.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        share: float = 0.05,
        decay: Literal["linear", "cosine", "none"] = "linear",
        total_steps: int | None = None,
        preliminary_steps: int | None = None,
    ) -> None:
        require(0 <= share <= 1, f"WarmUp's share must be in 0..1, got {share}.")
        require(decay in _DECAYS, f"WarmUp's decay must be one of {', '.join(_DECAYS)}, got {decay!r}.")
        require(total_steps is not None, "Outside a Rationalizer, WarmUp needs total_steps.")
        total, preliminary = total_steps or 0, preliminary_steps or 0

        def factor(step: int) -> float:
            first, last = (0, preliminary) if step < preliminary else (preliminary, total)
            rising = (step - first + 1) / max(share * (last - first), 1)
            falling = _DECAYS[decay](min((step - first) / max(last - first, 1), 1))
            return min(rising, falling)

        super().__init__(optimizer, factor)


def step_on_plateau(trainer: Trainer, scores: Mapping[str, float], default_monitor: str) -> None:
    """After each validation. Lightning's own step comes after the checkpoint, so a resumed run would miss it."""
    for config in trainer.lr_scheduler_configs:
        scheduler = config.scheduler
        if isinstance(scheduler, ReduceLROnPlateau) and not config.reduce_on_plateau:
            monitor = getattr(scheduler, "monitor", default_monitor)
            known: dict[str, Any] = {**trainer.callback_metrics, **scores}
            require(monitor in known, f"ReduceLROnPlateau monitors {monitor}. Choose from {', '.join(scores)}.")
            scheduler.step(float(known[monitor]))
