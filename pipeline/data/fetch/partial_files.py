"""The part of a download that has arrived. A bookmark beside it tells a later run how much of it is sound."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from chunkwise.pipeline.data.fetch.copies import CONTENT
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.checksums import Checksum, checksum_of, from_sealed_json, to_sealed_json

BOOKMARK = "bookmark"
_BOOKMARK_BYTES = 1 << 20  # A killed download loses about this much.


class _Bookmark(Struct, frozen=True):
    validator: str
    checksum: Checksum
    total: int | None = None


class PartialFile:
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
