"""The labels of many rows as one array, and what any package needs to ask of it.

With one label a row, the array has the shape (rows,). With several, it has the shape (rows, most labels of a
row): each row's label numbers ascend, and NO_LABEL fills the rest. The functions here take both shapes.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from chunkwise.pipeline.core.arrays import Array, as_table

NO_LABEL = -1
Label = str | tuple[str, ...]  # of one row. It is a sorted tuple if the source may have several a row.
JOINER = "|"  # It stands between a row's labels wherever they share a cell.


def has_several(labels: Array) -> bool:
    return labels.ndim == 2


def pairs_of(labels: Array) -> tuple[Array, Array]:
    """Return the row and the number of every label that a row has, row by row."""
    places = np.nonzero(labels >= 0)
    return places[0], labels[places]


def from_pairs(rows: Array, labels: Array, count: int) -> Array:
    """Undo `pairs_of`, for `count` rows. The pairs may repeat, and may come in any order."""
    rows, labels = np.divmod(np.unique(rows.astype(np.int64) << 16 | labels), 1 << 16)
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    lists = np.full((count, places.max(initial=0) + 1), NO_LABEL, np.int16)
    lists[rows, places] = labels
    return lists


def from_lists(lists: Sequence[Sequence[int]]) -> Array:
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    return from_pairs(rows, np.array([label for own in lists for label in own], np.int64), len(lists))


def from_indicator(has_label: Array) -> Array:
    rows, labels = np.nonzero(has_label)
    return from_pairs(rows, labels, len(has_label))


def indicator(labels: Array, count: int) -> Array:
    """Tell for each row whether it has each of the first `count` labels."""
    (rows, numbers), has_label = pairs_of(labels), np.zeros((len(labels), count), bool)
    has_label[rows[numbers < count], numbers[numbers < count]] = True
    return has_label


def totals_of(labels: Array, count: int = 0, weights: Array | None = None) -> Array:
    """Return how many rows have each label, or else their total weight. No row may be a replaced one."""
    if not has_several(labels):
        return np.bincount(labels, weights, count)
    rows, numbers = pairs_of(labels)
    return np.bincount(numbers, None if weights is None else weights[rows], count)


def shares_of(labels: Array, count: int, weights: Array | None) -> Array:
    """Return the share of the rows, or of their weight, that has each label."""
    whole = len(labels) if weights is None else weights.sum(dtype=np.float64)
    return np.asarray(totals_of(labels, count, weights) / whole)


def has_any(labels: Array, wanted: Iterable[int]) -> Array:
    found = np.isin(labels, list(wanted))
    return np.asarray(found.any(axis=1)) if has_several(labels) else found


def renumbered(labels: Array, numbers: Sequence[int] | Array) -> Array:
    """Replace each label by its entry of `numbers`, where NO_LABEL takes it away."""
    new = np.append(np.asarray(numbers, np.int32), np.int32(NO_LABEL))[labels]
    return from_pairs(*pairs_of(new), len(new)) if has_several(labels) else new


def joined(parts: Sequence[Array]) -> Array:
    if parts[0].ndim < 2:
        return np.concatenate(parts)
    width = max(part.shape[1] for part in parts)
    gaps = [((0, 0), (0, width - part.shape[1])) for part in parts]
    return np.concatenate(
        [np.pad(part, gap, constant_values=NO_LABEL) for part, gap in zip(parts, gaps, strict=True)]
    )


def codes_of(labels: Array) -> Array:
    """Return one number for each row, which is equal for rows with the same labels."""
    if not has_several(labels):
        return labels
    codes = np.zeros(len(labels), np.uint64)
    for column in labels.T:
        mixed = (codes + column.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        codes = np.where(column >= 0, mixed ^ mixed >> np.uint64(29), codes)
    return codes


def strata_of(labels: Array) -> Array:
    """Return numbers that sort rows by their rarest label. Dealt in that order, each label is spread out."""
    if not has_several(labels):
        return labels
    ranks = np.argsort(np.argsort(totals_of(labels), kind="stable"))
    rarest = np.append(ranks, len(ranks))[labels].min(axis=1)
    return np.asarray(rarest << 32 | (codes_of(labels) >> np.uint64(32)).astype(np.int64))


def names_of(labels: Array, names: Sequence[str]) -> list[list[str]]:
    return [[names[label] for label in row if label >= 0] for row in as_table(labels).tolist()]


def each_name(labels: Iterable[str | Sequence[str]]) -> Iterator[str]:
    """Yield the names of all these rows' labels, whether a row has one name or a list."""
    for own in labels:
        yield from [own] if isinstance(own, str) else own
