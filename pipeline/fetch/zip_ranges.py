"""One member of a zip file on a web server, without the rest of it."""

import hashlib
import zipfile
import zlib
from pathlib import Path

import httpx
from fsspec.spec import AbstractBufferedFile
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from chunkwise.pipeline.errors import ChunkwiseError, TransientError, redact
from chunkwise.pipeline.fetch.http import UnavailableError, check_status, connected
from chunkwise.pipeline.fetch.names import Mirror
from chunkwise.pipeline.progress import progress_bar

_PIECE_BYTES = 1 << 23


class _RemoteFile(AbstractBufferedFile):  # type: ignore[misc]
    """Each read is a request for that range."""

    def __init__(self, client: httpx.Client, url: str, size: int) -> None:
        super().__init__(None, redact(url), size=size, cache_type="none")
        self._client, self._url = client, url

    def _fetch_range(self, start: int, end: int) -> bytes:
        content = bytearray()  # Each try asks only for what is still missing.
        for attempt in Retrying(
            retry=retry_if_exception_type(httpx.TransportError), stop=stop_after_attempt(3), reraise=True
        ):
            headers = {"Range": f"bytes={start + len(content)}-{end - 1}"}
            with attempt, self._client.stream("GET", self._url, headers=headers) as answer:
                check_status(answer, self._url, httpx.codes.PARTIAL_CONTENT)
                for piece in answer.iter_bytes():
                    content += piece
        return bytes(content)


def download_member(mirror: Mirror, name: str, target: Path) -> str | None:
    """Unpack the member into `target` and return its SHA-256, or None if the server does not serve ranges."""
    with connected(mirror) as client:
        with client.stream("GET", mirror.url, headers={"Range": "bytes=0-0"}) as probe:
            size = probe.headers.get("Content-Range", "").rpartition("/")[2]
            if probe.status_code != httpx.codes.PARTIAL_CONTENT:
                check_status(probe, mirror.url)
        if not size.isdecimal():
            return None
        digest = hashlib.sha256()
        try:
            with (
                zipfile.ZipFile(_RemoteFile(client, mirror.url, int(size))) as archive,
                archive.open(name) as member,  # It checks the CRC-32 at its end.
                target.open("wb") as file,
                progress_bar(f"Downloading {name}", archive.getinfo(name).file_size) as update,
            ):
                while piece := member.read(_PIECE_BYTES):
                    file.write(piece)
                    digest.update(piece)
                    update(file.tell(), f"{file.tell() / 1e6:,.1f} MB unpacked")
        except ChunkwiseError:
            raise
        except KeyError:
            raise UnavailableError(f"{redact(mirror.url)} does not hold {name}.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise TransientError(f"{name} came damaged from {redact(mirror.url)} ({error}).") from None
    return digest.hexdigest()
