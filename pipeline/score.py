"""The three steps of a scoring run, as plain functions. Each may be repeated after any fault."""

import functools
import logging
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.errors import redact
from chunkwise.pipeline.fetch.authorization import authorization_for
from chunkwise.pipeline.fetch.overwriting import refuse_to_replace
from chunkwise.pipeline.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.settings import FormSettings
from chunkwise.pipeline.formats.writing import EncodedBatch, Writer, write_pieces, writer_for
from chunkwise.pipeline.inputs.kind import Columns
from chunkwise.pipeline.predict import DESCRIPTION, model_folder
from chunkwise.pipeline.predict.classifier import flattened
from chunkwise.pipeline.predict.folder import file_names, load_files
from chunkwise.pipeline.predict.work_folder import load_trained
from chunkwise.pipeline.progress import progress_bar
from chunkwise.pipeline.registry.loading import locate_model
from chunkwise.pipeline.rows.unlabelled import UnlabelledBatch, unlabelled_batches
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import ScoringSettings
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.keys import digest_of

log = logging.getLogger(__name__)

BATCHES_UNDER_WAY = 32  # This bounds the client's memory, and can keep as many workers busy.


class PinnedModel(Struct, frozen=True):
    """A copy in the work folder, where workers can read it and no promotion can change it."""

    folder: str
    name: str | None
    version: int | None
    columns: Columns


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
    refuse_to_replace(run.settings.output, [run.settings.source, model_folder(run.settings.model)])
    locate, name, version = locate_model(run.settings.model, run.settings.trust_code)
    model = load_files(locate, name, version).with_false_alarms(run.settings.false_alarms)

    def copy(target: str) -> None:
        for file in file_names(model.description):
            cached.write_bytes(f"{target}/{file}", locate(file).read_bytes())

    copied = run.store.make("trained", digest_of(locate(DESCRIPTION).read_bytes().hex()), object, copy)
    log.info("Scoring with %s/%s.", model.name, model.version)
    return PinnedModel(copied.folder, model.name, model.version, model.columns)


def download(run: Run[ScoringSettings]) -> Snapshot:
    source = run.settings.source
    return take_snapshot(source, run.store, None, authorization_for(source, [source]), run.settings)


def score(run: Run[ScoringSettings], model: PinnedModel, source: Snapshot) -> ScoreResult:
    """This process reads and writes in order; the workers predict and encode."""
    settings, writer = run.settings, writer_for(run.settings.output)
    reading, totals = Reading(FormSettings.part_of(settings)), Counter[str]()
    labels = Counter[str]()

    def pieces(executor: Executor) -> Iterator[EncodedBatch]:
        with progress_bar("Scoring", None) as update:
            tasks = (
                executor.submit(
                    "score-rows", _score_rows, model, rows, settings.top, settings.false_alarms, writer
                )
                for rows in unlabelled_batches(source.local(), model.columns, reading)
            )
            for piece, by_label, counts in _in_order(tasks, executor):
                labels.update(by_label)
                totals.update(counts)
                update(0, f"{totals['rows']:,} rows")
                yield piece

    with run.workers.step("score") as executor:
        write_pieces(pieces(executor), settings.output, writer)
    for warning in reading.warnings:
        log.warning("%s", warning)
    return ScoreResult(
        model.name,
        model.version,
        totals["rows"],
        totals["unsure"],
        dict(labels.most_common()),
        redact(settings.output),
        reading.warnings,
        totals["out_of_scope"],
    )


def _in_order(tasks: Iterator[Handle], executor: Executor) -> Iterator[Any]:
    under_way: deque[Handle] = deque()
    for task in tasks:
        under_way.append(task)
        if len(under_way) == BATCHES_UNDER_WAY:
            yield from executor.gather([under_way.popleft()])
    yield from executor.gather(list(under_way))


def _score_rows(
    model: PinnedModel, rows: UnlabelledBatch, top: int | None, false_alarms: float | None, writer: Writer
) -> tuple[EncodedBatch, Counter[str], Counter[str]]:
    """Also return the rows of each label, and those of each mark."""
    classifier = _loaded(model.folder, model.name, model.version).with_false_alarms(false_alarms)
    answers = classifier.answers(rows.inputs(), top)
    counts = Counter({mark: sum(answers.get(mark, [])) for mark in ("unsure", "out_of_scope")})
    counts["rows"] = len(rows.cells)
    labels = Counter(chain.from_iterable(answers["labels"]) if classifier.multi_label else answers["label"])
    cells = flattened(answers, min(top or 0, len(classifier.labels))) if writer.is_flat else answers
    return writer.encode(rows.cells.with_columns(cells)), labels, counts


_loaded = functools.lru_cache(maxsize=1)(load_trained)  # A worker loads the model once for all its batches.
