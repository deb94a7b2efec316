"""The featurizer for words, word pairs and the mean word vector. All of its work runs on workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array, as_table, offsets_of
from chunkwise.pipeline.cluster.executor import Executor, reduce_tree, run_each
from chunkwise.pipeline.features.chunks import Weighting
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer
from chunkwise.pipeline.features.vocabulary import Counts, count_vocabulary
from chunkwise.pipeline.inputs.bags import KeyTable, is_pair
from chunkwise.pipeline.inputs.word_features import Lexicon, SparseRows, weigh
from chunkwise.pipeline.jit import AHEAD, compiled, prefetch
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.targets import NO_LABEL

PAIR_WEIGHT = 0.5
VECTOR_BYTES = 12_000_000  # A model keeps this much, including common words that training never met.
_LEXICON, _SCALES, _PLACES = "lexicon.safetensors", "scales.safetensors", "places.safetensors"
_MOST_LOOK_UP_TASKS, _MOST_BLOCKS_A_TASK = 64, 10


class SparseFeatures(Features, frozen=True, kw_only=True):
    """Each block is SparseRows, with `labels` and `weights`."""

    columns: int
    features_a_row: float
    text_columns: int  # how many of the first columns belong to the text
    typical_value: float | None = None  # None if there is a text, whose words outnumber the other features
    # Only a version's `lineage.json` needs these two.
    features: int | None = None  # the words and pairs, if the input is only a text
    hash_bits: int | None = None  # of a table


@dataclass(frozen=True)
class WordFeaturizer(Featurizer[SparseFeatures]):
    most_features: int
    char_ngrams: int | None = None

    facts_type = SparseFeatures

    def write(self, order: BlockOrder, executor: Executor) -> SparseFeatures:
        rows, folder, scratch = order.rows, order.folder, order.scratch
        vocabulary = count_vocabulary(rows, self.most_features, executor, scratch, self.char_ngrams)
        lexicon = executor.submit(
            "make-lexicon",
            _write_lexicon,
            vocabulary,
            rows,
            order.vectors_url,
            self.char_ngrams,
            folder,
            scratch,
        )
        facts: SparseFeatures = executor.gather([lexicon])[0]

        numbers = list(order.blocks.values())
        places = np.full(sum(rows.part_rows), -1)  # each row's position if the blocks lay end to end
        places[np.concatenate(numbers)] = np.arange(sum(map(len, numbers)))
        save_arrays(f"{scratch}/{_PLACES}", {"places": places})
        # Each task pays to load the lexicon and returns a table as large as the model, so they are few.
        parts = range(len(rows.part_rows))
        tasks = min(len(parts), 2 * (1 + len(parts) // 32), _MOST_LOOK_UP_TASKS)
        counted = [
            executor.submit(
                "tokenize", _look_up_parts, rows, parts[task::tasks], folder, scratch, near=task / tasks
            )
            for task in range(tasks)
        ]
        counted = list(reduce_tree(executor, "sum-label-counts", np.add, counted, 2))
        executor.gather([executor.submit("weigh-features", _write_scales, rows, folder, scratch, *counted)])
        del counted

        # Each task opens every part, so it writes several blocks.
        blocks, starts = list(order.blocks.items()), offsets_of(list(map(len, numbers))).tolist()
        size = min(-(-len(blocks) // 4), _MOST_BLOCKS_A_TASK)
        shuffles = [
            (rows, blocks[first : first + size], starts[first], order.weighting, folder, scratch)
            for first in range(0, len(blocks), size)
        ]
        run_each(executor, "shuffle", _write_blocks, shuffles)
        return facts


def prediction_arrays(folder: str) -> dict[str, Array]:
    """Return what a Lexicon needs, and the `feature_scales` for `weigh`."""
    return map_arrays(f"{folder}/{_LEXICON}") | map_arrays(f"{folder}/{_SCALES}")


def scales_of(keys: Array, row_counts: Array, label_counts: Array, rows: int) -> Array:
    relevance = _relevance(label_counts, label_counts.sum(axis=0, dtype=np.int64))
    return np.asarray(
        _idf(row_counts, rows) * relevance * np.where(is_pair(keys), PAIR_WEIGHT, 1), np.float32
    )


def _idf(row_counts: Array, rows: int) -> Array:
    return np.asarray(1 + np.log((1 + rows) / (1 + row_counts)), np.float32)


def _write_lexicon(
    vocabulary: Counts,
    rows: Rows,
    vectors_url: str | None,
    char_ngrams: int | None,
    folder: str,
    scratch: str,
) -> SparseFeatures:
    keys, row_counts = vocabulary
    word_keys, vectors = np.empty(0, np.uint64), np.empty((0, 0), np.float16)
    if vectors_url:
        source = map_arrays(vectors_url)
        word_keys, vectors = source["keys"], source["vectors"]
    uses = np.append(row_counts, 0)[KeyTable(keys).find(word_keys)]
    # Words such as `the` and `The` share a key, and only the first counts.
    is_first = KeyTable(word_keys).find(word_keys) == np.arange(len(word_keys))
    most_used = np.flatnonzero(is_first)[np.argsort(-uses[is_first], kind="stable")]
    kept = most_used[: VECTOR_BYTES // (12 + 2 * vectors.shape[1])]
    weights = _idf(uses[kept], rows.counts.train)
    mass = (uses[kept] * weights)[:, None]
    centre = (mass * vectors[kept]).sum(axis=0) / max(mass.sum(), 1)
    lexicon = {
        "feature_keys": keys,
        "char_ngrams": np.array([char_ngrams or 0], np.int32),
        "word_keys": word_keys[kept],
        "word_weights": weights,
        "word_vectors": vectors[kept],
        "word_centre": centre.astype(np.float32),
    }
    save_arrays(f"{folder}/{_LEXICON}", lexicon)
    save_arrays(f"{scratch}/row-counts.safetensors", {"counts": row_counts})
    return SparseFeatures(
        summary=f"{len(keys):,} features",
        columns=(columns := len(keys) + len(centre) + 1),
        text_columns=columns,
        features=len(keys),
        features_a_row=max(1.0, int(row_counts.sum()) / rows.counts.train),
    )


def _look_up_parts(rows: Rows, parts: Sequence[int], folder: str, scratch: str) -> Array:
    """Save the parts' rows, and return how many training rows of each label hold each feature."""
    lexicon = Lexicon(map_arrays(f"{folder}/{_LEXICON}"))
    counts = np.zeros((lexicon.features, rows.learned_labels), np.int32)
    all_places, starts = map_arrays(f"{scratch}/{_PLACES}")["places"], offsets_of(rows.part_rows)
    for part in parts:
        texts, index = rows.part(part)
        places = all_places[starts[part] : starts[part + 1]]
        needed = np.argsort(places)[np.count_nonzero(places < 0) :]  # so that a block's rows lie together
        found = lexicon.look_up(texts.take(needed))
        for labels in as_table(index["labels"][needed]).T:
            labels = np.where(index["sides"][needed] == TRAIN, labels.astype(np.int32), NO_LABEL)
            count_by_label(found.offsets, found.columns, labels, counts)
        save_arrays(f"{scratch}/found-{part}.safetensors", {"places": places[needed], **found._asdict()})
    return counts


