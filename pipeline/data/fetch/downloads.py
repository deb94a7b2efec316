"""A file, or one member of a zip file, from the first mirror that has it. Runs share one download."""

import hashlib
import logging
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock, Timeout
from fsspec.spec import AbstractBufferedFile
from msgspec import structs
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.errors import ChunkwiseError, TransientError, redact
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.fetch.copies import CONTENT, keep, verify
from chunkwise.pipeline.data.fetch.http import (
    BOOKMARK,
    PINNED,
    Download,
    UnavailableError,
    check_status,
    connected,
    continues,
    download,
    total_bytes,
    validator_of,
)
from chunkwise.pipeline.data.fetch.names import Mirror
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.checksums import from_sealed_json, to_sealed_json
from chunkwise.pipeline.store.outputs import Output, Store, digest_of

log = logging.getLogger(__name__)

_MOST_WAIT_SECONDS = 3600  # This bounds the wait for another run's download, which has its own time-outs.
_PIECE_BYTES = 1 << 23


def from_mirrors(
    mirrors: Sequence[Mirror], store: Store, kind: str, member: str | None = None
) -> Output[object]:
    """With `member`, fetch only that file of a zip archive if the server allows it, and else the archive."""
    if found := _pinned_copy(mirrors, store, kind, member):
        return found
    asked_at = time.time()
    with _download_lock(mirrors[0].url):
        if found := _pinned_copy(mirrors, store, kind, member):
            return found
        failures: list[ChunkwiseError] = []
        for mirror in mirrors:
            try:
                with _partial_folder(mirror.url) as folder:
                    part = _get_member(mirror, member, folder, store, kind) if member else None
                    return part or _get_whole(mirror, folder, store, kind, asked_at)
            except ChunkwiseError as failure:
                failures.append(failure)
    # While any mirror may yet answer, another attempt is worth making.
    raise next((failure for failure in failures if isinstance(failure, TransientError)), failures[0])


def _pinned_copy(
    mirrors: Sequence[Mirror], store: Store, kind: str, member: str | None
) -> Output[object] | None:
    pins = [each.sha256 for each in mirrors if each.sha256]
    copies = (store.find(kind, key, object) for pin in pins for key in (pin, digest_of(pin, member)))
    return next(filter(None, copies), None)


@contextmanager
def _download_lock(url: str) -> Iterator[None]:
    lock = FileLock(home_folder("locks") / f"download-{digest_of(redact(url))}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another run, which is downloading %s.", redact(url))
        try:
            lock.acquire(timeout=_MOST_WAIT_SECONDS)
        except Timeout:
            raise TransientError(f"Another run has been downloading {redact(url)} for an hour.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _partial_folder(url: str) -> Iterator[Path]:
    """Yield a folder to download into. It is kept afterwards only if the download can be resumed."""
    folder = home_folder("partial") / digest_of(url)
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        if not (folder / BOOKMARK).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _get_member(mirror: Mirror, member: str, folder: Path, store: Store, kind: str) -> Output[object] | None:
    target = folder / "member"
    if not (sha256 := download_member(mirror, member, target)):
        return None
    verify(f"{member} of {mirror.url}", sha256, mirror.member_sha256.get(member))
    log.info("Downloaded %s from %s.", member, redact(mirror.url))
    return keep(target, sha256, store, kind, mirror.url, digest_of(mirror.sha256, member))


def _get_whole(mirror: Mirror, folder: Path, store: Store, kind: str, asked_at: float) -> Output[object]:
    # Only an ETag can spare the download. Last-Modified misses a change within the same second.
    record_url = f"{store.root}/etags/{digest_of(mirror.url, mirror.authorization)}.json"
    known, etag = None, None
    with suppress(FileNotFoundError, ValueError):
        last = from_sealed_json(files.read_bytes(record_url), Download)
        if not mirror.sha256 and (known := store.find(kind, last.sha256, object)):
            if asked_at < last.finished <= time.time():  # The run that we waited for has fetched it.
                return known
            etag = last.etag
    fetched = download(mirror, folder, etag)
    if fetched is None:
        assert known is not None
        return known
    verify(mirror.url, fetched.sha256, mirror.sha256)
    log.info("Downloaded %s (%.1f MB).", redact(mirror.url), (folder / CONTENT).stat().st_size / 1e6)
    output = keep(folder / CONTENT, fetched.sha256, store, kind, mirror.url)
    files.write_bytes(
        record_url, to_sealed_json(structs.replace(fetched, finished=time.time())), durable=False
    )
    return output


class _NoRangesError(Exception):
    """The server answered a request for a range with the whole file."""


class _RemoteFile(AbstractBufferedFile):  # type: ignore[misc]
    """Each read is a request for that range."""

    def __init__(self, client: httpx.Client, url: str, size: int, validator: str) -> None:
        super().__init__(None, redact(url), size=size, cache_type="none")
        self._client, self._url, self._validator = client, url, validator

    def _fetch_range(self, start: int, end: int) -> bytes:
        content, end = bytearray(), min(end, self.size)  # Each try asks only for what is still missing.
        for attempt in Retrying(
            retry=retry_if_exception_type(httpx.TransportError), stop=stop_after_attempt(3), reraise=True
        ):
            first = start + len(content)
            headers = {"Range": f"bytes={first}-{end - 1}"}
            with attempt, self._client.stream("GET", self._url, headers=headers) as answer:
                if answer.status_code == httpx.codes.OK:
                    raise _NoRangesError
                if answer.status_code != httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                    check_status(answer, self._url, httpx.codes.PARTIAL_CONTENT)
                if not continues(answer, first, self.size, self._validator):
                    raise TransientError(f"{redact(self._url)} changed while it was being downloaded.")
                for piece in answer.iter_bytes():
                    content += piece
                if len(content) < end - start:
                    raise httpx.ReadError("the transfer ended early.")
        return bytes(content[: end - start])


def download_member(mirror: Mirror, name: str, target: Path) -> str | None:
    """Unpack the member into `target` and return its SHA-256, or None if the server does not serve ranges."""
    with connected(mirror) as client:
        with client.stream("GET", mirror.url, headers={"Range": "bytes=0-0"}) as probe:
            if probe.status_code != httpx.codes.PARTIAL_CONTENT:
                check_status(probe, mirror.url)
                return None
        if not (size := total_bytes(probe)):
            return None
        remote = _RemoteFile(client, mirror.url, size, validator_of(probe) or PINNED)
        digest = hashlib.sha256()
        try:
            with (
                zipfile.ZipFile(remote) as archive,
                archive.open(name) as member,  # It checks the CRC-32 at its end.
                target.open("wb") as file,
                progress_bar(f"Downloading {name}", archive.getinfo(name).file_size) as update,
            ):
                while piece := member.read(_PIECE_BYTES):
                    file.write(piece)
                    digest.update(piece)
                    update(file.tell(), f"{file.tell() / 1e6:,.1f} MB unpacked")
        except _NoRangesError:
            return None
        except ChunkwiseError:
            raise
        except KeyError:
            raise UnavailableError(f"{redact(mirror.url)} does not hold {name}.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
            raise TransientError(f"{name} came damaged from {redact(mirror.url)} ({error}).") from None
    return digest.hexdigest()
