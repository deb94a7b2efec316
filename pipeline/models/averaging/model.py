"""Averaged SGD, the usual way to implement `Model.fit`. A subclass gives a learner, and exports its state."""

import functools
import logging
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.features.featurizer import F
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.graph import opened, submit_scoring
from chunkwise.pipeline.models.averaging.loop import Job, NoCheckpoints, Progress, run_rounds
from chunkwise.pipeline.models.averaging.outer_step import Averaging
from chunkwise.pipeline.models.averaging.positions import Beginning, Start, beginning, default_shards
from chunkwise.pipeline.models.averaging.protocol import Learner, MayGetStuck, Schedule, State, Symptoms
from chunkwise.pipeline.models.averaging.rounds import Setup
from chunkwise.pipeline.models.averaging.sampler import Sampler
from chunkwise.pipeline.models.averaging.stuck import Diagnosis, Measured, StuckError, explain
from chunkwise.pipeline.models.base import Fit, Head, Model
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.held_out import HeldOut, logits_of_block
from chunkwise.pipeline.models.history import RoundRecord, epoch_scores
from chunkwise.pipeline.targets.losses import SIGMOID, SOFTMAX
from chunkwise.pipeline.targets.predictions import HeldOutLogits
from chunkwise.pipeline.targets.target import Confidence

log = logging.getLogger(__name__)

_MOST_LOGITS = 50_000_000  # No more validation rows are brought to the client.


@dataclass(frozen=True, kw_only=True)
class AveragedModel(Model[F]):
    epochs: int = 10
    patience: int = 2
    batch_size: int | str = 1
    learning_rate: float | None = None  # With None, the learner uses a rate of its own.
    learning_rate_decay: float = 0.0
    average_every: int | None = None  # With None, the sampler chooses.
    outer_momentum: float = 0.0

    losses = (SOFTMAX, SIGMOID)

    @abstractmethod
    def learner(self, rows: TrainingRows[F]) -> Learner: ...

    @abstractmethod
    def export(self, rows: TrainingRows[F], learner: Any, state: State) -> tuple[Struct, Arrays]:
        """Return the configuration and the arrays for the predictor."""

    def heads(self, rows: TrainingRows[F], learner: Any, state: State) -> list[Head]:
        return []

    def schedule(self, features: F) -> Schedule:
        return Schedule()

    def job(self, rows: TrainingRows[F]) -> Job:
        return self.job_for(self.learner(rows), self.schedule(rows.features), rows)

    def job_for(self, learner: Learner, schedule: Schedule, rows: TrainingRows[Any]) -> Job:
        settings, is_sorted = rows.settings, rows.features.is_sorted
        step_rows = schedule.step_rows(len(rows.chunks))
        sampler = Sampler(self.seed, self.minibatch_rows, self.average_every, is_sorted, step_rows)
        resets = settings.optimizer_state == "reset"
        averaging = Averaging(settings.averaging, self.outer_momentum, resets, schedule.swinging_uses)
        if not (settings.train_on_validation and rows.validation):
            schedule = schedule._replace(finishing_epochs=0)
        setup = Setup(learner, rows.load_block, sampler, averaging)
        return Job(
            setup, rows.chunks, self.epochs, self.patience, self.learning_rate_decay, schedule, rows.loss
        )

    def fit(self, rows: TrainingRows[F], executor: Executor, checkpoints: str) -> Fit:
        job = self.job(rows)
        done = run_job(job, executor, StoredCheckpoints(*checkpoints.rsplit("/", 1)))
        learner, state = job.setup.learner, done.state()
        if done.progress.is_stuck:
            raise StuckError(_diagnosis(done, rows))
        exported, heads = self.export(rows, learner, state), self.heads(rows, learner, state)
        return Fit(*exported, done.held_out(rows.labels), done.progress.records, heads, done.carry_over)

    def try_out(self, rows: TrainingRows[F], executor: Executor, checkpoints: str, is_small: bool) -> HeldOut:
        job = self.job(replace(rows, settings=replace(rows.settings, train_on_validation=False)))
        if is_small:  # A fold's loss is too noisy to stop by.
            job = replace(job, patience=job.epochs)
        held_out = run_job(job, executor).held_out()
        assert held_out
        return held_out

    def with_best_epoch(self, epoch: int) -> Self:
        return replace(self, epochs=epoch)

    @property
    def passes(self) -> int:
        return self.epochs

    @property
    def minibatch_rows(self) -> int | None:
        """None stands for all rows."""
        return self.batch_size if isinstance(self.batch_size, int) else None


