"""What a run logs as it goes: its device, its pace, a line for each epoch, and its curves."""

import csv
import io
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from lightning_rationales import stages
from lightning_rationales.files import write_text

log = logging.getLogger(__name__)

_FEW_STEPS = 150
_LARGE_ENCODER = 50_000_000  # weights that learn; BERT-base has 110 million
_FIRST_STEPS, _FIRST_SECONDS = 10, 20  # the pace is told after either, whichever comes first


def say_device(trainer: Trainer, model: Any, is_training: bool) -> None:
    device = trainer.strategy.root_device
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        threads = torch.get_num_threads()
        name = "the CPU, with one thread" if threads == 1 else f"the CPU, with {threads} threads"
    log.info("Device: %s%s.", name, f", in {trainer.world_size} processes" if trainer.world_size > 1 else "")
    learning = sum(weights.numel() for weights in model.predictor.encoder.parameters() if weights.requires_grad)
    if is_training and device.type == "cpu" and learning > _LARGE_ENCODER:
        log.info(
            "This encoder trains slowly on a CPU. Add --config small for a frozen one that selects sentences, "
            "or --config cpu for a tiny one."
        )


def _in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


class Pace(Callback):
    """Says after the first steps how long an epoch will take. With no progress bar, it reports every few minutes."""

    def __init__(self) -> None:
        self._has_estimated = False
        self._last_line = time.monotonic()
        self._first_batch: tuple[int, float] | None = None  # its index, and when it ended: it bears one-off costs

    def on_train_epoch_start(self, *_: Any) -> None:
        self._first_batch = None

    def on_train_batch_end(self, trainer: Trainer, module: Any, _: Any, batch: Any, index: int) -> None:
        now, total = time.monotonic(), trainer.num_training_batches
        if self._first_batch is None:
            self._first_batch = (index, now)
            return
        batches, seconds = index - self._first_batch[0], now - self._first_batch[1]
        is_last = index + 1 == total or trainer.global_step == trainer.max_steps
        if self._has_estimated:
            self._report(trainer, f"Epoch {trainer.current_epoch}", index, total)
        elif batches >= _FIRST_STEPS or seconds >= _FIRST_SECONDS or is_last:
            self._has_estimated, self._last_line = True, now
            if trainer.is_global_zero:
                expected = _in_words(max(seconds / batches * total, 1))
                besides = "its validation" if module.method.needs_many_steps else "solving the heads"
                log.info("An epoch of %d batches takes about %s, not counting %s.", total, expected, besides)

    def on_validation_batch_end(self, trainer: Trainer, module: Any, _: Any, batch: Any, index: int, *__: Any) -> None:
        self._report(trainer, "Validating", index, sum(trainer.num_val_batches))

    def on_test_batch_end(self, trainer: Trainer, module: Any, _: Any, batch: Any, index: int, *__: Any) -> None:
        self._report(trainer, "Testing", index, sum(trainer.num_test_batches))

    def on_predict_batch_end(self, trainer: Trainer, module: Any, _: Any, batch: Any, index: int, *__: Any) -> None:
        self._report(trainer, "Predicting", index, sum(trainer.num_predict_batches))

    def _report(self, trainer: Trainer, stage: str, index: int, total: float) -> None:
        is_due = time.monotonic() - self._last_line >= stages.SECONDS_BETWEEN_LINES
        if is_due and trainer.is_global_zero and trainer.progress_bar_callback is None:
            self._last_line = time.monotonic()
            log.info("%s: batch %d of %d.", stage, index + 1, total)


class EpochLog(Callback):
    """A line for each epoch, and the training time over all the sittings of a run."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor
        self.seconds = 0.0
        self._score: torch.Tensor | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        steps = trainer.estimated_stepping_batches if trainer.is_global_zero else 0
        if module.method.needs_many_steps and 0 < steps < _FEW_STEPS:
            log.warning("Training takes only %d steps, which may be too few. Raise --trainer.max_epochs.", steps)
        self._started = time.monotonic()  # so that what a method solves before its first step counts
        self.on_train_epoch_start(trainer, module)  # a run that resumes in mid-epoch has none

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._steps: list[torch.Tensor] = []
        self._score = None

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._score = None if module.in_preliminary_stage else trainer.callback_metrics.get(self.monitor)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        names = ("train/task_loss", "train/sparsity_loss", "train/kept")
        self._steps.append(torch.stack([trainer.callback_metrics[name] for name in names]))

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not self._steps:
            return
        seconds = time.monotonic() - self._started
        self._started += seconds
        self.seconds += seconds
        task, sparsity, kept = torch.stack(self._steps).mean(0).tolist()
        if trainer.is_global_zero:
            checked = "" if self._score is None else f", {self.monitor} {self._score:.4f}"
            stage = " (a preliminary stage)" if module.in_preliminary_stage else ""
            line = "Epoch %d%s: task loss %.4f, sparsity loss %.4f, kept %.2f%s (%.0f s)"
            log.info(line, trainer.current_epoch, stage, task, sparsity, kept, checked, seconds)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]


def read_curves(path: Path) -> list[dict[str, float]]:
    if not path.is_file():
        return []
    with path.open(encoding="utf-8", newline="") as stream:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(stream)]


class CurveLogger(Logger):
    """Writes `metrics.csv`, which a resumed run continues. Lightning's CSVLogger would delete it."""

    name, version = "curves", None

    def __init__(self, path: Path, resumed_at_step: int) -> None:
        super().__init__()
        self.path = path
        self._rows = [row for row in read_curves(path) if row["step"] < resumed_at_step]
        self._saved = len(self._rows)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._rows.append({"step": step or 0, **{name: float(value) for name, value in metrics.items()}})
        # The whole file is rewritten each time, so a long run does it less and less often.
        if any(name.startswith("val/") for name in metrics) or len(self._rows) > 1.05 * self._saved:
            self.finalize("running")

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if not self._rows:
            return
        text = io.StringIO()
        names = sorted({name for row in self._rows for name in row}, key=lambda name: ("/" in name, name))
        writer = csv.DictWriter(text, names, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{value:.9g}" for name, value in row.items()} for row in self._rows)
        write_text(self.path, text.getvalue())
        self._saved = len(self._rows)
