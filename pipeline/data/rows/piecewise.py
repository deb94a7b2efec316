"""Reading a large source in pieces, side by side. That gives the same rows as reading it in one go.

One task settles the columns by the first rows. Each piece is then read by a copy of that task's reader, and
a last task joins their indexes and splits the rows. If a piece meets anything that it cannot judge alone,
NotInPiecesError is raised.
"""

import copy
import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.data.formats.pieces import Cutter, Piece, batches_of
from chunkwise.pipeline.data.rows.choices import in_a_piece
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.indexing import Indexer
from chunkwise.pipeline.data.rows.label_cells import SeveralLabelsError, read_as
from chunkwise.pipeline.data.rows.label_columns import MarkCounts, marks_by_file
from chunkwise.pipeline.data.rows.labelled import LabelledReader, reader_for_index, with_sides
from chunkwise.pipeline.data.rows.parts import PartWriter
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.stored import RowSummary
from chunkwise.pipeline.data.rows.summary import summarize
from chunkwise.pipeline.data.rows.tally import Tally
from chunkwise.pipeline.kinds.batches import Batch, cell_text
from chunkwise.pipeline.targets.several_labels import SeveralLabels

LEAST_PIECE_BYTES = 1 << 22  # A smaller piece would cost more to schedule than to read.


class Source(NamedTuple):
    snapshot: Snapshot
    is_test: bool
    skips_test: bool  # A test file replaces the source's own test part.
    scratch: str


@dataclass(frozen=True)
class _Plan:
    """One source's pieces, and the reader that each of them starts from."""

    source: Source
    pieces: list[Piece]
    reader: LabelledReader
    finding: str | None = None  # a first row with several labels, where one was expected

    def batches(self, pieces: Iterable[Piece], reader: LabelledReader) -> Generator[Batch, None, None]:
        return with_sides(batches_of(pieces, reader.reading), self.source.is_test, self.source.skips_test)

    def new_tally(self) -> Tally:
        return Tally(self.source.snapshot.name, self.reader.settings)


class _Read(NamedTuple):
    reader: LabelledReader
    tally: Tally
    indexer: Indexer


def read_in_pieces(
    sources: list[Source],
    settings: DataSettings,
    given: Given,
    folder: str,
    executor: Executor,
    finding: str | None = None,
) -> RowSummary:
    """The second source, if there is one, is the test file."""
    reader: Handle = reader_for_index(settings, given)
    judges_whole_files = reader.cells.judges_whole_files
    plans, reads, urls = [], [], [each.snapshot.url for each in sources]
    for source in sources:
        plan = executor.submit("plan-pieces", _plan, source, reader)
        [(count, several)] = run_each(executor, "count-pieces", _outline, [(plan,)])
        if several:
            as_lists = read_as(SeveralLabels(), settings)
            return read_in_pieces(sources, as_lists, given, folder, executor, several)
        if judges_whole_files:
            plan = _with_whole_files_judged(plan, count, settings, executor)
        own = [executor.submit("read-rows", _read, plan, at, folder, urls) for at in range(count)]
        if source is not sources[-1]:
            # Only then does the test file depend on more than the first rows.
            reader = executor.submit("pass-reader", _reader_after, plan, own if judges_whole_files else [])
        plans.append(plan)
        reads.append(own)
    return run_each(executor, "split-rows", _split, [(plans, reads, folder, finding)])[0]


def _with_whole_files_judged(plan: Handle, count: int, settings: DataSettings, executor: Executor) -> Handle:
    marks = [executor.submit("count-marks", _count_marks, plan, at) for at in range(count)]
    plan = executor.submit("choose-columns", _with_marks, plan, marks)
    numbers = [] if settings.label_separator else range(count)
    cells = [executor.submit("list-labels", _label_cells, plan, at) for at in numbers]
    return executor.submit("choose-separator", _with_separator, plan, cells)


@in_a_piece
def _plan(source: Source, given: LabelledReader) -> _Plan:
    given = copy.deepcopy(given)
    given.reading.prefers_test = source.is_test
    given.begin_source({})
    reader, cutter = copy.deepcopy(given), Cutter(source.snapshot, source.scratch, LEAST_PIECE_BYTES)
    # Later files are cut only once the first rows have shown which column names to expect.
    pieces = _Remembered(cutter.pieces(reader.reading))
    try:
        _settle(plan := _Plan(source, [], reader), pieces)
    except SeveralLabelsError as error:
        # The run can start afresh only while no part is being written, and with the row's true line.
        is_final = read_as(SeveralLabels(), reader.settings) is reader.settings
        if is_final or source.is_test or len(pieces.reached) > 1:
            raise
        return replace(plan, finding=error.finding)
    plan = replace(plan, pieces=list(pieces))
    if not reader.cells.judges_whole_files:
        return plan
    # The columns are settled anew once whole files have been seen.
    given.reading.absorb(reader.reading)
    return replace(plan, reader=given)


