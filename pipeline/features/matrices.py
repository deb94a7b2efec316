"""A matrix of numbers as chunks of blocks. The blocks stay in the workers' memory, as results of tasks."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of
from chunkwise.pipeline.data.rows.split import TRAIN, VALIDATION, mix
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk, block_targets, deal, weighting_of
from chunkwise.pipeline.kinds.field_features import MOST_DEVIATIONS
from chunkwise.pipeline.targets.label_arrays import strata_of
from chunkwise.pipeline.targets.target import Target

Matrix = Any  # a NumPy array or a SciPy CSR array
_ROW_LENGTH = 4  # bytes that `deal` is to count for a column, so that a block takes some tens of megabytes


class Scaling(NamedTuple):
    """A block holds `(matrix[:, used] - centres) * factors`, and then a constant."""

    used: Array
    centres: Array
    factors: Array
    features_a_row: float
    typical_value: float


def index_of(labels: Array, weights: Array | None, seed: int, validates: bool) -> dict[str, Array]:
    keys = mix(np.arange(len(labels), dtype=np.uint64), seed)
    sides = np.full(len(labels), TRAIN, np.uint8)
    if validates:
        sides[np.lexsort((keys, strata_of(labels)))[9::10]] = VALIDATION
    index = {"keys": keys, "labels": labels, "sides": sides}
    return index if weights is None else index | {"weights": weights}


def deal_matrix(
    partitions: Sequence[tuple[Handle, int]],
    index: Arrays,
    target: Target,
    classes: int,
    chunks: int,
    seed: int,
    class_weight: str,
    executor: Executor,
) -> list[Chunk]:
    """Each partition comes with its number of rows. How the rows are partitioned changes nothing."""
    entries = sum(run_each(executor, "measure-rows", _entries, [(handle,) for handle, _ in partitions]))
    index = {**index, "lengths": np.full(count := len(index["keys"]), _ROW_LENGTH * entries // count)}
    weighting = weighting_of(index, target, classes, class_weight == "balanced")
    dealt = deal(index, chunks, seed)
    blocks = [(at, side, np.sort(rows)) for at, own in enumerate(dealt) for side in own for rows in own[side]]
    starts, slices = offsets_of([rows for _, rows in partitions]), []
    for (handle, _), start, stop in zip(partitions, starts, starts[1:], strict=False):
        wanted = [rows[slice(*np.searchsorted(rows, [start, stop]))] - start for _, _, rows in blocks]
        slices.append(executor.submit("deal-rows", _slices, handle, wanted))
    result = [Chunk([], []) for _ in range(chunks)]
    for number, (chunk, side, rows) in enumerate(blocks):
        own = [executor.submit("pick-rows", operator.getitem, each, number) for each in slices]
        targets = block_targets(index, rows, target, weighting)
        block = executor.submit("join-rows", _joined, own, targets, near=chunk / chunks)
        getattr(result[chunk], side).append(BlockAddress(block, len(rows)))
    return result


def scale_blocks(chunks: Sequence[Chunk], executor: Executor) -> tuple[list[Chunk], Scaling]:
    """Turn the blocks into sparse rows, with each column scaled as the training rows suggest."""
    training = [block for chunk in chunks for block in chunk.train]
    totals: Any = None
    for block in training:  # in a chain, so that the order of the sums is fixed
        totals = executor.submit("measure-columns", _measured, block.location, totals)
    [scaling] = executor.gather([executor.submit("choose-scales", _scaling, totals)])

    def scaled(blocks: list[BlockAddress], chunk: int) -> list[BlockAddress]:
        submit = partial(executor.submit, "scale-rows", _scaled, near=chunk / len(chunks))
        return [BlockAddress(submit(block, scaling), rows) for block, rows in blocks]

    result = [Chunk(scaled(each.train, at), scaled(each.validation, at)) for at, each in enumerate(chunks)]
    return result, scaling


def _entries(matrix: Matrix) -> int:
    return int(matrix.size)  # A sparse matrix counts only its stored entries.


def _slices(matrix: Matrix, wanted: list[Array]) -> list[Matrix]:
    return [matrix[rows] for rows in wanted]


def _joined(slices: list[Matrix], targets: Arrays) -> dict[str, Any]:
    is_sparse = scipy.sparse.issparse(slices[0])
    return {"matrix": scipy.sparse.vstack(slices, "csr") if is_sparse else np.concatenate(slices), **targets}


class _Totals(NamedTuple):
    rows: int
    is_sparse: bool
    sums: Array  # over the rows: of entries, values, squares and magnitudes
    lowest: Array
    highest: Array


def _measured(block: Arrays, before: _Totals | None) -> _Totals:
    matrix: Matrix = block["matrix"].astype(np.float64)
    is_sparse = scipy.sparse.issparse(matrix)
    sums = np.array([each.sum(axis=0) for each in (matrix != 0, matrix, matrix * matrix, abs(matrix))])
    lowest, highest = (
        np.ravel(each.toarray() if is_sparse else each) for each in (matrix.min(0), matrix.max(0))
    )
    if before:
        sums = sums + before.sums
        lowest, highest = np.minimum(lowest, before.lowest), np.maximum(highest, before.highest)
    return _Totals(matrix.shape[0] + (before.rows if before else 0), is_sparse, sums, lowest, highest)


def _scaling(totals: _Totals) -> Scaling:
    used = np.flatnonzero(totals.highest > totals.lowest)
    entries, means, squares, magnitudes = totals.sums[:, used] / totals.rows
    # Sparse values within 1 are already scaled, as those of TF-IDF are.
    is_scaled = (
        totals.is_sparse and 0.1 < np.maximum(totals.highest, -totals.lowest)[used].max(initial=0) <= 1
    )
    is_dense = ((entries > 0.5) | (not totals.is_sparse)) & (not is_scaled)  # Centring fills in the zeros.
    centres, deviations = means * is_dense, np.sqrt((squares - means**2).clip(0))
    largest = np.maximum(totals.highest[used] - centres, centres - totals.lowest[used])
    units = np.where(is_dense, np.maximum(deviations, largest / MOST_DEVIATIONS), largest)
    factors = np.ones(len(used)) if is_scaled else 1 / units
    count = np.where(is_dense, 1, entries).sum()
    total = (np.where(is_dense, deviations, magnitudes) * factors).sum()
    return Scaling(used, centres, factors, float(1 + count), float((1 + total) / (1 + count)))


def _scaled(block: Arrays, scaling: Scaling) -> Arrays:
    matrix: Matrix = block["matrix"][:, scaling.used]
    centres: Matrix = scaling.centres
    if scipy.sparse.issparse(matrix):
        centres = scipy.sparse.csr_array(centres[None])[np.zeros(matrix.shape[0], int)]
    rows = scipy.sparse.csr_array(matrix - centres if scaling.centres.any() else matrix)
    rows.sum_duplicates()
    ends = rows.indptr[1:]
    return {
        "offsets": rows.indptr.astype(np.int64) + np.arange(len(rows.indptr)),
        "columns": np.insert(rows.indices, ends, len(scaling.used)).astype(np.int32),
        "values": np.insert(rows.data * scaling.factors[rows.indices], ends, 1).astype(np.float32),
        **{name: array for name, array in block.items() if name != "matrix"},
    }
