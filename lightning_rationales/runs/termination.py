"""SIGTERM, as a scheduler sends it before it takes a job away."""

import logging
import signal
import threading
from typing import Any, NoReturn

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_rationales.ranks import gather_objects
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.training.updates import ends_accumulation

log = logging.getLogger(__name__)


class StopOnSigterm(Callback):
    """Saves `last.ckpt` after the step in progress, and exits with 143. Resuming goes on from that very batch.

    Left to itself, Lightning saves nothing and exits with 0.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._received = False
        self._interruption: dict[str, Any] = {}  # the batches done in the epoch, and each rank's random state

    def state_dict(self) -> dict[str, Any]:
        return self._interruption

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._interruption = state_dict

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        self._received = trainer.received_sigterm
        trainer._signal_connector.received_sigterm = False
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._receive)  # Lightning puts the earlier handler back after `fit`
        if self._interruption:
            self._go_on(trainer)

    def _receive(self, *_: Any) -> None:
        self._received = True

    def _go_on(self, trainer: Any) -> None:
        planner = trainer.train_dataloader.sampler
        planner.set_epoch(trainer.current_epoch)
        planner.already_done = self._interruption["batches"]
        iter(trainer.fit_loop._data_fetcher)  # its workers may already be on the epoch's first batches
        states = self._interruption["random_states"]
        if len(states) == trainer.world_size:
            torch.set_rng_state(states[trainer.global_rank]["cpu"])
            if (of_gpu := states[trainer.global_rank]["gpu"]) is not None and _is_on_a_gpu(trainer):
                torch.cuda.set_rng_state(of_gpu)
        self._interruption = {}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, batch: Any, index: int) -> None:
        ends_epoch = trainer.is_last_batch or index + 1 == trainer.num_training_batches  # that has a checkpoint anyway
        if ends_epoch or not ends_accumulation(trainer, index) or not self._any_rank_received(trainer):
            return
        state = {"cpu": torch.get_rng_state(), "gpu": torch.cuda.get_rng_state() if _is_on_a_gpu(trainer) else None}
        self._interruption = {"batches": index + 1, "random_states": gather_objects(state)}
        trainer._logger_connector.update_train_step_metrics()  # Lightning would log the step after this hook
        trainer.save_checkpoint(self.folder.last)
        self._exit(trainer)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch and self._any_rank_received(trainer):
            self._exit(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._any_rank_received(trainer):
            self._exit(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.state.fn != "fit" and trainer.received_sigterm:
            self._exit(trainer)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _any_rank_received(self, trainer: Trainer) -> bool:
        return trainer.strategy.reduce_boolean_decision(self._received, all=False)

    def _exit(self, trainer: Trainer) -> NoReturn:
        if trainer.is_global_zero:
            log.warning("Stopped by SIGTERM. To go on, give the same command with --run_dir %s", self.folder.path)
        raise SystemExit(128 + signal.SIGTERM)


def _is_on_a_gpu(trainer: Trainer) -> bool:
    return trainer.strategy.root_device.type == "cuda"
