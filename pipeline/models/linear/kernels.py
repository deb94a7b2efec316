"""The compiled steps of softmax regression on sparse rows, or of a logistic regression for each label.

`data` is a block's (offsets, columns, values, labels, row weights, priors); without values, all are 1.
`slots` maps a column to its row in the step's own copy of the weights. One column of weights stands for two
labels, the first at logit 0. Indices are made unsigned, which spares Numba's check for negative ones.

The intercept is penalised like any weight.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import LINE, compiled, prefetch

OPTIMIZERS = ("adagrad", "ftrl", "sgd", "adam")
_ADAGRAD, _FTRL, _SGD, _ADAM = range(4)
ADAM_DECAY, ADAM_EPSILON = 0.999, 1e-8

Data = tuple[Array, Array, Array, Array, Array, Array]
Tables = tuple[Array, ...]  # weights, unshrunk, squares, velocity, moments, steps; empty where unused


class Optimizer(NamedTuple):
    kind: int
    rate: float
    epsilon: float
    momentum: float
    l1: float
    l2: float


@compiled
def count_uses(offsets: Array, columns: Array, rows: Array, uses: Array) -> None:
    for row in rows:
        for column in columns[offsets[row] : offsets[row + 1]]:
            uses[np.uint32(column)] += 1


@compiled
def number_used(slots: Array) -> tuple[Array, Array]:
    """Return the used features and their counts. Replace each count in `slots` by the feature's position."""
    used, uses, count = np.empty(len(slots) + 1, np.int32), np.empty(len(slots) + 1, np.float32), 0
    for feature in range(len(slots)):
        used[count], uses[count] = feature, slots[feature]
        slots[feature], count = count, count + (slots[feature] != 0)
    return used[:count].copy(), uses[:count].copy()


@compiled
def _residuals(data: Data, row: int, slots: Array, weights: Array, residuals: Array) -> float:
    """Set `residuals` to the gradient of the row's weighted loss in its logits, and return that loss."""
    return _for_target(data, data[3], row, slots, weights, residuals)


@compiled
def _for_target(data: Data, labels: Array, row: int, slots: Array, weights: Array, residuals: Array) -> float:
    """Numba compiles only the branch that fits, provided that `labels` is an argument."""
    if labels.ndim == 2:
        return _sigmoid_residuals(data, row, slots, weights, residuals)
    return _softmax_residuals(data, row, slots, weights, residuals)


@compiled
def _sigmoid_residuals(data: Data, row: int, slots: Array, weights: Array, residuals: Array) -> float:
    offsets, columns, values, labels, row_weights, priors = data
    width, loss, likelihood = len(residuals), 0.0, 1.0
    for label in range(width):
        residuals[label] = priors[label]
    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot = np.uint32(slots[np.uint32(columns[entry])])
        value = values[entry] if len(values) else np.float32(1)
        for label in range(width):
            residuals[label] += value * weights[slot, label]
    for label in labels[row]:
        loss -= residuals[label] if label >= 0 else 0
    for label in range(width):
        logit = residuals[label]
        tail = np.exp(-min(abs(logit), np.float32(30)))
        residuals[label] = row_weights[row] * (1 if logit > 0 else tail) / (1 + tail)
        loss, likelihood = loss + max(logit, 0), likelihood * (1 + tail)
        if likelihood > 1e300:  # One logarithm serves many labels.
            loss, likelihood = loss + np.log(likelihood), 1.0
    for label in labels[row]:
        if label >= 0:
            residuals[label] -= row_weights[row]
    return float(row_weights[row] * (loss + np.log(likelihood)))


@compiled
def _softmax_residuals(data: Data, row: int, slots: Array, weights: Array, residuals: Array) -> float:
    offsets, columns, values, labels, row_weights, _ = data
    width = len(residuals)
    if width == 1:
        logit = 0.0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            value = values[entry] if len(values) else np.float32(1)
            logit += value * weights[np.uint32(slots[np.uint32(columns[entry])]), 0]
        tail = np.exp(-abs(logit))
        residuals[0] = row_weights[row] * ((1 if logit > 0 else tail) / (1 + tail) - labels[row])
        return float(row_weights[row] * (np.log(1 + tail) + max(logit, 0.0) - labels[row] * logit))
    for label in range(width):
        residuals[label] = 0
    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot = np.uint32(slots[np.uint32(columns[entry])])
        value = values[entry] if len(values) else np.float32(1)
        for label in range(width):
            residuals[label] += value * weights[slot, label]
    largest, total = residuals[0], 0.0
    for label in range(width):
        largest = max(largest, residuals[label])
    loss = largest - residuals[labels[row]]
    for label in range(width):
        # Clamp it, because probabilities too small for float32's normal range are very slow to work with.
        residuals[label] = np.exp(max(residuals[label] - largest, np.float32(-30)))
        total += residuals[label]
    for label in range(width):
        residuals[label] = row_weights[row] * (residuals[label] / total - (label == labels[row]))
    return float(row_weights[row] * (loss + np.log(total)))


