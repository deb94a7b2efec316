"""The training loop. It runs epochs until the validation loss stops falling, then the finishing epochs."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.models.base import Model
from chunkwise.pipeline.models.protocol import Block, Learner, MayGetStuck, Pace
from chunkwise.pipeline.training.averaging import Averaging
from chunkwise.pipeline.training.history import EpochScores, RoundRecord
from chunkwise.pipeline.training.rounds import Position, Round, Setup, submit_round
from chunkwise.pipeline.training.schedule import Schedule
from chunkwise.pipeline.training.settings import TrainingSettings
from chunkwise.pipeline.training.stopping import Progress
from chunkwise.pipeline.training.stuck import is_starting_slowly, is_stuck
from chunkwise.pipeline.training.validation import submit_validation, summarize

CHECKPOINT_ROUNDS = 16  # A fault costs at most this many rounds.


@dataclass(frozen=True)
class Job:
    setup: Setup
    chunks: Sequence[Chunk]
    epochs: int
    patience: int  # how many epochs may pass without a real gain
    rate_decay: float = 0.0
    pace: Pace = Pace()  # noqa: RUF009 (immutable)

    @classmethod
    def of(
        cls,
        model: Model[Any],
        learner: Learner,
        chunks: Sequence[Chunk],
        pace: Pace,
        load_block: Callable[[Any], Block],
        settings: TrainingSettings,
        is_sorted: bool = False,
    ) -> "Job":
        schedule = Schedule(
            model.seed, model.minibatch_rows, model.average_every, is_sorted, pace.rows_a_step
        )
        averaging = Averaging(settings.averaging, model.outer_momentum, settings.optimizer_state == "reset")
        if not (settings.train_on_validation and any(chunk.validation for chunk in chunks)):
            pace = pace._replace(finishing_epochs=0)
        setup = Setup(learner, load_block, schedule, averaging)
        return cls(setup, chunks, model.epochs, model.patience, model.learning_rate_decay, pace)

    def blocks(self, is_finishing: bool) -> list[list[BlockAddress]]:
        """Return the blocks that each chunk trains on."""
        if not is_finishing:
            return [chunk.train for chunk in self.chunks]
        return [chunk.train * self.pace.finishes_on_all + chunk.validation for chunk in self.chunks]

    def rate_factor(self, epochs_done: float, finishing_from: int | None) -> float:
        factor = 1 / (1 + self.rate_decay * epochs_done)
        if self.pace.anneals and finishing_from:
            factor *= 1 - (epochs_done + 1 - finishing_from) / self.pace.finishing_epochs
        return factor


class Checkpoints(Protocol):
    def write(self, executor: Executor, position: Handle) -> Handle:
        """Store a position. The resulting `Start` depends on no task, so Dask can forget earlier rounds."""

    def commit(self, progress: Progress) -> None: ...


class NoCheckpoints:
    """Keeps positions in the client's memory, so that the chain of tasks does not grow."""

    def write(self, executor: Executor, position: Handle) -> Handle:
        return position

    def commit(self, progress: Progress) -> None:
        pass


def run_rounds(
    job: Job, progress: Progress, executor: Executor, checkpoints: Checkpoints
) -> Iterator[RoundRecord]:
    """Train on from `progress`, updating it, and yield one record a round. `progress.start` is the result."""
    while not progress.is_done:
        # All rounds up to the next checkpoint are submitted at once, so that workers never wait for us.
        with executor.span(f"epoch {progress.epoch}"):
            pending, stored, scores = _submit_rounds(job, progress, executor, checkpoints)
        while pending:
            record: RoundRecord = executor.gather([pending.pop(0)])[0]
            _require_finite(record.loss, record)
            progress.records.append(record)
            if not pending:
                progress.start, *sums = executor.gather([stored, *scores])
                progress.rounds_done = record.round
                if record.round == record.rounds:
                    _end_epoch(job, progress, summarize(sums) if sums else None)
                checkpoints.commit(progress)
            yield progress.records[-1]


def _submit_rounds(
    job: Job, progress: Progress, executor: Executor, checkpoints: Checkpoints
) -> tuple[list[Handle], Handle, list[Handle]]:
    """Return handles for the rounds' records, for the checkpoint after them, and for any validation."""
    is_finishing = progress.finishing_from is not None
    blocks = job.blocks(is_finishing)
    rounds, length = job.setup.schedule.rounds_and_length(blocks)
    numbers = range(progress.rounds_done, min(rounds, progress.rounds_done + CHECKPOINT_ROUNDS))
    position: Handle = progress.start
    if isinstance(position, Position):  # It is in our memory, so send it once and not with every task.
        position = executor.submit("send-state", Position.open, position)
    most_delay = 0 if is_finishing else min(job.pace.max_delay, len(numbers) - 1)
    positions, records = deque([position], most_delay + 1), []
    for number in numbers:
        round = Round(
            progress.epoch,
            minibatches=range(number * length, (number + 1) * length),
            rate_factor=job.rate_factor(progress.epoch - 1 + number / rounds, progress.finishing_from),
            delay=len(positions) - 1,
            most_delay=most_delay,
            number=number + 1,
            rounds=rounds,
            is_finishing=is_finishing,
        )
        position, record = submit_round(executor, job.setup, positions, blocks, round)
        positions.append(position)
        records.append(record)
    is_scored = numbers.stop == rounds and not is_finishing
    scores = submit_validation(executor, job.setup, position, job.chunks) if is_scored else []
    return records, checkpoints.write(executor, position), scores


def _end_epoch(job: Job, progress: Progress, scores: EpochScores | None) -> None:
    """Decide from the validation scores whether to go on, to finish, or to give up."""
    records = progress.records
    if scores:
        _require_finite(scores.loss, records[-1])
        records[-1] = structs.replace(records[-1], validation=scores)
        progress.note_validation(scores, job.pace.real_gain)
    may_be_stuck = scores is not None and isinstance(job.setup.learner, MayGetStuck)
    if may_be_stuck and is_starting_slowly(records):
        progress.stale_epochs = 0
    progress.end_epoch(job.epochs, job.pace.finishing_epochs, job.patience)
    if may_be_stuck and is_stuck(records):
        progress.is_done = progress.is_stuck = True


def _require_finite(loss: float, record: RoundRecord) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"Training diverged: the loss is {loss} in epoch {record.epoch}, round {record.round}. "
            "Lower --learning-rate, and --l2 or --outer-momentum if you set them."
        )
