"""Putting a file into the work folder under its checksum."""

import hashlib
from pathlib import Path

from chunkwise.pipeline import files
from chunkwise.pipeline.errors import InputError, PassingError
from chunkwise.pipeline.sources.urls import redact
from chunkwise.pipeline.store import Output, Store
from chunkwise.pipeline.threads import Behind

SNAPSHOTS, NAMED_DOWNLOADS = "snapshots", "downloads"  # routine pruning spares the second kind
CONTENT = "content"


def keep(path: Path, sha256: str, store: Store, kind: str, source: str, key: str | None = None) -> Output:
    def copy(folder: str) -> dict[str, object]:
        digest = hashlib.sha256()
        with path.open("rb") as original, files.writing(f"{folder}/{CONTENT}") as file, Behind() as behind:
            while piece := original.read(1 << 22):
                behind.run(digest.update, piece)
                file.write(piece)
        require_unchanged(source, digest.hexdigest() == sha256)
        return {}

    return store.make(kind, key or sha256, copy)


def verify(source: str, actual: str, expected: str | None) -> None:
    if expected and actual != expected:
        raise InputError(
            f"{redact(source)} has the wrong checksum: its SHA-256 is {actual}, and {expected} was expected. "
            "The file has changed or is damaged; if the change is meant, give --sha256 the new value."
        )


def require_unchanged(source: str, unchanged: bool) -> None:
    if not unchanged:
        raise PassingError(f"{redact(source)} changed while it was being copied. Is it still being written?")
