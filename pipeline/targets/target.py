"""Whatever differs between one label a row, several labels and a path of labels is asked of a Target."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array, as_table, log_softmax
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.targets.label_arrays import NO_LABEL, Label, codes_of, names_of
from chunkwise.pipeline.targets.losses import SOFTMAX, Loss, Priors
from chunkwise.pipeline.targets.predictions import MOST_LOSS, HeldOutLogits, Predictions, Scores
from chunkwise.pipeline.targets.routing import Threshold, routing_threshold

Columns = dict[str, list[Any]]  # of an output


class Confidence(NamedTuple):
    """What turns a model's logits into answers that can be trusted."""

    target: "Target"
    temperature: float = 1.0
    routing: Threshold | None = None

    def predictions(self, logits: Array) -> Predictions:
        return self.target.predictions(logits.astype(np.float64) / self.temperature)

    def doubts(self, logits: Array) -> Array:
        return self.target.doubts(self.predictions(logits))


class Target(Struct, frozen=True, tag_field="type", dict=True):
    """The methods are written for one label a row, and the other targets override them.

    The rows find their target, and `calibrate` adds what held-out rows tell. A model stores the result, so a
    change to a target's fields needs a new version of the model folder. Labels of many rows come as one
    array, which `label_arrays.py` describes.
    """

    gives: ClassVar[str] = "one label"
    answer_column: ClassVar[str] = "label"  # the one that holds the whole answer
    probability_is_of_answer: ClassVar[bool] = True  # If not, it is that of the likeliest label alone.
    loss: ClassVar[Loss] = SOFTMAX
    metrics: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "macro_f1",
        "log_loss",
        "auc",
        "average_precision",
        "cost",
    )
    default_metric: ClassVar[str] = "accuracy"
    most_loss: ClassVar[float] = float(MOST_LOSS)  # that one row can have

    # Reading and training

    def parse(self, labels: Sequence[Label], numbers: Mapping[Any, int]) -> Array:
        """Turn the names of each row's labels into their numbers."""
        return np.fromiter(map(numbers.__getitem__, labels), np.int32, len(labels))

    def shaped(self, table: Array) -> Array:
        """Give a table of label numbers the shape of this target's arrays."""
        return table[:, 0].astype(np.int32)

    def learned(self, labels: Array) -> Array:
        """Return the labels as the loss takes them."""
        return labels

    def implied(self, labels: Array) -> Array:
        """Add the labels that follow from these."""
        return labels

    def with_miss_costs(self, costs: Sequence[float]) -> Self:
        raise InputError(
            f"--miss-cost is for rows with one label, and these have {self.gives}. Leave it out."
        )

    @property
    def miss_costs(self) -> tuple[float, ...]:
        """Return what it costs to miss each label, or nothing if all cost the same."""
        return ()

    # Calibrating

    def calibrate(
        self, held_out: Callable[[], HeldOutLogits], temperature: float, precision: float | None
    ) -> Confidence:
        """`temperature` is the best for the loss. Getting the held-out logits may cost a pass over them."""
        if not precision:
            return Confidence(self, temperature)
        held = held_out()
        found = Confidence(self, temperature).predictions(held.logits)
        is_right = codes_of(self.learned(found.answers)) == codes_of(held.labels)
        return Confidence(
            self, temperature, routing_threshold(found.confidence, is_right, precision, held.times)
        )

    @property
    def offsets(self) -> Priors:
        """Return what calibration adds to each label's logit, after the temperature."""
        return 0.0

    def shifted(self, by: Priors) -> Self:
        """Add this to the offsets, if the target has any."""
        return self

    def lost_beyond(self, logits: Array, learned: Array, labels: int) -> float:
        """Return the share of the first labels' rows that are wrong only because there are other labels."""
        is_own = learned < labels
        is_lost = is_own & (logits.argmax(axis=1) >= labels) & (logits[:, :labels].argmax(axis=1) == learned)
        return float(is_lost.sum() / max(is_own.sum(), 1))

    def check(self, labels: int) -> None:
        """Raise ValueError if what was stored does not fit a model of so many labels."""

    # Answering

    def predictions(self, logits: Array) -> Predictions:
        """The logits have been divided by the temperature."""
        logs = log_softmax(logits)
        return Predictions(logs, logs.argmax(axis=1), np.exp(logs.max(axis=1)), logs)

    def rivals(self, labels: int) -> int:
        """Return how many of a model's labels have a place in the ranking."""
        return labels

    def label_lists(self, predictions: Predictions, names: Sequence[str]) -> list[list[str]]:
        return names_of(predictions.answers, names)

    def more_columns(
        self, predictions: Predictions, names: Sequence[str], threshold: float | None
    ) -> Columns:
        """Return the columns of an output beside `label` and `probability`. Each cell is a list."""
        return {}

    def serves_callers_of(self, other: "Target") -> bool:
        return type(self) is type(other)

    def doubts(self, predictions: Predictions) -> Array:
        """Return how much a label for each row would teach: more, the closer the best two are."""
        second, first = np.exp(np.partition(predictions.ranking, -2, axis=1)[:, -2:]).T
        return np.asarray(1 - first + second)

    def leads(self, ranking: Array) -> Array:
        """Return how far the best label stands out. A probability would say less, as it stops at 1."""
        logs = ranking[:, np.isfinite(ranking).all(axis=0)]
        return np.asarray(logs.max(axis=1) - logs.mean(axis=1) + np.logaddexp.reduce(logs, axis=1))

    def evidence(self, ranking: Array, of_no_input: Array) -> Array:
        """Return how strongly each input points to each label."""
        return ranking

    def corrections(self, predictions: Predictions, labels: Array) -> tuple[Array, Array, Array]:
        """Return the labels that the model would give in place of these, their probability, and that of
        these."""
        given = np.exp(predictions.logs[np.arange(len(labels)), self.learned(labels)])
        return predictions.answers, predictions.confidence, given

    # Scoring and judging

    def score(self, logs: Array, given: Array, true: Array, weights: Array) -> Scores:
        """The model answers among the columns of `logs`. A true label that has no column is NO_LABEL."""
        logs, rows = log_softmax(logs), np.arange(len(logs))
        loss = np.where(true >= 0, np.minimum(-logs[rows, true], MOST_LOSS), MOST_LOSS)
        # If its own answer is not among the columns, the likeliest of them takes its place.
        answers = np.where(given | ~given.any(axis=1, keepdims=True), logs, -np.inf).argmax(axis=1)
        return Scores(true, answers, loss, np.exp(logs[:, -1]), np.exp(logs[rows, answers]), weights)

    def score_baseline(self, true: Array, weights: Array, shares: Array) -> Scores:
        """The baseline has the labels' shares as its probabilities, and so always gives the same answer."""
        label = (shares * (self.miss_costs or 1)).argmax()
        answers, probability = np.full(len(true), label), np.full(len(true), shares[label])
        losses = -np.log(shares.clip(np.exp(-MOST_LOSS)))
        return Scores(true, answers, losses[true], np.zeros(len(true)), probability, weights)

    def can_judge(self, labels: Array, shared: Sequence[int]) -> Array:
        """Tell for each row whether it is a fair test of models that have only these labels in common."""
        table = as_table(labels)
        return np.asarray(np.isin(table[:, 0], shared) & (table[:, 1:] == NO_LABEL).all(axis=1))

    def reweighted(self, predictions: Predictions, then: Array, now: Array) -> Array:
        """Return the `logs` for a world in which the learned labels have the shares `now`, and not `then`."""
        return log_softmax(predictions.ranking + np.log(now.clip(1e-30)) - np.log(then.clip(1e-30)))

    def pooled(self, logs: Array, answers: Array, numbers: Array) -> Predictions:
        """Merge the labels that have the same number, and drop those that have NO_LABEL."""
        return self.predictions(pool(np.logaddexp, logs, numbers))


