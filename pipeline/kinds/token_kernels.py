"""The functions of `tokens.py`, each as one compiled pass over UTF-8 bytes."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import compiled, eight_bytes, select_without_branch
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.tokens import (
    ALONE,
    DIGIT,
    FNV_PRIME,
    FNV_START,
    INVISIBLE,
    LETTER,
    MARK,
    MIXER,
    PUNCTUATION,
    SPACE,
    UNSEEN,
    Tokens,
    describe,
)

_APOSTROPHE, _COMMA, _FULL_STOP = b"',."
_D, _E, _L, _M, _N, _R, _S, _T, _V = b"delmnrstv"
_STARTS, _GOES_ON, _UNUSUAL = 1, 2, 4  # a character's role in the tokens
_ANY_UNUSUAL, _ANY_BEYOND_ASCII = (np.uint64(bit * 0x0101010101010101) for bit in (_UNUSUAL, 0x80))
_FNV_START, _FNV_PRIME = np.uint64(FNV_START), np.uint64(FNV_PRIME)

# Each code point's entry is its folded form << 3 | its kind. Entries are filled in as characters are met,
# because the whole of Unicode would take a second. Threads that race here write the same values.
_CHARACTERS = np.zeros(0x110000, np.int32)


def tokens_of(texts: Inputs) -> Tokens:
    _learn_characters(texts)
    keys = np.empty(len(texts.content) + 1, np.uint64)  # Pages that are never written cost nothing.
    row, offsets = _empty_row(texts), np.zeros(len(texts) + 1, np.int64)
    _tokenize(texts.content, texts.offsets, _CHARACTERS, row, np.zeros(len(row) + 4, np.uint8), keys, offsets)
    return Tokens(keys[: offsets[-1]], offsets)


def grams_of(texts: Inputs, size: int) -> Tokens:
    _learn_characters(texts)
    keys = np.empty(len(texts.content) + len(texts), np.uint64)
    offsets = np.zeros(len(texts) + 1, np.int64)
    _character_grams(texts.content, texts.offsets, _CHARACTERS, size, _empty_row(texts), keys, offsets)
    return Tokens(keys[: offsets[-1]], offsets)


def whole_keys(texts: Inputs) -> Array:
    _learn_characters(texts)
    keys = np.empty(len(texts), np.uint64)
    _hash_whole(texts.content, texts.offsets, _CHARACTERS, _empty_row(texts), keys)
    return keys


def _empty_row(texts: Inputs) -> Array:
    """Make room for the longest text between spaces. A kernel that makes its own arrays compiles slowly."""
    return np.full((texts.offsets[1:] - texts.offsets[:-1]).max(initial=0) + 5, SPACE, np.int32)


def _learn_characters(texts: Inputs) -> None:
    if texts.content.max(initial=0) < 0x80:
        return
    others = texts.content.compress(texts.content >= 0x80).tobytes().decode()
    codes = np.frombuffer(others.encode("utf-32-le"), "<u4")
    for code in set(codes[_CHARACTERS[codes] == UNSEEN].tolist()):
        _CHARACTERS[code] = describe(chr(code))


_CHARACTERS[:128] = [describe(chr(code)) for code in range(128)]


@compiled
def _decode(utf8: Array, at: int) -> tuple[int, int]:
    """Return the code point at a position in valid UTF-8, and the position after it."""
    code = np.int64(utf8[at])
    if code < 0x80:
        return int(code), at + 1
    length = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0xFF >> (length + 1)
    for following in range(1, length):
        code = code << 6 | utf8[at + following] & 0x3F
    return int(code), at + length


@compiled
def _describe_row(utf8: Array, start: int, stop: int, characters: Array, row: Array) -> int:
    """Write the description of each visible character into `row`, then spaces to look ahead into."""
    length = 0
    while start < stop:
        byte = utf8[np.uint64(start)]  # unsigned, which spares the check for a negative index
        if start + 8 <= stop and not eight_bytes(utf8, start) & _ANY_BEYOND_ASCII:
            for step in range(8):
                row[np.uint64(length + step)] = characters[utf8[np.uint64(start + step)]]
            length += 8
            start += 8
        elif byte < 0x80:
            row[np.uint64(length)] = characters[byte]
            length += 1
            start += 1
        else:
            code, after = _decode(utf8, start)
            start += after - start
            row[length] = characters[code]
            length += characters[code] & 7 != INVISIBLE
    for beyond in range(length, length + 4):
        row[beyond] = SPACE
    return length


@compiled
def _key(row: Array, start: int, stop: int) -> np.uint64:
    """Hash the code points with FNV-1a, and mix the result."""
    key = _FNV_START
    for at in range(start, stop):
        key = (key ^ np.uint64(row[at] >> 3)) * _FNV_PRIME
    return _mixed(key)


@compiled
def _mixed(key: np.uint64) -> np.uint64:
    """Mix the bits, and clear the lowest, which is set only in the keys of pairs."""
    key = (key ^ key >> np.uint64(32)) * np.uint64(MIXER)
    return (key ^ key >> np.uint64(32)) & ~np.uint64(1)


@compiled
def _clitic_length(row: Array, at: int) -> int:
    """Return the length of 's, 'd, 'm, 't, 're, 've or 'll at this apostrophe, or 0 if it is none of them."""
    first, second = row[at + 1] >> 3, row[at + 2] >> 3
    if first in (_S, _D, _M, _T) and not LETTER <= row[at + 2] & 7 <= MARK:
        return 2
    is_long = (first in (_R, _V) and second == _E) or (first == _L and second == _L)
    return 3 if is_long and not LETTER <= row[at + 3] & 7 <= MARK else 0


