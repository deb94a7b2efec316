"""Rows as bags of words and word pairs, and the table that finds a key's number."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of, row_slices
from chunkwise.pipeline.core.fast_paths import may_compile, with_kernel
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION, Tokens, character_grams, tokenize


class Bags(NamedTuple):
    """Row i has the entries from `offsets[i]` to `offsets[i + 1]`: one for each of its keys, with the key's
    position in `distinct` and its count in the row. So each key has to be looked up only once."""

    distinct: Array
    numbers: Array
    counts: Array
    offsets: Array

    @property
    def keys(self) -> Array:
        return np.asarray(self.distinct[self.numbers])


def bags_of(texts: Inputs, char_ngrams: int | None = None, tokenizer: int = TOKENIZER_VERSION) -> Bags:
    tokens = tokenize(texts, tokenizer)
    no_grams = Tokens(tokens.keys[:0], 0 * tokens.offsets)
    grams = character_grams(texts, char_ngrams, tokenizer) if char_ngrams else no_grams
    return _counted(tokens, grams)


def without_pairs(bags: Bags) -> Bags:
    is_word = ~is_pair(bags.distinct)[bags.numbers]
    return Bags(bags.distinct, bags.numbers[is_word], bags.counts[is_word], offsets_of(is_word)[bags.offsets])


def is_pair(keys: Array) -> Array:
    return (keys & np.uint64(1)).astype(bool)


@with_kernel("bag_kernels")
def _counted(tokens: Tokens, grams: Tokens) -> Bags:
    """A row's keys stand in the order of their first use: a word, its pair with the next, and so on."""
    pairs = tokens.keys[:-1] * np.uint64(0x9E3779B97F4A7C15) + tokens.keys[1:]
    pairs = (pairs ^ pairs >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    in_turns = np.repeat(tokens.keys, 2)
    in_turns[1:-1:2] = pairs ^ pairs >> np.uint64(32) | np.uint64(1)
    bags = [
        Counter(in_turns[own][:-1].tolist() + grams.keys[own_grams].tolist())
        for own, own_grams in zip(row_slices(2 * tokens.offsets), row_slices(grams.offsets), strict=True)
    ]
    keys = np.fromiter(chain.from_iterable(bags), np.uint64)
    return Bags(
        *np.unique(keys, return_inverse=True),
        np.fromiter(chain.from_iterable(bag.values() for bag in bags), np.int32),
        offsets_of(list(map(len, bags))),
    )


class KeyTable:
    """Finds the position of keys in a list of keys. Of equal keys, the first wins."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys
        self._find_compiled: Callable[[Array], Array] | None = None
        self._order: Array | None = None

    def find(self, keys: Array) -> Array:
        """Return each key's position, or -1 for a key that is not in the list."""
        if not len(self._keys):
            return np.full(len(keys), -1, np.int32)
        if may_compile():
            from chunkwise.pipeline.kinds.bag_kernels import finder

            self._find_compiled = self._find_compiled or finder(self._keys)
            return self._find_compiled(keys)
        if self._order is None:
            self._order = np.argsort(self._keys, kind="stable")
        nearest = self._order.take(self._keys.searchsorted(keys, sorter=self._order), mode="clip")
        return np.where(self._keys[nearest] == keys, nearest, -1).astype(np.int32)
