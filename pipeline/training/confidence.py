"""The final model's calibration, and the confidence above which it meets `--target-precision`."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from chunkwise.pipeline.arrays import Array, offsets_of, sigmoid
from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.predict.beliefs import Beliefs, LabelRules
from chunkwise.pipeline.predict.classifier import Threshold
from chunkwise.pipeline.targets import has_any, indicator, joined
from chunkwise.pipeline.training.history import EpochScores
from chunkwise.pipeline.training.loop import Job
from chunkwise.pipeline.training.rounds import Setup, Start
from chunkwise.pipeline.training.stopping import Progress
from chunkwise.pipeline.training.thresholds import best_threshold, calibrated
from chunkwise.pipeline.training.validation import summarize, sums_of

log = logging.getLogger(__name__)

NEVER_SURE = math.nextafter(1, 2)
_MOST_LOGITS = 50_000_000  # With several labels, no more validation rows are brought to the client.
_STANDARD_ERRORS = 1  # A margin is needed, because the lowest threshold that passes is the luckiest one.


@dataclass(frozen=True)
class Confidence:
    temperature: float
    routing: Threshold | None
    rules: LabelRules | None = None  # if a row may have several labels

    @property
    def content_key(self) -> str:
        return repr(self)

    def beliefs(self, logits: Array) -> Beliefs:
        return Beliefs.of(logits, self.temperature, self.rules)


class Answers(NamedTuple):
    """A model's logits for rows that it was not trained on."""

    logits: Array
    labels: Array
    weights: Array
    keys: Array
    priors: Array | None = None  # With several labels a row, these are added to each row's logits.

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        """The folds of one search have the same priors, since those count the validation rows too."""
        logits, labels, weights, keys, priors = zip(*parts, strict=True)
        return cls(
            np.concatenate(logits), joined(labels), np.concatenate(weights), np.concatenate(keys), priors[0]
        )

    def scores(self) -> EpochScores:
        return summarize([sums_of(self.logits, self.labels, self.weights, self.priors)])

    def confidence(self, target: float | None) -> Confidence:
        confidence = Confidence(self.scores().temperature, None)
        if self.priors is not None:
            confidence = self._with_rules(self.priors, confidence.temperature)
        return replace(confidence, routing=_threshold(self.sureness(confidence), target) if target else None)

    def accuracy_lost_beyond(self, labels: int) -> float:
        """Return the share of the first labels' rows that are wrong only because there are others."""
        if self.priors is not None:
            lacks = ~has_any(self.labels, range(labels, self.logits.shape[1]))
            given = self.confidence(None).beliefs(self.logits[lacks]).given[:, labels:]
            return float(given.any(axis=1).sum() / max(len(given), 1))
        own = self.labels < labels
        logits, is_lost = self.logits[own], self.logits[own].argmax(axis=1) >= labels
        is_lost &= logits[:, :labels].argmax(axis=1) == self.labels[own]
        return float(is_lost.sum() / max(len(is_lost), 1))

    def sureness(self, confidence: Confidence) -> Array:
        """Return two stacked arrays: the probability of each row's answer, and whether that is right."""
        beliefs = confidence.beliefs(self.logits)
        if beliefs.chosen is None:
            return np.stack([beliefs.confidence, beliefs.likeliest == self.labels])
        is_right = (beliefs.chosen == indicator(self.labels, self.logits.shape[1])).all(axis=1)
        return np.stack([beliefs.confidence, is_right])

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
) -> Answers:
    """Return the best epoch's answers for the validation rows, or for enough blocks of them."""
    blocks = [block for chunk in job.chunks for block in chunk.validation]
    starts = offsets_of([block.rows for block in blocks])
    tasks = [
        (job.setup, progress.best, block)
        for block, start in zip(blocks, starts, strict=False)
        if start < most_rows
    ]
    return Answers.joined(run_each(executor, "score-validation", _answers, tasks))


