"""Callbacks that halt a run in mid-epoch, once, so that it is killed there."""

import os
import signal
import time
from pathlib import Path

from pytorch_lightning import Callback


class Stall(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 8 and Path("stall").exists():
            Path("stall").rename("stalled")
            time.sleep(600)


class Preempt(Callback):
    """Sends the run's job the notice that SLURM would, and waits until the job has passed it on."""

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 7 and Path("preempt").exists():
            Path("preempt").unlink()
            os.kill(os.getppid(), signal.SIGUSR2)
            while not any(getattr(callback, "_received", False) for callback in trainer.callbacks):
                time.sleep(0.01)
