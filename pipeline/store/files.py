"""Files by URL, local or remote: written whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import fsspec

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.store.durable import move_into_place

_READ_TIMEOUTS = 10  # An upload may take this many, besides the time for its bytes.
_SLOWEST_BYTES_A_SECOND = 50_000
_SSH = ("sftp://", "ssh://")
_BLOCK_BYTES = 1 << 23  # FTP opens a connection for each block.


def is_local(url: str) -> bool:
    return "://" not in url


def filesystem(url: str) -> Any:
    if is_local(url):
        return fsspec.filesystem("file")
    try:
        if any(link.startswith(_SSH) for link in url.split("::")):
            return _over_ssh(url)
        # Other machines write here too, so a remembered listing would be stale.
        return fsspec.core.url_to_fs(url, use_listings_cache=False)[0]
    except ImportError as error:
        raise InputError(f"{redact(url)} needs a package that is not installed: {error}") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{redact(url)} is not a URL that fsspec knows: {error}") from error


def path_in(remote: Any, url: str) -> str:
    """Return the URL as this file system names it. fsspec's public `strip_protocol` fails on a chain."""
    return str(remote._strip_protocol(url)).rstrip("/")


def _over_ssh(url: str) -> Any:
    if not url.startswith(_SSH):
        raise InputError(
            f"{redact(url)}: the host key cannot be checked in a chain. Give the sftp:// URL alone."
        )
    from chunkwise.pipeline.store.ssh import KnownHostsFileSystem  # paramiko is optional.

    parts = fsspec.utils.infer_storage_options(url)
    del parts["protocol"], parts["path"]
    remote = KnownHostsFileSystem(**parts)
    remote.reconnect_if_closed()
    return remote


@contextmanager
def writing(url: str, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only once it is complete.

    Unless it is `durable`, a power cut may still tear it. That is enough if a checksum covers it.
    """
    if not is_local(url):
        write = _writing_to_file_server if url.startswith((*_SSH, "ftp://")) else _writing_object
        with write(url) as file:
            yield file
        return
    target = Path(url)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        (move_into_place if durable else os.replace)(partial, target)
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = url
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _writing_object(url: str) -> Iterator[BinaryIO]:
    file = _with_deadline(filesystem(url)).open(url, "wb", autocommit=False)
    try:
        yield file
        file.close()
        file.commit()
    except BaseException:
        with suppress(Exception):
            file.closed = True  # adlfs ignores `autocommit`, and would publish the file on closing it.
        with suppress(Exception):
            file.discard()
        raise


@contextmanager
def _writing_to_file_server(url: str) -> Iterator[BinaryIO]:
    """fsspec's own transaction writes to the server's /tmp, which may be missing or on another disk."""
    with temporary_folder() as scratch:  # paramiko is fast only when it uploads a whole file.
        with (scratch / "file").open("wb") as file:
            yield file
        remote = filesystem(url)
        target = PurePosixPath(path_in(remote, url))
        partial = str(target.with_name(f".{uuid.uuid4().hex}.partial"))
        with suppress(Exception):  # Another worker may be making the folders. `put_file` tries again.
            remote.makedirs(str(target.parent), exist_ok=True)
        try:
            remote.put_file(file.name, partial, block_size=_BLOCK_BYTES)
            remote.mv(partial, str(target))
        except BaseException:
            with suppress(Exception):
                remote.rm_file(partial)
            raise


def _with_deadline(remote: Any) -> Any:
    """S3's read time-out starts only once a request has been sent, so an upload could wait for ever."""
    if call := getattr(type(remote), "call_s3", None):
        patience = _READ_TIMEOUTS * (remote.config_kwargs.get("read_timeout") or remote.read_timeout)

        def limited(*arguments: Any, **options: Any) -> Any:
            seconds = patience + len(options.get("Body", b"")) / _SLOWEST_BYTES_A_SECOND
            return call(remote, *arguments, **{"timeout": seconds, **options})

        remote.call_s3 = limited
    return remote


def write_bytes(url: str, content: bytes, durable: bool = True) -> None:
    with writing(url, durable) as file:
        file.write(content)


def read_bytes(url: str, start: int | None = None, stop: int | None = None) -> bytes:
    remote = filesystem(url)
    return bytes(remote.cat_file(path_in(remote, url), start=start, end=stop))  # FTP's takes no URL.


def size_of(url: str) -> int:
    folder, _, name = url.rpartition("/")
    return listing(folder).get(name) or 0


def listing(folder: str) -> dict[str, int | None]:
    """Return the size of each file by its name, and None for a folder. Hidden files are left out."""
    shown = {name: each for name, each in _entries(folder).items() if not name.startswith(".")}
    return {name: each["size"] if each["type"] == "file" else None for name, each in shown.items()}


def names(folder: str) -> set[str]:
    """Return the names of all that is in the folder, hidden or not."""
    return set(_entries(folder))


def etags(folder: str) -> dict[str, str]:
    """Return by name the tags that an object store gives its files. Each changes with the file's content."""
    tags = {name: each.get("ETag") or each.get("etag") for name, each in _entries(folder).items()}
    return {name: str(tag) for name, tag in tags.items() if tag}


def remove(url: str) -> None:
    remote = filesystem(url)
    with suppress(FileNotFoundError):  # FTP would list a file as a folder that holds itself.
        remote.rm(url, recursive=not (url.startswith("ftp://") and remote.isfile(url)))


def _entries(folder: str) -> dict[str, Any]:
    try:
        return {PurePosixPath(each["name"]).name: each for each in filesystem(folder).ls(folder, detail=True)}
    except FileNotFoundError:
        return {}
