"""The checksums that tell a damaged cache file from a sound one. They guard against accidents, not people.

A file's CRC-32 lies beside it, in a hidden file. A small record holds its own, in the key `crc32`.
"""

import functools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec
from zlib_ng.zlib_ng import crc32 as crc32  # It gives the same values as zlib, four times as fast.

from chunkwise.pipeline.core.records import Versioned, require_known, to_json, to_plain

T = TypeVar("T")

_PIECE_BYTES = 1 << 18  # A piece stays in the processor's cache.
_CLOCK_TICK_SECONDS = 0.02  # Two writes this close together may leave a file with the same times.


class Checksum(NamedTuple):
    size: int = 0
    crc32: int = 0

    def extended(self, piece: bytes | memoryview) -> "Checksum":
        return Checksum(self.size + len(piece), crc32(piece, self.crc32))

    def text(self) -> bytes:
        return f"{self.size} {self.crc32:08x}\n".encode()


def checksum_url(url: str) -> str:
    folder, slash, name = url.rpartition("/")
    return f"{folder}{slash}.{name}.crc32"


def pieces_of(file: BinaryIO, size: int = _PIECE_BYTES) -> Iterator[bytes]:
    return iter(functools.partial(file.read, size), b"")


def stamp_of(path: Path) -> tuple[int, int, int] | None:
    """Return what any further write to the file will change, or None if it is too fresh to promise that."""
    status = path.stat()
    is_at_rest = abs(time.time() - status.st_ctime) > _CLOCK_TICK_SECONDS
    return (status.st_ino, status.st_size, status.st_ctime_ns) if is_at_rest else None


def checksum_of(path: Path) -> Checksum:
    """A process reads a file through only once, unless the file is written to in between."""
    read = _read_through if (stamp := stamp_of(path)) else _read_through.__wrapped__
    return read(str(path), stamp)


@functools.lru_cache(maxsize=1 << 14)
def _read_through(path: str, stamp: object) -> Checksum:
    with Path(path).open("rb") as file:
        return functools.reduce(Checksum.extended, pieces_of(file), Checksum())


def to_sealed_json(record: object, format_version: int = 1) -> bytes:
    content = {"format_version": format_version, **to_plain(record)}
    return to_json(content | {"crc32": crc32(to_json(content))})


def from_sealed_json(content: bytes, kind: type[T], newest_known: int = 1, what: str = "The record") -> T:
    """Raise ValueError if the record is damaged, and its subclass InputError if it is sound but too new.

    The first release sealed nothing. Its records pass, as far as they fit the type.
    """
    plain = json.loads(content)
    if isinstance(plain, dict) and {"crc32", "format_version"} & set(plain):
        seal = plain.pop("crc32", None)
        if seal is not None and seal != crc32(json.dumps(plain).encode()):
            raise ValueError("it does not match its checksum")
        version = msgspec.convert(plain, Versioned).format_version
        require_known(version, newest_known, what)
        if seal is None and version >= newest_known:
            raise ValueError("it has lost its checksum")
    return msgspec.convert(plain, kind)
