"""The summed losses of many rows at many temperatures. `factors` are the temperatures' inverses."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import compiled


@compiled
def softmax_losses(logits: Array, labels: Array, weights: Array, factors: Array) -> tuple[Array, Array]:
    true_loss, other_loss, totals = np.zeros(len(factors)), np.zeros(len(factors)), np.empty(len(factors))
    for row in range(len(logits)):
        largest, gaps = logits[row].max(), 0.0
        totals[:] = 0
        for logit in logits[row]:
            gaps += largest - logit
            # Every second temperature is half the last, so its exponential is that one's square.
            odd, even = np.exp((logit - largest) * factors[-1]), np.exp((logit - largest) * factors[-2])
            for at in range(len(factors) - 1, -1, -1):
                totals[at] += odd
                odd, even = even, odd * odd if odd > 1e-30 else 0.0
        true_gap = largest - logits[row, labels[row]]
        other_gap = (gaps - true_gap) / (logits.shape[1] - 1)
        for at in range(len(factors)):
            log_total = np.log(totals[at])
            true_loss[at] += weights[row] * (log_total + true_gap * factors[at])
            other_loss[at] += weights[row] * (log_total + other_gap * factors[at])
    return true_loss, other_loss


@compiled
def sigmoid_losses(
    logits: Array, labels: Array, weights: Array, factors: Array, priors: Array
) -> tuple[Array, Array]:
    """The temperature leaves the priors alone. The other loss is that of labels drawn by their priors."""
    true_loss, other_loss, odds = (
        np.zeros(len(factors)),
        np.zeros(len(factors)),
        np.exp(priors.astype(np.float64)),
    )
    shares, totals, products = odds / (1 + odds), np.empty(len(factors)), np.empty(len(factors))
    for row in range(len(logits)):
        totals[:], products[:] = 0, 1
        drawn_logit = drawn_prior = true_logit = true_prior = 0.0
        for label in range(len(priors)):
            logit = logits[row, label]
            drawn_logit, drawn_prior = (
                drawn_logit + shares[label] * logit,
                drawn_prior + shares[label] * priors[label],
            )
            odd, even = np.exp(logit * factors[-1]), np.exp(logit * factors[-2])
            for at in range(len(factors) - 1, -1, -1):
                if odd < 1e50:
                    products[at] *= 1 + odds[label] * odd
                else:
                    totals[at] += logit * factors[at] + priors[label]
                if products[at] > 1e200:  # One logarithm serves many labels.
                    totals[at], products[at] = totals[at] + np.log(products[at]), 1
                odd, even = even, odd * odd if odd > 1e-30 else 0.0
        for label in labels[row]:
            if label >= 0:
                true_logit, true_prior = true_logit + logits[row, label], true_prior + priors[label]
        for at in range(len(factors)):
            total = totals[at] + np.log(products[at])
            true_loss[at] += weights[row] * (total - true_logit * factors[at] - true_prior)
            other_loss[at] += weights[row] * (total - drawn_logit * factors[at] - drawn_prior)
    return true_loss, other_loss
