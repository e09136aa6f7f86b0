"""Who learns from which loss, and when. Here are the interface of a method, and the model as a method sees it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from torch import Tensor, nn

from lightning_rationales.backbones import Backbone
from lightning_rationales.base_part import Part
from lightning_rationales.errors import InputError, require
from lightning_rationales.lengths import Length, Offer
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.players.explainer import Explainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Step, Task, UnitScores
from lightning_rationales.samplers import MaskSampler

Losses = dict[str, Tensor]  # by name; each is `[batch]`
Splits = Callable[[str, str], Iterator[Batch]]  # from "train" or "val", and a title for the progress bar
_Explainer = TypeVar("_Explainer", bound=Explainer)


class Players(Protocol):
    """What a `Method` may use of the model. There is no explainer under a sampler that is a rule."""

    task: Task
    explainer: Explainer | None
    sampler: MaskSampler
    length: Length | None
    objective: SparsityObjective | None
    predictor: Predictor
    target: Target

    @property
    def terms(self) -> Iterable[nn.Module]: ...

    def new_predictor(self) -> Predictor:
        """One more reader of masked text: a copy of the predictor's backbone, under a head of its own."""

    def score_units(self, batch: Batch) -> UnitScores:
        """The explainer's scores, with the budget that the settings allow."""

    def offer(self, batch: Batch, scores: UnitScores) -> Offer:
        """What a `Length` chooses among."""

    def fit_length(self, batches: Iterator[Batch]) -> None:
        """Show the length the validation batches. The model does it itself before each validation."""


def task_loss(step: Step) -> Losses:
    return {"task": step.task_loss(step.output)}


@dataclass
class Phase:
    """One update on a batch, with a mask of its own.

    Args:
        learners: The players that it changes. Gradients pass through the others. The sampler, the
            objective and the terms learn with the explainer, and add their losses when it does.
        losses: From the step, each loss for each example.
        mask: What `step.output` is read under: a sampled mask; the same without its gradient; the
            mask of evaluation; or the full text.
        reader: The player that gives `step.output`. None means the predictor.
        explainer: The player that scores the units. None means the model's.
        shares_update: Add its gradient to that of the phase before, and make one update of the two.
    """

    learners: Sequence[nn.Module | None]
    losses: Callable[[Step], Losses] = task_loss
    mask: Literal["sampled", "detached", "decoded", "full"] = "sampled"
    reader: Callable[..., Tensor] | None = None
    explainer: nn.Module | None = None
    shares_update: bool = False


class Method(Part):
    """Says who learns what, and when. A subclass writes `phases`.

    Store each constructor argument under its own name. Players kept as attributes of the method are
    trained and checkpointed, but not exported.
    """

    #: Epochs of earlier stages, which come before the predictor's training, and are never the best one.
    preliminary_epochs: int = 0
    #: Whether `setup` replaces a player of the model, so that an exported model needs the method.
    replaces_players: bool = False
    #: Whether to refuse a sampler that is a rule.
    needs_explainer: bool = True
    #: Whether to warn of a run with few optimiser steps.
    needs_many_steps: bool = True
    #: False once `before_training` leaves nothing to learn. Training then ends after one batch.
    takes_steps: bool = True
    #: The most training rows and labels that it takes on. More are refused before any work.
    most_rows: int | None = None
    most_labels: int | None = None
    #: Whether one phase teaches every weight, so that Lightning can take the steps itself.
    is_one_update: bool = False

    def __init__(self) -> None:
        super().__init__()
        self.step = 0
        self.epoch = 0

    def on_progress(self, step: int, epoch: int) -> None:
        self.step = step
        self.epoch = epoch

    def new_explainer(self, task: Task, backbone: Backbone) -> Explainer | None:
        """The model's explainer, if it is not the usual one. The model sets it up, and saves it without the method."""
        return None

    def setup(self, model: Players) -> None:
        """Add any further players. Called once, before optimisers and state loading."""

    def before_training(self, model: Players, splits: Splits) -> None:
        """Set weights from the data, outside the optimiser. It is also called when a run resumes."""

    def before_validation(self, model: Players, splits: Splits) -> None:
        """The same, before each validation in training."""

    def phases(self, model: Players) -> Sequence[Phase]:
        """The updates on the next batch, in order. They may depend on `self.step` and `self.epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define phases(model).")

    def rate_factors(self, model: Players) -> Mapping[nn.Module, float | Tensor]:
        """What multiplies some players' learning rates in the coming update. Name the same players every time."""
        return {}


def explainer_of(model: Players, kind: type[_Explainer]) -> _Explainer:
    """For a method that works on one kind of explainer."""
    if not isinstance(model.explainer, kind):
        raise InputError(f"This method needs a {kind.__name__}, and the model has a {type(model.explainer).__name__}.")
    return model.explainer


def require_separate_players(method: Method, model: Players) -> None:
    shared = set(explainer_of(model, Explainer).parameters()) & set(model.predictor.parameters())
    require(
        not any(weights.requires_grad for weights in shared),
        f"{type(method).__name__} trains the explainer and the predictor differently: set shared_encoder to false.",
    )


@contextmanager
def evaluating(player: nn.Module | None) -> Iterator[None]:
    """Turn a player's dropout and noise off for a while."""
    training = [] if player is None else [module for module in player.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def require_one_rationale(method: Method, model: Players) -> None:
    require(
        not model.task.multilabel,
        f"{type(method).__name__} has a player that gives one answer for a whole text, so it cannot train a "
        "rationale for each of several labels. Use Joint or MCD.",
    )
