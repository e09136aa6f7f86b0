"""A callback that halts a run in mid-epoch, once, so that a test can kill it there."""

import time
from pathlib import Path

from pytorch_lightning import Callback


class Stall(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 8 and Path("stall").exists():
            Path("stall").rename("stalled")
            time.sleep(600)
