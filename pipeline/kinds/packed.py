"""A column of model inputs, packed for compiled code and for memory mapping."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of

Input = str | bytes  # a text, an image's file, or a table's packed row


def _encoded(cell: Input) -> bytes:
    """Encode a text as UTF-8 in NFC. A lone surrogate, which JSON can hold, becomes a question mark."""
    return unicodedata.normalize("NFC", cell).encode(errors="replace") if isinstance(cell, str) else cell


@dataclass(frozen=True)
class Inputs:
    """Input i is `content[offsets[i]:offsets[i + 1]]`."""

    content: Array
    offsets: Array

    @classmethod
    def of(cls, cells: Iterable[Input]) -> "Inputs":
        return cls.join(list(map(_encoded, cells)))

    @classmethod
    def join(cls, encoded: Sequence[bytes | memoryview]) -> "Inputs":
        content = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls(content, np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(encoded) + 1))

    @classmethod
    def concatenate(cls, parts: Sequence["Inputs"]) -> "Inputs":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([part.offsets[1:] - part.offsets[:-1] for part in parts])
        return cls(np.concatenate([part.content for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[bytes]:
        return map(bytes, self.views())

    def views(self) -> list[memoryview]:
        return self._slices(self.offsets[:-1], self.offsets[1:])

    def strings(self) -> list[str]:
        return [str(view, "utf-8") for view in self.views()]

    def take(self, rows: Array) -> "Inputs":
        """Return these rows. Neighbours are copied in one piece, and a single stretch is not copied."""
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        gaps = np.flatnonzero(starts[1:] != stops[:-1])
        firsts, lasts = np.append(starts[:1], starts[gaps + 1]), np.append(stops[gaps], stops[-1:])
        if len(firsts) == 1:
            return Inputs(self.content[firsts[0] : lasts[0]], offsets_of(stops - starts))
        return Inputs(Inputs.join(self._slices(firsts, lasts)).content, offsets_of(stops - starts))

    def in_parts(self, rows: int) -> Iterator["Inputs"]:
        return (
            self.take(np.arange(start, min(start + rows, len(self)))) for start in range(0, len(self), rows)
        )

    def _slices(self, starts: Array, stops: Array) -> list[memoryview]:
        content = self.content.data
        return [content[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
