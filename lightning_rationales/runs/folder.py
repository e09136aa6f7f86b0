"""The run folder: where a run's files go, what they say of it later, and the rule that none is overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from lightning_rationales import parts
from lightning_rationales.config import files, stacking
from lightning_rationales.config.files import Config
from lightning_rationales.config.recorded import same_settings
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.modules.table import TableDataModule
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


class RunFolder:
    def __init__(self, path: Path, is_new: bool = False) -> None:
        self.path = path
        self.is_new = is_new  # whether `new` made it
        self.config = path / "config.yaml"
        self.environment = path / "environment.json"
        self.split = path / "split.json"
        self.best = path / "checkpoints" / "best.ckpt"
        self.last = path / "checkpoints" / "last.ckpt"
        self.curves = path / "metrics.csv"
        self.model = path / "model"
        self.report = path / "report.html"
        self.findings = path / "findings.json"
        self.audit = path / "audit.json"
        self.facts = path / "run.json"
        self.metrics = path / "metrics.json"  # written last of all, so it marks a finished run
        self.lock = path / ".lock"

    @classmethod
    def new(cls, name: str, root: Path = DEFAULT_ROOT) -> Self:
        """A folder that no other run can have, because making it is what reserves it."""
        stem = root / name / f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
        for number in count(1):
            folder = cls(stem if number == 1 else stem.with_name(f"{stem.name}_{number}"), is_new=True)
            with suppress(FileExistsError):
                folder.make(exist_ok=False)
                break
        return folder

    @classmethod
    def of_checkpoint(cls, path: Path) -> Self:
        return cls(path.resolve().parent.parent)

    def results(self, split: str) -> Path:
        return self.path / f"{split}_results.jsonl"

    # What it remembers

    @property
    def is_finished(self) -> bool:
        return self.metrics.exists()

    @property
    def data_hash(self) -> str | None:
        """That of the data which the run began with."""
        return read_json(self.environment).get("data_sha256")

    def had_other_data(self, data: RationaleDataModule) -> bool:
        return self.data_hash not in (None, data.data_hash)

    def read_config(self) -> Config:
        return files.read(self.config) if self.config.is_file() else {}

    def was_made_by(self, config: Config, ignoring: tuple[str, ...] = _MAY_CHANGE) -> bool:
        saved = {key: value for key, value in self.read_config().items() if key not in ignoring}
        return self.config.is_file() and same_settings(saved, config)

    def is_broken_off(self, config: Config) -> bool:
        """Whether it holds this very run, stopped after a checkpoint."""
        return self.last.exists() and not self.is_finished and self.was_made_by(config)

    def split_record(self, encoder: str | Path | None) -> dict[str, Any]:
        """The first release stored only its data's hash. While that data is there, the split can be drawn again."""
        if (record := read_json(self.split)) or self.data_hash is None or not self.config.is_file():
            return record
        with suppress(InputError):
            described = stacking.stack([self.read_config()])["data"]
            described["init_args"]["encoder"] = encoder
            parts.require_trusted(described["class_path"], f"{self.config} names")
            original = parts.build(described, RationaleDataModule)
            if isinstance(original, TableDataModule):
                original.allow_overlap = True  # that release let near copies part
            if original.data_hash == self.data_hash:
                return original.split_record()
        return {}

    def impose_split(self, data: RationaleDataModule) -> None:
        """Make the data keep to the split that the run was trained on, or refuse if that cannot be known."""
        if record := self.split_record(data.encoder):
            data.keep_split(record)
        elif isinstance(data, TableDataModule):  # any other reader says which split a row is in
            require(
                self.data_hash is not None,
                "The checkpoint is not in a run's folder, so the table's test rows may be ones that it trained on. "
                "Put it in its run's checkpoints/, or score rows that are new with: "
                "lr-cli evaluate CHECKPOINT FILE --only_new_rows",
            )
            require(
                self.data_hash == data.data_hash,
                f"The run in {self.path} did not store its split, and the table is no longer the one that it was "
                "trained on. Split afresh, its training rows would be among the test rows. Put the table back as it "
                f"was, or score rows that are new with: lr-cli evaluate {self.path} FILE --only_new_rows",
            )

    # Writing in it

    def make(self, exist_ok: bool = True) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=exist_ok)
        except OSError as error:
            if isinstance(error, FileExistsError) and self.path.is_dir():
                raise
            raise InputError(f"Cannot make the run folder {self.path}: {error.strerror}.") from None

    def held(self) -> AbstractContextManager[Any]:
        """Make it, if need be, and take its lock at once."""
        self.make()
        try:
            return FileLock(self.lock).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another command is using {self.path}. Let it end, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"Cannot write in the run folder {self.path}: {error.strerror}.") from None

    def write_config(self, config: Config) -> None:
        saved = {"format_version": files.FORMAT_VERSION} | config
        write_text(self.config, yaml.safe_dump(saved, sort_keys=False, allow_unicode=True))

    def require_free(self, config: Config) -> None:
        """Refuse a folder that is neither empty nor that of a run which broke off before it had anything to keep."""
        entries = sorted(self.path.iterdir()) if self.path.is_dir() else []
        found = [path.name for path in entries if not (path == self.lock or is_litter(path) or _is_scratch(path))]
        if not found:
            return
        require(
            self.data_hash is not None,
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
            self.write_config(config)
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
        if set(self.path.iterdir()) <= {self.lock}:
            shutil.rmtree(self.path)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Put the run back as it was, unless it was merely stopped, or was unfinished, and has a new checkpoint."""
        was_finished, checkpoint = self.is_finished, self.last.stat().st_mtime_ns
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


def read_json(path: Path) -> dict[str, Any]:
    """One of a run's records. It is empty if the file is not there."""
    try:
        content = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    require(isinstance(content, dict), f"{path} is damaged, or is not a run's.")
    return content
