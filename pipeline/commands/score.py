"""The three steps of a scoring run, as plain functions. Each may be repeated after any fault.

A source under 0.5 MB, or one that cannot be cut, is read by the client and gives one file.
"""

import copy
import functools
import logging
import re
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.fetch.opening import authorization_for
from chunkwise.pipeline.data.fetch.overwriting import refuse_inside, refuse_to_replace
from chunkwise.pipeline.data.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.pieces import Cutter, Piece
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.formats.writing import Stored, StoredBatch, Writer, write_pieces, writer_for
from chunkwise.pipeline.data.rows.choices import Choices, NotInPiecesError, in_a_piece
from chunkwise.pipeline.data.rows.unlabelled import (
    UnlabelledBatch,
    expecting,
    unlabelled_batches,
    with_inputs,
)
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.predict import DESCRIPTION, model_folder
from chunkwise.pipeline.predict.categories import UnknownCategories
from chunkwise.pipeline.predict.classifier import flattened
from chunkwise.pipeline.predict.folder import file_names, load_files
from chunkwise.pipeline.predict.work_folder import load_trained
from chunkwise.pipeline.registry.loading import locate_model
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import ScoringSettings
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.outputs import digest_of
from chunkwise.pipeline.targets.label_arrays import each_name

log = logging.getLogger(__name__)
LEAST_PIECE_BYTES = 1 << 18  # It is small, because an encoder takes seconds for this much text.
BATCHES_UNDER_WAY = 32  # Where the client reads, this bounds its memory, and can keep as many workers busy.
_DIGITS = 5

Groups = list[list[StoredBatch]]


class PinnedModel(Struct, frozen=True):
    """A copy in the work folder, where workers can read it and no promotion can change it."""

    folder: str
    name: str | None
    version: int | None
    columns: Columns
    warnings: list[str]


@dataclass
class Counts:
    rows: int = 0
    unsure: int = 0
    out_of_scope: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    categories: UnknownCategories = field(default_factory=UnknownCategories)

    def add(self, other: "Counts") -> None:
        self.rows += other.rows
        self.unsure += other.unsure
        self.out_of_scope += other.out_of_scope
        self.labels.update(other.labels)
        self.categories.add(other.categories)


@dataclass(frozen=True)
class Scorer:
    model: PinnedModel
    top: int | None
    false_alarms: float | None
    writer: Writer

    def score(self, rows: UnlabelledBatch, url: str) -> tuple[StoredBatch, Counts]:
        model, top = self.model, self.top
        classifier = _loaded(model.folder, model.name, model.version).with_false_alarms(self.false_alarms)
        inputs = rows.inputs()
        answers = classifier.answers(inputs, top)
        labels = Counter(each_name(answers[classifier.target.answer_column]))
        unsure, out_of_scope = (sum(answers.get(mark, [])) for mark in ("unsure", "out_of_scope"))
        unknown = UnknownCategories.of(classifier, inputs)
        counts = Counts(len(rows.cells), unsure, out_of_scope, labels, unknown)
        cells = flattened(answers, classifier.ranks(top)) if self.writer.is_flat else answers
        encoded = self.writer.encode(rows.cells.with_columns(cells))
        cached.write_bytes(url, encoded.content)
        return StoredBatch(encoded.columns, url), counts


_loaded = functools.lru_cache(maxsize=1)(load_trained)  # A worker loads the model once for all its batches.


@dataclass
class Scored:
    reading: Reading
    groups: Groups = field(default_factory=list)  # one for each piece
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


class ScoreResult(Struct, frozen=True):
    name: str | None
    version: int | None
    rows: int
    unsure: int
    labels: dict[str, int]  # The commonest comes first.
    output: str
    warnings: list[str]
    out_of_scope: int


def resolve(run: Run[ScoringSettings]) -> PinnedModel:
    output = run.settings.output
    refuse_to_replace(output, [run.settings.source, model_folder(run.settings.model)], old_parts(output))
    refuse_inside(output, [run.settings.source])
    locate, name, version = locate_model(run.settings.model, run.settings.trust_code)
    model = load_files(locate, name, version).with_false_alarms(run.settings.false_alarms)

    def copy(target: str) -> None:
        for file in file_names(model.description):
            cached.write_bytes(f"{target}/{file}", locate(file).read_bytes())

    copied = run.store.make("trained", digest_of(locate(DESCRIPTION).read_bytes().hex()), object, copy)
    log.info("Scoring with %s/%s.", model.name, model.version)
    return PinnedModel(copied.folder, model.name, model.version, model.columns, model.warnings)


def download(run: Run[ScoringSettings]) -> Snapshot:
    source = run.settings.source
    return take_snapshot(source, run.store, None, authorization_for(source, [source]), run.settings)


def score(run: Run[ScoringSettings], model: PinnedModel, source: Snapshot) -> ScoreResult:
    settings = run.settings
    scorer = Scorer(model, settings.top, settings.false_alarms, writer_for(settings.output))
    with run.workers.step("score") as executor, run.store.attempt("scratch") as scratch:
        job = ScoringJob(source, FormSettings.part_of(settings), scorer, scratch, executor)
        with (
            opened_output(settings.output, scorer.writer, executor) as write,
            progress_bar("Scoring", None) as update,
        ):
            scored = job.run(lambda rows: update(0, f"{rows:,} rows"))
            write(scored.groups)
        files.remove(scratch)
    warnings = scored.reading.warnings + scored.counts.categories.warnings() + model.warnings
    for warning in warnings:
        log.warning("%s", warning)
    return ScoreResult(
        model.name,
        model.version,
        scored.counts.rows,
        scored.counts.unsure,
        dict(scored.counts.labels.most_common()),
        redact(settings.output),
        warnings,
        scored.counts.out_of_scope,
    )


@contextmanager
def opened_output(output: str, writer: Writer, executor: Executor) -> Iterator[Callable[[Groups], None]]:
    """Give a function that writes the output. A place that cannot be written to is refused at once."""
    if "*" in output.rpartition("/")[2]:
        probe = f"{output.rpartition('/')[0]}/.{uuid.uuid4().hex}.probe"
        files.write_bytes(probe, b"", durable=False)
        files.remove(probe)
        yield partial(_write_parts, output, writer, executor)
        return
    with files.writing(output) as file:
        yield lambda groups: writer.join(Stored.of(list(chain.from_iterable(groups))), file)


def _write_parts(output: str, writer: Writer, executor: Executor, groups: Groups) -> None:
    whole, (folder, _, name) = Stored.of(list(chain.from_iterable(groups))), output.rpartition("/")
    for url in old_parts(output):  # Otherwise the rows of two runs could be mixed.
        files.remove(url)
    parts = {
        f"{folder}/{name.replace('*', f'{number:0{_DIGITS}}')}": replace(whole, batches=group)
        for number, group in enumerate(filter(None, groups))
    }
    run_each(executor, "write-part", write_pieces, [(stored, url, writer) for url, stored in parts.items()])
    if old_parts(output) != list(parts):
        raise InputError(
            f"The workers wrote {redact(output)} where this machine cannot see it. Give a shared folder or a "
            "URL, or name one file."
        )


def old_parts(output: str) -> list[str]:
    """Return the files that an output with a `*` stands for so far."""
    folder, _, name = output.rpartition("/")
    if "*" not in name:
        return []
    pattern = f"[0-9]{{{_DIGITS}}}".join(map(re.escape, name.split("*")))
    sizes = files.listing(folder)
    return [
        f"{folder}/{each}"
        for each in sorted(sizes)
        if sizes[each] is not None and re.fullmatch(pattern, each)
    ]
