"""Building the explainer and the predictor from their backbones."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from lightning_rationales.backbones import Backbone, freeze
from lightning_rationales.backbones.joined import Joined
from lightning_rationales.errors import require
from lightning_rationales.network.settings import Settings
from lightning_rationales.players.explainer import Explainer, ExplainerSettings, LinearExplainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Task

GivenBackbone = Backbone | Sequence[Backbone] | None


@dataclass
class Backbones:
    """The backbones that a model was given, before they have layers. Its players get copies."""

    main: Backbone
    of_predictor: Backbone | None
    were_stored: bool = False  # whether they come from a saved model, and so need no encoder's files

    @classmethod
    def of(cls, main: GivenBackbone, of_predictor: GivenBackbone, explains: bool) -> "Backbones":
        if of_predictor is not None and not explains:
            main, of_predictor = of_predictor, None
        if main is None:
            from lightning_rationales.backbones.transformer import Transformer  # imports transformers, which is slow

            main = Transformer()
        given = cls(_own_copy(main), None if of_predictor is None else _own_copy(of_predictor))
        given.were_stored = any(getattr(part, "stored", None) for part in given.main.modules())
        return given

    @property
    def parts(self) -> list[Backbone]:
        """Each one that was given, out of its list."""
        given = [backbone for backbone in (self.main, self.of_predictor) if backbone is not None]
        return [part for one in given for part in (one.members if isinstance(one, Joined) else [one])]

    def check(self, task: Task, settings: Settings) -> None:
        require(
            self.of_predictor is None or not settings.shared_encoder,
            "With a predictor_backbone there are two backbones: set shared_encoder to false.",
        )
        for backbone in (self.main, self.of_predictor):
            if backbone is not None:
                require(
                    settings.encoder is not None or not backbone.needs_encoder,
                    "model.encoder is null, but the backbone needs one. Name one, or use --model.backbone NGrams.",
                )
                backbone.check(task, settings)

    def check_explainer(self, supplied: Explainer | None, settings: Settings, method: str) -> None:
        """Refuse the settings of the usual explainer, if the one that a method has supplied would ignore them."""
        if supplied is None or supplied.keeps_scorer:
            return
        defaults = vars(ExplainerSettings()) | {"shared_encoder": False}
        ignored = {name: default for name, default in defaults.items() if getattr(settings, name)}
        if self.of_predictor is not None:
            ignored["predictor_backbone"] = None
        flags = " ".join(f"--model.{name} {json.dumps(default)}" for name, default in ignored.items())
        require(
            not ignored,
            f"{method} scores the units in a way of its own, which has no use for {', '.join(ignored)}. Set {flags}",
        )

    def build(
        self, task: Task, settings: Settings, target: Target, explains: bool, supplied: Explainer | None
    ) -> tuple[Explainer | None, Predictor]:
        reader = _set_up(self.of_predictor or self.main, task, settings)
        scorer = (
            LinearExplainer(self._for_scorer(reader, task, settings), settings, target.rationales) if explains else None
        )
        predictor = Predictor(reader, target.size, target.rationales)
        _freeze(predictor, settings.frozen_predictor_layers)
        if scorer is None:
            return None, predictor
        if supplied is not None:
            supplied.setup(scorer, predictor, target)
        explainer = supplied or scorer
        _freeze(explainer, settings.frozen_explainer_layers)
        return explainer, predictor

    def _for_scorer(self, reader: Backbone, task: Task, settings: Settings) -> Backbone:
        if self.of_predictor is not None:
            return _set_up(self.main, task, settings)
        return reader if settings.shared_encoder else copy.deepcopy(reader)


def _own_copy(given: Backbone | Sequence[Backbone]) -> Backbone:
    """One at a time: in a second place, the same object would take what the first had `stored` for a saved model's."""
    if isinstance(given, Joined):
        given = list(given.members)
    return copy.deepcopy(given) if isinstance(given, Backbone) else Joined([_own_copy(member) for member in given])


def _freeze(player: nn.Module, layers: int | None) -> None:
    if layers is None:
        return
    for child in player.children():
        if isinstance(child, Backbone):
            freeze(child, layers)
        else:
            _freeze(child, layers)


def _set_up(given: Backbone, task: Task, settings: Settings) -> Backbone:
    """A copy with layers. It shares `stored` with the given one, which is how that gets saved."""
    shared = {id(part.stored): part.stored for part in given.modules() if isinstance(part, Backbone)}
    backbone = copy.deepcopy(given, shared)
    backbone.setup(task, settings)
    return backbone
