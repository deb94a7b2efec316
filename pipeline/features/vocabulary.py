"""Which words and word pairs become features: exact counts over the training rows, in bounded memory.

Each part is counted alone. Then each range of keys is summed over the parts, so that no task holds every
distinct pair.
"""

from functools import partial

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle, reduce_tree
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.features.key_counts import Counts, summed
from chunkwise.pipeline.kinds.bags import is_pair
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

FEWEST_PAIR_ROWS = 2
SHARD_ENTRIES = 2_000_000
_LOW_BITS = 48  # A part's keys are sorted only by the bits above these, which is several times as quick.


def save_counts(url: str, keys: Array, counts: Array) -> int:
    """Store one part's counts, and return how many there are."""
    order = np.argsort((keys >> np.uint64(_LOW_BITS)).astype(np.uint16), kind="stable")
    save_arrays(url, {"keys": keys[order], "counts": narrowed(counts)[order]})
    return len(keys)


def narrowed(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def choose_vocabulary(entries: dict[str, int], most: int, executor: Executor) -> Handle:
    """Return a handle to the `most` commonest features, commonest first, with ties broken by key.

    `entries` has what `save_counts` returned for each URL.
    """
    urls = [url for url, count in entries.items() if count]
    shards = min(2 * (1 + sum(entries.values()) // (2 * SHARD_ENTRIES)), 2 ** (64 - _LOW_BITS))
    bounds = [2**64 * shard // shards >> _LOW_BITS << _LOW_BITS for shard in range(shards + 1)]
    sums = [
        executor.submit("sum-counts", _sum_range, urls, bounds[shard], bounds[shard + 1] - 1, most)
        for shard in range(shards)
    ]
    choose = partial(_commonest, most)
    return executor.submit(
        "choose-features", choose, *reduce_tree(executor, "choose-features", choose, sums, 8)
    )


def _sum_range(urls: list[str], first_key: int, last_key: int, most: int) -> Counts:
    all_keys, all_counts = [np.empty(0, np.uint64)], [np.empty(0, np.uint8)]
    for part in map(map_arrays, urls):
        start = np.searchsorted(part["keys"], np.uint64(first_key))
        stop = np.searchsorted(part["keys"], np.uint64(last_key), "right")
        all_keys.append(part["keys"][start:stop].copy())
        all_counts.append(part["counts"][start:stop].copy())
    return worth_keeping(*summed(np.concatenate(all_keys), np.concatenate(all_counts)), most)


def worth_keeping(keys: Array, counts: Array, most: int) -> Counts:
    kept = np.flatnonzero(~is_pair(keys) | (counts >= FEWEST_PAIR_ROWS))
    kept = kept[np.argsort(keys[kept])]
    return _commonest(most, (keys[kept], counts[kept]))


def _commonest(most: int, *ranges: Counts) -> Counts:
    """The ranges come in the order of their keys, so a stable sort breaks ties by key."""
    keys, counts = (np.concatenate(arrays) for arrays in zip(*ranges, strict=True))
    order = commonest_first(counts)[:most]
    return keys[order], counts[order]


def commonest_first(counts: Array) -> Array:
    return np.argsort(~narrowed(counts), kind="stable")  # NumPy sorts narrow numbers much faster.
