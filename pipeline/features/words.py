"""The featurizer for words, word pairs and the mean word vector. All of its work runs on workers.

A first pass counts the keys of the training rows, and a second counts those that are kept by label. The
blocks then get what prediction would make of their rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, consecutive_shares, reduce_tree, run_each
from chunkwise.pipeline.core.arrays import Array, offsets_of, row_slices
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer, shared_out
from chunkwise.pipeline.features.vocabulary import (
    Counts,
    choose_vocabulary,
    count_by_label,
    row_counts,
    save_counts,
    without_repeats,
)
from chunkwise.pipeline.features.word_scales import kept_vectors, scales_of, weakness_of
from chunkwise.pipeline.kinds.bags import Bags, KeyTable, bags_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.pairs import overlap_of, with_overlap
from chunkwise.pipeline.kinds.word_features import Lexicon, weigh
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.targets.label_arrays import codes_of

_LEXICON, _SCALES = "lexicon.safetensors", "scales.safetensors"
_MOST_COUNTING_TASKS, _MOST_BLOCKS_A_TASK = 64, 8
_COMPARED_BYTES, _LEAST_EXPLAINED = 2_000_000, 0.01


class SparseFeatures(Features, frozen=True, kw_only=True):
    """Each block is SparseRows, with `labels` and `weights`."""

    columns: int
    features_a_row: float
    text_columns: int  # how many of the first columns belong to the text
    typical_value: float | None = None  # None if there is a text, whose words outnumber the other features
    # No default: msgspec leaves out a default float only until it is pickled, so digests would differ.
    text_weakness: float  # of a table's text. See `weakness_of`.
    has_overlap: bool = False  # whether the words include those of `with_overlap`
    # Only a version's `lineage.json` needs these two.
    features: int | None = None  # the words and pairs, if the input is only a text
    hash_bits: int | None = None  # of a table


@dataclass(frozen=True)
class WordFeaturizer(Featurizer[SparseFeatures]):
    most_features: int
    char_ngrams: int | None = None
    measures_weakness: bool = False

    facts_type = SparseFeatures

    def write(self, order: BlockOrder, executor: Executor) -> SparseFeatures:
        rows = order.rows
        has_overlap = rows.kind.is_pair and run_each(executor, "compare-texts", overlap_tells, [(rows,)])[0]
        job = _Passes(rows, self.char_ngrams, has_overlap, order.folder, order.scratch)
        entries = run_each(executor, "tokenize", job.bag_part, [(at,) for at in range(len(rows.part_rows))])
        parts = [part for part, count in enumerate(entries) if count]
        counts = {job.url("counts", part): entries[part] for part in parts}
        vocabulary = choose_vocabulary(counts, self.most_features, executor)
        lexicon = executor.submit("make-lexicon", job.write_lexicon, vocabulary, order.vectors_url)

        # Each task pays to load the lexicon and returns a table as large as the model, so they are few.
        shares = consecutive_shares(parts, min(2 * (1 + len(parts) // 32), _MOST_COUNTING_TASKS))
        counted = [
            executor.submit("count-by-label", job.count_labels, own, lexicon, near=task / len(shares))
            for task, own in enumerate(shares)
        ]
        counted = list(reduce_tree(executor, "sum-label-counts", np.add, counted, 2))
        scales = executor.submit(
            "weigh-features", job.write_scales, vocabulary, self.measures_weakness, *counted
        )
        del counted, vocabulary

        # Each task opens every part, so it writes several blocks.
        tasks = shared_out(list(order.blocks.items()), _MOST_BLOCKS_A_TASK)
        written = [
            executor.submit("write-blocks", job.write_blocks, own, scales, near=task / len(tasks))
            for task, own in enumerate(tasks)
        ]
        facts, weakness, *_ = executor.gather([lexicon, scales, *written])
        measured: SparseFeatures = structs.replace(facts, text_weakness=weakness, has_overlap=has_overlap)
        return measured


def overlap_tells(rows: Rows) -> bool:
    """Tell whether the labels explain some of the overlap's variance, beyond chance. Between a title and its
    body they seldom do, and the overlap would only cost time."""
    numbers, index = rows.sampled(_COMPARED_BYTES), rows.index()
    numbers = numbers[index["sides"][numbers] == TRAIN]
    if len(numbers) < 2:
        return False
    shares = np.array([sum(overlap_of(pair)) for pair in rows.gather(numbers, as_read=False).strings()])
    _, groups, sizes = np.unique(codes_of(index["labels"][numbers]), return_inverse=True, return_counts=True)
    explained = (np.bincount(groups, shares) / sizes)[groups].var()
    by_chance = (len(sizes) + 4 * np.sqrt(2 * len(sizes))) / len(numbers)  # four standard deviations above it
    return bool(explained > (by_chance + _LEAST_EXPLAINED) * shares.var() > 0)


def prediction_arrays(folder: str) -> dict[str, Array]:
    """Return what a Lexicon needs, and the `feature_scales` for `weigh`."""
    return map_arrays(f"{folder}/{_LEXICON}") | map_arrays(f"{folder}/{_SCALES}")


@dataclass(frozen=True)
class _Passes:
    """The tasks, in their order. An argument `after` only makes one wait for the files of another."""

    rows: Rows
    char_ngrams: int | None
    has_overlap: bool
    folder: str
    scratch: str

    def url(self, name: str, part: int) -> str:
        return f"{self.scratch}/{name}-{part}.safetensors"

    def _as_words(self, texts: Inputs) -> Inputs:
        return with_overlap(texts) if self.has_overlap else texts

    def bag_part(self, part: int) -> int:
        """Return how many keys the part's training rows have."""
        texts, index = self.rows.part(part)
        training = np.flatnonzero(index["sides"] == TRAIN)
        bags = bags_of(self._as_words(texts.take(training)), self.char_ngrams)
        save_arrays(self.url("bags", part), bags._asdict() | {"labels": index["labels"][training]})
        return save_counts(self.url("counts", part), *row_counts(bags))

    def write_lexicon(self, vocabulary: Counts, vectors_url: str | None) -> SparseFeatures:
        vocabulary, _ = without_repeats(vocabulary, self.rows.learned_labels)
        (keys, uses), training_rows = vocabulary, self.rows.counts.train
        source = (
            map_arrays(vectors_url)
            if vectors_url
            else {"keys": keys[:0], "vectors": np.empty((0, 0), np.float16)}
        )
        lexicon = kept_vectors(vocabulary, source["keys"], source["vectors"], training_rows)
        lexicon |= {"feature_keys": keys, "char_ngrams": np.array([self.char_ngrams or 0], np.int32)}
        save_arrays(f"{self.folder}/{_LEXICON}", lexicon)
        return SparseFeatures(
            summary=f"{len(keys):,} features",
            columns=(columns := len(keys) + len(lexicon["word_centre"]) + 1),
            text_columns=columns,
            text_weakness=0.0,
            features=len(keys),
            features_a_row=max(1.0, int(uses.sum()) / training_rows),
        )

    def count_labels(self, parts: Sequence[int], after: object) -> Array:
        """Return how many training rows of each label hold each feature."""
        keys = map_arrays(f"{self.folder}/{_LEXICON}")["feature_keys"]
        features, counts = KeyTable(keys), np.zeros((self.rows.learned_labels, len(keys)), np.int32)
        for part in parts:
            stored = map_arrays(self.url("bags", part))
            labels = stored.pop("labels")
            count_by_label(Bags(**stored), features, labels, counts)
        return counts.astype(np.min_scalar_type(self.rows.counts.train))  # Fewer bytes have to travel.

    def write_scales(self, vocabulary: Counts, measures: bool, first: Array, second: Array) -> float:
        """Return the text's weakness, if it is to be measured."""
        vocabulary, has_repeats = without_repeats(vocabulary, self.rows.learned_labels)
        counts = first + second
        weakness = weakness_of(vocabulary, counts, self.rows.counts.train) if measures else 0.0
        scales = scales_of(vocabulary, counts, self.rows.counts.train, has_repeats, weakness)
        save_arrays(f"{self.folder}/{_SCALES}", {"feature_scales": scales})
        return weakness

    def write_blocks(self, blocks: list[tuple[str, BlockRows]], after: object) -> None:
        arrays, index = prediction_arrays(self.folder), self.rows.index()
        lexicon, numbers = Lexicon(arrays), np.concatenate([dealt.numbers() for _, dealt in blocks])
        texts = self._as_words(self.rows.gather(numbers, as_read=False))
        slices = row_slices(offsets_of([dealt.rows for _, dealt in blocks]))
        for (url, dealt), own in zip(blocks, slices, strict=True):
            block = lexicon.look_up(texts.take(np.arange(own.start, own.stop)))
            weigh(*block, arrays["feature_scales"])
            save_arrays(url, block._asdict() | dealt.targets(index, numbers[own]))
