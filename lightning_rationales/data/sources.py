"""Getting from a folder, an archive or a URL to a folder on disk."""

import gzip
import logging
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from lightning_rationales.errors import InputError, require
from lightning_rationales.files import cache_root, cached_folder, file_sha256

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 20 * 10**9
_FOLDERS_DEEP = 3


def download(url: str, sha256: str | None) -> Path:
    """The archive at `url`, fetched into the cache the first time."""
    name = url.rpartition("/")[2]
    target = cache_root() / "downloads" / name.partition(".")[0]
    return cached_folder(target, lambda folder: _fetch(url, sha256, folder / name)) / name


def _fetch(url: str, sha256: str | None, target: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # its advice on checksums is not for our users
    log.info("Downloading %s", url)
    try:
        pooch.retrieve(url, sha256, target.name, target.parent, progressbar=True)
    except OSError as error:
        raise InputError(
            f"Cannot download {url} ({error}). Get the file another way, and pass it as --data.source."
        ) from None
    except ValueError:
        raise InputError(f"{url} does not have the checksum {sha256}. Nothing was kept.") from None
    require(tarfile.is_tarfile(target), f"{url} did not give an archive. Nothing was kept.")


def as_folder(source: Path, holds_data: Callable[[Path], bool], expected: str) -> Path:
    """The folder with the data: `source`, unpacked if it is an archive, or a folder inside it."""
    require(source.exists(), f"{source}: no such file or folder.")
    folders = [source if source.is_dir() else _unpacked(source)]
    for _ in range(_FOLDERS_DEEP):
        if found := list(filter(holds_data, folders)):
            names = ", ".join(path.name for path in found)
            require(len(found) == 1, f"{source} holds several data sets ({names}): name one.")
            return found[0]
        inner = (path for folder in folders for path in sorted(folder.iterdir()))
        folders = [path for path in inner if path.is_dir() and path.name != "__MACOSX"]
    raise InputError(f"{source} does not hold {expected}.")


def _unpacked(archive: Path) -> Path:
    target = cache_root() / "unpacked" / file_sha256(archive)[:16] / archive.name
    try:
        return cached_folder(target, lambda folder: _unpack(archive, folder))
    except tarfile.FilterError as error:
        raise InputError(f"{archive}: the member {error.tarinfo.name!r} reaches outside its folder.") from None
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{archive} is not a tar or zip archive, or is damaged.") from None
    except (OSError, RuntimeError) as error:  # zipfile raises the second for a password
        raise InputError(f"{archive} cannot be unpacked: {error}") from None


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    unpacked = 0

    def admit(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
        nonlocal unpacked
        unpacked += member.size
        require(unpacked <= MAX_UNPACKED_BYTES, f"{archive} unpacks to more than the limit of 20 GB.")
        require(member.isfile() or member.isdir(), f"{archive}: the member {member.name!r} is a link or a device.")
        if member.name.startswith("/"):
            raise tarfile.AbsolutePathError(member)
        return tarfile.data_filter(member, destination)

    if not zipfile.is_zipfile(archive):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter=admit)
        return
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            info.filename = info.filename.replace("\\", "/")  # as PowerShell writes them
            member = tarfile.TarInfo(info.filename)
            member.size = info.file_size
            admit(member, str(folder))
        zipped.extractall(folder)
