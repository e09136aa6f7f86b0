"""Entries of the cache: made by one process, whole or not at all, and made again when damaged."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from lightning_rationales.errors import InputError
from lightning_rationales.files import atomic, digest, write_text

log = logging.getLogger(__name__)


def lock_for(target: Path) -> FileLock:
    """A lock under which one process makes `target` while the others wait."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write the cache in {target.parent} ({error.strerror}). Set LIGHTNING_RATIONALES_CACHE."
        ) from None
    return FileLock(target.with_name(f"{target.name}.lock"))


def cached_folder(target: Path, write: Callable[[Path], None]) -> Path:
    """`target`, which `write` makes unless it is there with the contents that it was made with."""
    with lock_for(target):
        if target.exists() and _seal_of(target).exists():
            if not is_damaged(target):
                return target
            log.warning("The cache entry %s is damaged, and is made again.", target)
        if target.is_file():
            target.unlink()
        with atomic(target) as scratch:
            write(scratch)
        seal(target)
    return target


def seal(target: Path) -> None:
    """Record the checksum of a file or a folder beside it."""
    write_text(_seal_of(target), _checksum(target))


def is_damaged(target: Path) -> bool:
    """Whether a file or a folder has changed since it was sealed."""
    return _seal_of(target).exists() and _seal_of(target).read_bytes() != _checksum(target).encode()


def _seal_of(target: Path) -> Path:
    return target.with_name(f"{target.name}.sha256")


def _checksum(target: Path) -> str:
    return digest(sorted(path for path in (target, *target.rglob("*")) if path.is_file()))
