"""The run folder: where a run's files go, and the rule that none is overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_rationales.config import files
from lightning_rationales.config.files import Config
from lightning_rationales.config.recorded import same_settings
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import SCRATCH_PREFIX, is_litter, write_json, write_text

# Changing these does not make it another run, so a run can be resumed with more epochs or devices.
_MAY_CHANGE = ("trainer", "patience", "wandb")
# All that a run writes, and so all that it may delete. The mark of a finished run comes last.
_FILES_OF_A_RUN = (
    *("environment.json", "config.yaml", "split.json", "wandb_id.txt", "metrics.csv"),
    *("checkpoints/best.ckpt", "checkpoints/last.ckpt", "val_results.jsonl", "test_results.jsonl", "model"),
    *("report.html", "findings.json", "audit.json", "run.json", "metrics.json"),
)
DEFAULT_ROOT = Path("runs")
_KEPT = ".before_resuming"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    is_new: bool = field(default=False, compare=False)  # whether `new` made it

    @classmethod
    def new(cls, name: str, root: Path = DEFAULT_ROOT) -> "RunFolder":
        """A folder that no other run can have, because making it is what reserves it."""
        stem = root / name / f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
        for number in count(1):
            folder = cls(stem if number == 1 else stem.with_name(f"{stem.name}_{number}"), is_new=True)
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
    def origins(self) -> dict[str, str]:
        """The hashes of the code and the encoders which the run began with."""
        return _read_json(self.environment).get("origins", {})

    @property
    def seed(self) -> int | None:
        """That of the run which it holds."""
        seed = files.read(self.config).get("seed_everything") if self.config.is_file() else None
        return None if isinstance(seed, bool) else seed

    @property
    def lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def held(self) -> AbstractContextManager[Any]:
        """The lock, taken at once."""
        try:
            return self.lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is using the run folder {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write in the run folder {self.path}: {error.strerror}.") from None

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

        return self.config.is_file() and same_settings(essence(files.read(self.config)), essence(config))

    def is_unfinished(self, config: Config) -> bool:
        """Whether it holds this very run, broken off after a checkpoint."""
        return self.last.exists() and not self.metrics.exists() and self.was_made_by(config)

    def require_free(self, config: Config) -> None:
        """Refuse a folder that is neither empty nor that of a run which broke off before it had anything to keep."""
        entries = sorted(self.path.iterdir()) if self.path.is_dir() else []
        found = [path.name for path in entries if not (path.name == ".lock" or is_litter(path) or _is_scratch(path))]
        if not found:
            return
        require(
            self.environment.is_file() and self.data_hash is not None,
            f"{self.path} holds files that are not a run's, such as {found[0]}. Give --run_dir a new or empty folder.",
        )
        has_results = any(path.exists() for path in (self.last, self.model, self.metrics))
        hint = f" To resume it, give its config.yaml and --ckpt_path {self.last}." if self.last.exists() else ""
        require(
            not has_results and (self.was_made_by(config) or not self.best.exists()),
            f"{self.path} already holds a run, which is never overwritten. Choose another --run_dir.{hint}",
        )

    @contextmanager
    def claim(self, config: Config, environment: dict[str, Any], resuming: bool) -> Iterator[None]:
        """Hold the folder for one process, and record the run's config and environment in it."""
        is_made_for_the_run = self.is_new or not self.path.exists()
        self.make(exist_ok=True)
        held = self.held()
        with ExitStack() as stack:
            if is_made_for_the_run:
                stack.callback(self.remove_if_empty)
            stack.enter_context(held)
            if not resuming:
                self.require_free(config)
                self.best.unlink(missing_ok=True)
                self.curves.unlink(missing_ok=True)
            for path in filter(_is_scratch, [*self.path.iterdir(), *self.last.parent.glob(".*")]):
                _remove(path)
            stack.enter_context(self._undone_on_failure() if resuming else self._cleared_on_refusal())
            if not (resuming and self.environment.exists()):
                write_json(self.environment, environment)  # first, since it marks the folder as a run's
            saved = {"format_version": files.FORMAT_VERSION} | config
            write_text(self.config, yaml.safe_dump(saved, sort_keys=False, allow_unicode=True))
            self.metrics.unlink(missing_ok=True)
            yield

    @contextmanager
    def _cleared_on_refusal(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            if not self.last.exists():  # nothing was learned
                for name in _FILES_OF_A_RUN:
                    _remove(self.path / name)
            raise

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.last.parent.rmdir()
        if {path.name for path in self.path.iterdir()} <= {".lock"}:
            shutil.rmtree(self.path)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Put the run back as it was, unless it was merely stopped, or was unfinished, and has a new checkpoint."""
        was_finished, checkpoint = self.metrics.exists(), self.last.stat().st_mtime_ns
        kept = self.path / _KEPT
        (kept / "checkpoints").mkdir(parents=True)
        try:
            for name in _FILES_OF_A_RUN:
                _link(self.path / name, kept / name)
            try:
                yield
            except BaseException as error:
                if (was_finished and isinstance(error, Exception)) or self.last.stat().st_mtime_ns == checkpoint:
                    for name in _FILES_OF_A_RUN:  # by renaming, which a full disk allows
                        _remove(self.path / name)
                        if (kept / name).exists():
                            (kept / name).rename(self.path / name)
                raise
        finally:
            shutil.rmtree(kept)


def _link(source: Path, target: Path) -> None:
    """A run replaces its files and never writes into them, so a second name keeps a file as it is, at no cost."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=lambda file, copy: _link(Path(file), Path(copy)))
    elif source.exists():
        try:
            target.hardlink_to(source)
        except OSError:  # some file systems have no links
            shutil.copy2(source, target)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_scratch(path: Path) -> bool:
    """What a killed run leaves."""
    return path.name == _KEPT or path.name.startswith(SCRATCH_PREFIX)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    require(isinstance(content, dict), f"{path} is damaged, or is not a run's.")
    return content
