"""Putting a file into the work folder under its checksum."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from chunkwise.pipeline.core.errors import InputError, TransientError, redact
from chunkwise.pipeline.store import ranges
from chunkwise.pipeline.store.outputs import Output, Store

SNAPSHOTS, NAMED_DOWNLOADS = "snapshots", "downloads"  # Only `prune --all` removes named downloads.
CONTENT = "content"


def keep(
    path: Path, sha256: str, store: Store, kind: str, source: str, key: str | None = None
) -> Output[object]:
    digest = hashlib.sha256()

    def pieces() -> Iterator[bytes]:
        with path.open("rb") as original:
            while piece := original.read(ranges.STRIDE_BYTES):
                digest.update(piece)
                yield piece

    def copy(folder: str) -> None:
        ranges.write(f"{folder}/{CONTENT}", pieces())
        require_unchanged(source, digest.hexdigest() == sha256)

    return store.make(kind, key or sha256, object, copy)


def verify(source: str, actual: str, expected: str | None) -> None:
    if expected and actual != expected:
        raise InputError(
            f"{redact(source)} has the wrong checksum: its SHA-256 is {actual}, and {expected} was expected. "
            "The file has changed or is damaged; if the change is meant, give --sha256 the new value."
        )


def require_unchanged(source: str, unchanged: bool) -> None:
    if not unchanged:
        raise TransientError(
            f"{redact(source)} changed while it was being copied. Is it still being written?"
        )
