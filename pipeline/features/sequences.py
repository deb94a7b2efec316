"""Texts as sequences of word numbers, for networks."""

import functools
import string

import numpy as np

from chunkwise.pipeline.arrays import Array, offsets_of
from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.features.chunks import BlockOrder, Weighting, in_key_order
from chunkwise.pipeline.features.vocabulary import Counts, count_vocabulary
from chunkwise.pipeline.inputs.bags import KeyTable
from chunkwise.pipeline.inputs.kind import Inputs
from chunkwise.pipeline.inputs.tokens import tokenize, word_keys
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.store.outputs import Facts

PADDING, UNKNOWN, FIRST_WORD = range(3)
WORDS = "words.safetensors"  # `keys`, and the `embeddings` that a network starts from
_FEWEST_ROWS = 2  # rarer words are unknown in training too, so that UNKNOWN is learned
_DIMENSIONS_WITHOUT_VECTORS = 50
_VECTOR_SPREAD = 0.6  # GloVe's; other vectors are scaled to it, so that one learning rate suits all


@functools.cache
def _skipped_marks() -> KeyTable:
    """They are up to a third of a text's tokens, and each would cost a network as much as a word."""
    return KeyTable(word_keys(sorted(set(string.punctuation) - set("!?$"))))


def sequences_of(texts: Inputs, words: KeyTable, length: int) -> dict[str, Array]:
    """Row i is `tokens[starts[i]:][:lengths[i]]`. An empty text is one unknown word. A long one loses its
    middle, as a verdict or a question tends to stand at the end."""
    keys, offsets = tokenize(texts)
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


def write_sequence_blocks(
    order: BlockOrder, most_words: int, length: int, seed: int, executor: Executor
) -> Facts:
    url = f"{order.folder}/{WORDS}"
    vocabulary = count_vocabulary(order.rows, most_words, executor, order.scratch, pairs=False)
    [shape] = executor.gather(
        [executor.submit("make-lexicon", _write_words, vocabulary, order.vectors_url, seed, url)]
    )
    tasks = [
        (order.rows, numbers, order.weighting, length, url, block) for block, numbers in order.blocks.items()
    ]
    cut = sum(run_each(executor, "tokenize", _write_block, tasks)) / sum(map(len, order.blocks.values()))
    return {
        "summary": f"{shape[0] - FIRST_WORD:,} words; {cut:.0%} of the texts are cut to {length:,} tokens",
        "is_sorted": True,
        "embeddings_shape": shape,
        "truncated_share": cut,
    }


def _write_words(vocabulary: Counts, vectors_url: str | None, seed: int, url: str) -> list[int]:
    keys = vocabulary[0][vocabulary[1] >= _FEWEST_ROWS]
    source = map_arrays(vectors_url) if vectors_url else None
    dimensions = source["vectors"].shape[1] if source else _DIMENSIONS_WITHOUT_VECTORS
    embeddings = (
        np.random.default_rng(seed).normal(0, 0.1, (FIRST_WORD + len(keys), dimensions)).astype(np.float32)
    )
    embeddings[PADDING] = 0
    if source and (known := np.flatnonzero((found := KeyTable(source["keys"]).find(keys)) >= 0)).size:
        vectors = source["vectors"][found[known]].astype(np.float32)
        embeddings[FIRST_WORD + known] = vectors * (_VECTOR_SPREAD / max(vectors.std(), 1e-6))
    save_arrays(url, {"keys": keys, "embeddings": embeddings})
    return list(embeddings.shape)


def _write_block(
    rows: Rows, numbers: Array, weighting: Weighting, length: int, words_url: str, url: str
) -> int:
    order, labels = in_key_order(rows, np.sort(numbers), weighting)
    texts = rows.gather(np.sort(numbers)[order], as_read=False)
    block = sequences_of(texts, KeyTable(map_arrays(words_url)["keys"]), length) | labels
    by_length = np.argsort(block["lengths"], kind="stable")
    save_arrays(url, {name: array if name == "tokens" else array[by_length] for name, array in block.items()})
    return int(block["is_cut"].sum())
