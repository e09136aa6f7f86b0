"""Getting from a folder, an archive or a URL to a folder on disk."""

import gzip
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from lightning_rationales.errors import InputError, require
from lightning_rationales.files import atomic, cache_root, file_sha256

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 20 * 10**9


def lock_for(target: Path) -> FileLock:
    """A lock under which one process makes `target` while the others wait."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write the cache in {target.parent} ({error.strerror}). Set LIGHTNING_RATIONALES_CACHE."
        ) from None
    return FileLock(target.with_name(f"{target.name}.lock"))


def download(url: str, sha256: str | None) -> Path:
    """The file at `url`, fetched into the cache the first time."""
    import pooch

    target = cache_root() / "downloads" / url.rpartition("/")[2]
    with lock_for(target):
        if target.exists():
            return target
        log.info("Downloading %s", url)
        with atomic(target) as scratch:
            try:
                pooch.HTTPDownloader(progressbar=True, timeout=30)(url, str(scratch), None)
            except OSError as error:
                status = getattr(getattr(error, "response", None), "status_code", None)
                cause = f"HTTP status {status}" if status else f"the connection failed: {type(error).__name__}"
                raise InputError(
                    f"Cannot download {url} ({cause}). Get the file another way, and pass it as --data.source."
                ) from None
            found = file_sha256(scratch)
            require(sha256 in (None, found), f"{url} has the checksum {found}, expected {sha256}. Nothing was kept.")
            require(tarfile.is_tarfile(scratch), f"{url} did not give an archive. Nothing was kept.")
    return target


def as_folder(source: Path, holds_data: Callable[[Path], bool], expected: str) -> Path:
    """The folder with the data: `source`, unpacked if it is an archive, or a folder inside it."""
    require(source.exists(), f"{source}: no such file or folder.")
    root = source if source.is_dir() else _unpacked(source)
    if holds_data(root):
        return root
    inner = [path for path in sorted(root.iterdir()) if path.is_dir() and path.name != "__MACOSX"]
    found = [path for path in inner if holds_data(path)]
    require(found, f"{source} does not hold {expected}.")
    require(len(found) == 1, f"{source} holds several data sets ({', '.join(p.name for p in found)}): name one.")
    return found[0]


def _unpacked(archive: Path) -> Path:
    target = cache_root() / "unpacked" / file_sha256(archive)[:16] / archive.name
    with lock_for(target):
        if not target.exists():
            try:
                with atomic(target) as scratch:
                    _unpack(archive, scratch)
            except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error):
                raise InputError(f"{archive} is not a tar or zip archive, or is damaged.") from None
            except OSError as error:
                raise InputError(f"{archive} cannot be unpacked: {error}") from None
    return target


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    unpacked = 0
    for name, size, stream in _members(archive):
        path = PurePosixPath(name.replace("\\", "/"))
        require(
            not path.is_absolute() and ".." not in path.parts and not Path(name).drive,
            f"{archive}: the member {name!r} reaches outside the archive's folder.",
        )
        unpacked += size
        require(unpacked <= MAX_UNPACKED_BYTES, f"{archive} unpacks to more than the limit of 20 GB.")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("wb") as copy:
            shutil.copyfileobj(stream, copy)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            # The largest first, so that an archive over the limit is refused early.
            for info in sorted(zipped.infolist(), key=lambda info: -info.file_size):
                if not info.is_dir():
                    yield info.filename, info.file_size, zipped.open(info)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if not member.isdir():
                stream = tar.extractfile(member) if member.isfile() else None
                if stream is None:
                    raise InputError(f"{archive}: the member {member.name!r} is a link or a device, not a file.")
                yield member.name, member.size, stream
