"""Entries of the cache: made by one process, whole or not at all, and made again when damaged."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from lightning_rationales.files import atomic, digest, is_litter, write_text, writing_cache

log = logging.getLogger(__name__)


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
