"""Reading text files as people save them, and writing files and entries of the cache whole or not at all."""

import errno
import hashlib
import io
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet
import platformdirs
from filelock import FileLock
from xopen import xopen

from lightning_rationales.errors import InputError, require

log = logging.getLogger(__name__)

MAX_LINE_LENGTH = 64 * 2**20
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
SCRATCH_PREFIX = ".lr-scratch-"  # of the folders that `atomic` leaves when its process is killed
_BLOCK = 100_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding."
_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """A file, compressed or not."""
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield stream
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"{path} cannot be read: {error}") from None


def detect_encoding(path: Path) -> str:
    """What chardet makes of the first block that is not plain ASCII."""
    with open_bytes(path) as stream:
        blocks = iter(lambda: stream.read(_BLOCK) + stream.readline(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or 0 in block), b"")
    encoding = chardet.detect(sample, prefer_superset=True, compat_names=False)["encoding"] or "utf-8"
    if not encoding.startswith("utf"):
        log.warning("%s is read as %s. If its letters look wrong, name its encoding.", path, encoding)
    return encoding


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a text file, compressed or not, each with its own line ending."""
    encoding = encoding or detect_encoding(path)
    with open_bytes(path) as stream:
        number = 0
        try:
            # Bad bytes are let through, to be refused with their line.
            text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape", newline="")
            while line := text.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(f"{path}, line {number}: longer than the limit of 64 MB a line.")
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"{path}, line {number}: not readable as {encoding}. {_NAME_THE_ENCODING}")
                yield line.removeprefix("\ufeff")  # files joined with `cat` have a mark in the middle
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{path}, after line {number}: not readable as {encoding} ({error}).") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(read_lines(path, encoding))


def read_json_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, after its place ("file, line 3") for messages."""
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{place}: not valid JSON ({error.msg}, column {error.colno}).") from None
        require(isinstance(record, dict), f"{place}: expected a JSON object, found {type(record).__name__}.")
        yield place, record


def digest(paths: Iterable[Path]) -> str:
    """One SHA-256 over the names and contents of files."""
    total = hashlib.sha256()
    for path in paths:
        total.update(os.fsencode(path.name) + file_sha256(path).encode())
    return total.hexdigest()


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def cache_root() -> Path:
    chosen = os.environ.get("LIGHTNING_RATIONALES_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("lightning-rationales")


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    """Make a folder of the cache, and close it to other users: it holds the texts, or what was worked out from them."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (mode := folder.stat().st_mode) & 0o077:
            folder.chmod(mode & 0o700)
        yield
    except OSError as error:
        if error.errno not in _NOT_WRITABLE:
            raise
        raise InputError(
            f"Cannot write the cache in {folder} ({error.strerror}). "
            "Set LIGHTNING_RATIONALES_CACHE to a folder of your own."
        ) from None


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """A scratch path for a file or a folder, which becomes `target` if the block succeeds."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        holder = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
    with holder as folder:
        try:
            yield (scratch := Path(folder, target.name))
            if scratch.is_dir() and target.is_dir():
                target.rename(f"{scratch}.old")
            scratch.replace(target)
        except Exception as error:
            if number := _errno_of_a_write(error, folder):
                raise OSError(number, os.strerror(number), str(target)) from None  # the scratch file is gone
            raise


def _errno_of_a_write(error: Exception, folder: str) -> int | None:
    """torch raises an error of its own over the system's, and safetensors and tokenizers only quote it."""
    cause = error.__context__ if isinstance(error, RuntimeError) else error
    if isinstance(cause, OSError):
        return cause.errno if cause.filename is None or folder in str(cause.filename) else None
    quoted = str(error).partition("(os error ")[2].partition(")")[0]
    return int(quoted) if quoted.isdigit() else None


def write_text(target: Path, text: str | Iterable[str]) -> None:
    require(not target.is_dir(), f"Cannot write {target}: it is a folder.")
    with atomic(target) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines([text] if isinstance(text, str) else text)


def write_json(target: Path, value: object) -> None:
    write_text(target, json.dumps(value, indent=2) + "\n")


def is_litter(path: Path) -> bool:
    """Whether a file browser or an office program left it there."""
    return path.name in (".DS_Store", "Thumbs.db", "desktop.ini") or path.name.startswith(("._", "~$"))


def signed(text: str) -> str:
    """Markdown or XML, with a last line by which `is_unedited` knows it."""
    checksum = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return f"{text}<!-- written by lightning-rationales: {checksum} -->\n"


def is_unedited(path: Path) -> bool:
    """Whether a file is just as `signed` gave it, so that replacing it loses nothing."""
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    return text == signed(text.rpartition("<!--")[0])


def cached_folder(target: Path, write: Callable[[Path], None]) -> Path:
    """`target`, which `write` makes unless it is there with the contents that it was made with."""
    seal = target.with_name(f"{target.name}.sha256")
    with writing_cache(target.parent), FileLock(f"{target}.lock"):
        if target.exists() and seal.exists():
            if seal.read_bytes() == _checksum(target).encode():
                return target
            log.warning("The cache entry %s is damaged, and is made again.", target)
        if target.is_file():
            target.unlink()
        with atomic(target) as scratch:
            write(scratch)
        write_text(seal, _checksum(target))
    return target


def _checksum(target: Path) -> str:
    return digest(sorted(path for path in (target, *target.rglob("*")) if path.is_file() and not is_litter(path)))
