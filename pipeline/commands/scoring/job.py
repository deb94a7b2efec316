"""Sharing a source's rows out among the workers. Each reads its own piece, where the source can be cut."""

import copy
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.commands.scoring.scorer import Counts, Scorer
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.pieces import Cutter, Piece
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.formats.writing import StoredBatch
from chunkwise.pipeline.data.rows.choices import Choices, NotInPiecesError, in_a_piece
from chunkwise.pipeline.data.rows.unlabelled import expecting, unlabelled_batches, with_inputs
from chunkwise.pipeline.store import files

log = logging.getLogger(__name__)

LEAST_PIECE_BYTES = 1 << 18  # It is small, because an encoder takes seconds for this much text.
BATCHES_UNDER_WAY = 32  # Where the client reads, this bounds its memory, and can keep as many workers busy.


@dataclass
class Scored:
    reading: Reading
    groups: list[list[StoredBatch]] = field(default_factory=list)  # one for each piece
    counts: Counts = field(default_factory=Counts)
    choices: Choices = field(default_factory=Choices)


@dataclass(frozen=True)
class ScoringJob:
    source: Snapshot
    form: FormSettings
    scorer: Scorer
    scratch: str
    executor: Executor

    def run(self, report_rows: Callable[[int], None]) -> Scored:
        if files.size_of(self.source.url) >= 2 * LEAST_PIECE_BYTES:
            with suppress(NotInPiecesError):
                return self._in_pieces(report_rows)
            log.info(
                "%s cannot be read in pieces, so it is read here and sent to the workers.", self.source.name
            )
        return self._from_here(report_rows)

    def _in_pieces(self, report_rows: Callable[[int], None]) -> Scored:
        executor, reading = self.executor, expecting(self.scorer.model.columns, Reading(self.form))
        plan = executor.submit("plan-pieces", _plan, self.source, reading, self.scratch)
        [count] = run_each(executor, "count-pieces", _count, [(plan,)])
        tasks = [
            executor.submit("score-rows", _score_piece, plan, at, self.scorer, self.scratch)
            for at in range(count)
        ]
        total = Scored(reading)
        for task in tasks:
            piece: Scored = executor.gather([task])[0]
            total.choices.absorb(piece.choices)
            total.reading.absorb(piece.reading)
            total.counts.add(piece.counts)
            total.groups += piece.groups
            report_rows(total.counts.rows)
        if not total.counts.rows:
            raise NotInPiecesError("It has no rows.")
        reading.warn_of_western_texts(self.source.name)
        return total

    def _from_here(self, report_rows: Callable[[int], None]) -> Scored:
        total = Scored(Reading(self.form), [[]])
        batches = unlabelled_batches(self.source.local(), self.scorer.model.columns, total.reading)
        tasks = (
            self.executor.submit("score-rows", self.scorer.score, rows, f"{self.scratch}/sent-{number}")
            for number, rows in enumerate(batches)
        )
        for batch, counts in _in_order(tasks, self.executor):
            total.groups[0].append(batch)
            total.counts.add(counts)
            report_rows(total.counts.rows)
        return total


class _Plan(NamedTuple):
    pieces: list[Piece]
    reading: Reading


@in_a_piece
def _plan(source: Snapshot, reading: Reading, scratch: str) -> _Plan:
    reading = copy.deepcopy(reading)
    pieces = list(Cutter(source, scratch, LEAST_PIECE_BYTES).pieces(reading))
    sizes = [piece.size for piece in pieces]
    if len(pieces) < 2 or max(sizes) > max(sum(sizes) / 4, 3 * LEAST_PIECE_BYTES):
        raise NotInPiecesError("One worker would have to predict for much of it.")
    return _Plan(pieces, reading)


def _count(plan: _Plan) -> int:
    return len(plan.pieces)


@in_a_piece
def _score_piece(plan: _Plan, number: int, scorer: Scorer, scratch: str) -> Scored:
    pieces, reading = plan.pieces, copy.deepcopy(plan.reading)
    stored: list[StoredBatch] = []
    scored = Scored(reading, [stored])
    for rows in with_inputs(pieces[number].batches(reading), scorer.model.columns, reading):
        batch, counts = scorer.score(rows, f"{scratch}/piece-{number}-{len(stored)}")
        stored.append(batch)
        scored.counts.add(counts)
        scored.choices.note(rows.cells, rows.kind)
    return scored


def _in_order(tasks: Iterable[Handle], executor: Executor) -> Iterator[Any]:
    under_way: deque[Handle] = deque()
    for task in tasks:
        under_way.append(task)
        if len(under_way) == BATCHES_UNDER_WAY:
            yield from executor.gather([under_way.popleft()])
    yield from executor.gather(list(under_way))
