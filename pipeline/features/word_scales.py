"""How much each word and pair counts, and which word vectors a model keeps."""

import math

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.features.vocabulary import Counts, commonest_first
from chunkwise.pipeline.kinds.bags import KeyTable, is_pair

PAIR_WEIGHT = 0.5
VECTOR_BYTES = 12_000_000  # A model keeps this much, including common words that training never met.
_TELLING_WORDS = 5000
_STRONG_SHARE = 0.6  # A text that says this much of its label is trained as if it stood alone.
_PRIOR_ROWS = (4, 16, 64, 256)  # A word's counts are smoothed with the best of these.


def scales_of(
    vocabulary: Counts, label_counts: Array, rows: int, has_repeats: bool, weakness: float = 0.0
) -> Array:
    """`label_counts` is what `count_by_label` has filled. In a weak text, pairs and rare words that point to
    one label mostly do so by chance, so they count for less."""
    keys, row_counts = vocabulary
    if has_repeats:
        return _idf(row_counts, rows)
    relevance = _relevance(label_counts, 1 + 9 * weakness)
    pair_weight = PAIR_WEIGHT * (1 - 0.6 * weakness)
    scales = _idf(row_counts, rows) * relevance * np.where(is_pair(keys), pair_weight, 1)
    return np.asarray(scales, np.float32)


def weakness_of(vocabulary: Counts, label_counts: Array, rows: int) -> float:
    """Return how little a text says of its label: 1 for noise, and 0 if its words nearly settle it.

    Each common word of a row predicts the label from the other rows that have that word. The gains over the
    labels' shares are summed, and compared with all that there is to gain.
    """
    counts = label_counts[:, np.flatnonzero(~is_pair(vocabulary[0]))[:_TELLING_WORDS]].astype(np.float64)
    counts = counts[counts.any(axis=1)]
    if len(counts) < 2:
        return 1.0
    shares, others = counts.sum(axis=1, keepdims=True) / counts.sum(), (counts.sum(axis=0) - 1).clip(0)
    gain = max(
        (counts * np.log(((counts - 1).clip(0) / shares + prior) / (others + prior))).sum()
        for prior in _PRIOR_ROWS
    )
    share = gain / rows / -(shares * np.log(shares)).sum()
    # It is rounded, because the last bits of NumPy's logarithm depend on the processor.
    return round(1 - math.sqrt(max(share, 0)), 2) if share < _STRONG_SHARE else 0.0


def kept_vectors(vocabulary: Counts, word_keys: Array, vectors: Array, rows: int) -> dict[str, Array]:
    """Return the arrays that a Lexicon needs for the most used of these vectors."""
    (keys, row_counts), table = vocabulary, KeyTable(word_keys)
    words, uses = np.flatnonzero(~is_pair(keys)), np.zeros(len(word_keys) + 1, np.int64)
    uses[table.find(keys[words])] = row_counts[words]  # The last entry takes the words without a vector.
    # Words such as `the` and `The` share a key, and only the first counts.
    firsts = np.flatnonzero(table.find(word_keys) == np.arange(len(word_keys)))
    kept = firsts[commonest_first(uses[firsts])][: VECTOR_BYTES // (12 + 2 * vectors.shape[1])]
    weights, vectors = _idf(uses[kept], rows), vectors.take(kept, axis=0)
    mass, used = (uses[kept] * weights)[:, None], np.count_nonzero(uses[kept])
    centre = (mass[:used] * vectors[:used]).sum(axis=0) / max(mass.sum(), 1)
    return {
        "word_keys": word_keys[kept],
        "word_weights": weights,
        "word_vectors": vectors,
        "word_centre": centre.astype(np.float32),
    }


def _idf(row_counts: Array, rows: int) -> Array:
    return np.asarray(1 + np.log((1 + rows) / (1 + row_counts)), np.float32)


def _relevance(label_counts: Array, floor_rows: float) -> Array:
    """Return the root of how far each feature's largest log-probability over the labels is above its mean.

    All labels share one floor for an unseen feature. Adding 1 to each count would instead make every
    feature look typical of the rarest label.
    """
    (labels, features), totals = label_counts.shape, label_counts.sum(axis=1, dtype=np.int64)
    floor = floor_rows * labels / max(totals.sum(), 1)
    largest, total, above_floor = np.zeros((3, features))
    for counts, label_total in zip(label_counts, totals, strict=True):
        ratios = np.arange(int(counts.max(initial=0)) + 1) / max(label_total, 1) / floor
        # NumPy's own logarithm rounds differently on some processors.
        np.fromiter(map(math.log1p, ratios.tolist()), float).take(counts, out=above_floor, mode="clip")
        np.maximum(largest, above_floor, out=largest)
        total += above_floor
    return np.asarray(np.sqrt((largest - total / labels).clip(0)))
