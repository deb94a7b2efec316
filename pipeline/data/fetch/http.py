"""One HTTP download, which goes on where an earlier one stopped. Each failure is transient or lasting."""

import email.utils
import gzip
import hashlib
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from msgspec import Struct

from chunkwise.pipeline.core.environment import is_offline, release
from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, TransientError, redact
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.fetch.copies import CONTENT
from chunkwise.pipeline.data.fetch.names import Mirror
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.pipeline.data.fetch.urls import file_name, is_loopback
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.checksums import Checksum, checksum_of, from_sealed_json, to_sealed_json

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
STALL_SECONDS = 60
MOST_RETRY_AFTER_SECONDS = 900
_REAL_PROGRESS_BYTES = 1 << 20  # If a connection drops after this much, we reconnect without using a retry.
_TRANSIENT_STATUSES = {408, 425, 429}
PINNED = "pinned"  # It stands in for a validator when the checksum will tell if the parts belong together.
_SETTLED_SECONDS = 2  # A file that is newer could change again and keep its date.
BOOKMARK = "bookmark"
_BOOKMARK_BYTES = 1 << 20  # A killed download loses about this much.


class _Bookmark(Struct, frozen=True):
    validator: str
    checksum: Checksum
    total: int | None = None


class PartialFile:
    """The part that has arrived. A bookmark beside it tells a later run how much of it is sound."""

    def __init__(self, folder: Path) -> None:
        self.content, self._bookmark = folder / CONTENT, folder / BOOKMARK
        self.validator: str | None = None  # It names the server's file. Without one, nothing is resumed.
        self.total: int | None = None  # the size of the server's file
        self._checksum = Checksum()
        with suppress(FileNotFoundError, ValueError):
            found = from_sealed_json(self._bookmark.read_bytes(), _Bookmark)
            os.truncate(self.content, found.checksum.size)
            if checksum_of(self.content) == found.checksum:
                self.validator, self.total, self._checksum = found.validator, found.total, found.checksum

    @property
    def size(self) -> int:
        return self._checksum.size

    def restart(self, validator: str | None = None, total: int | None = None) -> None:
        self._bookmark.unlink(missing_ok=True)
        self.content.write_bytes(b"")
        self.validator, self.total, self._checksum = validator, total, Checksum()

    def append(self, pieces: Iterable[bytes]) -> None:
        os.utime(self.content.parent)  # Pruning goes by the folder's age.
        marked = 0
        with self.content.open("ab") as file:
            try:
                for piece in pieces:
                    file.write(piece)
                    file.flush()
                    self._checksum = self._checksum.extended(piece)
                    if not marked or self.size >= marked + _BOOKMARK_BYTES:
                        marked = self._mark()
            finally:
                self._mark()

    def finish(self) -> str:
        """Return the SHA-256 of the whole file."""
        self._bookmark.unlink(missing_ok=True)
        with self.content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _mark(self) -> int:
        if self.validator:
            bookmark = _Bookmark(self.validator, self._checksum, self.total)
            files.write_bytes(str(self._bookmark), to_sealed_json(bookmark), durable=False)
        return self.size


class UnavailableError(InputError):
    """The address will not give the file, though another mirror may."""


class Download(Struct, frozen=True):
    sha256: str
    etag: str | None
    finished: float = 0  # the time when it reached the work folder


@contextmanager
def connected(mirror: Mirror) -> Iterator[httpx.Client]:
    """Yield an HTTP client, and turn its errors into ours, with the credentials cut out."""
    prepare_proxies()
    headers = {"User-Agent": f"chunkwise/{release()}", "Accept-Encoding": "identity"}
    if mirror.authorization:  # httpx drops it on a redirect to another host or port, or from https to http.
        headers["Authorization"] = mirror.authorization
    try:
        with httpx.Client(
            headers=headers,
            follow_redirects=True,
            timeout=httpx.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS),
            event_hooks={"request": [_refuse_if_offline]},  # A hook sees redirects too.
        ) as client:
            yield client
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise UnavailableError(
            f"{redact(mirror.url)} is not a usable address: {redact(str(error))}"
        ) from None
    except httpx.HTTPError as error:
        cause = redact(str(error)) or type(error).__name__
        raise TransientError(f"Could not download {redact(mirror.url)}: {cause}") from None


def download(mirror: Mirror, folder: Path, unless_etag: str | None) -> Download | None:
    """Complete `folder/content`. Return None if the server says that `unless_etag` is current."""
    part = PartialFile(folder)
    if part.validator == PINNED and not mirror.sha256:
        part.restart()
    furthest = part.size
    with connected(mirror) as client:
        while True:
            size = part.size if part.validator else 0
            headers = {"If-None-Match": unless_etag} if unless_etag and not size else {}
            if size and part.validator:
                headers["Range"] = f"bytes={size}-"
                headers |= {} if part.validator == PINNED else {"If-Range": part.validator}
            with client.stream("GET", mirror.url, headers=headers) as response:
                if "If-None-Match" in headers and response.status_code == httpx.codes.NOT_MODIFIED:
                    return None
                if size and response.status_code in (206, 416):
                    if not continues(response, size, part.total, part.validator):
                        part.restart()
                        continue
                else:
                    check_status(response, mirror.url)
                    size = 0
                    validator = validator_of(response) or (PINNED if mirror.sha256 else None)
                    part.restart(None if _is_encoded(response) else validator, total_bytes(response))
                try:
                    part.append(_shown_pieces(response, size, file_name(mirror.url)))
                    if size and part.size != total_bytes(response):
                        raise httpx.ReadError("the transfer ended early.")
                except httpx.TransportError:
                    can_resume = part.validator and (size or response.headers.get("Accept-Ranges") == "bytes")
                    if can_resume and part.size - furthest >= _REAL_PROGRESS_BYTES:
                        furthest = part.size
                        continue
                    raise
            sha256 = part.finish()
            if not size or mirror.sha256 in (None, sha256):
                return _checked(client, mirror, response, part, sha256)
            part.restart()  # It may have joined two files' parts.


