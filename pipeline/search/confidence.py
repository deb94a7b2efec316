"""The final model's calibration and thresholds, from its answers for held-out rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.core.arrays import Array, offsets_of, sigmoid
from chunkwise.pipeline.models.averaging.graph import submit_scorings
from chunkwise.pipeline.models.averaging.history import EpochScores
from chunkwise.pipeline.models.averaging.loop import Job
from chunkwise.pipeline.models.averaging.stopping import Progress
from chunkwise.pipeline.models.averaging.validation import summarize, sums_of
from chunkwise.pipeline.models.protocol import Block
from chunkwise.pipeline.predict.predictions import LabelRules, Predictions
from chunkwise.pipeline.targets.label_arrays import has_any, indicator, joined
from chunkwise.pipeline.targets.routing import Threshold, routing_threshold
from chunkwise.pipeline.targets.thresholds import best_threshold, calibrated

_MOST_LOGITS = 50_000_000  # With several labels, no more validation rows are brought to the client.


@dataclass(frozen=True)
class Confidence:
    temperature: float
    routing: Threshold | None
    rules: LabelRules | None = None  # if a row may have several labels

    @property
    def content_key(self) -> str:
        return repr(self)

    def predictions(self, logits: Array) -> Predictions:
        return Predictions.of(logits, self.temperature, self.rules)


class HeldOutLogits(NamedTuple):
    """A model's logits for rows that it was not trained on."""

    logits: Array
    labels: Array
    weights: Array
    keys: Array
    priors: Array | None = None  # With several labels a row, these are added to each row's logits.
    times: Array | None = None

    @classmethod
    def joined(cls, parts: Sequence["HeldOutLogits"]) -> "HeldOutLogits":
        """The folds of one search have the same priors, since those count the validation rows too."""
        logits, labels, weights, keys, priors, times = zip(*parts, strict=True)
        own = np.concatenate(logits), joined(labels), np.concatenate(weights), np.concatenate(keys)
        return cls(*own, priors[0], None if times[0] is None else np.concatenate(times))

    def scores(self) -> EpochScores:
        return summarize([sums_of(self.logits, self.labels, self.weights, self.priors)])

    def confidence(self, target: float | None) -> Confidence:
        confidence = Confidence(self.scores().temperature, None)
        if self.priors is not None:
            confidence = self._with_rules(self.priors, confidence.temperature)
        routing = routing_threshold(self.sureness(confidence), target) if target else None
        return replace(confidence, routing=routing)

    def accuracy_lost_beyond(self, labels: int) -> float:
        """Return the share of the first labels' rows that are wrong only because there are others."""
        if self.priors is not None:
            lacks = ~has_any(self.labels, range(labels, self.logits.shape[1]))
            given = self.confidence(None).predictions(self.logits[lacks]).given[:, labels:]
            return float(given.any(axis=1).sum() / max(len(given), 1))
        own = self.labels < labels
        logits, is_lost = self.logits[own], self.logits[own].argmax(axis=1) >= labels
        is_lost &= logits[:, :labels].argmax(axis=1) == self.labels[own]
        return float(is_lost.sum() / max(len(is_lost), 1))

    def sureness(self, confidence: Confidence) -> Array:
        """Stack the probability of each row's answer, whether that is right, and any times."""
        predictions = confidence.predictions(self.logits)
        if predictions.chosen is None:
            is_right = predictions.likeliest == self.labels
        else:
            is_right = (predictions.chosen == indicator(self.labels, self.logits.shape[1])).all(axis=1)
        return np.stack([predictions.confidence, is_right, *([] if self.times is None else [self.times])])

    def _with_rules(self, priors: Array, temperature: float) -> Confidence:
        logits, has_label = (
            np.asfortranarray(self.logits),
            np.asfortranarray(indicator(self.labels, len(priors))),
        )
        temperature, biases = calibrated(logits, has_label, self.weights, priors, temperature)
        thresholds = [
            best_threshold(sigmoid(own.astype(np.float64) / temperature + bias), has, self.weights)
            for own, has, bias in zip(logits.T, has_label.T, biases, strict=True)
        ]
        at_least_one = bool(has_label.any(axis=1).all())
        return Confidence(temperature, None, LabelRules(biases.tolist(), thresholds, at_least_one))


