"""A file, folder or glob at an fsspec URL such as s3://, copied to this machine."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from chunkwise.pipeline.core.environment import is_offline
from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, TransientError, is_disk_full, redact
from chunkwise.pipeline.data.fetch.copies import require_unchanged
from chunkwise.pipeline.data.fetch.local_files import GLOB_MARK, is_clutter
from chunkwise.pipeline.data.fetch.urls import is_loopback
from chunkwise.pipeline.store import files

# Each library has its own errors for a refusal. paramiko reports a refused key as one of the wrong format.
_REFUSAL = re.compile(r"\w*(Credentials|Authentication)|error_perm:|SSHException: .*( key|authentication)")


def copy_remote(url: str, target: Path) -> None:
    """Copy a single file to the file `target`, and a folder or a glob into the folder `target`."""
    if is_offline() and not _is_on_this_machine(url):
        raise InputError(
            f"CHUNKWISE_OFFLINE forbids downloading {redact(url)}. Unset it, or give a local copy."
        )
    with _our_errors(url):
        filesystem = files.filesystem(url)
        path = files.path_in(filesystem, url)
        found = _listing(filesystem, path)
        if not found:
            # fsspec also finds nothing if the server is silent or refuses. A plain listing raises that fault.
            filesystem.ls(GLOB_MARK.split(path)[0].rpartition("/")[0] if GLOB_MARK.search(path) else path)
            raise FileNotFoundError(url)
        for name, (remote, _) in found.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            filesystem.get_file(remote, str(target / name))
        require_unchanged(url, found == _listing(filesystem, path))


def stands_for(source: str, url: str) -> bool:
    """Tell whether `url` is the source, or one of the files of a source that is a folder or a glob."""
    with _our_errors(source):
        filesystem = files.filesystem(source)
        if filesystem != files.filesystem(url):
            return False
        path, file = files.path_in(filesystem, source), files.path_in(filesystem, url)
        if path == file:
            return True
        may_match = file.startswith(GLOB_MARK.split(path)[0]) and filesystem.isfile(file)
        return may_match and any(file == remote for remote, _ in _listing(filesystem, path).values())


def _listing(filesystem: Any, path: str) -> dict[str, tuple[str, object]]:
    """Return each file's path and stamp, by its name under the source. A single file's name is empty."""
    if filesystem.isfile(path):
        root, entries = path, {path: filesystem.info(path)}
    elif mark := GLOB_MARK.search(path):
        root, entries = path[: mark.start()].rpartition("/")[0], {}
        for match, entry in filesystem.glob(path, detail=True).items():
            entries |= {match: entry} if entry["type"] == "file" else filesystem.find(match, detail=True)
    else:
        root, entries = path, filesystem.find(path, detail=True)
    found: dict[str, tuple[str, object]] = {}
    for remote, entry in entries.items():
        name = remote.removeprefix(root).lstrip("/")
        # `..` counts as clutter, so no name leads out of the target.
        if (
            entry["type"] == "file"
            and not remote.endswith("/")
            and not any(map(is_clutter, PurePosixPath(name).parts))
        ):
            stamp = [entry.get(key) for key in ("size", "ETag", "etag", "mtime", "generation")]
            found[name] = (remote, stamp)
    return found


def _is_on_this_machine(url: str) -> bool:
    parts = urlsplit(url)
    if parts.scheme in ("s3", "s3a"):
        endpoints = ("FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        parts = urlsplit(next(filter(None, map(os.environ.get, endpoints)), ""))
    elif parts.scheme not in ("ftp", "sftp", "ssh", "smb", "hdfs", "webhdfs"):  # Others name no host.
        return parts.scheme == "memory" and "::" not in url
    return "::" not in url and is_loopback(parts.hostname or "")


@contextmanager
def _our_errors(url: str) -> Iterator[None]:
    """Turn each storage library's errors into ours, and redact them, because they may quote the URL."""
    try:
        yield
    except ChunkwiseError:
        raise
    except FileNotFoundError:
        raise InputError(f"{redact(url)}: no such file or folder.") from None
    except Exception as error:
        if is_disk_full(error):
            raise
        message = f"Could not read {redact(url)}: {redact(str(error)) or type(error).__name__}"
        if isinstance(error, PermissionError) or _REFUSAL.match(f"{type(error).__name__}: {error}"):
            raise InputError(
                f"{message.rstrip('.')}. Check your credentials and your access to it."
            ) from None
        raise TransientError(message) from None