@compiled
def _tokenize(
    utf8: Array, text_offsets: Array, characters: Array, row: Array, roles: Array, keys: Array, offsets: Array
) -> None:
    """No processor can guess where a word ends, so the usual characters take no branch."""
    for index in range(len(text_offsets) - 1):
        stop = 1 + _describe_row(utf8, text_offsets[index], text_offsets[index + 1], characters, row[1:])
        _assign_roles(row[: stop - 1], row[1:stop], roles[1:stop])
        for first in range(1, stop, 8):
            if eight_bytes(roles, first) & _ANY_UNUSUAL:
                _correct_roles(row, roles, first, first + 8 if first + 8 < stop else stop)
        offsets[index + 1] = offsets[index] + _hash_tokens(row[1:stop], roles[1:stop], keys[offsets[index] :])


@compiled
def _assign_roles(before: Array, row: Array, roles: Array) -> None:
    for at in range(len(row)):
        kind, last_kind = np.uint8(row[at] & 7), np.uint8(before[at] & 7)
        goes_on = (kind >= LETTER) & (kind <= MARK) & (last_kind >= LETTER) & (last_kind <= MARK)
        is_repeat = (kind == PUNCTUATION) & (row[at] == before[at])  # a run such as "-----" counts once
        starts = ~(goes_on | is_repeat | (kind == SPACE))
        is_unusual = (kind == MARK) | (
            (kind == PUNCTUATION) & ((last_kind == DIGIT) | (row[at] >> 3 == _APOSTROPHE))
        )
        roles[at] = _STARTS * starts + _GOES_ON * goes_on + _UNUSUAL * is_unusual


@compiled
def _correct_roles(row: Array, roles: Array, first: int, stop: int) -> None:
    """Handle marks, 3.5 and n't. A letter or mark that must end its token becomes ALONE."""
    for at in range(first, stop):
        code, kind, last_kind = row[at] >> 3, row[at] & 7, row[at - 1] & 7
        if kind == MARK and last_kind == ALONE:
            row[at], roles[at] = code << 3 | ALONE, _GOES_ON
            if roles[at + 1] & _GOES_ON:
                roles[at + 1] ^= _GOES_ON | _STARTS
        elif code in (_FULL_STOP, _COMMA) and last_kind == row[at + 1] & 7 == DIGIT:
            roles[at] = roles[at + 1] = _GOES_ON
        elif code == _APOSTROPHE and LETTER <= last_kind <= MARK:
            length = _clitic_length(row, at)
            if length and row[at - 1] >> 3 == _N and row[at + 1] >> 3 == _T:
                roles[at - 1], roles[at] = _STARTS, _GOES_ON
            for letter in range(at + 1, at + length):
                row[letter], roles[letter] = row[letter] & ~7 | ALONE, _GOES_ON


@compiled
def _hash_tokens(row: Array, roles: Array, keys: Array) -> int:
    """Each character writes the key so far. One that is in no token writes to the next token's place."""
    key, count = _FNV_START, np.uint64(0)
    for at in range(len(row)):
        goes_on = np.uint64(roles[at] & _GOES_ON != 0)
        key = (select_without_branch(goes_on != 0, key, _FNV_START) ^ np.uint64(row[at] >> 3)) * _FNV_PRIME
        keys[count - goes_on] = key
        count += np.uint64(roles[at] & _STARTS)
    for token in range(count):
        keys[token] = _mixed(keys[token])
    return int(count)


@compiled
def _character_grams(
    utf8: Array, text_offsets: Array, characters: Array, size: int, row: Array, keys: Array, offsets: Array
) -> None:
    count = 0
    for index in range(len(offsets) - 1):
        length = _describe_row(utf8, text_offsets[index], text_offsets[index + 1], characters, row[1:])
        start = 0  # of the word, at the space before it
        for at in range(1, length + 2):
            is_end = not LETTER <= row[at] & 7 <= MARK
            if is_end:
                row[at] = SPACE
            if at - start + 1 >= size and not (is_end and at == start + 1):
                keys[count] = _key(row, at + 1 - size, at + 1) | np.uint64(1)
                count += 1
            if is_end:
                start = at
        offsets[index + 1] = count


@compiled
def _hash_whole(utf8: Array, offsets: Array, characters: Array, row: Array, keys: Array) -> None:
    for index in range(len(keys)):
        keys[index] = _key(row, 0, _describe_row(utf8, offsets[index], offsets[index + 1], characters, row))
