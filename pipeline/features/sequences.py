"""The featurizer for networks on text: a vocabulary, its first embeddings, and blocks of word numbers."""

from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer, in_key_order
from chunkwise.pipeline.features.vocabulary import Counts, choose_vocabulary, row_counts, save_counts
from chunkwise.pipeline.kinds.bags import KeyTable, bags_of, is_pair
from chunkwise.pipeline.kinds.sequences import FIRST_WORD, PADDING, sequences_of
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
        urls = [f"{order.scratch}/counts-{part}" for part in range(len(rows.part_rows))]
        entries = run_each(executor, "count-tokens", _count_part, [(rows, *each) for each in enumerate(urls)])
        vocabulary = choose_vocabulary(dict(zip(urls, entries, strict=True)), self.most_words, executor)
        [shape] = run_each(
            executor, "make-lexicon", _write_words, [(vocabulary, order.vectors_url, self.seed, url)]
        )
        tasks = [(rows, dealt, self.length, url, block_url) for block_url, dealt in order.blocks.items()]
        cut = sum(run_each(executor, "tokenize", _write_block, tasks)) / order.dealt_rows
        summary = f"{shape[0] - FIRST_WORD:,} words; {cut:.0%} of the texts are cut to {self.length:,} tokens"
        return SequenceFeatures(shape, summary=summary, is_sorted=True, truncated_share=cut)


def _count_part(rows: Rows, part: int, url: str) -> int:
    texts, index = rows.part(part)
    keys, counts = row_counts(bags_of(texts.take(np.flatnonzero(index["sides"] == TRAIN))))
    return save_counts(url, keys[~is_pair(keys)], counts[~is_pair(keys)])


def _write_words(vocabulary: Counts, vectors_url: str | None, seed: int, url: str) -> tuple[int, int]:
    keys = vocabulary[0][vocabulary[1] >= _FEWEST_ROWS]
    source = map_arrays(vectors_url) if vectors_url else None
    dimensions = source["vectors"].shape[1] if source else _DIMENSIONS_WITHOUT_VECTORS
    shape = (FIRST_WORD + len(keys), dimensions)
    embeddings = np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)
    embeddings[PADDING] = 0
    if source and (known := np.flatnonzero((found := KeyTable(source["keys"]).find(keys)) >= 0)).size:
        vectors = source["vectors"][found[known]].astype(np.float32)
        embeddings[FIRST_WORD + known] = vectors * (_VECTOR_SPREAD / max(vectors.std(), 1e-6))
    save_arrays(url, {"keys": keys, "embeddings": embeddings})
    return shape


def _write_block(rows: Rows, dealt: BlockRows, length: int, words_url: str, url: str) -> int:
    order, labels = in_key_order(rows, numbers := np.sort(dealt.numbers()), dealt)
    texts = rows.gather(numbers[order], as_read=False)
    block = sequences_of(texts, KeyTable(map_arrays(words_url)["keys"]), length) | labels
    by_length = np.argsort(block["lengths"], kind="stable")
    save_arrays(url, block | {name: block[name][by_length] for name in block.keys() - {"tokens", "priors"}})
    return int(block["is_cut"].sum())