def held_out_answers(
    job: Job, progress: Progress, executor: Executor, most_rows: float = math.inf
) -> HeldOutLogits:
    """Return the best epoch's answers for the validation rows, or for enough blocks of them."""
    blocks = [block for chunk in job.chunks for block in chunk.validation]
    starts = offsets_of([block.rows for block in blocks])
    enough = [block for block, start in zip(blocks, starts, strict=False) if start < most_rows]
    assert progress.best
    handles = submit_scorings(executor, "score-validation", _answers, job.setup, progress.best, enough)
    return HeldOutLogits.joined(executor.gather(handles))


def measure_confidence(
    job: Job, progress: Progress, target: float | None, executor: Executor, labels: int
) -> Confidence:
    assert progress.best_validation
    if progress.best_validation.multi_label:
        best = held_out_answers(job, progress, executor, _MOST_LOGITS / labels).confidence(target)
        task = (*_before_and_after(lambda logits, _: logits, job, progress, executor), best)
        return run_each(executor, "calibrate", _carried_over, [task])[0]
    temperature = final_temperature(job, progress, executor)
    return Confidence(temperature, _choose_threshold(target, job, progress, executor) if target else None)


def _before_and_after(
    function: Callable[[Array, Block], object], job: Job, progress: Progress, executor: Executor
) -> list[Handle]:
    """Score one block of training rows with the best epoch's weights, and with the final ones."""
    assert progress.best
    block = next(block for chunk in job.chunks for block in chunk.train)
    return [
        submit_scorings(executor, "calibrate", function, job.setup, start, [block])[0]
        for start in (progress.best, progress.start)
    ]


def _carried_over(before: Array, after: Array, confidence: Confidence) -> Confidence:
    """Do for several labels what `final_temperature` does for one, and keep each label's mean logit."""
    assert confidence.rules
    then, now = (float(np.sqrt(each.var(axis=0).mean(dtype=np.float64))) for each in (before, after))
    temperature = confidence.temperature * (now / then if then and now else 1)
    shifts = before.mean(0, np.float64) / confidence.temperature - after.mean(0, np.float64) / temperature
    biases = confidence.rules.biases + shifts
    return Confidence(
        temperature, confidence.routing, structs.replace(confidence.rules, biases=biases.tolist())
    )


def final_temperature(job: Job, progress: Progress, executor: Executor) -> float:
    """Scale the best epoch's temperature by how much the finishing epochs spread the logits. Those trained
    on the validation rows, so measure it on training rows, where logits spread as they do on new rows."""
    assert progress.best_validation
    before, after = executor.gather(_before_and_after(_spread, job, progress, executor))
    return float(progress.best_validation.temperature * (after / before if before and after else 1))


def _choose_threshold(target: float, job: Job, progress: Progress, executor: Executor) -> Threshold:
    """Choose it with the best epoch's weights, because the final ones have seen the validation rows."""
    assert progress.best and progress.best_validation
    function = partial(_confidences, progress.best_validation.temperature)
    blocks = [block for chunk in job.chunks for block in chunk.validation]
    handles = submit_scorings(executor, "choose-threshold", function, job.setup, progress.best, blocks)
    return routing_threshold(np.concatenate(executor.gather(handles), axis=1), target)


def _spread(logits: Array, block: Block) -> float:
    return float(np.sqrt(logits.astype(np.float64).var(axis=1).mean()))


def _confidences(temperature: float, logits: Array, block: Block) -> Array:
    return _answers(logits, block).sureness(Confidence(temperature, None))


def _answers(logits: Array, block: Block) -> HeldOutLogits:
    own = block["labels"], block["weights"], block["keys"]
    return HeldOutLogits(logits, *own, block.get("priors"), block.get("times"))
