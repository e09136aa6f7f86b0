"""The run's `metrics.csv`."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from lightning_rationales.files import write_text


def read_curves(path: Path) -> list[dict[str, float]]:
    if not path.is_file():
        return []
    with path.open(encoding="utf-8", newline="") as stream:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(stream)]


class CurveLogger(Logger):
    """A resumed run continues the file. Lightning's CSVLogger would delete it."""

    def __init__(self, path: Path, resumed_at_step: int) -> None:
        super().__init__()
        self.path = path
        self._rows = [row for row in read_curves(path) if row["step"] < resumed_at_step]
        self._saved = len(self._rows)

    @property
    def name(self) -> str:
        return "curves"

    @property
    def version(self) -> None:
        return None

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._rows.append({"step": step or 0, **{name: float(value) for name, value in metrics.items()}})
        # The whole file is rewritten each time, so a long run does it less and less often.
        if any(name.startswith("val/") for name in metrics) or len(self._rows) > 1.05 * self._saved:
            self.finalize("running")

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        self.finalize("running")  # a run that resumes from it needs every row so far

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
