"""The run folder: where a run's files go, and the rule that none is overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_rationales.errors import InputError, require
from lightning_rationales.experiments import configs
from lightning_rationales.experiments.configs import Config
from lightning_rationales.files import write_text

# Changing these does not make it another run, so a run can be resumed with more epochs or devices.
_MAY_CHANGE = ("trainer", "patience", "wandb")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, name: str) -> "RunFolder":
        stem = Path("runs") / name / f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
        paths = (stem if n == 1 else stem.with_name(f"{stem.name}_{n}") for n in count(1))
        return cls(next(path for path in paths if not path.exists()))

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def curves(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def metrics(self) -> Path:
        """Written last of all, so it marks a finished run."""
        return self.path / "metrics.json"

    @property
    def facts(self) -> Path:
        return self.path / "run.json"

    @property
    def lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def results(self, split: str) -> Path:
        return self.path / f"{split}_results.jsonl"

    def scores(self) -> dict[str, float]:
        return json.loads(self.metrics.read_text(encoding="utf-8"))

    def read_facts(self) -> dict[str, Any]:
        return json.loads(self.facts.read_text(encoding="utf-8")) if self.facts.is_file() else {}

    def was_made_by(self, config: Config, ignoring: tuple[str, ...] = _MAY_CHANGE) -> bool:
        def essence(whole: Config) -> Config:
            return {key: value for key, value in whole.items() if key not in ignoring}

        return self.config.is_file() and _is_within(essence(configs.read(self.config)), essence(config))

    @contextmanager
    def claim(self, config: Config, resuming: bool) -> Iterator[None]:
        """Hold the folder for one process, and record the config in it."""
        existed = self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = self.lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is using the run folder {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot make the run folder {self.path}: {error.strerror}.") from None
        with held:
            if not resuming:
                self.require_free()
            saved = {"format_version": configs.FORMAT_VERSION} | config
            write_text(self.config, yaml.safe_dump(saved, sort_keys=False, allow_unicode=True))
            self.metrics.unlink(missing_ok=True)
            try:
                yield
            except InputError:
                if not (existed or self.last.exists()):
                    shutil.rmtree(self.path)  # nothing was learned, and the mended command needs the name
                raise

    def require_free(self) -> None:
        names = ("config.yaml", "checkpoints", "model", "metrics.json", "metrics.csv", "report.html", "run.json")
        hint = f" To resume it, give its config.yaml and --ckpt_path {self.last}." if self.last.exists() else ""
        require(
            not any((self.path / name).exists() for name in names),
            f"{self.path} already holds a run, which is never overwritten. Choose another --run_dir.{hint}",
        )


def _is_within(saved: Any, current: Any) -> bool:
    """Equal, but for settings that did not exist when `saved` was written."""
    if isinstance(saved, dict) and isinstance(current, dict):
        return all(key in current and _is_within(value, current[key]) for key, value in saved.items())
    if isinstance(saved, list) and isinstance(current, list):
        return len(saved) == len(current) and all(map(_is_within, saved, current))
    return bool(saved == current)
