"""A column of model inputs, laid out for compiled code and for memory mapping."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array, offsets_of

TEXT, IMAGE = "text", "image"  # the kinds of input
Input = str | bytes  # a text, or an image's file


def encode_input(cell: Input) -> bytes:
    """A text as valid UTF-8 in NFC. A lone surrogate, which JSON can hold, becomes a question mark."""
    return unicodedata.normalize("NFC", cell).encode(errors="replace") if isinstance(cell, str) else cell


@dataclass(frozen=True)
class Inputs:
    """Input i is `content[offsets[i]:offsets[i + 1]]`."""

    content: Array
    offsets: Array

    @classmethod
    def of(cls, cells: Iterable[Input]) -> "Inputs":
        return cls.join([encode_input(cell) for cell in cells])

    @classmethod
    def join(cls, encoded: Sequence[bytes | memoryview]) -> "Inputs":
        content = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls(content, offsets_of([len(cell) for cell in encoded]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def views(self, rows: Array | None = None) -> list[memoryview]:
        rows, content = np.arange(len(self)) if rows is None else rows, self.content.data
        bounds = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [content[start:stop] for start, stop in bounds]

    def strings(self) -> list[str]:
        return [str(view, "utf-8") for view in self.views()]

    def take(self, rows: Array) -> "Inputs":
        return Inputs.join(self.views(rows))