def _write_scales(rows: Rows, folder: str, scratch: str, *label_counts: Array) -> None:
    counts = label_counts[0] if len(label_counts) == 1 else np.add(*label_counts)
    keys = map_arrays(f"{folder}/{_LEXICON}")["feature_keys"]
    row_counts = map_arrays(f"{scratch}/row-counts.safetensors")["counts"]
    save_arrays(
        f"{folder}/{_SCALES}", {"feature_scales": scales_of(keys, row_counts, counts, rows.counts.train)}
    )


def _write_blocks(
    rows: Rows, blocks: list[tuple[str, Array]], first: int, weighting: Weighting, folder: str, scratch: str
) -> None:
    """Write consecutive blocks, whose rows have the places from `first` on."""
    starts = offsets_of([len(numbers) for _, numbers in blocks])
    pieces, lengths = [], np.empty(starts[-1], np.int64)
    for part in range(len(rows.part_rows)):
        found = map_arrays(f"{scratch}/found-{part}.safetensors")
        low, high = np.searchsorted(found["places"], [first, first + starts[-1]])
        offsets, targets = found["offsets"][low : high + 1], found["places"][low:high] - first
        lengths[targets] = np.diff(offsets)
        # Copy the entries at once, so that only one part is mapped at a time.
        entries = (found[name][offsets[0] : offsets[-1]].copy() for name in ("columns", "values"))
        pieces.append((targets, SparseRows(offsets - offsets[0], *entries)))
    whole = _empty_rows(lengths)
    while pieces:
        targets, piece = pieces.pop()
        _copy_rows(*piece, *whole, targets)
    weigh(*whole, map_arrays(f"{folder}/{_SCALES}")["feature_scales"])
    index = rows.index()
    for (url, numbers), start, stop in zip(blocks, starts, starts[1:], strict=False):
        low, high = whole.offsets[[start, stop]]
        block = SparseRows(
            whole.offsets[start : stop + 1] - low, whole.columns[low:high], whole.values[low:high]
        )
        save_arrays(url, block._asdict() | weighting.targets(index, numbers))


def _empty_rows(lengths: Array) -> SparseRows:
    offsets = offsets_of(lengths)
    return SparseRows(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32))


@compiled
def count_by_label(offsets: Array, columns: Array, labels: Array, counts: Array) -> None:
    for row in range(len(labels)):
        if labels[row] >= 0:
            label = np.uint32(labels[row])
            for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                later = columns[min(entry + np.uint64(AHEAD), np.uint64(len(columns) - 1))]
                prefetch(counts, later * counts.shape[1] + label)
                if columns[entry] < len(counts):
                    counts[np.uint32(columns[entry]), label] += 1


@compiled
def _relevance(counts: Array, totals: Array) -> Array:
    """Return the root of how far each feature's largest log-probability over the labels is above its mean.

    All labels share one floor for an unseen feature. Adding 1 to each count would instead make every
    feature look typical of the rarest label.
    """
    labels = counts.shape[1]
    floor = labels / max(totals.sum(), 1)
    relevance = np.empty(len(counts), np.float64)
    for feature in range(len(counts)):
        largest = total = 0.0
        for label in range(labels):
            if counts[feature, label]:
                above_floor = np.log1p(counts[feature, label] / totals[label] / floor)
                largest, total = max(largest, above_floor), total + above_floor
        relevance[feature] = np.sqrt(max(largest - total / labels, 0.0))
    return relevance


@compiled
def _copy_rows(
    offsets: Array,
    columns: Array,
    values: Array,
    new_offsets: Array,
    new_columns: Array,
    new_values: Array,
    targets: Array,
) -> None:
    for row in range(len(targets)):
        start, new_start = np.uint64(offsets[row]), np.uint64(new_offsets[targets[row]])
        for entry in range(np.uint64(offsets[row + 1] - offsets[row])):
            new_columns[new_start + entry] = columns[start + entry]
            new_values[new_start + entry] = values[start + entry]
