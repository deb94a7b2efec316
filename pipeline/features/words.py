"""The featurizer for words, word pairs and the mean word vector. All of its work runs on workers.

Each text is tokenized once. Its bag waits in the scratch folder, first for the vocabulary and then for the
scales, and then goes straight to its place in a block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from chunkwise.pipeline.cluster.executor import (
    Executor,
    consecutive_shares,
    even_task_count,
    reduce_tree,
    run_each,
)
from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.dealing import DEALT, BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer
from chunkwise.pipeline.features.key_counts import Counts, count_by_label, row_counts
from chunkwise.pipeline.features.repeats import without_repeats
from chunkwise.pipeline.features.vocabulary import choose_vocabulary, narrowed, save_counts
from chunkwise.pipeline.features.word_scales import kept_vectors, scales_of, weakness_of
from chunkwise.pipeline.kinds.bags import Bags, bags_of
from chunkwise.pipeline.kinds.word_features import Lexicon, SparseRows, weigh
from chunkwise.pipeline.kinds.word_kernels import empty_rows, fill_rows, outlines_of
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

_LEXICON, _SCALES = "lexicon.safetensors", "scales.safetensors"
_MOST_LOOK_UP_TASKS, _MOST_BLOCKS_A_TASK = 64, 8


class SparseFeatures(Features, frozen=True, kw_only=True):
    """Each block is SparseRows, with `labels` and `weights`."""

    columns: int
    features_a_row: float
    text_columns: int  # how many of the first columns belong to the text
    typical_value: float | None = None  # None if there is a text, whose words outnumber the other features
    # No default: msgspec leaves out a default float only until it is pickled, so digests would differ.
    text_weakness: float  # of a table's text. See `weakness_of`.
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
        rows, job = order.rows, _Passes(order.rows, self.char_ngrams, order.folder, order.scratch)
        entries = run_each(executor, "tokenize", job.bag_part, [(at,) for at in range(len(rows.part_rows))])
        parts = [part for part, count in enumerate(entries) if count is not None]
        counts = {job.url("counts", part): entries[part] or 0 for part in parts}
        vocabulary = choose_vocabulary(counts, self.most_features, executor)
        lexicon = executor.submit("make-lexicon", job.write_lexicon, vocabulary, order.vectors_url)

        # Each task pays to load the lexicon and returns a table as large as the model, so they are few.
        tasks = min(len(parts), 2 * (1 + len(parts) // 32), _MOST_LOOK_UP_TASKS)
        parts.sort(key=lambda part: -(entries[part] or 0))  # The tasks then get about equal shares.
        counted = [
            executor.submit("look-up", job.look_up, _in_turns(parts, task, tasks), lexicon, near=task / tasks)
            for task in range(tasks)
        ]
        counted = list(reduce_tree(executor, "sum-label-counts", np.add, counted, 2))
        scales = executor.submit(
            "weigh-features", job.write_scales, vocabulary, self.measures_weakness, *counted
        )
        del counted, vocabulary

        # Each task opens every part, so it writes several blocks.
        blocks = list(order.blocks.items())
        tasks = min(len(blocks), even_task_count(len(blocks), _MOST_BLOCKS_A_TASK))
        written = [
            executor.submit("write-blocks", job.write_blocks, own, sorted(parts), scales, near=task / tasks)
            for task, own in enumerate(consecutive_shares(blocks, tasks))
        ]
        facts, weakness, *_ = executor.gather([lexicon, scales, *written])
        measured: SparseFeatures = structs.replace(facts, text_weakness=weakness)
        return measured


def prediction_arrays(folder: str) -> dict[str, Array]:
    """Return what a Lexicon needs, and the `feature_scales` for `weigh`."""
    return map_arrays(f"{folder}/{_LEXICON}") | map_arrays(f"{folder}/{_SCALES}")


def _in_turns(parts: list[int], task: int, tasks: int) -> list[int]:
    """Deal there and back again, so that no task always has the first pick."""
    return parts[task :: 2 * tasks] + parts[2 * tasks - 1 - task :: 2 * tasks]


@dataclass(frozen=True)
class _Passes:
    """The tasks, in their order. An argument `after` only makes one wait for the files of another."""

    rows: Rows
    char_ngrams: int | None
    folder: str
    scratch: str

    def url(self, name: str, part: int) -> str:
        return f"{self.scratch}/{name}-{part}.safetensors"

    def bag_part(self, part: int) -> int | None:
        """Return how many keys the part's training rows have, or None if no block has any of its rows."""
        start = sum(self.rows.part_rows[:part])
        places = map_arrays(f"{self.folder}/{DEALT}")["places"][start : start + self.rows.part_rows[part]]
        needed = np.argsort(places)[np.count_nonzero(places < 0) :]  # so that a block's rows lie together
        if not len(needed):
            return None
        texts, index = self.rows.part(part)
        bags, is_training = bags_of(texts.take(needed), self.char_ngrams), index["sides"][needed] == TRAIN
        own = {
            "places": places[needed],
            "labels": index["labels"][needed],
            "is_training": is_training.view(np.uint8),
        }
        save_arrays(self.url("bags", part), bags._replace(counts=narrowed(bags.counts))._asdict() | own)
        return save_counts(self.url("counts", part), *row_counts(bags, is_training))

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

    def look_up(self, parts: Sequence[int], after: object) -> Array:
        """Save what the lexicon knows of the parts. Return how many training rows of each label hold each
        feature."""
        lexicon = Lexicon(map_arrays(f"{self.folder}/{_LEXICON}"))
        counts = np.zeros((self.rows.learned_labels, lexicon.features + 1), np.int32)
        for part in parts:
            stored = map_arrays(self.url("bags", part))
            found = lexicon.find((bags := Bags(*map(stored.__getitem__, Bags._fields))).distinct)
            count_by_label(bags, found.features, stored["labels"], stored["is_training"], counts)
            own = {"places": stored["places"], "features": found.features}
            save_arrays(self.url("found", part), outlines_of(bags, found)._asdict() | own)
        return counts.astype(np.min_scalar_type(self.rows.counts.train))  # Fewer bytes have to travel.

    def write_scales(self, vocabulary: Counts, measures: bool, *label_counts: Array) -> float:
        """Return the text's weakness, if it is to be measured."""
        vocabulary, has_repeats = without_repeats(vocabulary, self.rows.learned_labels)
        counts = label_counts[0] if len(label_counts) == 1 else np.add(*label_counts)
        weakness = weakness_of(vocabulary, counts, self.rows.counts.train) if measures else 0.0
        scales = scales_of(vocabulary, counts, self.rows.counts.train, has_repeats, weakness)
        save_arrays(f"{self.folder}/{_SCALES}", {"feature_scales": scales})
        return weakness

    def write_blocks(self, blocks: list[tuple[str, BlockRows]], parts: Sequence[int], after: object) -> None:
        """The blocks must be consecutive."""
        scales = map_arrays(f"{self.folder}/{_SCALES}")["feature_scales"]
        whole = self._placed(blocks[0][1].start, blocks[-1][1].stop, parts, len(scales))
        index, starts = self.rows.index(), offsets_of([dealt.rows for _, dealt in blocks])
        for (url, dealt), start, stop in zip(blocks, starts, starts[1:], strict=False):
            low, high = whole.offsets[[start, stop]]
            block = SparseRows(
                whole.offsets[start : stop + 1] - low, whole.columns[low:high], whole.values[low:high]
            )
            weigh(*block, scales)
            save_arrays(url, block._asdict() | dealt.targets(index, dealt.numbers()))

    def _placed(self, start: int, stop: int, parts: Sequence[int], first_dense: int) -> SparseRows:
        """Return the rows that have these places. Only one part is mapped at a time."""
        lengths, spans = np.empty(stop - start, np.int64), {}
        for part in parts:
            found = map_arrays(self.url("found", part))
            spans[part] = own = slice(*np.searchsorted(found["places"], [start, stop]))
            lengths[found["places"][own] - start] = found["lengths"][own]
        whole = empty_rows(lengths)
        for part, own in spans.items():
            found, stored = (map_arrays(self.url(name, part)) for name in ("found", "bags"))
            offsets = stored["offsets"][own.start : own.stop + 1]
            entries, targets = slice(offsets[0], offsets[-1]), found["places"][own] - start
            bags = Bags(
                stored["distinct"],
                stored["numbers"][entries],
                stored["counts"][entries],
                offsets - offsets[0],
            )
            fill_rows(bags, found["features"], found["means"][own], first_dense, whole, targets)
        return whole
