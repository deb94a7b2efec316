"""The three steps of a scoring run, as plain functions. Each may be repeated after any fault."""

import functools
import logging
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.environment import source_authorization
from chunkwise.pipeline.errors import redact
from chunkwise.pipeline.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.writing import EncodedBatch, Writer, write_pieces, writer_for
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import DESCRIPTION, WEIGHTS, load_files, load_folder
from chunkwise.pipeline.progress import progress_bar
from chunkwise.pipeline.registry.loading import locate_model
from chunkwise.pipeline.rows.unlabelled import UnlabelledBatch, answered, unlabelled_batches
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import FormSettings, ScoringSettings
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.outputs import Facts, digest_of

log = logging.getLogger(__name__)

BATCHES_UNDER_WAY = 32  # bounds the client's memory, and keeps as many workers busy


@dataclass(frozen=True)
class PinnedModel:
    """A copy in the work folder, where workers can read it and no promotion can change it."""

    folder: str
    name: str | None
    version: int | None
    columns: dict[str, str]


def resolve(run: Run[ScoringSettings]) -> PinnedModel:
    folder, name, version = locate_model(run.settings.model, run.settings.trust_code)
    model = load_folder(folder, name, version)

    def copy(target: str) -> Facts:
        for file in (DESCRIPTION, WEIGHTS):
            files.write_bytes(f"{target}/{file}", (folder / file).read_bytes())
        return {}

    kept = run.store.make("trained", digest_of((folder / DESCRIPTION).read_bytes().hex()), copy)
    log.info("Scoring with %s/%s.", model.name, model.version)
    return PinnedModel(kept.folder, model.name, model.version, model.columns)


def download(run: Run[ScoringSettings]) -> Snapshot:
    return take_snapshot(run.settings.source, run.store, None, source_authorization())


def score(run: Run[ScoringSettings], model: PinnedModel, source: Snapshot) -> dict[str, Any]:
    """This process reads and writes in order; the workers predict and encode."""
    settings, writer = run.settings, writer_for(run.settings.output)
    reading, totals = Reading(FormSettings.part_of(settings)), Counter[str]()
    labels = Counter[str]()

    def pieces(executor: Executor) -> Iterator[EncodedBatch]:
        with progress_bar("Scoring", None) as update:
            tasks = (
                executor.submit("score-rows", _score_rows, model, question, settings.top, writer)
                for question in unlabelled_batches(source.local(), model.columns, reading)
            )
            for piece, counts, unsure in _in_order(tasks, executor):
                labels.update(counts)
                totals.update(rows=counts.total(), unsure=unsure)
                update(0, f"{totals['rows']:,} rows")
                yield piece

    with run.workers.step("score") as executor:
        write_pieces(pieces(executor), settings.output, writer)
    for warning in reading.warnings:
        log.warning("%s", warning)
    return {
        "name": model.name,
        "version": model.version,
        "rows": totals["rows"],
        "unsure": totals["unsure"],
        "labels": dict(labels.most_common()),
        "output": redact(settings.output),
        "warnings": reading.warnings,
    }


def _in_order(tasks: Iterator[Handle], executor: Executor) -> Iterator[Any]:
    under_way: deque[Handle] = deque()
    for task in tasks:
        under_way.append(task)
        if len(under_way) == BATCHES_UNDER_WAY:
            yield from executor.gather([under_way.popleft()])
    yield from executor.gather(list(under_way))


def _score_rows(
    model: PinnedModel, question: UnlabelledBatch, top: int | None, writer: Writer
) -> tuple[EncodedBatch, Counter[str], int]:
    classifier = _loaded(model.folder, model.name, model.version)
    batch = answered(classifier, question, top, writer.is_flat)
    is_unsure = batch.columns["unsure"] if classifier.threshold else []
    return writer.encode(batch), Counter(batch.columns["label"]), sum(is_unsure)


@functools.lru_cache(maxsize=1)
def _loaded(folder: str, name: str | None, version: int | None) -> Classifier:
    description, weights = (files.local_path(f"{folder}/{file}") for file in (DESCRIPTION, WEIGHTS))
    return load_files(description, weights, name, version)
