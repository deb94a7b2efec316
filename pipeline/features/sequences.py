"""The featurizer for networks on text: a vocabulary, its first embeddings, and blocks of word numbers."""

from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.features.chunks import Weighting
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer, in_key_order
from chunkwise.pipeline.features.vocabulary import Counts, count_vocabulary
from chunkwise.pipeline.inputs.bags import KeyTable
from chunkwise.pipeline.inputs.sequences import FIRST_WORD, PADDING, sequences_of
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

WORDS = "words.safetensors"  # `keys`, and the `embeddings` that a network starts from
_FEWEST_ROWS = 2  # rarer words are unknown in training too, so that UNKNOWN is learned
_DIMENSIONS_WITHOUT_VECTORS = 50
_VECTOR_SPREAD = 0.6  # GloVe's; other vectors are scaled to it, so that one learning rate suits all


class SequenceFeatures(Features, frozen=True):
    embeddings_shape: tuple[int, int]


@dataclass(frozen=True)
class SequenceFeaturizer(Featurizer[SequenceFeatures]):
    most_words: int
    length: int
    seed: int

    facts_type = SequenceFeatures

    def write(self, order: BlockOrder, executor: Executor) -> SequenceFeatures:
        rows, url = order.rows, f"{order.folder}/{WORDS}"
        vocabulary = count_vocabulary(rows, self.most_words, executor, order.scratch, pairs=False)
        [shape] = run_each(
            executor, "make-lexicon", _write_words, [(vocabulary, order.vectors_url, self.seed, url)]
        )
        tasks = [
            (rows, numbers, order.weighting, self.length, url, block)
            for block, numbers in order.blocks.items()
        ]
        cut = sum(run_each(executor, "tokenize", _write_block, tasks)) / sum(map(len, order.blocks.values()))
        summary = f"{shape[0] - FIRST_WORD:,} words; {cut:.0%} of the texts are cut to {self.length:,} tokens"
        return SequenceFeatures(shape, summary=summary, is_sorted=True, truncated_share=cut)


def _write_words(vocabulary: Counts, vectors_url: str | None, seed: int, url: str) -> tuple[int, int]:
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
    return len(embeddings), dimensions


def _write_block(
    rows: Rows, numbers: Array, weighting: Weighting, length: int, words_url: str, url: str
) -> int:
    order, labels = in_key_order(rows, np.sort(numbers), weighting)
    texts = rows.gather(np.sort(numbers)[order], as_read=False)
    block = sequences_of(texts, KeyTable(map_arrays(words_url)["keys"]), length) | labels
    by_length = np.argsort(block["lengths"], kind="stable")
    save_arrays(url, block | {name: block[name][by_length] for name in block.keys() - {"tokens", "priors"}})
    return int(block["is_cut"].sum())
