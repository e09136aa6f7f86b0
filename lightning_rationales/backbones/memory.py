"""Remembering what was computed from a text: in this process, and on disk."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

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


def read_vectors(file: Path, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
    """Those of the keys' vectors that the file holds."""
    with closing(_connect(file)) as database:
        rows = (database.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)).fetchone() for key in keys)
        return {row[0]: np.frombuffer(row[1], np.float32) for row in rows if row}


def write_vectors(file: Path, vectors: dict[bytes, np.ndarray]) -> None:
    with closing(_connect(file)) as database, database:
        rows = ((key, vector.tobytes()) for key, vector in vectors.items())
        database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)


def _connect(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(file, timeout=_SECONDS_TO_WAIT)
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return database
