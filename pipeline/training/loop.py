"""The training loop: epochs of rounds until the validation rows say stop, then a finish on all rows."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.models.protocol import MayGetStuck, Pace
from chunkwise.pipeline.training.rounds import Position, Record, Round, Setup, submit_round
from chunkwise.pipeline.training.stopping import Progress
from chunkwise.pipeline.training.stuck import is_gaining, is_near_chance, is_stuck
from chunkwise.pipeline.training.validation import submit_validation, summarize

CHECKPOINT_ROUNDS = 16  # the most that any fault can cost


@dataclass(frozen=True)
class Job:
    setup: Setup
    chunks: Sequence[Chunk]
    epochs: int
    rate_decay: float = 0.0
    pace: Pace = Pace()  # noqa: RUF009 (immutable)
    patience: int = 2  # epochs without a real gain
    max_delay: int = 0  # not of the finish, which has to settle what the delayed rounds left swinging

    def blocks(self, is_finishing: bool) -> list[list[BlockAddress]]:
        """Of each chunk."""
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
        """Store a position. The handle gives a `Start` that depends on no task, which cuts the lineage."""

    def commit(self, progress: Progress) -> None: ...


class NoCheckpoints:
    """Positions stay in memory: the client's, so that no lineage grows."""

    def write(self, executor: Executor, position: Handle) -> Handle:
        return position

    def commit(self, progress: Progress) -> None:
        pass


def run_rounds(
    job: Job, progress: Progress, executor: Executor, checkpoints: Checkpoints
) -> Iterator[Record]:
    """Train on from `progress`, updating it, and yield one record a round. `progress.start` is the result."""
    while not progress.is_done:
        is_finishing = progress.finishing_from is not None
        blocks = job.blocks(is_finishing)
        rounds, length = job.setup.schedule.rounds_and_length(blocks)
        numbers = range(progress.rounds_done, min(rounds, progress.rounds_done + CHECKPOINT_ROUNDS))
        ends_epoch = numbers.stop == rounds

        # All rounds up to the checkpoint are submitted at once, so that workers never wait for us.
        with executor.span(f"epoch {progress.epoch}"):
            position: Handle = progress.start
            if isinstance(position, Position):  # in our memory, so send it once and not with every task
                position = executor.submit("send-state", Position.open, position)
            most_delay = 0 if is_finishing else min(job.max_delay, len(numbers) - 1)
            positions, pending = deque([position], most_delay + 1), []
            for number in numbers:
                rate_factor = job.rate_factor(progress.epoch - 1 + number / rounds, progress.finishing_from)
                round = Round(
                    progress.epoch,
                    range(number * length, (number + 1) * length),
                    rate_factor,
                    len(positions) - 1,
                    most_delay,
                )
                position, record = submit_round(executor, job.setup, positions, blocks, round)
                positions.append(position)
                pending.append(record)
            is_scored = ends_epoch and not is_finishing
            scores = submit_validation(executor, job.setup, position, job.chunks) if is_scored else []
            stored = checkpoints.write(executor, position)
            del positions, position, record

        for number in numbers:
            place = {
                "epoch": progress.epoch,
                "round": number + 1,
                "rounds": rounds,
                "finishing": is_finishing,
            }
            record = place | executor.gather([pending.pop(0)])[0]
            _require_finite(record["loss"], record)
            progress.records.append(record)
            if number == numbers[-1]:
                progress.start, *sums = executor.gather([stored, *scores])
                progress.rounds_done = numbers.stop
                if sums:
                    record["validation"] = summarize(sums)
                    _require_finite(record["validation"]["loss"], record)
                    progress.note_validation(record["validation"], job.pace.real_gain)
                is_watched = sums and isinstance(job.setup.learner, MayGetStuck)
                if is_watched and is_near_chance(progress.records, 0.15) and is_gaining(progress.records):
                    progress.stale_epochs = 0  # a slow start is not the end of learning
                if ends_epoch:
                    progress.end_epoch(job.epochs, job.pace.finishing_epochs, job.patience)
                if is_watched and is_stuck(progress.records):
                    progress.is_done = progress.is_stuck = True
                checkpoints.commit(progress)
            yield record


def _require_finite(loss: float, record: Record) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"Training diverged: the loss is {loss} in epoch {record['epoch']}, round {record['round']}. "
            "Lower --learning-rate, and --l2 or --outer-momentum if you set them."
        )
