"""The training loop. It runs epochs until the validation loss stops falling, then the finishing epochs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, Handle, InProcess, ThreadExecutor, task_site
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.models.averaging.graph import Shards, opened, submit_rounds, submit_scoring
from chunkwise.pipeline.models.averaging.positions import Sharded, Start, joined
from chunkwise.pipeline.models.averaging.protocol import MayGetStuck, Schedule, Sparse
from chunkwise.pipeline.models.averaging.rounds import Round, Setup
from chunkwise.pipeline.models.averaging.stuck import is_starting_slowly, is_stuck
from chunkwise.pipeline.models.held_out import added, summarize, sums_of_block
from chunkwise.pipeline.models.history import EpochScores, RoundRecord, ShardReport
from chunkwise.pipeline.targets.losses import SOFTMAX, Loss

CHECKPOINT_ROUNDS = 16  # A fault costs at most this many rounds.
# Up to these sizes, a sparse learner's local step takes less time than Dask needs to bring it the state.
_FEW_CHUNKS, _FEW_ROWS = 2, 50_000


@dataclass
class Progress:
    """How far a run has come. A checkpoint holds this beside the arrays."""

    start: Start  # of the next round
    epoch: int = 1
    rounds_done: int = 0  # of this epoch
    best: Start | None = None
    best_validation: EpochScores | None = None
    stale_epochs: int = 0
    finishing_from: int | None = None  # the first epoch that trains on the validation rows too
    is_done: bool = False
    is_stuck: bool = False
    records: list[RoundRecord] = field(default_factory=list)

    def note_validation(self, validation: EpochScores, real_gain: float) -> None:
        best_loss = self.best_validation.loss if self.best_validation else float("inf")
        self.stale_epochs = 0 if validation.loss < best_loss * (1 - real_gain) else self.stale_epochs + 1
        if validation.loss < best_loss:
            self.best, self.best_validation = self.start, structs.replace(validation, epoch=self.epoch)

    def end_epoch(self, most_epochs: int, finishing_epochs: int, patience: int) -> None:
        is_last = self.epoch >= most_epochs or self.stale_epochs >= patience
        self.epoch, self.rounds_done = self.epoch + 1, 0
        if self.finishing_from is None and is_last:
            self.start, self.finishing_from = self.best or self.start, self.epoch
        self.is_done = (
            self.finishing_from is not None and self.epoch >= self.finishing_from + finishing_epochs
        )


@dataclass(frozen=True)
class Job:
    setup: Setup
    chunks: Sequence[Chunk]
    epochs: int
    patience: int  # how many epochs may pass without a real gain
    rate_decay: float = 0.0
    schedule: Schedule = Schedule()  # noqa: RUF009 (immutable)
    loss: Loss = SOFTMAX

    @property
    def is_small(self) -> bool:
        rows = sum(block.rows for chunk in self.chunks for block in chunk.train)
        return len(self.chunks) <= _FEW_CHUNKS and rows < _FEW_ROWS and isinstance(self.setup.learner, Sparse)

    def blocks(self, is_finishing: bool) -> list[list[BlockAddress]]:
        """Return the blocks that each chunk trains on."""
        if not is_finishing:
            return [chunk.train for chunk in self.chunks]
        return [chunk.train * self.schedule.finishes_on_all + chunk.validation for chunk in self.chunks]

    def delay(self, rounds_an_epoch: int, is_at_start: bool) -> int:
        """Limit --max-delay, so that a round never misses much of what has been learned."""
        most = min(self.schedule.max_delay, math.isqrt(rounds_an_epoch) - 1)
        return min(most, self.schedule.first_delay) if is_at_start else most

    def rate_factor(self, epochs_done: float, finishing_from: int | None) -> float:
        factor = 1 / (1 + self.rate_decay * epochs_done)
        if self.schedule.falls_to_zero:
            factor *= 1 - epochs_done / self.epochs
        if self.schedule.anneals and finishing_from:
            factor *= 1 - (epochs_done + 1 - finishing_from) / self.schedule.finishing_epochs
        return factor


class Checkpoints(Protocol):
    def write(self, executor: Executor, shards: Shards) -> Shards:
        """Store a position. Each resulting `Start` depends on no task, so Dask can forget earlier rounds."""

    def commit(self, progress: Progress) -> None: ...


class NoCheckpoints:
    """Keeps positions in the client's memory, so that the chain of tasks does not grow."""

    def write(self, executor: Executor, shards: Shards) -> Shards:
        return shards

    def commit(self, progress: Progress) -> None:
        pass


class _Stretch(NamedTuple):
    """The rounds between two checkpoints, as handles or as their results."""

    reports: list[list[Handle]]  # for each round, from each shard
    stored: Shards
    scores: list[list[Handle]]  # if a validation follows