class OneLabel(Target, frozen=True, tag="one", omit_defaults=True):
    """With costs, the answer is the one with the lowest expected cost. The probabilities do not change."""

    # There may be more than a model has labels, since some occur only among the test rows.
    costs: tuple[float, ...] = ()

    def with_miss_costs(self, costs: Sequence[float]) -> Self:
        return structs.replace(self, costs=tuple(costs))

    @property
    def miss_costs(self) -> tuple[float, ...]:
        return self.costs

    def check(self, labels: int) -> None:
        if self.costs and not (len(self.costs) >= labels and all(0 < each < np.inf for each in self.costs)):
            raise ValueError("it needs a positive cost for each label")

    def predictions(self, logits: Array) -> Predictions:
        if not self.costs:
            return super().predictions(logits)
        return _ranked(logits, self._priced(logits))

    def pooled(self, logs: Array, answers: Array, numbers: Array) -> Predictions:
        return _ranked(pool(np.logaddexp, logs, numbers), pool(np.logaddexp, self._priced(logs), numbers))

    def _priced(self, logits: Array) -> Array:
        return logits + np.log(self.costs[: logits.shape[1]]) if self.costs else logits


def _ranked(logits: Array, priced: Array) -> Predictions:
    logs, answers = log_softmax(logits), priced.argmax(axis=1)
    return Predictions(logs, answers, np.exp(logs[np.arange(len(logs)), answers]), log_softmax(priced))


def pool(combine: np.ufunc, columns: Array, numbers: Array) -> Array:
    return np.column_stack(
        [combine.reduce(columns[:, numbers == each], axis=1) for each in range(numbers.max() + 1)]
    )