class _Remembered:
    """Pieces that are cut as they are needed, and can be gone through again. The first has true lines."""

    def __init__(self, pieces: Iterator[Piece]) -> None:
        self.reached: list[Piece] = []
        self._rest = pieces

    def __iter__(self) -> Iterator[Piece]:
        for number in itertools.count():
            if number == len(self.reached):
                if not (piece := next(self._rest, None)):
                    return
                self.reached.append(piece if number else piece.with_true_lines())
            yield self.reached[number]


def _settle(plan: _Plan, pieces: Iterable[Piece]) -> None:
    """Let the plan's reader see the first rows."""
    reader = plan.reader
    with closing(reader.labelled(partial(plan.batches, pieces, reader), plan.new_tally())) as batches:
        next(batches, None)
    reader.reading.western_texts = 0  # The first piece counts these again.


def _outline(plan: _Plan) -> tuple[int, str | None]:
    return len(plan.pieces), plan.finding


@in_a_piece
def _count_marks(plan: _Plan, number: int) -> dict[str, MarkCounts]:
    return marks_by_file(plan.batches([plan.pieces[number]], copy.deepcopy(plan.reader)))


@in_a_piece
def _with_marks(plan: _Plan, counts: list[dict[str, MarkCounts]]) -> _Plan:
    marks: dict[str, MarkCounts] = {}
    for file, own in itertools.chain.from_iterable(map(dict.items, counts)):
        marks.setdefault(file, MarkCounts()).absorb(own)
    (reader := copy.deepcopy(plan.reader)).begin_source(marks)
    next(reader.label_cells(partial(plan.batches, plan.pieces, reader)), None)  # This settles the columns.
    return replace(plan, reader=reader)


@in_a_piece
def _label_cells(plan: _Plan, number: int) -> list[Any]:
    reader = copy.deepcopy(plan.reader)
    cells = reader.label_cells(partial(plan.batches, [plan.pieces[number]], reader))
    return list({(isinstance(cell, list), cell_text(cell)): cell for cell in cells}.values())


@in_a_piece
def _with_separator(plan: _Plan, cells: list[list[Any]]) -> _Plan:
    plan = replace(plan, reader=copy.deepcopy(plan.reader))
    if plan.reader.cells.needs_separator:
        plan.reader.cells.choose_separator(itertools.chain.from_iterable(cells))
    _settle(plan, plan.pieces)
    return plan


@in_a_piece
def _read(plan: _Plan, number: int, folder: str, snapshots: list[str]) -> _Read:
    reader, tally, source = copy.deepcopy(plan.reader), plan.new_tally(), plan.source
    indexer = Indexer(reader.settings, samples=False)
    stem = f"{'test-' * source.is_test}{number}"
    batches = reader.labelled(partial(plan.batches, [plan.pieces[number]], reader), tally)
    indexer.add(
        batches, source.snapshot.name, PartWriter(folder, stem, reader.settings.strip_mail, snapshots)
    )
    return _Read(reader, tally, indexer)


def _reader_after(plan: _Plan, reads: list[_Read]) -> LabelledReader:
    reader = copy.deepcopy(plan.reader)
    for read in reads:
        reader.absorb(read.reader)
    return reader


def _split(plans: list[_Plan], reads: list[list[_Read]], folder: str, finding: str | None) -> RowSummary:
    reader = copy.deepcopy(plans[0].reader)
    indexer = Indexer(reader.settings)
    for plan, own in zip(plans, reads, strict=True):
        for read in own:
            reader.absorb(read.reader)
            indexer.absorb(read.indexer)
        reader.reading.warn_of_western_texts(plan.source.snapshot.name)
        _tally_of(plan, own).conclude(reader.reading)
    source, *test = (plan.source.snapshot.name for plan in plans)
    if reader.columns and reader.columns.kind.has_text:
        indexer.sample_parts(reader.columns.kind, folder)
    return summarize(indexer, reader, source, next(iter(test), None), folder, finding).trainable()


@in_a_piece
def _tally_of(plan: _Plan, reads: list[_Read]) -> Tally:
    total = plan.new_tally()
    for piece, (_, tally, _) in zip(plan.pieces, reads, strict=True):
        # The user is told the first skipped row's line, so it must be the true one.
        if tally.skipped and not total.skipped:
            reader, tally = copy.deepcopy(plan.reader), plan.new_tally()
            deque(reader.labelled(partial(plan.batches, [piece.with_true_lines()], reader), tally), 0)
        total.absorb(tally)
    total.refuse_combinations()
    return total