def measure_confidence(
    job: Job, progress: Progress, target: float | None, executor: Executor, labels: int
) -> Confidence:
    assert progress.best_validation
    if progress.best_validation.multi_label:
        best = held_out_answers(job, progress, executor, _MOST_LOGITS / labels).confidence(target)
        block = next(block for chunk in job.chunks for block in chunk.train)
        task = (job.setup, progress.best, progress.start, block, best)
        return run_each(executor, "calibrate", _carried_over, [task])[0]
    temperature = final_temperature(job, progress, executor)
    return Confidence(temperature, _choose_threshold(target, job, progress, executor) if target else None)


def _carried_over(
    setup: Setup, best: Start, final: Start, address: BlockAddress, confidence: Confidence
) -> Confidence:
    """Do for several labels what `final_temperature` does for one, and keep each label's mean logit."""
    assert confidence.rules
    block = setup.load_block(address.location)
    before, after = (setup.learner.logits(each.open().state, block) for each in (best, final))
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
    assert progress.best and progress.best_validation
    block = next(block for chunk in job.chunks for block in chunk.train)
    tasks = [(job.setup, start, block) for start in (progress.best, progress.start)]
    before, after = run_each(executor, "calibrate", _spread, tasks)
    return float(progress.best_validation.temperature) * (after / before if before and after else 1)


def _choose_threshold(target: float, job: Job, progress: Progress, executor: Executor) -> Threshold:
    """Choose it with the best epoch's weights, because the final ones have seen the validation rows."""
    assert progress.best and progress.best_validation
    temperature = progress.best_validation.temperature
    tasks = [
        (job.setup, progress.best, chunk.validation, temperature) for chunk in job.chunks if chunk.validation
    ]
    return _threshold(
        np.concatenate(run_each(executor, "choose-threshold", _confidences, tasks), axis=1), target
    )


def _threshold(sureness: Array, target: float) -> Threshold:
    confidence, is_right = sureness
    threshold = lowest_threshold(confidence, is_right, target)
    if threshold == NEVER_SURE:
        log.warning(
            "No confidence reaches --target-precision %g on the %s validation rows, so every answer will be "
            "unsure. Lower it, or add rows.",
            target,
            f"{len(confidence):,}",
        )
    return Threshold(target, threshold)


def lowest_threshold(confidence: Array, is_right: Array, target: float) -> float:
    """Return the lowest threshold at which Wilson's lower bound of the precision meets the target."""
    order = np.argsort(-confidence, kind="stable")
    confidence, rows = confidence[order], np.arange(1, len(order) + 1)
    precision, z = np.cumsum(is_right[order]) / rows, _STANDARD_ERRORS
    margin = z * np.sqrt(precision * (1 - precision) / rows + (z / rows) ** 2 / 4)
    lower = (precision + z**2 / (2 * rows) - margin) / (1 + z**2 / rows)
    ends_a_tie = np.append(np.diff(confidence) < 0, True)
    passing = np.flatnonzero((lower >= target) & ends_a_tie)
    return float(confidence[passing[-1]]) if len(passing) else NEVER_SURE


def _spread(setup: Setup, start: Start, block: BlockAddress) -> float:
    logits = setup.learner.logits(start.open().state, setup.load_block(block.location))
    return float(np.sqrt(logits.astype(np.float64).var(axis=1).mean()))


def _confidences(setup: Setup, start: Start, blocks: Sequence[BlockAddress], temperature: float) -> Array:
    return np.concatenate(
        [_answers(setup, start, block).sureness(Confidence(temperature, None)) for block in blocks], axis=1
    )


def _answers(setup: Setup, start: Start, address: BlockAddress) -> Answers:
    block = setup.load_block(address.location)
    logits = setup.learner.logits(start.open().state, block)
    return Answers(logits, block["labels"], block["weights"], block["keys"], block.get("priors"))
