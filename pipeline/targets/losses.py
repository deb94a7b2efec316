"""The two losses that a model can be trained with, and all that follows from each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, log_sigmoid, log_softmax
from chunkwise.pipeline.targets.label_arrays import NO_LABEL, totals_of

Priors = Array | float  # They are added to every row's logits. Softmax has none, which is written 0.


class Weighting(NamedTuple):
    """Each label has a factor for the weights of its rows, chosen so that the mean weight is 1."""

    factors: Array
    priors: Array | None = None


@dataclass(frozen=True)
class Loss(ABC):
    """Its `labels` are in the form that `Target.learned` gives them."""

    accuracy_name: ClassVar[str]  # for the share of rows that `is_right` counts
    rate_factor: ClassVar[float]  # for a linear model's default learning rate

    @abstractmethod
    def columns(self, labels: int) -> int:
        """Return how many columns of weights a linear model needs."""

    @abstractmethod
    def weighting(self, labels: Array, count: int, weights: Array | None, is_balanced: bool) -> Weighting: ...

    @abstractmethod
    def row_factors(self, factors: Array, labels: Array) -> Array:
        """Turn the factors of a Weighting into one for each row."""

    @abstractmethod
    def is_right(self, logits: Array, labels: Array) -> Array:
        """Tell for each row whether it has its likeliest label."""

    @abstractmethod
    def losses_and_chances(self, logits: Array, has_label: Array) -> tuple[Array, Array]:
        """Return each row's loss, and each label's probability. The logits include any priors."""

    @abstractmethod
    def of_chance(self, shares: Array) -> float:
        """Return the loss of a model that knows only these shares of the labels, none of which is 0."""

    @abstractmethod
    def summed(
        self, logits: Array, labels: Array, weights: Array, factors: Array, priors: Priors
    ) -> tuple[Array, Array]:
        """For each factor on the logits, sum the loss of the true labels, and that of labels by chance."""

    @abstractmethod
    def spread(self, logits: Array) -> float:
        """Return the size of the differences that a temperature scales."""


class Softmax(Loss):
    """The labels compete, and a row has one."""

    accuracy_name, rate_factor = "accuracy", 1

    def columns(self, labels: int) -> int:
        """Of two labels, the first one's logit is held at 0."""
        return 1 if labels == 2 else labels

    def weighting(self, labels: Array, count: int, weights: Array | None, is_balanced: bool) -> Weighting:
        totals = totals_of(labels, count, weights)
        if not is_balanced:
            return Weighting(np.full(count, len(labels) / totals.sum()))
        return Weighting(len(labels) / (np.count_nonzero(totals) * np.where(totals, totals, np.inf)))

    def row_factors(self, factors: Array, labels: Array) -> Array:
        return np.asarray(factors[labels])

    def is_right(self, logits: Array, labels: Array) -> Array:
        return np.asarray(logits.argmax(axis=1) == labels)

    def losses_and_chances(self, logits: Array, has_label: Array) -> tuple[Array, Array]:
        logs = log_softmax(logits)
        return -(logs * has_label).sum(axis=1), np.exp(logs)

    def of_chance(self, shares: Array) -> float:
        return float(-(shares * np.log(shares)).sum())

    def summed(
        self, logits: Array, labels: Array, weights: Array, factors: Array, priors: Priors
    ) -> tuple[Array, Array]:
        from chunkwise.pipeline.targets.loss_kernels import softmax_losses  # A light install has no Numba.

        return softmax_losses(logits, labels, weights, factors)

    def spread(self, logits: Array) -> float:
        return float(np.sqrt(logits.astype(np.float64).var(axis=1).mean()))


class Sigmoid(Loss):
    """Each label is a question of its own. Its prior is its log-odds, so a model need not first learn that
    labels are rare."""

    accuracy_name, rate_factor = "precision at 1", 0.5  # The priors do a part of the work.

    def columns(self, labels: int) -> int:
        return labels

    def weighting(self, labels: Array, count: int, weights: Array | None, is_balanced: bool) -> Weighting:
        rows = len(labels)
        whole = rows if weights is None else weights.sum(dtype=np.float64)
        shares = (totals_of(labels, count, weights) / whole * rows + 0.5) / (rows + 1)
        # The last factor is for the rows without a label.
        factors = np.append(shares.mean() / shares if is_balanced else np.ones(count), 1) * rows / whole
        return Weighting(factors, np.log(shares / (1 - shares)).astype(np.float32))

    def row_factors(self, factors: Array, labels: Array) -> Array:
        own, counts = factors[labels], (labels >= 0).sum(axis=1)
        return np.where(counts, (own * (labels >= 0)).sum(axis=1) / counts.clip(1), own[:, 0])

    def is_right(self, logits: Array, labels: Array) -> Array:
        """For a row without a label, it is right if even the likeliest label is unlikely."""
        is_among = (logits.argmax(axis=1)[:, None] == labels).any(axis=1)
        return np.asarray(np.where(labels[:, 0] == NO_LABEL, logits.max(axis=1) < 0, is_among))

    def losses_and_chances(self, logits: Array, has_label: Array) -> tuple[Array, Array]:
        logs = log_sigmoid(logits)
        return (logits * ~has_label - logs).sum(axis=1), np.exp(logs)

    def of_chance(self, shares: Array) -> float:
        return Softmax().of_chance(np.append(shares, 1 - shares[shares < 1]))

    def summed(
        self, logits: Array, labels: Array, weights: Array, factors: Array, priors: Priors
    ) -> tuple[Array, Array]:
        from chunkwise.pipeline.targets.loss_kernels import sigmoid_losses  # A light install has no Numba.

        return sigmoid_losses(logits, labels, weights, factors, np.asarray(priors))

    def spread(self, logits: Array) -> float:
        return float(np.sqrt(logits.var(axis=0).mean(dtype=np.float64)))


SOFTMAX, SIGMOID = Softmax(), Sigmoid()
