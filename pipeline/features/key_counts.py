"""Counting how many rows hold each hashed key."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.core.jit import AHEAD, compiled, prefetch, select_without_branch
from chunkwise.pipeline.kinds.bag_kernels import Numbering
from chunkwise.pipeline.kinds.bags import Bags
from chunkwise.pipeline.targets.label_arrays import NO_LABEL

Counts = tuple[Array, Array]  # keys, and how many training rows hold each


def row_counts(bags: Bags, is_counted: Array) -> Counts:
    """Return the keys of the counted rows, in no order."""
    counts = np.zeros((1, len(bags.distinct) + 1), np.int32)
    every_key, one_label = np.arange(len(bags.distinct), dtype=np.int32), np.zeros(len(is_counted), np.int32)
    count_by_label(bags, every_key, one_label, is_counted, counts)
    used = np.flatnonzero(counts[0] != 0)
    return bags.distinct[used], counts[0][used]


def summed(keys: Array, counts: Array) -> Counts:
    """Add up the counts of equal keys. `keys` is overwritten."""
    numbering = Numbering(keys)
    return numbering.distinct, np.bincount(numbering.numbers, counts).astype(np.int32)


def count_by_label(bags: Bags, features: Array, labels: Array, is_counted: Array, counts: Array) -> None:
    """Add each row to `counts[label, feature]`. `features` has each distinct key's, and the keys that have
    none go into the last column."""
    for own in as_table(labels).T:
        _count(
            bags.offsets, bags.numbers, features, np.where(is_counted, own, NO_LABEL).astype(np.int32), counts
        )


@compiled
def _count(offsets: Array, numbers: Array, features: Array, labels: Array, counts: Array) -> None:
    unknown, ahead = np.uint32(counts.shape[1] - 1), np.uint64(AHEAD)
    for row in range(len(labels)):
        if labels[row] >= 0:
            own = counts[labels[row]]
            for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                if entry + ahead < np.uint64(len(numbers)):
                    prefetch(own, features[np.uint32(numbers[entry + ahead])])
                feature = np.uint32(features[np.uint32(numbers[entry])])
                own[select_without_branch(feature < unknown, feature, unknown)] += 1
