"""The compiled folding of white space, for many texts at once."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import WINDOW, bytes_within, compiled, eight_bytes, trailing_zeros
from chunkwise.pipeline.kinds.packed import Inputs

_SPACE = 0x20
_SPACES = [chr(code).encode() for code in range(0x3001) if chr(code).isspace()]
_NARROW = np.array([bytes([byte]) in _SPACES for byte in range(256)])
_WIDE = np.array([int.from_bytes(each, "little") for each in _SPACES if len(each) > 1], np.uint64)


def folded(texts: Inputs) -> Inputs:
    content, offsets = np.empty_like(texts.content), np.zeros_like(texts.offsets)
    _fold(texts.content, texts.offsets, content, offsets)
    return Inputs(content[: offsets[-1]], offsets)


@compiled
def _fold(utf8: Array, text_offsets: Array, content: Array, offsets: Array) -> None:
    filled = 0
    for row in range(len(offsets) - 1):
        at, stop = text_offsets[row], text_offsets[row + 1]
        while at < stop:
            length = _space_length(utf8, at)
            if length:
                if filled > offsets[row] and content[filled - 1] != _SPACE:
                    content[filled] = _SPACE
                    filled += 1
            else:
                length = _plain_length(utf8, at, stop)
                source, target = utf8[at : at + length], content[filled:]
                for place in range(length):
                    target[place] = source[place]
                filled += length
            at += length
        filled -= filled > offsets[row] and content[filled - 1] == _SPACE
        offsets[row + 1] = filled


@compiled
def _plain_length(utf8: Array, start: int, stop: int) -> int:
    """Return how many bytes from `start` on need no folding. The first must not be white space."""
    at, length = start + 1, WINDOW
    while length == WINDOW and at < stop:
        suspects = bytes_within(utf8, at, _SPACE, _SPACE) & bytes_within(utf8, at + 1, _SPACE, _SPACE)
        suspects |= bytes_within(utf8, at, 0, _SPACE - 1) | bytes_within(utf8, at, 0xC2, 0xC2)
        length = trailing_zeros(suspects | bytes_within(utf8, at, 0xE1, 0xE3))
        at += length
    return min(at, stop) - start


@compiled
def _space_length(utf8: Array, at: int) -> int:
    """Return the length in bytes of the white space character here, or 0 for any other character."""
    if utf8[at] < 0xC2:
        return int(_NARROW[utf8[at]])
    length = 2 if utf8[at] < 0xE0 else 3
    character = eight_bytes(utf8, at) & np.uint64((1 << 8 * length) - 1)
    for space in _WIDE:
        if character == space:
            return length
    return 0