def run_rounds(
    job: Job, progress: Progress, executor: Executor, checkpoints: Checkpoints
) -> Iterator[RoundRecord]:
    """Train on from `progress`, updating it, and yield one record a round. `progress.start` is the result."""
    while not progress.is_done:
        rounds = _rounds_to_next_checkpoint(job, progress)
        # They are all submitted at once, so that workers never wait for us.
        with executor.span(f"epoch {progress.epoch}"):
            if job.is_small and not isinstance(progress.start, Sharded):
                task = executor.submit(
                    "rounds", _in_threads, job, progress.start, rounds, checkpoints, near=0
                )
                gather, [stretch] = InProcess().gather, executor.gather([task])
            else:
                gather, stretch = executor.gather, _submit(executor, job, progress.start, rounds, checkpoints)
        for round in rounds:
            record = _record_of(round, gather(stretch.reports.pop(0)))
            _require_finite(record.loss, record)
            progress.records.append(record)
            if not stretch.reports:
                progress.start = joined(job.setup.learner, gather(stretch.stored))
                progress.rounds_done = record.round
                if record.round == record.rounds:
                    sums = [added(gather(own)) for own in stretch.scores]
                    _end_epoch(job, progress, summarize(sums, job.loss) if sums else None)
                checkpoints.commit(progress)
            yield progress.records[-1]


def _rounds_to_next_checkpoint(job: Job, progress: Progress) -> list[Round]:
    is_finishing = progress.finishing_from is not None
    rounds, length = job.setup.sampler.rounds_and_length(job.blocks(is_finishing))
    numbers = range(progress.rounds_done, min(rounds, progress.rounds_done + CHECKPOINT_ROUNDS))
    most_delay = 0 if is_finishing else min(job.delay(rounds, not progress.records), len(numbers) - 1)
    return [
        Round(
            progress.epoch,
            minibatches=range(number * length, (number + 1) * length),
            rate_factor=job.rate_factor(progress.epoch - 1 + number / rounds, progress.finishing_from),
            delay=min(number - numbers.start, most_delay),
            most_delay=most_delay,
            number=number + 1,
            rounds=rounds,
            is_finishing=is_finishing,
        )
        for number in numbers
    ]


def _submit(
    executor: Executor, job: Job, start: Start, rounds: Sequence[Round], checkpoints: Checkpoints
) -> _Stretch:
    last = rounds[-1]
    blocks = job.blocks(last.is_finishing)
    shards, reports = submit_rounds(executor, job.setup, opened(executor, start), blocks, rounds)
    is_scored = last.number == last.rounds and not last.is_finishing
    stored = checkpoints.write(executor, shards)
    return _Stretch(reports, stored, _submit_validation(executor, job, shards) if is_scored else [])


def _submit_validation(executor: Executor, job: Job, shards: Shards) -> list[list[Handle]]:
    """Return, for each chunk that has validation rows, a handle for the sums of each block."""
    submit = partial(submit_scoring, executor, "score-validation", partial(sums_of_block, job.loss))
    return [
        [submit(job.setup, shards, block, number / len(job.chunks)) for block in chunk.validation]
        for number, chunk in enumerate(job.chunks)
        if chunk.validation
    ]


def _in_threads(job: Job, start: Start, rounds: Sequence[Round], checkpoints: Checkpoints) -> _Stretch:
    """Run the same tasks within one, where they share their memory. On 20 Newsgroups with `--effort fast`,
    that saves over a tenth of the whole run."""
    with ThreadExecutor(min(_FEW_CHUNKS, task_site.get().workers)) as threads:
        reports, stored, scores = _submit(threads, job, start, rounds, checkpoints)
        return _Stretch(
            [*map(threads.gather, reports)], threads.gather(stored), [*map(threads.gather, scores)]
        )


def _record_of(round: Round, reports: Sequence[ShardReport]) -> RoundRecord:
    chunks, traffic = reports[0].chunks, sum((each.traffic for each in reports), Counter[str]())
    rows = sum(each.rows for each in chunks)
    return RoundRecord(
        epoch=round.epoch,
        round=round.number,
        rounds=round.rounds,
        finishing=round.is_finishing,
        rows=rows,
        delay=round.delay,
        loss=sum(each.loss * each.rows for each in chunks if each.loss is not None) / rows,
        averaging_seconds=sum(each.averaging_seconds for each in reports),
        bytes_moved=traffic.total() // 2,
        chunks=chunks,
        outer_step=max((each.outer_step for each in reports), key=lambda step: step.started + step.seconds),
        shards=len(reports),
        worker_bytes=dict(traffic),
    )


def _end_epoch(job: Job, progress: Progress, scores: EpochScores | None) -> None:
    """Decide from the validation scores whether to go on, to finish, or to give up."""
    records = progress.records
    if scores:
        _require_finite(scores.loss, records[-1])
        records[-1] = structs.replace(records[-1], validation=scores)
        progress.note_validation(scores, job.schedule.real_gain)
    may_be_stuck = scores is not None and isinstance(job.setup.learner, MayGetStuck)
    if may_be_stuck and is_starting_slowly(records):
        progress.stale_epochs = 0
    progress.end_epoch(job.epochs, job.schedule.finishing_epochs, job.patience)
    if may_be_stuck and is_stuck(records):
        progress.is_done = progress.is_stuck = True


def _require_finite(loss: float, record: RoundRecord) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"Training diverged: the loss is {loss} in epoch {record.epoch}, round {record.round}. "
            "Lower --learning-rate, and --l2 or --outer-momentum if you set them."
        )
