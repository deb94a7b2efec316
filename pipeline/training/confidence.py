"""The final model's temperature, and the confidence above which it meets `--target-precision`."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, log_softmax
from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.predict.classifier import Threshold
from chunkwise.pipeline.training.history import EpochScores
from chunkwise.pipeline.training.loop import Job
from chunkwise.pipeline.training.rounds import Setup, Start
from chunkwise.pipeline.training.stopping import Progress
from chunkwise.pipeline.training.validation import summarize, sums_of

log = logging.getLogger(__name__)

NEVER_SURE = math.nextafter(1, 2)
_STANDARD_ERRORS = 1  # A margin is needed, because the lowest threshold that passes is the luckiest one.


@dataclass(frozen=True)
class Confidence:
    temperature: float
    routing: Threshold | None

    @property
    def content_key(self) -> str:
        return repr(self)


class Answers(NamedTuple):
    """A model's logits for rows that it was not trained on."""

    logits: Array
    labels: Array
    weights: Array

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def scores(self) -> EpochScores:
        return summarize([sums_of(*self)])

    def confidence(self, target: float | None) -> Confidence:
        temperature = self.scores().temperature
        return Confidence(temperature, _threshold(self.sureness(temperature), target) if target else None)

    def accuracy_lost_beyond(self, labels: int) -> float:
        """Return the share of the first labels' rows that are wrong only because there are others."""
        own = self.labels < labels
        logits, is_lost = self.logits[own], self.logits[own].argmax(axis=1) >= labels
        is_lost &= logits[:, :labels].argmax(axis=1) == self.labels[own]
        return float(is_lost.sum() / max(len(is_lost), 1))

    def sureness(self, temperature: float) -> Array:
        """Return two stacked arrays: each row's highest probability, and whether that label is right."""
        logs = log_softmax(self.logits.astype(np.float64) / temperature)
        return np.stack([np.exp(logs.max(axis=1)), logs.argmax(axis=1) == self.labels])


def held_out_answers(job: Job, progress: Progress, executor: Executor) -> Answers:
    """Return the best epoch's answers for the validation rows."""
    tasks = [(job.setup, progress.best, block) for chunk in job.chunks for block in chunk.validation]
    return Answers.joined(run_each(executor, "score-validation", _answers, tasks))


def measure_confidence(job: Job, progress: Progress, target: float | None, executor: Executor) -> Confidence:
    temperature = final_temperature(job, progress, executor)
    return Confidence(temperature, _choose_threshold(target, job, progress, executor) if target else None)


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
    return np.concatenate([_answers(setup, start, block).sureness(temperature) for block in blocks], axis=1)


def _answers(setup: Setup, start: Start, address: BlockAddress) -> Answers:
    block = setup.load_block(address.location)
    return Answers(setup.learner.logits(start.open().state, block), block["labels"], block["weights"])
