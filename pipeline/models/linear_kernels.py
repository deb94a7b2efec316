"""The compiled steps of softmax regression on sparse rows.

`data` is a block's (offsets, columns, values, labels, row weights). `slots` maps a column to its row in
the step's own copy of the weights. One column of weights stands for two labels, the first at logit 0.
"""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.compiled import compiled

OPTIMIZERS = ("adagrad", "sgd", "adam")
_ADAGRAD, _SGD, _ADAM = range(3)
ADAM_DECAY, ADAM_EPSILON = 0.999, 1e-8

Data = tuple[Array, Array, Array, Array, Array]


@compiled
def count_uses(offsets: Array, columns: Array, rows: Array, uses: Array) -> None:
    for row in rows:
        for entry in range(offsets[row], offsets[row + 1]):
            uses[columns[entry]] += 1


@compiled
def subtract_rows(local: Array, start: Array, touched: Array) -> None:
    for slot in range(len(touched)):
        for column in range(local.shape[1]):
            local[slot, column] -= start[touched[slot], column]


@compiled
def logits(offsets: Array, columns: Array, values: Array, weights: Array) -> Array:
    width = weights.shape[1]
    result = np.zeros((len(offsets) - 1, max(width, 2)), np.float32)
    for row in range(len(result)):
        scores = result[row, result.shape[1] - width :]
        for entry in range(offsets[row], offsets[row + 1]):
            feature, value = weights[columns[entry]], values[entry]
            for label in range(width):
                scores[label] += value * feature[label]
    return result


@compiled
def _residuals(data: Data, row: int, slots: Array, weights: Array, residuals: Array) -> float:
    """Set `residuals` to the gradient of the row's weighted loss in its logits, and return that loss."""
    offsets, columns, values, labels, row_weights = data
    width = len(residuals)
    if width == 1:
        logit = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            logit += values[entry] * weights[slots[columns[entry]], 0]
        residuals[0] = row_weights[row] * (1 / (1 + np.exp(-logit)) - labels[row])
        return float(row_weights[row] * (np.logaddexp(0.0, logit) - labels[row] * logit))

    residuals[:] = 0
    for entry in range(offsets[row], offsets[row + 1]):
        feature, value = weights[slots[columns[entry]]], values[entry]
        for label in range(width):
            residuals[label] += value * feature[label]
    largest, total = residuals.max(), 0.0
    loss = largest - residuals[labels[row]]
    for label in range(width):
        # Clamped, because probabilities too small for float32's normal range are very slow to work with.
        residuals[label] = np.exp(max(residuals[label] - largest, np.float32(-30)))
        total += residuals[label]
    for label in range(width):
        residuals[label] = row_weights[row] * (residuals[label] / total - (label == labels[row]))
    return float(row_weights[row] * (loss + np.log(total)))


@compiled
def adagrad_rows(
    data: Data, rows: Array, slots: Array, weights: Array, squares: Array, rate: float, epsilon: float
) -> float:
    """The default case of `minibatches` (AdaGrad, single rows, no L2), without its gradient buffer."""
    offsets, columns, values, _, _ = data
    width = weights.shape[1]
    residuals = np.empty(width, np.float32)
    rate32, epsilon32, loss = np.float32(rate), np.float32(epsilon), 0.0
    for row in rows:
        loss += _residuals(data, row, slots, weights, residuals)
        square = np.float32(0)
        for label in range(width):
            square += residuals[label] * residuals[label]
        for entry in range(offsets[row], offsets[row + 1]):
            slot, value = slots[columns[entry]], values[entry]
            squares[slot] += value * value * square
            step = rate32 * value / (np.sqrt(squares[slot]) + epsilon32)
            if width == 1:
                weights[slot, 0] -= step * residuals[0]
            else:
                feature = weights[slot]
                for label in range(width):
                    feature[label] -= step * residuals[label]
    return loss


@compiled
def minibatches(
    data: Data,
    rows: Array,
    slots: Array,
    arrays: tuple[Array, ...],
    batch_size: int,
    optimizer: int,
    numbers: tuple[float, float, float, float],
) -> float:
    """Step on each minibatch's mean gradient. A feature's state moves only when the minibatch holds it."""
    offsets, columns, values, _, _ = data
    weights, squares, velocity, moments, steps = arrays
    rate, epsilon, momentum, l2 = numbers
    width = weights.shape[1]
    residuals = np.empty(width, np.float32)
    gradients = np.zeros_like(weights)
    uses = np.zeros(len(weights), np.int32)
    used = np.empty(len(weights), np.int32)
    loss = 0.0
    for start in range(0, len(rows), batch_size):
        batch, count = rows[start : start + batch_size], 0
        for row in batch:
            loss += _residuals(data, row, slots, weights, residuals)
            for entry in range(offsets[row], offsets[row + 1]):
                slot = slots[columns[entry]]
                if uses[slot] == 0:
                    used[count] = slot
                    count += 1
                uses[slot] += 1
                gradient, value = gradients[slot], values[entry]
                for label in range(width):
                    gradient[label] += value * residuals[label]

        for slot in used[:count]:
            feature, gradient, square = weights[slot], gradients[slot], 0.0
            for label in range(width):
                gradient[label] = (gradient[label] + l2 * uses[slot] * feature[label]) / len(batch)
                square += gradient[label] * gradient[label]
            if optimizer == _ADAGRAD:
                squares[slot] += square
                step = rate / (np.sqrt(squares[slot]) + epsilon)
                for label in range(width):
                    feature[label] -= step * gradient[label]
            elif optimizer == _SGD:
                for label in range(width):
                    velocity[slot, label] = momentum * velocity[slot, label] + gradient[label]
                    feature[label] -= rate * velocity[slot, label]
            else:
                steps[slot] += 1
                first_bias, second_bias = 1 - momentum ** steps[slot], 1 - ADAM_DECAY ** steps[slot]
                for label in range(width):
                    mean = momentum * velocity[slot, label] + (1 - momentum) * gradient[label]
                    # Rounding in the averaging can leave a moment just below 0.
                    moment = (
                        ADAM_DECAY * max(moments[slot, label], 0.0) + (1 - ADAM_DECAY) * gradient[label] ** 2
                    )
                    velocity[slot, label], moments[slot, label] = mean, moment
                    feature[label] -= (
                        rate * mean / first_bias / (np.sqrt(moment / second_bias) + ADAM_EPSILON)
                    )
            gradient[:] = 0
            uses[slot] = 0
    return loss
