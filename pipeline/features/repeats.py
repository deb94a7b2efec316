"""Noticing texts whose passages repeat, as those of augmented or recombined rows do.

Such rows are less evidence than their number says. A pair from one passage then looks common, and a perfect
sign of its label. With two labels, it is better to drop such pairs and to weigh the rest by IDF alone. With
many labels, that cost accuracy on held-out rows.
"""

import numpy as np

from chunkwise.pipeline.features.key_counts import Counts
from chunkwise.pipeline.kinds.bags import is_pair

_FEWEST_PAIRS = 50_000  # In a small vocabulary, all pairs come back without any passage doing so.


def without_repeats(vocabulary: Counts, labels: int) -> tuple[Counts, bool]:
    """Return the words and pairs to keep, and whether passages repeat.

    In ordinary text, each doubling of the row count has fewer pairs than the one before. Where passages
    repeat, a later doubling has the most. Its pairs and those of the next come from a passage or two.
    """
    keys, counts = vocabulary
    if labels != 2 or len(keys) < _FEWEST_PAIRS:
        return vocabulary, False
    least = max(int(counts[-1]), 2)  # The feature limit may have cut into this count.
    ends, is_word = (least + 1) << np.arange(32), ~is_pair(keys)
    ascending = counts[~is_word][::-1]  # The vocabulary has the commonest first.
    pairs = np.diff(np.searchsorted(ascending, ends))
    if not (peak := int(pairs.argmax())) or pairs[peak] < _FEWEST_PAIRS:
        return vocabulary, False
    kept = np.flatnonzero(is_word | (counts >= ends[peak + 2]))
    return (keys[kept], counts[kept]), True
