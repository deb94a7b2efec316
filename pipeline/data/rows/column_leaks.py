"""Columns that give the label away, as one that is filled in after the outcome does."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.column_sample import ColumnSample, SampledColumn
from chunkwise.pipeline.kinds.categories import BOOLEANS, canonical
from chunkwise.pipeline.kinds.numbers import readings_of
from chunkwise.pipeline.kinds.table import CATEGORIES, NUMBERS, is_blank

# Both are shares of the mistakes that always answering the commonest label makes. A column between them is
# only noted, so that the gate does not take it for a new leak on a night when chance tips it over.
LEAKS_BELOW, NOTED_BELOW = 0.1, 0.25
_FEWEST_MISTAKES = 10


class _Counted(NamedTuple):
    """For each value of a column, its two commonest labels."""

    first: Array
    first_rows: Array
    second: Array
    second_rows: Array


def mistakes_left(sample: ColumnSample, roles: dict[str, str]) -> dict[str, float]:
    """For each column that leaves few of the baseline's mistakes, return the share that it leaves."""
    labels = np.unique([label.casefold() for label in sample.labels], return_inverse=True)[1]
    totals = np.bincount(labels, minlength=1)
    if (baseline := len(labels) - totals.max()) < _FEWEST_MISTAKES:
        return {}
    shares = {}
    for name, role in roles.items():
        answers = _answers(_values(sample.columns[name], role), labels, role == NUMBERS)
        share = np.count_nonzero(np.where(answers < 0, totals.argmax(), answers) != labels) / baseline
        if share < NOTED_BELOW:
            shares[name] = round(float(share), 4)
    return shares


def leak_warning(name: str) -> str:
    return (
        f"The column {name!r} alone gives the label away. If it is filled in after the label is known, the "
        "scores are too high, and the model will fail on new rows. Leave it out with --exclude-columns."
    )


def _values(column: SampledColumn, role: str) -> Array:
    """Number each row's value, and numbers in their order. Of a date or a text, only its presence counts.
    Its commonest value, such as 9999-12-31, may stand for none."""
    commonest = max(column.values, key=column.counts.__getitem__, default="")

    def presence(cell: str) -> str:
        return "none" if is_blank(cell) else "commonest" if cell == commonest else "other"

    forms: dict[str, Callable[[str], Any]] = {NUMBERS: _rough_number, CATEGORIES: canonical}
    distinct = list(set(column.cells))
    numbers = np.unique(list(map(forms.get(role, presence), distinct)), return_inverse=True)[1]
    return np.array(list(map(dict(zip(distinct, numbers.tolist(), strict=True)).__getitem__, column.cells)))


def _rough_number(cell: str) -> float:
    """Only the order matters here, so a doubtful comma may be taken either way."""
    with suppress(ValueError):
        if math.isfinite(number := float(BOOLEANS.get(cell.lower(), cell))):
            return number
    return min(map(float, readings_of(cell).values()), key=abs, default=-math.inf)


def _answers(values: Array, labels: Array, is_ordered: bool) -> Array:
    """Answer each row with the commonest label of the other rows with its value. If there are none, take the
    next lower number's, or else give -1."""
    counted = _counted(values, labels)
    first, first_rows, second, second_rows = (each[values] for each in counted)
    answers = np.where((labels == first) & (first_rows <= second_rows), second, first)
    is_alone = first_rows + second_rows == 1
    return np.where(is_alone, np.append(-1, counted.first)[values] if is_ordered else -1, answers)


def _counted(values: Array, labels: Array) -> _Counted:
    pairs, rows = np.unique(values * (labels.max() + 1) + labels, return_counts=True)
    value, label = np.divmod(pairs, labels.max() + 1)
    order = np.lexsort((-rows, value))
    value, label, rows = np.append(value[order], -1), np.append(label[order], -1), np.append(rows[order], 0)
    firsts = np.flatnonzero(np.diff(value[:-1], prepend=-1))
    second_rows = np.where(value[firsts + 1] == value[firsts], rows[firsts + 1], 0)
    return _Counted(label[firsts], rows[firsts], label[firsts + 1], second_rows)
