"""GloVe (Pennington, Socher and Manning, 2014), fitted on the user's own text.

Counts are exact integers and one thread does the fitting, so the vectors depend on text and seed alone.
"""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import compiled
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.tokens import Tokens

DIMENSIONS = 50
MOST_WORDS = 30_000
FEWEST_USES = 3
WINDOW_WORDS = 6
_UNIT = 60  # divisible by every distance in the window, so that 1 / distance is a whole number of units
_RATE = np.float32(0.1)
_FULL_WEIGHT_FROM = 10.0  # the paper's 100 suits billions of tokens
_UPDATES = 30_000_000  # small texts get more passes, large ones fewer
_FEWEST_PASSES, _MOST_PASSES = 8, 50


def fit_glove(tokens: Tokens, seed: int) -> dict[str, Array]:
    """Return `keys` and `vectors`, with the commonest word first."""
    keys, uses = np.unique(tokens.keys, return_counts=True)
    commonest = np.argsort(-uses, kind="stable")[: min(MOST_WORDS, int((uses >= FEWEST_USES).sum()))]
    keys = keys[commonest]
    random = np.random.default_rng(seed)
    words, contexts, counts = cooccurrences(KeyTable(keys).find(tokens.keys), tokens.offsets)
    order = random.permutation(len(counts))
    words, contexts, counts = words[order], contexts[order], counts[order]
    weights = np.minimum(1, counts / _FULL_WEIGHT_FROM) ** 0.75

    # One table is for words and one for contexts. Each row is a vector and then a bias.
    tables = (random.random((2, len(keys), DIMENSIONS + 1), np.float32) - 0.5) / DIMENSIONS
    squares = np.ones_like(tables)
    targets = np.log(counts).astype(np.float32)
    for _ in range(min(max(_UPDATES // max(len(counts), 1), _FEWEST_PASSES), _MOST_PASSES)):
        _adagrad_pass(words, contexts, targets, weights.astype(np.float32), tables, squares)
    return {"keys": keys, "vectors": tables.sum(axis=0)[:, :DIMENSIONS].astype(np.float16)}


def cooccurrences(words: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """Return each pair of words that meet within the window, both ways round, and its sum of 1 / distance."""
    row_of = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    pairs, units = [], []
    for distance in range(1, WINDOW_WORDS + 1):
        left, right = words[:-distance].astype(np.int64), words[distance:].astype(np.int64)
        meet = (left >= 0) & (right >= 0) & (row_of[:-distance] == row_of[distance:])
        left, right = left[meet], right[meet]
        both_ways = np.concatenate([left << 32 | right, right << 32 | left])
        distinct, times = np.unique(both_ways, return_counts=True)
        pairs.append(distinct)
        units.append(times * (_UNIT // distance))
    distinct, position = np.unique(np.concatenate(pairs), return_inverse=True)
    counts = np.bincount(position, np.concatenate(units), len(distinct)) / _UNIT
    return (distinct >> 32).astype(np.int32), (distinct & 0xFFFFFFFF).astype(np.int32), counts


@compiled
def _adagrad_pass(
    words: Array, contexts: Array, targets: Array, weights: Array, tables: Array, squares: Array
) -> None:
    """Make one pass that lowers weight * (word . context + both biases - log count)^2."""
    size = tables.shape[2] - 1
    gradients = np.empty((2, size + 1), np.float32)
    for pair in range(len(words)):
        word, context = tables[0, words[pair]], tables[1, contexts[pair]]
        error = word[size] + context[size] - targets[pair]
        for column in range(size):
            error += word[column] * context[column]
        error *= weights[pair]
        for column in range(size):
            gradients[0, column] = error * context[column]
            gradients[1, column] = error * word[column]
        gradients[0, size] = gradients[1, size] = error
        for side in range(2):
            row = contexts[pair] if side else words[pair]
            vector, square, gradient = tables[side, row], squares[side, row], gradients[side]
            for column in range(size + 1):
                square[column] += gradient[column] * gradient[column]
                vector[column] -= _RATE * gradient[column] / np.sqrt(square[column])
