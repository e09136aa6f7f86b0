"""The LightningModule: a shell that joins the parts, and never asks which ones it holds."""

import copy
from typing import Any

from torch import Tensor, nn

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.masks import Amount
from lightning_rationales.methods.base import Losses, Method
from lightning_rationales.methods.joint import Joint
from lightning_rationales.models import requirements, splits
from lightning_rationales.models.description import describe_parts
from lightning_rationales.models.evaluation import Evaluation
from lightning_rationales.models.optimisation import optimizer_for
from lightning_rationales.models.phases import phase_losses
from lightning_rationales.models.players import Backbones
from lightning_rationales.models.predictions import to_predictions
from lightning_rationales.models.predictor import Predictor
from lightning_rationales.models.saving import SavedModule
from lightning_rationales.models.scores import unit_scores
from lightning_rationales.models.settings import Settings, takes_settings
from lightning_rationales.models.targets import target_for
from lightning_rationales.models.training import Training
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.pretrained import DEFAULT_ENCODER
from lightning_rationales.records import Batch, Prediction, Selection, Step, Task, UnitScores
from lightning_rationales.samplers import GumbelBernoulli, MaskSampler


@takes_settings
class Rationalizer(SavedModule):
    """An explainer scores the units, a sampler selects some, and a predictor reads only those.

    Args:
        task: The DataModule's `task`.
        sampler: How units are selected. None means `GumbelBernoulli`.
        objective: The penalty on how much is selected. None means none: Task Only.
        terms: Further losses, such as `Continuity`, `Supervision` and `Agreement`.
        method: Who learns what, and when. None means `Joint`.
        backbone: How text becomes vectors. A list joins several. None means `Transformer`.
        predictor_backbone: The same for the predictor, where it differs from the explainer's.
        saved_encoder: A stored encoder configuration, to build it without its pretrained weights.
    """

    def __init__(
        self,
        task: Task,
        encoder: str | None = DEFAULT_ENCODER,
        sampler: MaskSampler | None = None,
        objective: SparsityObjective | None = None,
        terms: list[LossTerm] | None = None,
        *,
        method: Method | None = None,
        backbone: Backbone | list[Backbone] | None = None,
        predictor_backbone: Backbone | list[Backbone] | None = None,
        saved_encoder: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.task = task
        self.settings = Settings(encoder=encoder, **settings)
        self.sampler = GumbelBernoulli() if sampler is None else sampler
        self.objective = objective
        self.terms: Any = nn.ModuleList(terms)
        self.method = Joint() if method is None else method
        self.target = target_for(task, self.settings)
        self.backbones = Backbones.of(backbone, predictor_backbone, self.sampler.needs_explainer, saved_encoder)
        requirements.check_explainer(self.method, self.sampler)
        describe_parts(self)  # a part that cannot be saved should fail now, not after an epoch
        self.backbones.check(task, self.settings)

        players = self.backbones.build(task, self.settings, self.target, self.sampler.needs_explainer)
        self.explainer: Any = players[0]
        self.predictor: Any = players[1]
        self.method.setup(self)
        self.sampler.setup(self.explainer.feature_size if self.explainer else 0)
        self._training = Training()
        self.evaluation = Evaluation(self._training.watch)

    def new_predictor(self) -> Predictor:
        return Predictor(copy.deepcopy(self.predictor.encoder), self.target.size, self.target.rationales)

    @property
    def in_preliminary_stage(self) -> bool:
        return self.current_epoch < self.method.preliminary_epochs

    def score_units(self, batch: Batch, sparsity: float | None = None) -> UnitScores:
        """The explainer's scores, with the budget that the settings, or else `sparsity`, allow."""
        return unit_scores(self, self.explainer, batch, Amount(sparsity=sparsity) if sparsity else self.settings)

    def predict_from(
        self, batch: Batch, mask: Tensor, ranking: Tensor | None = None, player: nn.Module | None = None
    ) -> Tensor:
        """The output of the predictor, or of `player`, under a mask `[batch, units]`: logits, or values in 0..1."""
        ranking = mask.detach() if ranking is None else ranking
        return self.target((player or self.predictor)(batch, mask, ranking, self.sampler.needs_gradient_at_zero))

    def forward(self, batch: Batch, sparsity: float | None = None) -> tuple[UnitScores, Selection, Tensor]:
        """The scores, the decoded selection as the predictor read it, and the predictor's output."""
        scores = self.score_units(batch, sparsity)
        selection = self.sampler.decode(scores)
        readable = self.predictor.encoder.readable(
            batch.repeat(self.target.rationales), selection.mask, selection.probs
        )
        mask = selection.mask.float() * readable
        return scores, Selection(mask, selection.probs), self.predict_from(batch, mask, selection.probs)

    def predict(self, batch: Batch, sparsity: float | None = None) -> list[Prediction]:
        """A prediction for each example, in the coordinates of its original text."""
        _, selection, output = self(batch, sparsity)
        return to_predictions(batch, selection, self.target.answers(output), self.task.reading.unit)

    def losses(self, batch: Batch) -> tuple[Losses, Step]:
        """Each named loss of the phase in progress, or else of the first, for each sample of each example."""
        return phase_losses(self, batch, self._training.phase or self.method.phases(self)[0])

    # Lightning's hooks

    def configure_callbacks(self) -> list[Any]:
        if not self.method.is_one_update:  # until `setup`, or Lightning would refuse to clip and to accumulate
            self.automatic_optimization = True
        return []

    def setup(self, stage: str) -> None:
        requirements.check_gold(self.sampler, self.terms, self.task, stage)
        requirements.check_trainer(self, stage)
        self.evaluation.forget()
        if not self.method.is_one_update:
            self.automatic_optimization = False

    def configure_optimizers(self) -> Any:
        return optimizer_for(self)

    def on_train_start(self) -> None:
        requirements.warn_if_unteachable(self)
        splits.start_training(self)

    def on_validation_start(self) -> None:
        splits.start_validation(self)

    def on_train_epoch_start(self) -> None:
        self._training.start_epoch(self)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        return self._training.step(self, batch, batch_index)

    def validation_step(self, batch: Batch, batch_index: int) -> dict[str, list[Prediction]]:
        return {"predictions": self.evaluation.step(self, batch)}

    def test_step(self, batch: Batch, batch_index: int) -> dict[str, list[Prediction]]:
        return {"predictions": self.evaluation.step(self, batch, self.settings.aopc_thresholds)}

    def predict_step(self, batch: Batch, batch_index: int) -> list[Prediction]:
        return [] if batch.is_filler else self.predict(batch)

    def on_validation_epoch_end(self) -> None:
        self.evaluation.finish_and_log(self, "val")

    def on_test_epoch_end(self) -> None:
        self.evaluation.finish_and_log(self, "test")
