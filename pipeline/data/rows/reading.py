"""Reading a source's rows, in one go or in pieces. In a run, the client sees only counts and a summary."""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, InProcess, run_each
from chunkwise.pipeline.core.errors import cut_short, listed
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.data.rows import piecewise
from chunkwise.pipeline.data.rows.choices import NotInPiecesError
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.indexing import Indexer
from chunkwise.pipeline.data.rows.label_cells import SeveralLabelsError, read_as
from chunkwise.pipeline.data.rows.labelled import labelled_batches, reader_for_index
from chunkwise.pipeline.data.rows.parts import PartWriter
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.stored import Rows, RowSummary
from chunkwise.pipeline.data.rows.summary import Indexed, summarize
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.outputs import Store, output_key
from chunkwise.pipeline.targets.several_labels import SeveralLabels

log = logging.getLogger(__name__)

_FILES_LOGGED, _LOGGED_CHARACTERS = 2, 1000


def read_rows(
    source: Snapshot,
    test: Snapshot | None,
    settings: DataSettings,
    store: Store,
    executor: Executor = InProcess(),  # noqa: B008 (It has no state.)
    given: Given | None = None,
) -> Rows:
    """Return the rows from the work folder, where they are written unless an earlier run has done so."""
    settings, given = DataSettings.part_of(settings), given or Given.of(settings)
    key, snapshots = output_key(source, test, settings, given), [source, *filter(None, [test])]
    urls = [each.url for each in snapshots]
    abandoned: list[str] = []

    def in_pieces(folder: str) -> RowSummary:
        abandoned.append(folder)
        with store.attempt("scratch") as scratch:
            sources = [
                piecewise.Source(
                    each, is_test=number > 0, skips_test=number + 1 < len(snapshots), scratch=scratch
                )
                for number, each in enumerate(snapshots)
            ]
            summary = piecewise.read_in_pieces(sources, settings, given, folder, executor)
            files.remove(scratch)
        return summary

    def in_one_go(folder: str) -> RowSummary:
        task = (source, test, settings, given, folder)
        return run_each(executor, "read-rows", _read_in_one_go, [task])[0]

    def with_summary(write: Callable[[str], RowSummary]) -> Rows:
        output = store.make("rows", key, RowSummary, write)
        return Rows(**structs.asdict(output.facts), folder=output.folder, snapshots=urls)

    if sum(map(files.size_of, urls)) >= 2 * piecewise.LEAST_PIECE_BYTES:
        with suppress(NotInPiecesError):
            return with_summary(in_pieces)
        log.info("%s cannot be read in pieces, so one worker reads all of it.", source.name)
    rows = with_summary(in_one_go)
    for folder in abandoned:  # A piece that was under way may have written there since.
        files.remove(folder)
    return rows


def log_rows(rows: Rows) -> None:
    for file, form in list(rows.files.items())[:_FILES_LOGGED]:
        log.info("Read %s: %s.", file, form)
    if len(rows.files) > _FILES_LOGGED:
        log.info("More files were read too. `chunkwise check` lists them.")
    labels = f"{len(rows.labels)} labels in {rows.columns.label[:200]!r}"
    log.info("Rows: %s, each with %s. %s.", rows.counts, rows.target.gives, labels)
    if rows.feedback.total:
        log.info("Of those, these come from feedback: %s.", rows.feedback)
    if rows.pile_rows:
        log.info("Besides, %s texts without a label can be learned from.", f"{rows.pile_rows:,}")
    for role, names in rows.columns.by_role().items():
        if role != "label":
            log.info("%s: %r.", role.capitalize(), cut_short(names, _LOGGED_CHARACTERS))
    reasons = rows.column_notes.left_out
    for reason in dict.fromkeys(reasons.values()):
        names = ",".join(name for name in reasons if reasons[name] == reason)
        log.info("Left out %r: %s.", cut_short(names, _LOGGED_CHARACTERS), reason)
    if rows.columns.blanks:
        log.info("Among numbers and dates, these count as empty: %s.", listed(rows.columns.blanks))
    for warning in rows.warnings:
        log.warning("%s", warning)


def index_rows(
    source: LocalSource,
    test: LocalSource | None,
    settings: DataSettings,
    given: Given,
    folder: str | None = None,
) -> Indexed:
    """Read in one go, in this process. Without a folder, nothing is written."""

    def read(settings: DataSettings, finding: str | None = None) -> Indexed:
        reader, indexer = reader_for_index(settings, given), Indexer(settings)
        writer = PartWriter(folder, "0", settings.strip_mail) if folder else None
        indexer.add(labelled_batches(reader, source, test), source.name, writer)
        return summarize(indexer, reader, source.name, test and test.name, folder, finding)

    try:
        return read(settings)
    except SeveralLabelsError as error:
        if (as_lists := read_as(SeveralLabels(), settings)) is settings:
            raise
        return read(as_lists, error.finding)


def _read_in_one_go(
    source: Snapshot, test: Snapshot | None, settings: DataSettings, given: Given, folder: str
) -> RowSummary:
    local_test = test.local() if test else None
    return index_rows(source.local(), local_test, settings, given, folder).trainable()
