"""One member of a zip file on a web server, without the rest of it."""

import hashlib
import zipfile
import zlib
from pathlib import Path

import httpx
from fsspec.spec import AbstractBufferedFile
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from chunkwise.pipeline.core.errors import ChunkwiseError, TransientError, redact
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.fetch.http import (
    PINNED,
    UnavailableError,
    check_status,
    connected,
    continues,
    total_bytes,
    validator_of,
)
from chunkwise.pipeline.data.fetch.names import Mirror

_PIECE_BYTES = 1 << 23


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
