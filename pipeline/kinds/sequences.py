"""Texts as sequences of word numbers, for networks."""

import functools
import string

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION, tokenize, word_keys

PADDING, UNKNOWN, FIRST_WORD = range(3)


@functools.cache
def _skipped_marks() -> KeyTable:
    """Networks skip these marks. They are up to a third of the tokens, and each costs as much as a word."""
    return KeyTable(word_keys(sorted(set(string.punctuation) - set("!?$"))))


def sequences_of(
    texts: Inputs, words: KeyTable, length: int, tokenizer: int = TOKENIZER_VERSION
) -> dict[str, Array]:
    """Row i is `tokens[starts[i]:][:lengths[i]]`. An empty text is one unknown word. A long one loses its
    middle, as a verdict or a question tends to stand at the end."""
    keys, offsets = tokenize(texts, tokenizer)
    is_kept = _skipped_marks().find(keys) < 0
    keys, offsets = keys[is_kept], offsets_of(is_kept)[offsets]
    whole = np.diff(offsets)
    lengths = np.clip(whole, 1, length)
    starts = offsets_of(lengths)
    steps = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    lost = np.repeat((whole - length).clip(0), lengths)
    places = np.repeat(offsets[:-1], lengths) + steps + lost * (steps >= 0.6 * length)
    numbers = np.append(words.find(keys) + FIRST_WORD, UNKNOWN).astype(np.int32)[places]
    numbers[starts[:-1][whole == 0]] = UNKNOWN
    return {
        "tokens": numbers,
        "starts": starts[:-1],
        "lengths": lengths,
        "is_cut": (whole > length).astype(np.uint8),
    }