@compiled
def adagrad_rows(
    data: Data, rows: Array, slots: Array, weights: Array, squares: Array, rate: float, epsilon: float
) -> float:
    """Do what `minibatches` does by default (AdaGrad, single rows, no penalty) without a gradient buffer."""
    offsets, columns, values = data[:3]
    width = weights.shape[1]
    residuals = np.empty(width, np.float32)
    rate32, epsilon32, loss = np.float32(rate), np.float32(epsilon), 0.0
    for turn in range(len(rows)):
        row, following = rows[turn], rows[min(turn + 1, len(rows) - 1)]
        later, last = rows[min(turn + 2, len(rows) - 1)], rows[min(turn + 3, len(rows) - 1)]
        for entry in range(offsets[last], offsets[last + 1] + LINE - 1, LINE):
            prefetch(columns, entry)
            prefetch(values, entry if len(values) else 0)
        for entry in range(np.uint64(offsets[later]), np.uint64(offsets[later + 1])):
            prefetch(slots, columns[entry])
        loss += _residuals(data, row, slots, weights, residuals)
        for entry in range(np.uint64(offsets[following]), np.uint64(offsets[following + 1])):
            slot = np.uint32(slots[np.uint32(columns[entry])])
            prefetch(squares, slot)
            for label in range(0, width + LINE - 1, LINE):
                prefetch(weights, slot * width + min(label, width - 1))
        square = np.float32(0)
        for label in range(width):
            square += residuals[label] * residuals[label]
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            slot = np.uint32(slots[np.uint32(columns[entry])])
            value = values[entry] if len(values) else np.float32(1)
            total = squares[slot] = squares[slot] + value * value * square
            step = rate32 * value / (np.sqrt(total) + epsilon32)
            for label in range(width):
                weights[slot, label] -= step * residuals[label]
    return loss


@compiled
def add_gradients(data: Data, rows: Array, slots: Array, weights: Array, gradients: Array) -> float:
    offsets, columns, values = data[:3]
    residuals, loss = np.empty(weights.shape[1], np.float32), 0.0
    for row in rows:
        loss += _residuals(data, row, slots, weights, residuals)
        for entry in range(offsets[row], offsets[row + 1]):
            slot, value = slots[columns[entry]], values[entry] if len(values) else np.float32(1)
            for label in range(len(residuals)):
                gradients[slot, label] += value * residuals[label]
    return loss


@compiled
def minibatches(
    data: Data, rows: Array, slots: Array, batch_size: int, tables: Tables, optimizer: Optimizer
) -> float:
    """Step on each minibatch's mean gradient. A feature's state moves only when the minibatch holds it."""
    offsets, columns, weights = data[0], data[1], tables[0]
    gradients, uses = np.zeros(weights.shape, np.float32), np.zeros(len(weights), np.float32)
    used, loss = np.empty(len(weights) + 1, np.int32), 0.0
    for start in range(0, len(rows), batch_size):
        batch, count = rows[start : start + batch_size], 0
        loss += add_gradients(data, batch, slots, weights, gradients)
        for row in batch:
            for entry in range(offsets[row], offsets[row + 1]):
                used[count] = slot = slots[columns[entry]]
                count += uses[slot] == 0
                uses[slot] += 1
        step_features(used[:count], gradients, uses, len(batch), tables, optimizer)
    return loss


@compiled
def step_features(
    used: Array, gradients: Array, uses: Array, rows: int, tables: Tables, optimizer: Optimizer
) -> None:
    """Take one step from gradients that are summed over `rows` rows. Then clear `gradients` and `uses`."""
    weights, unshrunk, squares, velocity, moments, steps = tables
    kind, rate, epsilon, momentum, _, l2 = optimizer
    width = weights.shape[1]
    for slot in used:
        square, decay = 0.0, 0.0 if kind == _FTRL else l2 * uses[slot]
        for label in range(width):
            gradients[slot, label] = (gradients[slot, label] + decay * weights[slot, label]) / rows
            square += gradients[slot, label] * gradients[slot, label]
        if kind <= _FTRL:
            before = np.sqrt(squares[slot]) + epsilon
            squares[slot] += square
            root = np.sqrt(squares[slot]) + epsilon
            for label in range(width):
                step = rate * gradients[slot, label] / root
                if kind == _FTRL:  # McMahan et al. (2013), with z = -unshrunk * root / rate
                    step += (unshrunk[slot, label] - weights[slot, label]) * (1 - before / root)
                if len(unshrunk):
                    unshrunk[slot, label] -= step
                    weights[slot, label] = _shrunk(unshrunk[slot, label], rate / root, optimizer)
                else:
                    weights[slot, label] -= step
        elif kind == _SGD:
            for label in range(width):
                velocity[slot, label] = momentum * velocity[slot, label] + gradients[slot, label]
                weights[slot, label] -= rate * velocity[slot, label]
        else:
            steps[slot] += 1
            first_bias, second_bias = 1 - momentum ** steps[slot], 1 - ADAM_DECAY ** steps[slot]
            for label in range(width):
                gradient = gradients[slot, label]
                mean = momentum * velocity[slot, label] + (1 - momentum) * gradient
                # Rounding in the averaging can leave a moment just below 0.
                moment = ADAM_DECAY * max(moments[slot, label], 0.0) + (1 - ADAM_DECAY) * gradient**2
                velocity[slot, label], moments[slot, label] = mean, moment
                weights[slot, label] -= (
                    rate * mean / first_bias / (np.sqrt(moment / second_bias) + ADAM_EPSILON)
                )
        for label in range(width):
            gradients[slot, label] = 0
        uses[slot] = 0


@compiled
def shrink_all(tables: Tables, optimizer: Optimizer) -> None:
    weights, unshrunk, squares = tables[0], tables[1], tables[2]
    for feature in range(len(weights)):
        rate = optimizer.rate / (np.sqrt(squares[feature]) + optimizer.epsilon)
        for label in range(weights.shape[1]):
            weights[feature, label] = _shrunk(unshrunk[feature, label], rate, optimizer)


@compiled
def _shrunk(weight: float, rate: float, optimizer: Optimizer) -> float:
    """Apply the L1 penalty to a weight, and FTRL's L2. `rate` is this feature's own learning rate."""
    threshold = rate * optimizer.l1
    weight -= min(max(weight, -threshold), threshold)
    return weight / (1 + rate * optimizer.l2) if optimizer.kind == _FTRL else weight
