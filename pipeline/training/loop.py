"""The training loop: epochs of rounds until the validation rows say stop, then a finish on all rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.executor import Executor, Handle
from chunkwise.pipeline.features.chunks import Chunk
from chunkwise.pipeline.models.protocol import MayGetStuck
from chunkwise.pipeline.training.rounds import Recipe, Record, Round, submit_round
from chunkwise.pipeline.training.stopping import Progress
from chunkwise.pipeline.training.stuck import is_gaining, is_near_chance, is_stuck
from chunkwise.pipeline.training.validation import submit_validation, summarize

CHECKPOINT_ROUNDS = 16  # the most that any fault can cost
FINISHING_EPOCHS = 2


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    chunks: Sequence[Chunk]
    epochs: int
    rate_decay: float = 0.0
    finishing_epochs: int = FINISHING_EPOCHS
    patience: int = 2  # epochs without a real gain
    anneals: bool = False  # whether the rate falls to 0 over the finish

    def rate_factor(self, epochs_done: float, finishing_from: int | None) -> float:
        factor = 1 / (1 + self.rate_decay * epochs_done)
        if self.anneals and finishing_from:
            factor *= 1 - (epochs_done + 1 - finishing_from) / self.finishing_epochs
        return factor


class Checkpoints(Protocol):
    def write(self, executor: Executor, position: Handle) -> Handle:
        """Store a position. The handle gives a `Start` that depends on no task, which cuts the lineage."""

    def commit(self, progress: Progress) -> None: ...


class NoCheckpoints:
    """For training in one process: positions stay in memory."""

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
        blocks = [chunk.train + chunk.validation if is_finishing else chunk.train for chunk in job.chunks]
        rounds, length = job.recipe.schedule.rounds_and_length(blocks)
        numbers = range(progress.rounds_done, min(rounds, progress.rounds_done + CHECKPOINT_ROUNDS))
        ends_epoch = numbers.stop == rounds

        # All rounds up to the checkpoint are submitted at once, so that workers never wait for us.
        with executor.span(f"epoch {progress.epoch}"):
            position, pending = progress.start, []
            for number in numbers:
                rate_factor = job.rate_factor(progress.epoch - 1 + number / rounds, progress.finishing_from)
                round = Round(progress.epoch, range(number * length, (number + 1) * length), rate_factor)
                position, record = submit_round(executor, job.recipe, position, blocks, round)
                pending.append(record)
            is_scored = ends_epoch and not is_finishing
            scores = submit_validation(executor, job.recipe, position, job.chunks) if is_scored else []
            stored = checkpoints.write(executor, position)
            del position, record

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
                    progress.note_validation(record["validation"])
                is_watched = sums and isinstance(job.recipe.learner, MayGetStuck)
                if is_watched and is_near_chance(progress.records, 0.15) and is_gaining(progress.records):
                    progress.stale_epochs = 0  # a slow start is not the end of learning
                if ends_epoch:
                    progress.end_epoch(job.epochs, job.finishing_epochs, job.patience)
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
