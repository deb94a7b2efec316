"""Ranges of a large file in the work folder, so that no worker has to fetch or check all of it.

Beside such a file lies its running CRC-32 at the end of each stride. Where those are missing or do not
match, the whole file is checked as any other is.
"""

import functools
import io
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.checksums import Checksum, checksum_url, crc32, stamp_of

STRIDE_BYTES = 1 << 21
_MOST_MAPPED = 32  # Each mapping holds a file open.
_STRIDES_AN_EVICTION = 32  # Eviction looks at every copy, which takes longer than fetching a stride.


def write(url: str, strides: Iterable[bytes | memoryview]) -> None:
    """Each but the last must have STRIDE_BYTES."""
    running: list[Checksum] = []
    cached.write(url, strides, running.append)
    if len(running) > 1:
        crcs = np.array([each.crc32 for each in running], "<u4")
        files.write_bytes(_crcs_url(url), crcs.tobytes(), durable=False)


class Ranges:
    """Reads one file, and checks each stride that it touches."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._whole: Path | None = None  # once it has been checked as a whole
        self._strides: dict[int, Array] = {}  # Small reads come back to the same strides many times.
        try:
            self.size, self._crcs = _recorded(url)
        except (FileNotFoundError, ValueError):
            self._whole = cached.local_path(url)
            self.size = self._whole.stat().st_size

    def view(self, start: int, stop: int) -> Array:
        """A local file is mapped, so the bytes that are not looked at cost nothing."""
        if not self._whole:
            numbers = range(start // STRIDE_BYTES, -(-stop // STRIDE_BYTES))
            by_strides = self._local_view if files.is_local(self.url) else self._remote_view
            if (found := by_strides(numbers, start, stop)) is not None:
                return found
            self._whole = cached.local_path(self.url)  # This raises if the file is damaged.
        return _mapped(self._whole, start, stop)

    def open(self, start: int = 0, stop: int | None = None) -> BinaryIO:
        """Open these bytes as a file of their own."""
        return io.BufferedReader(_Stretch(self, start, self.size if stop is None else stop), 1 << 16)

    def rest_of_stride(self, start: int) -> Array:
        number, skipped = divmod(start, STRIDE_BYTES)
        if number not in self._strides:
            if len(self._strides) == _MOST_MAPPED:
                del self._strides[next(iter(self._strides))]
            self._strides[number] = self.view(*self._bounds(number))
        return self._strides[number][skipped:]

    def _bounds(self, number: int) -> tuple[int, int]:
        return number * STRIDE_BYTES, min((number + 1) * STRIDE_BYTES, self.size)

    def _matches(self, number: int, content: Any) -> bool:
        return crc32(content, self._crcs[number]) == self._crcs[number + 1]

    def _are_sound(self, numbers: range) -> bool:
        try:
            stamp = stamp_of(path := Path(self.url))
        except FileNotFoundError:
            return False
        if path.stat().st_size != self.size:
            return False
        checked = _checked_strides(self.url, stamp) if stamp else set()
        for number in (number for number in numbers if number not in checked):
            if not self._matches(number, _mapped(path, *self._bounds(number)).data):
                return False
            checked.add(number)
        return True

    def _require_sound(self, numbers: range) -> None:
        if not self._are_sound(numbers):
            cached.local_path(self.url)

    def _local_view(self, numbers: range, start: int, stop: int) -> Array | None:
        if not self._are_sound(numbers):
            return None
        cached.note_use(f"{self.url}#{numbers}", functools.partial(self._require_sound, numbers))
        return _mapped(Path(self.url), start, stop)

    def _remote_view(self, numbers: range, start: int, stop: int) -> Array | None:
        strides = [np.empty(0, np.uint8)]
        for number in numbers:
            fetch, evicts = functools.partial(self._fetch, number), number % _STRIDES_AN_EVICTION == 0
            if not (copy := cached.mirrored(f"{self.url}#{number}", fetch, evicts)):
                return None
            first, last = self._bounds(number)
            strides.append(_mapped(copy, max(start - first, 0), min(stop, last) - first))
        return strides[1] if len(numbers) == 1 else np.concatenate(strides)

    def _fetch(self, number: int) -> Iterable[bytes]:
        try:
            content = files.read_bytes(self.url, *self._bounds(number))
        except FileNotFoundError:
            raise cached.DamagedError(self.url) from None
        if not self._matches(number, content):
            raise cached.DamagedError(self.url)
        yield content


class _Stretch(io.RawIOBase):
    def __init__(self, ranges: Ranges, start: int, stop: int) -> None:
        self._ranges, self._start, self._size, self._at = ranges, start, min(stop, ranges.size) - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("A seek went before the start of the file.")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        if (wanted := min(len(buffer), self._size - self._at)) <= 0:
            return 0
        content = self._ranges.rest_of_stride(self._start + self._at)[:wanted]
        memoryview(buffer)[: len(content)] = content.data
        self._at += len(content)
        return len(content)


def _crcs_url(url: str) -> str:
    return checksum_url(url).removesuffix(".crc32") + ".strides"


@functools.lru_cache(maxsize=16)
def _recorded(url: str) -> tuple[int, list[int]]:
    """Return the file's size, and its running CRC before each stride and after the last."""
    crcs = [0, *np.frombuffer(files.read_bytes(_crcs_url(url)), "<u4").tolist()]
    size, _ = (text := files.read_bytes(checksum_url(url))).split()
    if len(crcs) - 1 != -(-int(size) // STRIDE_BYTES) or text != Checksum(int(size), crcs[-1]).text():
        raise ValueError("The checksums do not belong together.")
    return int(size), crcs


@functools.lru_cache(maxsize=16)
def _checked_strides(path: str, stamp: object) -> set[int]:
    """A process checks a stride only once, unless the file is written to in between."""
    return set()


def _mapped(path: Path, start: int, stop: int) -> Array:
    """The mapping is private and writable, because Numba compiles a kernel anew for read-only arrays."""
    if stop <= start:
        return np.empty(0, np.uint8)
    first = start - start % mmap.ALLOCATIONGRANULARITY
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), stop - first, access=mmap.ACCESS_COPY, offset=first)
    return np.frombuffer(content, np.uint8, offset=start - first)
