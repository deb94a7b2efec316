"""One member of a zip file on a web server, without the rest of it."""

import hashlib
import io
import zipfile
import zlib
from pathlib import Path

import httpx

from chunkwise.pipeline.errors import TransientError, redact
from chunkwise.pipeline.fetch.http import UnavailableError, check_status, connected
from chunkwise.pipeline.fetch.names import Mirror
from chunkwise.pipeline.progress import progress_bar

_PIECE_BYTES = 1 << 23
_TRIES_A_PIECE = 3


class _RemoteFile(io.RawIOBase):
    """Each read is a request for that range."""

    def __init__(self, client: httpx.Client, url: str, size: int) -> None:
        self._client, self._url, self._size, self._at = client, url, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._at + size, self._size)
        content, tries = bytearray(), 0
        while self._at < stop:
            tries += 1
            with self._client.stream(
                "GET", self._url, headers={"Range": f"bytes={self._at}-{stop - 1}"}
            ) as answer:
                check_status(answer, self._url, httpx.codes.PARTIAL_CONTENT)
                try:
                    for piece in answer.iter_bytes():
                        content += piece
                        self._at += len(piece)
                except httpx.TransportError:
                    if tries == _TRIES_A_PIECE:
                        raise
            if tries == _TRIES_A_PIECE:
                break
        return bytes(content)


def download_member(mirror: Mirror, name: str, target: Path) -> str | None:
    """Unpack the member into `target`, and return its SHA-256. None if the server knows no ranges."""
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
                archive.open(name) as member,  # checks the CRC-32 at its end
                target.open("wb") as file,
                progress_bar(f"Downloading {name}", archive.getinfo(name).file_size) as update,
            ):
                while piece := member.read(_PIECE_BYTES):
                    file.write(piece)
                    digest.update(piece)
                    update(file.tell(), f"{file.tell() / 1e6:,.1f} MB unpacked")
        except KeyError:
            raise UnavailableError(f"{redact(mirror.url)} does not hold {name}.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise TransientError(f"{name} came damaged from {redact(mirror.url)} ({error}).") from None
    return digest.hexdigest()
