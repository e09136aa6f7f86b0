"""Stopping at any step, and going on from it as if nothing had happened."""

import logging
import signal
import threading
import time
from typing import Any, NoReturn

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_rationales.ranks import gather_objects
from lightning_rationales.runs.curves import CurveLogger
from lightning_rationales.runs.folder import RunFolder

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 600
_PLACE = "StopOnSigterm"  # its key among a checkpoint's callbacks, in every format
_STAGES = ("ready", "started", "processed", "completed")  # what Lightning counts, of epochs and of batches


class KeepPlace(Callback):
    """Notes in each checkpoint how far the epoch had come, and resumes from that very batch.

    Left to itself, Lightning would read the epoch's first batches again, with other noise.
    """

    def __init__(self) -> None:
        self._has_loaded = False
        self._place: dict[str, Any] = {}  # within an epoch: the batches done, and each rank's random state

    def on_save_checkpoint(self, trainer: Any, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        done = trainer.fit_loop.epoch_loop.batch_progress.current.processed
        if trainer.state.fn == "fit" and 0 < done < trainer.num_training_batches:
            of_gpu = torch.cuda.get_rng_state() if _is_on_a_gpu(trainer) else None
            states = gather_objects({"cpu": torch.get_rng_state(), "gpu": of_gpu})
            checkpoint["callbacks"][_PLACE] = {"batches": done, "random_states": states}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or not checkpoint.get("global_step") or "callbacks" not in checkpoint:
            return
        self._has_loaded, self._place = True, checkpoint["callbacks"].get(_PLACE) or {}
        _count_as_between_batches(checkpoint["loops"]["fit_loop"], self._place.get("batches", 0))

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        if self._has_loaded:
            planner = trainer.train_dataloader.sampler
            planner.set_epoch(trainer.current_epoch)
            planner.already_done = self._place.get("batches", 0)
            iter(trainer.fit_loop._data_fetcher)  # its workers may already be on other batches
            planner.already_done = 0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if not self._has_loaded:
            return
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step  # the loggers' step, which it miscounts
        states = self._place.get("random_states", [])
        if len(states) == trainer.world_size:
            torch.set_rng_state(states[trainer.global_rank]["cpu"])
            if (of_gpu := states[trainer.global_rank]["gpu"]) is not None and _is_on_a_gpu(trainer):
                torch.cuda.set_rng_state(of_gpu)
        self._has_loaded = False


def _count_as_between_batches(loop: dict[str, Any], batches_done: int) -> None:
    """Lightning's counters depend on the hook that saved, and it restarts rightly from only some of them."""
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    begun = epochs["current"]["started"]
    finished = begun - 1 if batches_done else begun
    for span in ("current", "total"):
        epochs[span] = {"ready": begun, "started": begun, "processed": finished, "completed": finished}
    batches["current"] = dict.fromkeys(_STAGES, batches_done)
    batches["total"] = dict.fromkeys(_STAGES, batches["total"]["processed"])
    batches["is_last_batch"] = False


class SaveInTime(Callback):
    """Saves `last.ckpt` within a long epoch, and on SIGTERM, after which it exits with 143.

    It does so just before a step, when the step before has been logged and, if that was due, validated.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._received = False
        self._saved_at = time.monotonic()

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        self._received = trainer.received_sigterm
        trainer._signal_connector.received_sigterm = False  # or Lightning would save nothing, and exit with 0
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._receive)  # Lightning puts the earlier handler back after `fit`

    def _receive(self, *_: Any) -> None:
        self._received = True

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_at = time.monotonic()  # by `LastCheckpoint`, at the end of the epoch before
        if trainer.current_epoch and _on_any_rank(trainer, self._received):
            self._exit(trainer)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        follows_a_step = index > 0 and index % trainer.accumulate_grad_batches == 0
        is_due = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if not (follows_a_step and _on_any_rank(trainer, is_due or self._received)):
            return
        for logger in trainer.loggers:
            if isinstance(logger, CurveLogger):
                logger.finalize("running")
        trainer.save_checkpoint(self.folder.last)
        self._saved_at = time.monotonic()
        if _on_any_rank(trainer, self._received):
            self._exit(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if _on_any_rank(trainer, self._received):
            self._exit(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.state.fn != "fit" and trainer.received_sigterm:
            self._exit(trainer)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _exit(self, trainer: Trainer) -> NoReturn:
        if trainer.is_global_zero:
            log.warning("Stopped by SIGTERM. To go on, give the same command with --run_dir %s", self.folder.path)
        raise SystemExit(128 + signal.SIGTERM)


def _on_any_rank(trainer: Trainer, condition: bool) -> bool:
    return trainer.strategy.reduce_boolean_decision(condition, all=False)


def _is_on_a_gpu(trainer: Trainer) -> bool:
    return trainer.strategy.root_device.type == "cuda"
