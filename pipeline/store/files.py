"""Files by URL, local or remote: written whole or not at all, and read through a local path."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import fsspec

from chunkwise.pipeline.environment import home_folder
from chunkwise.pipeline.errors import InputError, redact

DEFAULT_MIRROR_GB = 10


def is_local(url: str) -> bool:
    return "://" not in url


def filesystem(url: str) -> Any:
    if is_local(url):
        return fsspec.filesystem("file")
    try:
        # Other machines write here too, so a remembered listing would be stale.
        return fsspec.core.url_to_fs(url, use_listings_cache=False)[0]
    except ImportError as error:
        raise InputError(f"{redact(url)} needs a package that is not installed: {error}") from error
    except ValueError as error:
        raise InputError(f"{redact(url)} is not a URL that fsspec knows: {error}") from error


@contextmanager
def writing(url: str) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only once it is complete."""
    if not is_local(url):
        file = filesystem(url).open(url, "wb", autocommit=False)
        try:
            with file:
                yield file
            file.commit()
        except BaseException:
            with suppress(Exception):
                file.discard()
            raise
        return
    target = Path(url)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(target)
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = url
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(url: str, content: bytes) -> None:
    with writing(url) as file:
        file.write(content)


def read_bytes(url: str) -> bytes:
    return bytes(filesystem(url).cat_file(url))


def listing(folder: str) -> dict[str, int | None]:
    """Return the size of each file by its name, and None for a folder. Half-written files are left out."""
    try:
        entries = filesystem(folder).ls(folder, detail=True)
    except FileNotFoundError:
        return {}
    sizes = {
        PurePosixPath(each["name"]).name: each["size"] if each["type"] == "file" else None for each in entries
    }
    return {name: size for name, size in sizes.items() if not name.startswith(".")}


def remove(url: str) -> None:
    with suppress(FileNotFoundError):
        filesystem(url).rm(url, recursive=True)


def local_path(url: str) -> Path:
    """Return a local file's path, or that of a remote file's cached copy. The file must never change."""
    if is_local(url):
        return Path(url)
    mirror = home_folder("mirror")
    copy = mirror / hashlib.sha256(url.encode()).hexdigest()
    try:
        os.utime(copy)
    except FileNotFoundError:
        _evict_least_used(mirror)
        with filesystem(url).open(url, "rb") as remote, writing(str(copy)) as file:
            while piece := remote.read(1 << 24):
                file.write(piece)
    return copy


def _evict_least_used(mirror: Path) -> None:
    room = float(os.environ.get("CHUNKWISE_MIRROR_GB", DEFAULT_MIRROR_GB)) * 1e9
    copies = []
    for path in mirror.glob("[!.]*"):
        with suppress(FileNotFoundError):  # Another worker has evicted it.
            copies.append((path.stat(), path))
    for status, path in sorted(copies, key=lambda copy: -copy[0].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)  # A process that has it mapped keeps its pages.
