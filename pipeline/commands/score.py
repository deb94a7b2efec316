"""The three steps of a scoring run, as plain functions. Each may be repeated after any fault.

A source under 0.5 MB, or one that cannot be cut, is read by the client and gives one file.
"""

import logging

from msgspec import Struct

from chunkwise.pipeline.commands.scoring.job import ScoringJob
from chunkwise.pipeline.commands.scoring.output import old_parts, opened_output
from chunkwise.pipeline.commands.scoring.scorer import PinnedModel, Scorer
from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.fetch.authorization import authorization_for
from chunkwise.pipeline.data.fetch.overwriting import refuse_inside, refuse_to_replace
from chunkwise.pipeline.data.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.formats.writing import writer_for
from chunkwise.pipeline.predict import DESCRIPTION, model_folder
from chunkwise.pipeline.predict.folder import file_names, load_files
from chunkwise.pipeline.registry.loading import locate_model
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import ScoringSettings
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.keys import digest_of

log = logging.getLogger(__name__)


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
    return PinnedModel(copied.folder, model.name, model.version, model.columns)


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
    warnings = scored.reading.warnings + scored.counts.categories.warnings()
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
