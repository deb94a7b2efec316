"""Text to token keys.

Tokens follow GloVe's conventions: lower case, `do` + `n't`, `it` + `'s`, `3.5` whole, punctuation apart.
Scripts without spaces, and emoji, give one token a character. A token's key is a 64-bit hash of its
characters. Stored models hold those keys, so any change to either needs a new TOKENIZER_VERSION.
"""

import functools
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.fast_paths import with_kernel
from chunkwise.pipeline.kinds.packed import Inputs

TOKENIZER_VERSION = 2  # Version 1 lacks the step `plain_form`.

UNSEEN, SPACE, LETTER, DIGIT, MARK, ALONE, PUNCTUATION, INVISIBLE = range(8)
_UNSPACED_SCRIPTS = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x30FF),  # kana
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)
_LOOKALIKES = {"\u2018": "'", "\u2019": "'", "\u02bc": "'", "\u201c": '"', "\u201d": '"', "\u03c2": "\u03c3"}
# NFKC would glue the letters of these two signs to their word, and put a space in place of the accent that
# people type as an apostrophe.
_BEFORE = (("\u2122", " tm "), ("\u2120", " sm "), ("\u00b4", "'"))
# In Turkish, I is the capital of the i without a dot. The language is unknown, so all four count as one.
_AFTER = (("i\u0307", "i"), ("\u0131", "i"))
FNV_START, FNV_PRIME, MIXER = 0xCBF29CE484222325, 0x100000001B3, 0xD6E8FEB86659FD93
ALL_BITS = (1 << 64) - 1

# These patterns read a text's shape. In it, L, M, A and 0 stand for a letter, a mark, a character that stands
# alone and a digit beyond ASCII. Other characters stand for themselves.
_SHAPES = {LETTER: "L", MARK: "M", ALONE: "A", DIGIT: "0"}
_IN_WORD = "[a-z0-9LM]"
_WORD = re.compile(f"{_IN_WORD}+")
_TOKENS = re.compile(
    rf"({_IN_WORD}+(?:(?<=[0-9])[.,](?=[0-9]){_IN_WORD}+)*)('(?:[sdmt]|re|ve|ll)(?!{_IN_WORD}))?"
    r"|(AM*)|([^ ])\4*"  # A run such as "-----" counts once.
)
_LONGEST_REMEMBERED = 30
_LONGEST_FOLDED_ASCII = 100  # Folding this many bytes costs about as much as starting another stretch.


class Tokens(NamedTuple):
    """Row i has the token keys `keys[offsets[i]:offsets[i + 1]]`."""

    keys: Array
    offsets: Array


class Vocabulary(NamedTuple):
    keys: Array
    tokenizer: int  # the version that made them


def tokenize(texts: Inputs, version: int = TOKENIZER_VERSION) -> Tokens:
    return _tokens_of(_plain_forms(texts, version))


def character_grams(texts: Inputs, size: int, version: int = TOKENIZER_VERSION) -> Tokens:
    """Return a key for each run of `size` characters in a word, whose start and end count as characters.
    The keys are odd, like those of word pairs, so they are treated as pairs."""
    return _grams_of(_plain_forms(texts, version), size)


def word_keys(words: Iterable[str], version: int = TOKENIZER_VERSION) -> Array:
    """Return the key that each word would have as one token."""
    return _whole_keys(_plain_forms(Inputs.of(words), version))


def plain_form(text: str) -> str:
    """Fold the case and the compatibility forms: `STRASSE` and `Straße` are one word, and so are ｶﾞ and ガ."""
    for old, new in _BEFORE:
        text = text.replace(old, new)
    text = unicodedata.normalize("NFKC", text).casefold()
    for old, new in _AFTER:
        text = text.replace(old, new)
    return unicodedata.normalize("NFC", text)


def _plain_forms(texts: Inputs, version: int) -> Inputs:
    """`describe` lowers the case of ASCII. So only the stretches that have other characters are folded,
    each with the letter before it, to which an accent may belong."""
    if version == 1 or texts.content.max(initial=0) < 0x80:
        return texts
    others = np.flatnonzero(texts.content >= 0x80)
    is_last = np.diff(others, append=np.iinfo(np.int64).max) > _LONGEST_FOLDED_ASCII
    is_last[np.searchsorted(others, texts.offsets) - 1] = True
    firsts, stops = others[np.roll(is_last, 1)], others[is_last] + 1
    rows = np.searchsorted(texts.offsets, firsts, "right") - 1
    starts = np.maximum(firsts - 1, texts.offsets[rows])
    content, pieces, done = texts.content.data, [], 0
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        pieces += [content[done:start], memoryview(plain_form(str(content[start:stop], "utf-8")).encode())]
        done = stop
    lengths = np.diff(texts.offsets)
    np.add.at(lengths, rows, np.array(list(map(len, pieces[1::2]))) - (stops - starts))
    return Inputs(Inputs.join([*pieces, content[done:]]).content, offsets_of(lengths))


