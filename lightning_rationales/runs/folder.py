"""The run folder: where a run's files go, and the rule that none is overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_rationales.config import stacking
from lightning_rationales.config.recorded import same_settings
from lightning_rationales.config.stacking import Config
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import atomic, write_text

# Changing these does not make it another run, so a run can be resumed with more epochs or devices.
_MAY_CHANGE = ("trainer", "patience", "wandb")
_FILES_OF_A_RUN = ("config.yaml", "checkpoints", "model", "metrics.json", "metrics.csv", "report.html", "run.json")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, name: str) -> "RunFolder":
        """A folder that no other run can have, because making it is what reserves it."""
        stem = Path("runs") / name / f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
        for number in count(1):
            folder = cls(stem if number == 1 else stem.with_name(f"{stem.name}_{number}"))
            with suppress(FileExistsError):
                folder.make(exist_ok=False)
                break
        return folder

    @classmethod
    def of_checkpoint(cls, path: Path) -> "RunFolder":
        return cls(path.resolve().parent.parent)

    def make(self, exist_ok: bool) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=exist_ok)
        except OSError as error:
            if isinstance(error, FileExistsError) and self.path.is_dir():
                raise
            raise InputError(f"Cannot make the run folder {self.path}: {error.strerror}.") from None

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
    def environment(self) -> Path:
        return self.path / "environment.json"

    @property
    def split(self) -> Path:
        return self.path / "split.json"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def data_hash(self) -> str | None:
        """That of the data which the run began with."""
        return _read_json(self.environment).get("data_sha256")

    @property
    def lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def results(self, split: str) -> Path:
        return self.path / f"{split}_results.jsonl"

    def scores(self) -> dict[str, float]:
        return json.loads(self.metrics.read_text(encoding="utf-8"))

    def read_facts(self) -> dict[str, Any]:
        return _read_json(self.facts)

    def read_split(self) -> dict[str, Any]:
        return _read_json(self.split)

    def was_made_by(self, config: Config, ignoring: tuple[str, ...] = _MAY_CHANGE) -> bool:
        def essence(whole: Config) -> Config:
            return {key: value for key, value in whole.items() if key not in ignoring}

        return self.config.is_file() and same_settings(essence(stacking.read(self.config)), essence(config))

    def is_unfinished(self, config: Config) -> bool:
        """Whether it holds this very run, broken off after a checkpoint."""
        return self.last.exists() and not self.metrics.exists() and self.was_made_by(config)

    def require_free(self, config: Config) -> None:
        """Refuse a folder that holds a run, unless that broke off before it had anything to keep."""
        if not any((self.path / name).exists() for name in _FILES_OF_A_RUN):
            return
        has_results = any(path.exists() for path in (self.last, self.model, self.metrics))
        began_here = self.was_made_by(config) or (self.environment.exists() and not self.best.exists())
        hint = f" To resume it, give its config.yaml and --ckpt_path {self.last}." if self.last.exists() else ""
        require(
            began_here and not has_results,
            f"{self.path} already holds a run, which is never overwritten. Choose another --run_dir.{hint}",
        )

    @contextmanager
    def claim(self, config: Config, resuming: bool) -> Iterator[None]:
        """Hold the folder for one process, and record the config in it."""
        self.make(exist_ok=True)
        was_empty = not any(self.path.iterdir())
        try:
            held = self.lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is using the run folder {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write in the run folder {self.path}: {error.strerror}.") from None
        with held, self._undone_on_failure() if resuming else nullcontext():
            if not resuming:
                self.require_free(config)
                self.best.unlink(missing_ok=True)
                self.curves.unlink(missing_ok=True)
            remove_scratch_files(self.path)
            remove_scratch_files(self.last.parent)
            saved = {"format_version": stacking.FORMAT_VERSION} | config
            write_text(self.config, yaml.safe_dump(saved, sort_keys=False, allow_unicode=True))
            self.metrics.unlink(missing_ok=True)
            try:
                yield
            except InputError:
                if was_empty and not self.last.exists() and not Path.cwd().is_relative_to(self.path.resolve()):
                    shutil.rmtree(self.path)  # nothing was learned
                raise

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Put the records back as they were, if resuming fails before it has a new checkpoint."""
        checkpoint = self.last.stat().st_mtime_ns
        records = {path: path.read_bytes() for path in (self.config, self.curves, self.metrics) if path.exists()}
        try:
            yield
        except BaseException:
            if self.last.stat().st_mtime_ns == checkpoint:
                for path, content in records.items():
                    with atomic(path) as scratch:
                        scratch.write_bytes(content)
            raise


def remove_scratch_files(folder: Path) -> None:
    """What `atomic` leaves when its process is killed."""
    for path in folder.glob("." + "[0-9a-f]" * 8 + ".*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
