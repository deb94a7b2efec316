"""Fits the text features on the training rows, and writes the chunks' blocks. All of it runs on workers."""

from collections.abc import Sequence

import numpy as np

from chunkwise.pipeline.arrays import Array, map_arrays, offsets_of, save_arrays
from chunkwise.pipeline.compiled import compiled
from chunkwise.pipeline.executor import Executor, reduce_tree, run_each
from chunkwise.pipeline.features.bags import KeyTable, is_pair
from chunkwise.pipeline.features.chunks import BlockOrder
from chunkwise.pipeline.features.text_features import Lexicon, SparseRows, weigh
from chunkwise.pipeline.features.vocabulary import Counts, count_vocabulary
from chunkwise.pipeline.sources.rows import Rows
from chunkwise.pipeline.sources.split import TEST, TRAIN
from chunkwise.pipeline.store import Facts

PAIR_WEIGHT = 0.5
VECTOR_BYTES = 12_000_000  # of a model. Words that training never met are kept too, if common.
_LEXICON, _SCALES = "lexicon.safetensors", "scales.safetensors"
_MOST_LOOK_UP_TASKS = 64


def write_text_blocks(
    order: BlockOrder, most_features: int, char_ngrams: int | None, executor: Executor
) -> Facts:
    """Write the blocks, and the arrays that prediction needs."""
    rows, folder, scratch = order.rows, order.folder, order.scratch
    vocabulary = count_vocabulary(rows, most_features, executor, scratch, char_ngrams)
    lexicon = executor.submit(
        "make-lexicon", _write_lexicon, vocabulary, rows, order.vectors_url, char_ngrams, folder, scratch
    )
    facts: Facts = executor.gather([lexicon])[0]

    # Each task pays to load the lexicon and returns a table as large as the model, so they are few.
    parts = range(len(rows.part_rows))
    tasks = min(len(parts), max(2, len(parts) // 8), _MOST_LOOK_UP_TASKS)
    counted = [
        executor.submit("tokenize", _look_up_parts, rows, parts[task::tasks], folder, scratch, near=task)
        for task in range(tasks)
    ]
    counted = list(reduce_tree(executor, "sum-label-counts", _add, counted, 2))
    executor.gather([executor.submit("weigh-features", _write_scales, rows, folder, scratch, *counted)])
    del counted

    shuffles = [
        (rows, numbers, order.label_weights, url, folder, scratch) for url, numbers in order.blocks.items()
    ]
    run_each(executor, "shuffle", _write_block, shuffles)
    return facts


def prediction_arrays(folder: str) -> dict[str, Array]:
    return map_arrays(f"{folder}/{_LEXICON}") | map_arrays(f"{folder}/{_SCALES}")


def _idf(row_counts: Array, rows: Rows) -> Array:
    return np.asarray(1 + np.log((1 + rows.counts["train"]) / (1 + row_counts)), np.float32)


def _write_lexicon(
    vocabulary: Counts,
    rows: Rows,
    vectors_url: str | None,
    char_ngrams: int | None,
    folder: str,
    scratch: str,
) -> Facts:
    keys, row_counts = vocabulary
    word_keys, vectors = np.empty(0, np.uint64), np.empty((0, 0), np.float16)
    if vectors_url:
        source = map_arrays(vectors_url)
        word_keys, vectors = source["keys"], source["vectors"]
    uses = np.append(row_counts, 0)[KeyTable(keys).find(word_keys)]
    is_first = KeyTable(word_keys).find(word_keys) == np.arange(len(word_keys))  # of `the` and `The`
    most_used = np.flatnonzero(is_first)[np.argsort(-uses[is_first], kind="stable")]
    kept = most_used[: VECTOR_BYTES // (12 + 2 * vectors.shape[1])]
    weights = _idf(uses[kept], rows)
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
    return {
        "summary": f"{len(keys):,} features",
        "features": len(keys),
        "columns": len(keys) + len(centre) + 1,
        "features_a_row": max(1.0, int(row_counts.sum()) / rows.counts["train"]),
    }


def _look_up_parts(rows: Rows, parts: Sequence[int], folder: str, scratch: str) -> Array:
    """Save the parts' rows, and return how many training rows of each label hold each feature."""
    lexicon = Lexicon(map_arrays(f"{folder}/{_LEXICON}"))
    counts = np.zeros((lexicon.features, rows.learned_labels), np.int32)
    for part in parts:
        texts, index = rows.part(part)
        needed = np.flatnonzero(index["sides"] < TEST)
        found = lexicon.look_up(texts.take(needed))
        labels = np.where(index["sides"] == TRAIN, index["labels"], -1)[needed]
        _count_by_label(found.offsets, found.columns, labels, counts)
        save_arrays(f"{scratch}/found-{part}.safetensors", {"rows": needed, **found._asdict()})
    return counts


def _add(first: Array, second: Array) -> Array:
    return np.asarray(first + second)


def _write_scales(rows: Rows, folder: str, scratch: str, *label_counts: Array) -> None:
    counts = label_counts[0] if len(label_counts) == 1 else _add(*label_counts)
    keys = map_arrays(f"{folder}/{_LEXICON}")["feature_keys"]
    idf = _idf(map_arrays(f"{scratch}/row-counts.safetensors")["counts"], rows)
    scales = (
        idf * _relevance(counts, counts.sum(axis=0, dtype=np.int64)) * np.where(is_pair(keys), PAIR_WEIGHT, 1)
    )
    save_arrays(f"{folder}/{_SCALES}", {"feature_scales": scales.astype(np.float32)})


def _write_block(
    rows: Rows, numbers: Array, label_weights: Array, url: str, folder: str, scratch: str
) -> None:
    part_starts = offsets_of(rows.part_rows)
    part_of = np.searchsorted(part_starts, numbers, "right") - 1
    pieces = []
    lengths = np.empty(len(numbers), np.int64)
    for part in np.unique(part_of):
        found = map_arrays(f"{scratch}/found-{part}.safetensors")
        targets = np.flatnonzero(part_of == part)
        sources = np.searchsorted(found.pop("rows"), numbers[targets] - part_starts[part])
        lengths[targets] = np.diff(found["offsets"])[sources]
        # Copied out at once, so that only one part is mapped at a time.
        pieces.append((targets, _empty_rows(lengths[targets])))
        _copy_rows(*SparseRows(**found), sources, *pieces[-1][1], np.arange(len(targets)))
    block = _empty_rows(lengths)
    for targets, piece in pieces:
        _copy_rows(*piece, np.arange(len(targets)), *block, targets)
    weigh(*block, map_arrays(f"{folder}/{_SCALES}")["feature_scales"])
    labels = rows.index()["labels"][numbers]
    save_arrays(url, {**block._asdict(), "labels": labels, "weights": label_weights[labels]})


def _empty_rows(lengths: Array) -> SparseRows:
    offsets = offsets_of(lengths)
    return SparseRows(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32))


@compiled
def _count_by_label(offsets: Array, columns: Array, labels: Array, counts: Array) -> None:
    for row in range(len(labels)):
        if labels[row] >= 0:
            for entry in range(offsets[row], offsets[row + 1]):
                if columns[entry] < len(counts):
                    counts[columns[entry], labels[row]] += 1


@compiled
def _relevance(counts: Array, totals: Array) -> Array:
    """The root of a feature's largest log-probability over the labels, less the mean one.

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
    sources: Array,
    new_offsets: Array,
    new_columns: Array,
    new_values: Array,
    targets: Array,
) -> None:
    for row in range(len(sources)):
        start, new_start = offsets[sources[row]], new_offsets[targets[row]]
        for entry in range(offsets[sources[row] + 1] - start):
            new_columns[new_start + entry] = columns[start + entry]
            new_values[new_start + entry] = values[start + entry]
