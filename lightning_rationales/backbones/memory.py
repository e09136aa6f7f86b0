"""Remembering what was computed from a text: in this process, and on disk."""

import hashlib
import json
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from torch import nn

from lightning_rationales.errors import InputError

log = logging.getLogger(__name__)

_MOST_BYTES = 400_000_000
_SECONDS_TO_WAIT = 60  # for another run that is writing


class Memory(dict[bytes, np.ndarray]):
    """Arrays by the texts that they came from. It starts again when it is full, and a copy of it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self._bytes = 0

    @staticmethod
    def key(texts: Sequence[str]) -> bytes:
        return hashlib.blake2b(json.dumps(texts).encode(), digest_size=16).digest()

    def keep(self, key: bytes, value: np.ndarray) -> None:
        if self._bytes > _MOST_BYTES:
            self.clear()
        self[key] = value
        self._bytes += value.nbytes

    def clear(self) -> None:
        super().clear()
        self._bytes = 0

    def __reduce__(self) -> tuple[type, tuple]:
        return Memory, ()


def forget_texts(model: nn.Module) -> None:
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Memory):
                value.clear()


def read_vectors(file: Path, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
    """Those of the keys' vectors that the file holds undamaged."""
    found = {}
    with _dropped_if_damaged(file), closing(_connect(file)) as database:
        for key in keys:
            row = database.execute("SELECT vector, checksum FROM vectors WHERE key = ?", (key,)).fetchone()
            if row and isinstance(row[0], bytes) and zlib.crc32(row[0]) == row[1]:
                found[key] = np.frombuffer(row[0], np.float32)
    return found


def write_vectors(file: Path, vectors: dict[bytes, np.ndarray]) -> None:
    with _dropped_if_damaged(file), closing(_connect(file)) as database, database:
        rows = ((key, vector.tobytes(), zlib.crc32(vector.tobytes())) for key, vector in vectors.items())
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)


@contextmanager
def _dropped_if_damaged(file: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise InputError(
                f"Cannot use the cached vectors {file} ({error}). Set LIGHTNING_RATIONALES_CACHE."
            ) from None
        log.warning("The cached vectors %s are damaged, and will be made again.", file)
        file.unlink(missing_ok=True)


def _connect(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(file, timeout=_SECONDS_TO_WAIT)
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER)")
    return database
