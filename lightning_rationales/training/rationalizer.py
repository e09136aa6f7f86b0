"""The LightningModule: the model, with the hooks that train and evaluate it."""

from functools import cached_property
from typing import Any

from torch import Tensor

from lightning_rationales.methods.base import Losses
from lightning_rationales.network import requirements
from lightning_rationales.network.network import Network
from lightning_rationales.records import Batch, Prediction, Step
from lightning_rationales.training import splits
from lightning_rationales.training.evaluation import Evaluation
from lightning_rationales.training.optimisation import optimizer_for
from lightning_rationales.training.phases import phase_losses
from lightning_rationales.training.saving import SavedModule
from lightning_rationales.training.step import Training


class Rationalizer(Network, SavedModule):
    __doc__ = Network.__doc__

    @cached_property
    def _training(self) -> Training:
        return Training()

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation(self._training.watch)

    @property
    def in_preliminary_stage(self) -> bool:
        return self.current_epoch < self.method.preliminary_epochs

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

    def on_train_epoch_end(self) -> None:
        self.finite.check()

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
