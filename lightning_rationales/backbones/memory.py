"""Remembering what was computed from a text: in this process, and on disk."""

import hashlib
import json
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from lightning_rationales.errors import InputError
from lightning_rationales.files import writing_cache

log = logging.getLogger(__name__)

Texts = tuple[str, ...]  # one input: a text, a pair, or a document's units

_MOST_BYTES = 800_000_000
_BYTES_AROUND_AN_ARRAY = 250
_SECONDS_TO_WAIT = 60  # for another run that is writing


class Memory:
    """Arrays, or lists of them, by the texts that they came from. A copy of it is empty.

    When it is full it keeps what it has. Making room would drop each text just before the next epoch needs it.
    """

    def __init__(self) -> None:
        self._source = ""
        self.clear()

    def of(self, source: str) -> "Memory":
        """Itself, emptied if what it holds came from another source, such as other weights."""
        if source != self._source:
            self._source = source
            self.clear()
        return self

    def __len__(self) -> int:
        return len(self._values)

    def clear(self) -> None:
        self._values: dict[bytes, Any] = {}
        self._bytes = 0

    def recall(self, inputs: Sequence[Texts], compute: Callable[[list[Texts]], Iterable[Any]]) -> list[Any]:
        """A value for each input. `compute` is given those that are new, once each."""
        keys, known = list(map(key_of, inputs)), self._values
        new = {key: texts for key, texts in zip(keys, inputs, strict=True) if key not in known}
        computed = dict(zip(new, compute(list(new.values())), strict=True)) if new else {}
        for key, value in computed.items():
            if self._bytes < _MOST_BYTES:
                known[key] = value
                arrays = value if isinstance(value, list) else [value]
                self._bytes += sum(_BYTES_AROUND_AN_ARRAY + array.nbytes for array in arrays)
        return [computed[key] if key in computed else known[key] for key in keys]

    def __reduce__(self) -> tuple[type, tuple]:
        return Memory, ()


def key_of(texts: Texts) -> bytes:
    return hashlib.blake2b(json.dumps(texts).encode(), digest_size=16).digest()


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
    with writing_cache(file.parent), _dropped_if_damaged(file), closing(_connect(file)) as database, database:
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
    database = sqlite3.connect(file, timeout=_SECONDS_TO_WAIT)
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INTEGER)")
    return database