class Finished(NamedTuple):
    """A job that has run to its end."""

    job: Job
    progress: Progress
    executor: Executor

    def state(self) -> State:
        state, roles = self.progress.start.open().state, self.job.setup.learner.roles
        if not all(np.isfinite(state[name]).all() for name, role in roles.items() if not role.is_statistic):
            raise InputError("Training diverged in its last round. Lower --learning-rate.")
        return state

    def held_out(self, labels: int = 0) -> HeldOut | None:
        """The finishing epochs have seen the validation rows, so these are the best epoch's logits. With the
        number of `labels`, they are only those of enough rows."""
        best, scores = self.progress.best, self.progress.best_validation
        if not (best and scores):
            return None
        blocks = [block for chunk in self.job.chunks for block in chunk.validation]
        starts = offsets_of([block.rows * labels for block in blocks])
        enough = [block for block, start in zip(blocks, starts, strict=False) if start < _MOST_LOGITS]
        return HeldOut(
            scores, functools.cache(lambda: HeldOutLogits.join(self._scored(logits_of_block, best, enough)))
        )

    def carry_over(self, confidence: Confidence) -> Confidence:
        """Follow the finishing epochs, which spread and shift the logits. That is measured on training rows,
        where logits move as they do on new rows."""
        assert self.progress.best
        loss, block = self.job.loss, next(block for chunk in self.job.chunks for block in chunk.train)

        def measured(logits: Array, _: object) -> tuple[float, Array]:
            return loss.spread(logits), logits.mean(0, np.float64)

        [(spread_then, means_then)] = self._scored(measured, self.progress.best, [block])
        [(spread_now, means_now)] = self._scored(measured, self.progress.start, [block])
        temperature = confidence.temperature * (spread_now / spread_then if spread_then and spread_now else 1)
        target = confidence.target.shifted(means_then / confidence.temperature - means_now / temperature)
        return Confidence(target, temperature, confidence.routing)

    def _scored(self, function: Callable[..., Any], start: Start, blocks: list[BlockAddress]) -> list[Any]:
        executor, setup = self.executor, self.job.setup
        shards = opened(executor, start)
        handles = [submit_scoring(executor, "calibrate", function, setup, shards, block) for block in blocks]
        return executor.gather(handles)


def run_job(job: Job, executor: Executor, checkpoints: StoredCheckpoints | None = None) -> Finished:
    """With checkpoints, resume from the last one and show the progress. Without, the job is a quiet one."""
    learner = job.setup.learner
    progress = checkpoints.resume(executor, learner) if checkpoints else Progress(Beginning(learner))
    if progress and progress.records:
        last = progress.records[-1]
        log.info("Resuming from the checkpoint after epoch %d, round %d.", last.epoch, last.round)
    progress = progress or Progress(beginning(learner, default_shards(learner, len(job.chunks))))
    rounds = run_rounds(job, progress, executor, checkpoints or NoCheckpoints())
    if checkpoints:
        follow(rounds, job, progress)
    else:
        deque(rounds, maxlen=0)
    return Finished(job, progress, executor)


def _diagnosis(done: Finished, rows: TrainingRows[Any]) -> Diagnosis:
    """Find out why a run is stuck."""
    setup, records, blocks = done.job.setup, done.progress.records, done.job.chunks[0].train
    [symptoms] = run_each(done.executor, "diagnose", _symptoms, [(setup, done.progress.start, blocks[0])])
    measured = Measured(
        symptoms.gradient,
        symptoms.memorised,
        setup.sampler.minibatches(blocks),
        rows.vector_coverage,
        rows.features.truncated_share,
    )
    return Diagnosis(explain(epoch_scores(records)[-1], records[-1].epoch, measured), measured)


def _symptoms(setup: Setup, start: Start, block: BlockAddress) -> Symptoms:
    assert isinstance(setup.learner, MayGetStuck)
    return setup.learner.symptoms(start.open().state, setup.load_block(block.location))


def follow(records: Iterable[RoundRecord], job: Job, progress: Progress) -> None:
    """Show a live bar on a terminal, and log one line an epoch.

    The time left assumes that every epoch is needed, so it drops when training stops early.
    """
    began, rows, most_epochs = time.perf_counter(), 0, job.epochs + job.schedule.finishing_epochs
    with progress_bar("Training", most_epochs) as update:
        for record in records:
            rows += record.rows
            speed = f"{rows / (time.perf_counter() - began):,.0f} rows/s"
            epoch, share = record.epoch, record.round / record.rounds
            skipped = job.epochs + 1 - (progress.finishing_from or 0) if record.finishing else 0
            place = f"epoch {epoch} round {record.round}/{record.rounds}"
            update(skipped + epoch - 1 + share, f"{place} loss {record.loss:.3f} {speed}")
            if share == 1:
                log.info("Epoch %d: %s, %s.", epoch, _summary(progress.records, epoch), speed)


def _summary(records: list[RoundRecord], epoch: int) -> str:
    rounds = [record for record in records if record.epoch == epoch]
    loss = sum(each.loss * each.rows for each in rounds) / sum(each.rows for each in rounds)
    if validation := rounds[-1].validation:
        scores = f"loss {validation.loss:.4f} and {validation.accuracy_name} {validation.accuracy:.2%}"
        return f"loss {loss:.4f}, validation {scores}"
    note = ", from the best epoch on, with the validation rows too" if rounds[-1].finishing else ""
    return f"loss {loss:.4f}{note}"
