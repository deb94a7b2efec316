"""What shows how the two texts of `as_pair` are related. Stored models depend on every formula here."""

import re

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import BETWEEN_TEXTS, UNSPACED

# Scripts without spaces count letter by letter.
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_STEM_LETTERS, _COMPARED_CHARACTERS, _STEPS = 5, 2000, 10


def halves_of(pairs: Inputs) -> Inputs:
    """Return each pair's first text and then its second."""
    return Inputs.of(half for pair in pairs.strings() for half in pair.partition(BETWEEN_TEXTS)[::2])


def related_vectors(halves: Array) -> Array:
    """Turn the vectors of `halves_of` into one for each pair. The product is scaled to count as much as the
    difference. The cosine carries over best to topics that training has not seen."""
    first, second = halves[::2], halves[1::2]
    product = first * second
    cosine = product.sum(axis=1, keepdims=True)
    return np.hstack([product * np.float32(np.sqrt(halves.shape[1])), np.abs(first - second), 2 * cosine])


def with_overlap(pairs: Inputs) -> Inputs:
    """Add made-up words that tell how much the two texts share. A model of words learns them as any other."""
    return Inputs.of(f"{pair}\n{_overlap_words(pair)}" for pair in pairs.strings())


def overlap_of(pair: str) -> list[float]:
    """Return the share of each text that the other has too."""
    first, second = (
        {word[:_STEM_LETTERS] for word in _WORD.findall(half[:_COMPARED_CHARACTERS].casefold())}
        for half in pair.partition(BETWEEN_TEXTS)[::2]
    )
    return [_weight(first & second) / max(_weight(own), 1) for own in (first, second)]


def _overlap_words(pair: str) -> str:
    """There is a word for each step that is reached or missed, so that like shares have like words."""
    words = []
    for side, share in zip("ab", overlap_of(pair), strict=True):
        words += [
            f"xq{side}{'reach' if step < _STEPS * share - 0.25 else 'miss'}{step}" for step in range(_STEPS)
        ]
    return " ".join(words)


def _weight(stems: set[str]) -> int:
    """Short words are the common ones in most languages, and say little."""
    return sum(len(stem) ** 2 for stem in stems)
