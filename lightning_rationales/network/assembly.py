"""Building the explainer and the predictor from their backbones."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.backbones.joined import joined
from lightning_rationales.errors import require
from lightning_rationales.network.settings import Settings
from lightning_rationales.players.explainer import Explainer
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
    def of(
        cls,
        main: GivenBackbone,
        of_predictor: GivenBackbone,
        explains: bool,
        saved_encoder: dict[str, Any] | None = None,
    ) -> "Backbones":
        if of_predictor is not None and not explains:
            main, of_predictor = of_predictor, None
        if main is None:
            from lightning_rationales.backbones.transformer import Transformer  # imports transformers, which is slow

            main = Transformer()
        given = copy.deepcopy(cls(joined(main), None if of_predictor is None else joined(of_predictor)))
        if saved_encoder is not None:
            given.main.stored["config"] = saved_encoder
        given.were_stored = any(getattr(part, "stored", None) for part in given.main.modules())
        return given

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

    def build(
        self, task: Task, settings: Settings, target: Target, explains: bool
    ) -> tuple[Explainer | None, Predictor]:
        reader = _set_up(self.of_predictor or self.main, task, settings)
        explainer = None
        if explains:
            if self.of_predictor is not None:
                scorer = _set_up(self.main, task, settings)
            else:
                scorer = reader if settings.shared_encoder else copy.deepcopy(reader)
            if settings.frozen_explainer_layers is not None:
                scorer.freeze(settings.frozen_explainer_layers)
            explainer = Explainer(scorer, settings, target.rationales)
        if settings.frozen_predictor_layers is not None:
            reader.freeze(settings.frozen_predictor_layers)
        return explainer, Predictor(reader, target.size, target.rationales)


def _set_up(given: Backbone, task: Task, settings: Settings) -> Backbone:
    """A copy with layers. It shares `stored` with the given one, which is how that gets saved."""
    shared = {id(part.stored): part.stored for part in given.modules() if isinstance(part, Backbone)}
    backbone = copy.deepcopy(given, shared)
    backbone.setup(task, settings)
    return backbone