@with_kernel("token_kernels")
def _tokens_of(texts: Inputs) -> Tokens:
    def tokens(folded: str, shape: str) -> Iterator[str]:
        for match in _TOKENS.finditer(shape):
            if not match[2]:
                yield folded[match.start() : match.end(match.lastindex or 0)]
                continue
            cut = match.start(2) - match[0].endswith("n't")
            yield from filter(None, (folded[match.start() : cut], folded[cut : match.end()]))

    def quick_tokens(folded: str, shape: str) -> list[str]:
        if folded != shape or "'" in shape:
            return list(tokens(folded, shape))
        return [word or mark for word, _, _, mark in _TOKENS.findall(shape)]

    return _keys_by_row(texts, quick_tokens)


@with_kernel("token_kernels")
def _grams_of(texts: Inputs, size: int) -> Tokens:
    def grams(folded: str, shape: str) -> Iterator[str]:
        for match in _WORD.finditer(shape):
            word = f"\0{folded[match.start() : match.end()]}\0"
            yield from (word[start : start + size] for start in range(len(word) - size + 1))

    keys, offsets = _keys_by_row(texts, grams)
    return Tokens(keys | np.uint64(1), offsets)


@with_kernel("token_kernels")
def _whole_keys(words: Inputs) -> Array:
    return _keys_by_row(words, lambda folded, shape: [folded]).keys


def describe(character: str) -> int:
    """Return the character's folded code point << 3 | its kind."""
    if "\uff01" <= character <= "\uff5e":  # full-width forms of ASCII
        character = unicodedata.normalize("NFKC", character)
    character = _LOOKALIKES.get(character, character).lower()[0]
    code, category = ord(character), unicodedata.category(character)
    if character.isspace() or category == "Cc" or character == "\u200b":
        kind = SPACE
    elif category == "Cf" or 0xFE00 <= code <= 0xFE0F:  # joiners, soft hyphens, emoji styles
        kind = INVISIBLE
    elif category[0] == "M":
        kind = MARK
    elif category == "Nd":
        kind = DIGIT
    elif category[0] in "LN":
        kind = ALONE if any(low <= code <= high for low, high in _UNSPACED_SCRIPTS) else LETTER
    else:
        kind = PUNCTUATION
    return code << 3 | kind


def fnv(key: int, values: Iterable[int]) -> int:
    """Continue an FNV-1a hash."""
    for value in values:
        key = (key ^ value) * FNV_PRIME & ALL_BITS
    return key


def _keys_by_row(texts: Inputs, pieces: Callable[[str, str], Iterable[str]]) -> Tokens:
    """`pieces` is given each text's folded form and its shape."""
    keys, offsets = array("Q"), [0]
    for text in texts.strings():
        own = pieces(text.translate(_FOLDED), text.translate(_SHAPE))
        keys.extend(
            [_key(each) if len(each) > _LONGEST_REMEMBERED else _remembered_key(each) for each in own]
        )
        offsets.append(len(keys))
    return Tokens(np.array(keys, np.uint64), np.array(offsets, np.int64))


def _key(token: str) -> int:
    """The lowest bit is cleared, because it is set only in the keys of pairs."""
    key = fnv(FNV_START, map(ord, token))
    key = (key ^ key >> 32) * MIXER & ALL_BITS
    return (key ^ key >> 32) & ~1


_remembered_key = functools.lru_cache(1 << 16)(_key)


class _Translation(dict[int, str]):
    """A table for `str.translate`. It is filled in as characters are met, and drops the invisible ones."""

    def __init__(self, translate: Callable[[str, int], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        folded, kind = divmod(describe(chr(code)), 8)
        return self.setdefault(code, "" if kind == INVISIBLE else self._translate(chr(folded), kind))


_FOLDED = _Translation(lambda folded, kind: folded)
_SHAPE = _Translation(
    lambda folded, kind: " " if kind == SPACE else folded if folded.isascii() else _SHAPES.get(kind, folded)
)
