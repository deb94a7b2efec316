"""A file from the first mirror that has it, fetched once however many runs want it."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import structs

from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.errors import ChunkwiseError, TransientError, redact
from chunkwise.pipeline.data.fetch.copies import CONTENT, keep, verify
from chunkwise.pipeline.data.fetch.http import Download, download
from chunkwise.pipeline.data.fetch.names import Mirror
from chunkwise.pipeline.data.fetch.partial_files import BOOKMARK
from chunkwise.pipeline.data.fetch.zip_ranges import download_member
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.checksums import from_sealed_json, to_sealed_json
from chunkwise.pipeline.store.keys import digest_of
from chunkwise.pipeline.store.outputs import Output, Store

log = logging.getLogger(__name__)

_MOST_WAIT_SECONDS = 3600  # This bounds the wait for another run's download, which has its own time-outs.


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
