"""Telling whether an answer's body is whole, and whether two answers are parts of one file."""

import email.utils
import gzip
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path

import httpx

PINNED = "pinned"  # It stands in for a validator when the checksum will tell if the parts belong together.
_SETTLED_SECONDS = 2  # A file that is newer could change again and keep its date.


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
    return int(size) if size.isdecimal() and not is_encoded(response) else None


def continues(response: httpx.Response, start: int, total: int | None, validator: str | None) -> bool:
    """Tell whether this is the same file from `start` on. Some servers ignore If-Range and send another's."""
    return (
        validator in (PINNED, validator_of(response))
        and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        and total_bytes(response) is not None
        and total in (None, total_bytes(response))
    )


def is_encoded(response: httpx.Response) -> bool:
    return _encoding(response) in ("gzip", "x-gzip", "deflate", "br", "zstd")


def is_gzipped(response: httpx.Response) -> bool:
    return _encoding(response) in ("gzip", "x-gzip")


def marks_its_end(response: httpx.Response) -> bool:
    """Otherwise the body ends when the connection does, and a dropped connection looks like success."""
    return any(name in response.headers for name in ("Content-Length", "Transfer-Encoding", "Content-Range"))


def unpack(packed: Path, target: Path) -> None:
    """httpx would accept a gzip stream that is cut short, and would lose every member but the first."""
    try:
        with gzip.open(packed) as source, target.open("wb") as file:
            shutil.copyfileobj(source, file)
        if not packed.stat().st_size:
            raise EOFError("it is empty")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise httpx.DecodingError(f"the compressed transfer is damaged ({error}).") from None


def is_repeated(first: Path, second: Iterable[bytes]) -> bool:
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
