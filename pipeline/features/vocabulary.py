"""Which words and word pairs become features: exact counts over the training rows, in bounded memory.

Each part is counted alone. Then each range of keys is summed over the parts, so that no task holds every
distinct pair.
"""

from functools import partial

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle, reduce_tree
from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.kinds.bags import Bags, KeyTable, is_pair
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

FEWEST_PAIR_ROWS = 2
SHARD_ENTRIES = 2_000_000
_FEWEST_PAIRS = 50_000  # In a small vocabulary, all pairs come back without any passage doing so.

Counts = tuple[Array, Array]  # keys, and how many training rows hold each


def row_counts(bags: Bags) -> Counts:
    """Return the keys in ascending order."""
    order = np.argsort(bags.distinct)
    return bags.distinct[order], np.bincount(bags.numbers).astype(np.int32)[order]


def count_by_label(bags: Bags, features: KeyTable, labels: Array, counts: Array) -> None:
    """Add each row to `counts[label, feature]`."""
    found = features.find(bags.distinct)[bags.numbers]
    for column in as_table(labels).T:
        own = column.astype(np.int64).repeat(np.diff(bags.offsets))
        places = (own * counts.shape[1] + found)[(own >= 0) & (found >= 0)]
        np.add.at(counts.reshape(-1), places, counts.dtype.type(1))


def save_counts(url: str, keys: Array, counts: Array) -> int:
    """Store one part's counts, whose keys must ascend. Return how many there are."""
    save_arrays(url, {"keys": keys, "counts": _narrowed(counts)})
    return len(keys)


def _narrowed(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def choose_vocabulary(entries: dict[str, int], most: int, executor: Executor) -> Handle:
    """Return a handle to the `most` commonest features, commonest first, with ties broken by key.

    `entries` has what `save_counts` returned for each URL.
    """
    urls = [url for url, count in entries.items() if count]
    shards = 2 * (1 + sum(entries.values()) // (2 * SHARD_ENTRIES))
    bounds = [2**64 * shard // shards for shard in range(shards + 1)]
    sums = [
        executor.submit("sum-counts", _sum_range, urls, bounds[shard], bounds[shard + 1] - 1, most)
        for shard in range(shards)
    ]
    choose = partial(_commonest, most)
    ranges = reduce_tree(executor, "choose-features", choose, sums, 8)
    return executor.submit("choose-features", choose, *ranges)


def _sum_range(urls: list[str], first_key: int, last_key: int, most: int) -> Counts:
    all_keys, all_counts = [np.empty(0, np.uint64)], [np.empty(0, np.uint8)]
    for part in map(map_arrays, urls):
        start = np.searchsorted(part["keys"], np.uint64(first_key))
        stop = np.searchsorted(part["keys"], np.uint64(last_key), "right")
        all_keys.append(part["keys"][start:stop].copy())
        all_counts.append(part["counts"][start:stop].copy())
    keys, numbers = np.unique(np.concatenate(all_keys), return_inverse=True)
    return worth_keeping(keys, np.bincount(numbers, np.concatenate(all_counts)).astype(np.int32), most)


def worth_keeping(keys: Array, counts: Array, most: int) -> Counts:
    """The keys must ascend."""
    is_kept = ~is_pair(keys) | (counts >= FEWEST_PAIR_ROWS)
    return _commonest(most, (keys[is_kept], counts[is_kept]))


def _commonest(most: int, *ranges: Counts) -> Counts:
    """The ranges come in the order of their keys, so a stable sort breaks ties by key."""
    keys, counts = (np.concatenate(arrays) for arrays in zip(*ranges, strict=True))
    order = commonest_first(counts)[:most]
    return keys[order], counts[order]


def commonest_first(counts: Array) -> Array:
    return np.argsort(~_narrowed(counts), kind="stable")  # NumPy sorts narrow numbers much faster.


def without_repeats(vocabulary: Counts, labels: int) -> tuple[Counts, bool]:
    """Return the words and pairs to keep, and whether passages repeat, as in recombined rows.

    Such rows are less evidence than their number says. A pair from one passage then looks common, and a
    perfect sign of its label. With two labels, it is better to drop such pairs and to weigh the rest by IDF
    alone. With many labels, that cost accuracy on held-out rows.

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
