"""Row-by-row AdaGrad and FTRL for two labels, where the time goes into waiting for memory.

To wait less, one table keeps each feature's numbers side by side, and each row prefetches for the next row.
"""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import LINE, compiled, prefetch
from chunkwise.pipeline.models.linear.kernels import Data

_WEIGHT, _SQUARES, _USES, _UNSHRUNK, _WIDTH = map(np.uint64, range(5))
_ONE = np.uint64(1)


def table_of(weights: Array, squares: Array, unshrunk: Array) -> Array:
    table = np.empty(len(weights) * int(_WIDTH), np.float32)  # NumPy asks for huge pages, and Numba does not
    _interleave(weights, squares, unshrunk, table)
    return table


def changes(table: Array, unshrunk: Array, squares: Array, is_penalized: bool) -> tuple[Array, ...]:
    """Return the features that were used, how often, and how their `unshrunk` and `squares` changed."""
    used, *columns = (np.empty(len(squares) + 1, kind) for kind in (np.int32, *[np.float32] * 3))
    count = _subtract(table, _UNSHRUNK if is_penalized else _WEIGHT, unshrunk, squares, used, *columns)
    for array in (used, *columns):
        array.resize(count, refcheck=False)  # This frees the rest without a copy.
    return used, *columns


@compiled
def _interleave(weights: Array, squares: Array, unshrunk: Array, table: Array) -> None:
    for feature in range(np.uint64(len(weights))):
        at = feature * _WIDTH
        table[at + _WEIGHT], table[at + _SQUARES] = weights[feature], squares[feature]
        table[at + _USES], table[at + _UNSHRUNK] = 0, unshrunk[feature]


@compiled
def _subtract(
    table: Array,
    learned: np.uint64,
    unshrunk: Array,
    squares: Array,
    used: Array,
    uses: Array,
    moved: Array,
    grown: Array,
) -> int:
    count = np.uint64(0)
    for feature in range(np.uint64(len(squares))):
        at = feature * _WIDTH
        used[count], uses[count] = feature, table[at + _USES]
        moved[count] = table[at + learned] - unshrunk[feature]
        grown[count] = table[at + _SQUARES] - squares[feature]
        count += np.uint64(table[at + _USES] != 0)
    return int(count)


@compiled
def step_rows(
    data: Data, rows: Array, table: Array, rate: float, epsilon: float, l1: float, l2: float, is_ftrl: bool
) -> float:
    """Step like `minibatches` of one row, but twice for a feature that a row has twice. `l2` is for FTRL."""
    offsets, columns, values, labels, row_weights, _ = data
    rate32, epsilon32, loss = np.float32(rate), np.float32(epsilon), 0.0
    for turn in range(len(rows)):
        row, following = rows[turn], rows[min(turn + 1, len(rows) - 1)]
        later = rows[min(turn + 2, len(rows) - 1)]
        for entry in range(offsets[later], offsets[later + 1] + LINE - 1, LINE):
            prefetch(columns, entry)
            prefetch(values, entry if len(values) else 0)
        first, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        ahead, last_ahead = np.uint64(offsets[following]), np.uint64(offsets[following + 1])

        logit = 0.0
        for entry in range(first, stop):
            value = values[entry] if len(values) else np.float32(1)
            logit += value * table[np.uint32(columns[entry]) * _WIDTH + _WEIGHT]
        tail = np.exp(-abs(logit))
        residual = np.float32(row_weights[row] * ((1 if logit > 0 else tail) / (1 + tail) - labels[row]))
        loss += row_weights[row] * (np.log(1 + tail) + max(logit, 0.0) - labels[row] * logit)

        for entry in range(first, stop):
            if ahead < last_ahead:  # Fetch one a turn, as the processor can await only a few at once.
                prefetch(table, np.uint32(columns[ahead]) * _WIDTH)
                ahead += _ONE
            at, value = np.uint32(columns[entry]) * _WIDTH, values[entry] if len(values) else np.float32(1)
            squares = table[at + _SQUARES]
            total = table[at + _SQUARES] = squares + value * value * (residual * residual)
            table[at + _USES] += np.float32(1)
            root = np.sqrt(total) + epsilon32
            step = rate32 * value / root * residual
            if not (l1 or is_ftrl):
                table[at + _WEIGHT] -= step
                continue
            if is_ftrl:
                gap = table[at + _UNSHRUNK] - table[at + _WEIGHT]
                step += gap * (np.float32(1) - (np.sqrt(squares) + epsilon32) / root)
            weight = table[at + _UNSHRUNK] = table[at + _UNSHRUNK] - step
            own_rate = rate32 / root
            threshold = own_rate * np.float32(l1)
            weight -= min(max(weight, -threshold), threshold)
            table[at + _WEIGHT] = weight / (np.float32(1) + own_rate * np.float32(l2)) if l2 else weight
        for entry in range(ahead, last_ahead):
            prefetch(table, np.uint32(columns[entry]) * _WIDTH)
    return loss
