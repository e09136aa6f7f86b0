"""Reading text files as people save them, and writing files whole or not at all."""

import gzip
import hashlib
import io
import json
import logging
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet
import platformdirs

from lightning_rationales.errors import InputError, require

log = logging.getLogger(__name__)

MAX_LINE_LENGTH = 64 * 2**20
_BLOCK = 2**20
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# These are candidates only so that they are refused, not read as Western accents.
_OTHER_SCRIPTS = ("cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874", "shift_jis", "gb18030", "big5", "cp949")
_SURE_OF_SCRIPT = 0.1  # a lone accent in Western text gets less from chardet
_ASCII = bytes(range(128)).decode()
_UNDECODED = re.compile("[\udc80-\udcff]")
_NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding."


@contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def detect_encoding(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, as chardet reads the first block that tells them apart."""
    with _open_bytes(path) as stream:
        sample = block = stream.read(_BLOCK)
        while block and block.isascii():
            block = stream.read(_BLOCK)
        sample = (block or sample) + stream.read(4)  # to the end of a character that the block cuts
    if sample.isascii() and 0 not in sample:  # with zeros it may be UTF-16
        return "utf-8"
    candidates = (*_UNICODE, "cp1252", *_OTHER_SCRIPTS)
    found = chardet.detect(sample, max_bytes=_BLOCK + 4, include_encodings=candidates, no_match_encoding=None)
    name = (found["encoding"] or "utf-8").lower()  # it gives no name to text with many control characters
    if name in _UNICODE:
        return name
    if sample.decode(errors="replace").lstrip(_ASCII)[:1] != "\ufffd":
        return "utf-8"  # it begins as UTF-8, so a later stray byte is to be refused with its line
    require(
        name == "windows-1252" or found["confidence"] < _SURE_OF_SCRIPT,
        f"{path}: the text is neither Unicode nor Windows-1252 (it may be {name}). {_NAME_THE_ENCODING}",
    )
    log.warning("%s: not UTF-8, so the file is read as Windows-1252.", path)
    return "cp1252"


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a text file, gzipped or not, each with its own line ending."""
    encoding = encoding or detect_encoding(path)
    with _open_bytes(path) as stream:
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
def atomic(target: Path) -> Iterator[Path]:
    """A scratch path for a file or a folder, which becomes `target` if the block succeeds."""
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
    try:
        yield scratch
        if scratch.is_dir() and target.is_dir():
            shutil.rmtree(target)
        scratch.replace(target)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def write_text(target: Path, text: str | Iterable[str]) -> None:
    require(not target.is_dir(), f"Cannot write {target}: it is a folder.")
    with atomic(target) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines([text] if isinstance(text, str) else text)


def write_json(target: Path, value: object) -> None:
    write_text(target, json.dumps(value, indent=2) + "\n")
