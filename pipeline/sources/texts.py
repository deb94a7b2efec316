"""A column of text, laid out for compiled code and for memory mapping."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array, offsets_of


def encode_text(text: str) -> bytes:
    """Valid UTF-8 in NFC. A lone surrogate, which JSON can hold, becomes a question mark."""
    return unicodedata.normalize("NFC", text).encode(errors="replace")


@dataclass(frozen=True)
class Texts:
    """Text i is `utf8[offsets[i]:offsets[i + 1]]`."""

    utf8: Array
    offsets: Array

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        return cls.join([encode_text(text) for text in texts])

    @classmethod
    def join(cls, encoded: Sequence[bytes | memoryview]) -> "Texts":
        utf8 = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls(utf8, offsets_of([len(text) for text in encoded]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def views(self, rows: Array) -> list[memoryview]:
        content = self.utf8.data
        bounds = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [content[start:stop] for start, stop in bounds]

    def strings(self) -> list[str]:
        return [str(view, "utf-8") for view in self.views(np.arange(len(self)))]

    def take(self, rows: Array) -> "Texts":
        return Texts.join(self.views(rows))