def _checked(
    client: httpx.Client, mirror: Mirror, response: httpx.Response, part: PartialFile, sha256: str
) -> Download:
    etag = response.headers.get("ETag")
    if sha256 == mirror.sha256:  # Some servers call a .gz file a compressed transfer, so this comes first.
        return Download(sha256, etag)
    if _is_gzipped(response):
        _unpack(part.content.replace(part.content.with_name("packed")), part.content)
        return Download(part.finish(), etag)
    if not _marks_its_end(response):
        with client.stream("GET", mirror.url) as again, suppress(UnavailableError):  # A link may work once.
            check_status(again, mirror.url)
            if _is_repeated(part.content, again.iter_bytes()):
                return Download(sha256, etag)
        log.warning(
            "%s may be cut short: its server tells no length, and does not give the same bytes twice.",
            redact(mirror.url),
        )
        return Download(sha256, None)  # Without an ETag, the next run fetches it anew.
    return Download(sha256, etag)


def check_status(response: httpx.Response, url: str, expected: int = httpx.codes.OK) -> None:
    answer = f"{redact(url)} answered {response.status_code} {response.reason_phrase}."
    if response.is_server_error or response.status_code in _TRANSIENT_STATUSES:
        error = TransientError(answer)
        error.retry_after = _seconds_asked(response.headers.get("Retry-After", "").strip())
        if error.retry_after > MOST_RETRY_AFTER_SECONDS:
            raise ChunkwiseError(
                f"{answer} It asks for a wait of {error.retry_after / 60:,.0f} minutes: try then."
            )
        raise error
    if response.status_code != expected:
        raise UnavailableError(f"{answer} Check the address and your access to it.")


def _seconds_asked(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return max(email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return 0


def _shown_pieces(response: httpx.Response, start: int, name: str) -> Iterator[bytes]:
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdigit() else None
    of_total = f" of {total / 1e6:,.1f}" if total else ""
    with progress_bar(f"Downloading {name}", total) as update:
        for piece in response.iter_raw() if _is_gzipped(response) else response.iter_bytes():
            yield piece
            done = start + response.num_bytes_downloaded
            update(done, f"{done / 1e6:,.1f}{of_total} MB")


def _refuse_if_offline(request: httpx.Request) -> None:
    if is_offline() and not is_loopback(request.url.host):
        raise UnavailableError(
            f"CHUNKWISE_OFFLINE forbids downloading {redact(str(request.url))}. "
            "Unset it, or give the path of a local copy."
        )


def validator_of(response: httpx.Response) -> str | None:
    """Return what names the exact bytes of the server's file, if anything does. A weak ETag does not."""
    if etag := response.headers.get("ETag"):
        return None if etag.startswith("W/") else str(etag)
    modified, now = (response.headers.get(name) for name in ("Last-Modified", "Date"))
    try:
        age = email.utils.parsedate_to_datetime(now) - email.utils.parsedate_to_datetime(modified)
    except (ValueError, TypeError):
        return None
    return str(modified) if age.total_seconds() >= _SETTLED_SECONDS else None


def total_bytes(response: httpx.Response) -> int | None:
    """Return the size of the whole file, if the answer tells it."""
    name = "Content-Range" if response.status_code == httpx.codes.PARTIAL_CONTENT else "Content-Length"
    size = response.headers.get(name, "").rpartition("/")[2]
    return int(size) if size.isdecimal() and not _is_encoded(response) else None


def continues(response: httpx.Response, start: int, total: int | None, validator: str | None) -> bool:
    """Tell whether this is the same file from `start` on. Some servers ignore If-Range and send another's."""
    return (
        validator in (PINNED, validator_of(response))
        and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        and total_bytes(response) is not None
        and total in (None, total_bytes(response))
    )


def _is_encoded(response: httpx.Response) -> bool:
    return _encoding(response) in ("gzip", "x-gzip", "deflate", "br", "zstd")


def _is_gzipped(response: httpx.Response) -> bool:
    return _encoding(response) in ("gzip", "x-gzip")


def _marks_its_end(response: httpx.Response) -> bool:
    """Otherwise the body ends when the connection does, and a dropped connection looks like success."""
    return any(name in response.headers for name in ("Content-Length", "Transfer-Encoding", "Content-Range"))


def _unpack(packed: Path, target: Path) -> None:
    """httpx would accept a gzip stream that is cut short, and would lose every member but the first."""
    try:
        with gzip.open(packed) as source, target.open("wb") as file:
            shutil.copyfileobj(source, file)
        if not packed.stat().st_size:
            raise EOFError("it is empty")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise httpx.DecodingError(f"the compressed transfer is damaged ({error}).") from None


def _is_repeated(first: Path, second: Iterable[bytes]) -> bool:
    """Tell whether two transfers are equal. If one is only the start of the other, it was cut short."""
    with first.open("rb") as file:
        for piece in second:
            if not piece.startswith(known := file.read(len(piece))):
                return False
            if len(known) < len(piece):
                break
        else:
            if not file.read(1):
                return True
    raise httpx.ReadError("the transfer ended early, or the file is still being written.")


def _encoding(response: httpx.Response) -> str:
    return str(response.headers.get("Content-Encoding", "")).strip().lower()
