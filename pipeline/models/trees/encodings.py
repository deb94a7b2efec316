"""Encoding categories by the labels of their rows, and choosing the pairs and numbers that are worth it too.

Trees cannot split thousands of categories well. They get the share of each label among a category's rows
instead. A training row's own label must have no part in that share, or the trees would read it back.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import mix
from chunkwise.pipeline.data.rows.views import FOLDS, PARTS
from chunkwise.pipeline.models.trees.table import Table
from chunkwise.pipeline.predict.cells import Cells
from chunkwise.pipeline.predict.trees import Encodings, value_keys

_PRIOR_ROWS = 10  # A share is drawn towards the overall one by this many rows.
_MOST_LABELS, _MOST_FEATURE_CELLS = 8, 100_000_000
_MOST_VALUES = 100_000  # of one encoding
_FEW_VALUES, _MANY_ROWS_A_VALUE = 32, 1000
_TIE_BREAK = 1e-5
# These choose the further encodings.
_SAMPLE_ROWS, _MOST_PAIRED, _MOST_FURTHER = 50_000, 12, 16
_FEWEST_NUMBERS, _FEWEST_PAIRS = 20, 50  # Trees find the effects of fewer values by themselves.
_LEAST_GAIN, _STANDARD_ERRORS = 0.002, 4


class _Planned(NamedTuple):
    """One encoding. A few values are only put in the order of their shares, alike for all rows."""

    columns: tuple[int, int]
    are_few: bool = False
    fold: int | None = None  # If there is one, it is for that fold's trees, and knows none of its labels.


class Encoder(NamedTuple):
    encodings: Encodings
    planned: list[_Planned]
    plain: int  # So many encodings are of one categorical column each. The further ones follow.
    labels: Array  # whose shares are given

    @classmethod
    def of(cls, table: Table) -> "Encoder":
        totals = (table.has_label * table.weights[:, None]).sum(axis=0, dtype=np.float64)
        labels = np.argsort(-totals, kind="stable")[: 1 if table.width == 1 else _MOST_LABELS]
        plain = list(_plain_encodings(table))
        planned = plain + list(map(_Planned, _further_columns(table, labels)))
        labels = labels[: max(_MOST_FEATURE_CELLS // max(len(table) * len(planned), 1) - 1, 1)]
        shares = _Shares.of(table, labels)
        found = [_encoding(table, shares, each, number) for number, each in enumerate(planned)]
        encodings = Encodings(
            np.array([each.columns for each in planned], np.int32).reshape(-1, 2),
            np.concatenate([np.empty(0, np.uint64), *(keys for keys, _ in found)]),
            np.vstack([*(encoded for _, encoded in found), np.append(shares.priors, 0)]).astype(np.float32),
        )
        return cls(encodings, planned, len(plain), labels)

    def width(self, takes_further: bool) -> int:
        return (len(self.planned) if takes_further else self.plain) * (len(self.labels) + 1)

    def fill(self, features: Array, table: Table, fold: int) -> None:
        """Write the encodings that fit into `features`. The fold's rows give no labels, and each other row is
        encoded without its own part."""
        encodings, shares = self.encodings, _Shares.of(table, self.labels)
        width, inner = len(self.labels) + 1, PARTS // FOLDS
        parts = np.where(table.parts % FOLDS == fold, inner, table.parts // FOLDS)
        for number, planned in enumerate(self.planned[: features.shape[1] // width]):
            own = features[:, number * width : (number + 1) * width]
            if planned.fold not in (None, fold):
                own[:] = 0
                continue
            rows = encodings.rows_of(value_keys(table.cells, np.array([planned.columns]), number)[:, 0])
            own[:] = encodings.encoded[rows]
            if not planned.are_few:
                is_known = rows < len(encodings.encoded_keys)
                own[is_known, :-1] = shares.without_own_part(rows, parts, inner)[is_known]
                own[is_known, -1] -= 1  # A new row does not count itself either.


def _plain_encodings(table: Table) -> Iterator[_Planned]:
    """Where values have few rows, even their order would tell the held-out rows' labels."""
    for column, places in enumerate(table.cells.places.T):
        values = len(np.unique(places))
        if values > _FEW_VALUES:
            yield _Planned((column, column))
        elif values <= 2 or len(table) >= _MANY_ROWS_A_VALUE * values:
            yield _Planned((column, column), True)
        else:
            yield from (_Planned((column, column), True, fold) for fold in range(FOLDS))


