"""Which words and word pairs become features: exact counts over the training rows, in bounded memory."""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.cluster.executor import Executor, Handle, reduce_tree, run_each
from chunkwise.pipeline.features.key_counts import count_keys
from chunkwise.pipeline.inputs.bags import bags_of, is_pair
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

FEWEST_PAIR_ROWS = 2
SHARD_ENTRIES = 2_000_000

Counts = tuple[Array, Array]  # keys, and how many training rows hold each


def count_vocabulary(
    rows: Rows,
    most: int,
    executor: Executor,
    scratch: str,
    char_ngrams: int | None = None,
    pairs: bool = True,
) -> Handle:
    """Return a handle to the `most` commonest features, commonest first, with ties broken by key.

    Each part is counted alone. Then each range of keys is summed over the parts, so that no task holds
    every distinct pair.
    """
    urls = [f"{scratch}/counts-{part}.safetensors" for part in range(len(rows.part_rows))]
    entries = sum(
        run_each(
            executor,
            "count-tokens",
            _count_part,
            [(rows, *each, char_ngrams, pairs) for each in enumerate(urls)],
        )
    )
    shards = 1 + entries // SHARD_ENTRIES
    bounds = [2**64 * shard // shards for shard in range(shards + 1)]
    summed = [
        executor.submit("sum-counts", _sum_range, urls, bounds[shard], bounds[shard + 1] - 1, most)
        for shard in range(shards)
    ]
    summed_further = reduce_tree(
        executor, "choose-features", lambda *each: _commonest(most, *each), summed, 8
    )
    return executor.submit("choose-features", _commonest, most, *summed_further)


def _count_part(rows: Rows, part: int, url: str, char_ngrams: int | None, pairs: bool) -> int:
    texts, index = rows.part(part)
    bags = bags_of(texts.take(np.flatnonzero(index["sides"] == TRAIN)), char_ngrams)
    keys, counts = count_keys(bags.keys if pairs else bags.keys[~is_pair(bags.keys)])
    save_arrays(url, {"keys": keys, "counts": counts})
    return len(keys)


def _sum_range(urls: list[str], first_key: int, last_key: int, most: int) -> Counts:
    all_keys, all_counts = [], []
    for part in map(map_arrays, urls):
        start = np.searchsorted(part["keys"], np.uint64(first_key))
        stop = np.searchsorted(part["keys"], np.uint64(last_key), "right")
        all_keys.append(part["keys"][start:stop].copy())
        all_counts.append(part["counts"][start:stop].copy())
    return worth_keeping(*count_keys(np.concatenate(all_keys), np.concatenate(all_counts)), most)


def worth_keeping(keys: Array, counts: Array, most: int) -> Counts:
    kept = ~is_pair(keys) | (counts >= FEWEST_PAIR_ROWS)
    return _commonest(most, (keys[kept], counts[kept]))


def _commonest(most: int, *ranges: Counts) -> Counts:
    """The ranges come in the order of their keys, so a stable sort breaks ties by key."""
    keys, counts = (np.concatenate(arrays) for arrays in zip(*ranges, strict=True))
    order = np.argsort(-counts, kind="stable")[:most]
    return keys[order], counts[order]
