"""Reading text files as people save them, and writing files whole or not at all."""

import codecs
import gzip
import hashlib
import io
import json
import logging
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_rationales.errors import InputError, require

log = logging.getLogger(__name__)

MAX_LINE_LENGTH = 64 * 2**20
_BLOCK = 2**20
_BYTE_ORDER_MARKS = {  # UTF-32's mark begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
    """UTF-8, UTF-16 or UTF-32, or Windows-1252 where that gives sensible text."""
    with _open_bytes(path) as stream:
        block = stream.read(_BLOCK)
        for mark, name in _BYTE_ORDER_MARKS.items():
            if block.startswith(mark):
                return name
        if block.count(0) > len(block) / 4:
            return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
        decoder, line, seen_utf8 = codecs.getincrementaldecoder("utf-8")(), 1, False
        while block:
            following = stream.read(_BLOCK)
            try:
                seen_utf8 |= not decoder.decode(block, final=not following).isascii()
            except UnicodeDecodeError as error:
                valid = error.object[: error.start]
                place = f"{path}, line {line + valid.count(10)}"
                require(
                    valid.isascii() and not seen_utf8,
                    f"{place}: the file is UTF-8 up to here, and then is not. Save it again as UTF-8.",
                )
                return _legacy_encoding(block, place)
            line, block = line + block.count(10), following
    return "utf-8"


def _legacy_encoding(sample: bytes, place: str) -> str:
    from charset_normalizer import from_bytes

    # Western text has its accents among plain letters; other scripts are long runs of high bytes.
    high = sum(byte > 127 for byte in sample)
    letters = sum(chr(byte).isalpha() for byte in sample if byte < 128)
    if high < letters / 3 and from_bytes(sample, cp_isolation=["cp1252"], threshold=0.5).best():
        log.warning("%s: not UTF-8, so the file is read as Windows-1252.", place)
        return "cp1252"
    guess = from_bytes(sample).best()
    hint = f" (it may be {guess.encoding})" if guess else ""
    raise InputError(f"{place}: the text is neither Unicode nor Windows-1252{hint}. Save it as UTF-8.")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a text file, gzipped or not, each with its own line ending."""
    encoding = encoding or detect_encoding(path)
    with _open_bytes(path) as stream:
        number = 0
        try:
            text = io.TextIOWrapper(stream, encoding=encoding, newline="")
            while line := text.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(f"{path}, line {number}: longer than the limit of 64 MB a line.")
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
    if chosen := os.environ.get("LIGHTNING_RATIONALES_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning-rationales"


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