def _encoding(table: Table, shares: "_Shares", planned: _Planned, number: int) -> tuple[Array, Array]:
    """Return the keys of its values, and their features."""
    keys = value_keys(table.cells, np.array([planned.columns]), number)[:, 0]
    known, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if planned.fold is not None:
        codes = np.where(table.parts % FOLDS == planned.fold, len(known), codes)
    encoded = np.column_stack([shares.smoothed(shares.sums(codes, len(known) + 1)[:-1]), counts])
    if planned.are_few:
        encoded[:, 0] += _TIE_BREAK * np.arange(len(known))  # Equal shares may differ beside another column.
        encoded[:, 1 if len(known) <= 2 else -1 :] = 0  # LightGBM passes over a constant feature.
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_VALUES])
    return known[kept], encoded[kept]


class _Shares(NamedTuple):
    weighted: Array  # for each row, its weight for each of the labels, and then its whole weight
    priors: Array

    @classmethod
    def of(cls, table: Table, labels: Array) -> "_Shares":
        weighted = np.column_stack([table.has_label[:, labels], np.ones(len(table))]) * table.weights[:, None]
        totals = weighted.sum(axis=0)
        return cls(weighted, totals[:-1] / totals[-1])

    def sums(self, codes: Array, count: int) -> Array:
        return _sums_by(codes, self.weighted, count)

    def smoothed(self, sums: Array) -> Array:
        return np.asarray((sums[:, :-1] + _PRIOR_ROWS * self.priors) / (sums[:, -1:] + _PRIOR_ROWS))

    def without_own_part(self, values: Array, parts: Array, count: int) -> Array:
        """The rows of the part `count` are held out, and give nothing."""
        known, codes = np.unique(values, return_inverse=True)
        sums = self.sums(codes * (count + 1) + parts, len(known) * (count + 1))
        sums = sums.reshape(len(known), count + 1, -1)
        sums[:, count] = 0
        return self.smoothed(sums.sum(axis=1)[codes] - sums[codes, parts])


def _sums_by(codes: Array, columns: Array, count: int = 0) -> Array:
    return np.column_stack([np.bincount(codes, each, count) for each in columns.T])


class _Gain(NamedTuple):
    explained: float  # of the sum of squares
    standard_errors: float
    rest: Array


def _further_columns(table: Table, labels: Array) -> list[tuple[int, int]]:
    """Find the pairs of categories that tell more than each of the two does, and the numbers whose exact
    value tells more than its size. Codes that pass for amounts are among those."""
    # Each key is taken once, because a copy would predict its twin.
    rows = np.unique(mix(table.keys, 0), return_index=True)[1][:_SAMPLE_ROWS]
    cells = Cells(table.cells.numbers[rows], table.cells.places[rows])
    labels_of_rows = table.has_label[rows][:, labels].astype(np.float64)
    errors = labels_of_rows - labels_of_rows.mean(axis=0)
    least, found = _LEAST_GAIN * (errors**2).sum(), []

    def is_worth_it(gain: _Gain) -> bool:
        return gain.explained > least and gain.standard_errors > _STANDARD_ERRORS

    codes = dict(enumerate(map(_codes, cells.places.T)))
    for column, own in enumerate(map(_codes, cells.numbers.T), len(codes)):
        if _FEWEST_NUMBERS < own.max() < len(own) / 2:
            sizes = np.searchsorted(np.quantile(own, np.linspace(0, 1, 33)), own)
            if is_worth_it(gain := _gain(own, errors - _others_mean(sizes, errors))):
                found.append((-gain.explained, column, column))
                codes[column] = own
    alone = {column: _gain(own, errors) for column, own in codes.items()}
    paired = sorted(alone, key=lambda column: -alone[column].explained)[:_MOST_PAIRED]
    for first, second in itertools.combinations(paired, 2):
        both = _codes(codes[first] * len(rows) + codes[second])
        if both.max() >= _FEWEST_PAIRS:
            gain = _gain(both, _gain(codes[second], alone[first].rest).rest)
            if is_worth_it(gain):
                found.append((-gain.explained, first, second))
    return [(first, second) for _, first, second in sorted(found)[:_MOST_FURTHER]]


def _codes(values: Array) -> Array:
    return np.asarray(np.unique(values, return_inverse=True)[1])


def _others_mean(codes: Array, errors: Array) -> Array:
    """For each row, return the mean of the other rows with its value, drawn towards 0."""
    others = np.bincount(codes)[codes] - 1
    return np.asarray((_sums_by(codes, errors)[codes] - errors) / (others + _PRIOR_ROWS / 2)[:, None])


def _gain(codes: Array, errors: Array) -> _Gain:
    """Measure how much of each row's error the other rows with its value foretell."""
    foretold = _others_mean(codes, errors)
    products = (foretold * errors).sum(axis=1)
    slope = max(products.sum(), 0) / max((foretold**2).sum(), 1e-9)
    errors_apart = products.sum() / np.sqrt((products**2).sum() + 1e-9)
    return _Gain(slope * products.sum(), errors_apart, errors - slope * foretold)
