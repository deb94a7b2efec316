"""The five steps of a training run, as plain functions. Each may be repeated after any fault."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import Struct, structs

from chunkwise.pipeline.core.errors import InputError, TransientError, describe
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.fetch.local_files import original_source
from chunkwise.pipeline.data.fetch.names import is_path
from chunkwise.pipeline.data.fetch.opening import authorization_for
from chunkwise.pipeline.data.fetch.settings import Selection
from chunkwise.pipeline.data.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import with_its_images
from chunkwise.pipeline.data.rows import pile
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.reading import log_rows, read_rows
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.traffic.for_training import LogSnapshot, snapshot_of_log
from chunkwise.pipeline.data.traffic.log_folder import LogFolder, note_log
from chunkwise.pipeline.features.encoders.embeddings import Embeddings, embed_rows
from chunkwise.pipeline.features.featurizer import Blocks, write_blocks
from chunkwise.pipeline.features.vectors import NO_VECTORS, choose_vectors, download_vectors
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.judging import Candidate, judge
from chunkwise.pipeline.gate.metric import require_fit_metric
from chunkwise.pipeline.gate.must_pass import MustPass, set_apart
from chunkwise.pipeline.gate.reruns import registered, rolled_back_twin
from chunkwise.pipeline.gate.rivals import remembered_beside
from chunkwise.pipeline.gate.verdict import held
from chunkwise.pipeline.models.averaging.stuck import Diagnosis
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.champions import promotion_lock
from chunkwise.pipeline.registry.encoder_files import mend_encoder
from chunkwise.pipeline.registry.pruning import prune_versions
from chunkwise.pipeline.registry.version_files import read_lineage
from chunkwise.pipeline.run import Run, StuckResult, TrainResult, UntestedResult, registration
from chunkwise.pipeline.run.holds import concluded
from chunkwise.pipeline.run.lineage import lineage_of, precedent_of
from chunkwise.pipeline.run.results import registered_result, run_result
from chunkwise.pipeline.search.fitting import Fitter, Recipe
from chunkwise.pipeline.search.miss_costs import with_miss_costs
from chunkwise.pipeline.search.other_columns import other_columns_settings
from chunkwise.pipeline.search.planner import Planner, Precedent
from chunkwise.pipeline.search.scoping import other_label_of
from chunkwise.pipeline.search.settings import AUTO
from chunkwise.pipeline.search.trainer import Plan, Trained, Trainer
from chunkwise.pipeline.search.trials import rows_to_embed
from chunkwise.pipeline.search.unsure_rows import embed_test_rows
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.claims import was_killed
from chunkwise.pipeline.store.outputs import Output, digest_of

log = logging.getLogger(__name__)


class Downloads(Struct, frozen=True):
    source: Snapshot
    test: Snapshot | None
    must_pass: Snapshot | None
    log: LogSnapshot | None


class Tokenized(Struct, frozen=True):
    plan: Plan
    blocks: Output[Blocks[Any]] | None  # None if the plan has a search to make, or a version already
    embeddings: tuple[Embeddings, ...]
    source_modified: float | None
    warnings: list[str]
    other_columns: Rows | None  # those that a model of the text alone leaves out
    must_pass: MustPass | None
    unmatched_ids: int  # of the feedback

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe


def download(run: Run[Settings]) -> Downloads:
    settings = run.settings
    if was_killed(run.store.root, run.name):
        log.info("Resuming: the last run of %s was killed, and what it finished is reused.", run.name)

    source = _snapshot(run, settings.source, settings.sha256, settings)
    test = _snapshot(run, settings.test) if settings.test else None
    must_pass = _snapshot(run, settings.must_pass) if settings.must_pass else None
    logged = None
    if settings.feedback:
        folder = LogFolder.existing(settings.feedback)
        unlabelled_rows = pile.MOST_ROWS if settings.has_pile else 0
        logged = snapshot_of_log(folder, run.name, unlabelled_rows, run.store)
        note_log(run.name, folder)
    return Downloads(source, test, must_pass, logged)


def tokenize(run: Run[Settings], downloads: Downloads, is_last_try: bool = True) -> Tokenized:
    settings, store = run.settings, run.store
    precedent = precedent_of(run)
    rows = _read(run, downloads, settings, _given(settings, downloads, precedent))
    log_rows(rows)
    unmatched, warnings = (downloads.log.unmatched, downloads.log.warnings) if downloads.log else (0, [])
    for warning in warnings:
        log.warning("%s", warning)
    registration.require_rows_for(settings, rows)
    if precedent:
        rows = rows.spelled_as(precedent.labels)
    must_pass = None
    if downloads.must_pass:
        must_pass, rows = set_apart(downloads.must_pass, rows, settings)
        counts = len(must_pass.inputs), len(rows.withheld)
        log.info("%d rows must pass. Left out of the source for that: %d.", *counts)
    rows = with_miss_costs(rows, settings)
    require_fit_metric(rows, settings)
    other_label_of(rows, settings)  # A wrong name is refused before any training.
    planner = Planner(
        rows,
        settings,
        settings,
        precedent,
        store,
        is_last_try,
        trains_on_validation=settings.train_on_validation,
        needs_all_vectors=settings.marks_scope,
    )
    approach, vectors = planner.approach(), NO_VECTORS
    for encoder in approach.encoder_files:
        mend_encoder(run.registry, encoder)
    if rows.kind.has_text and not (approach.has_encoder and settings.vectors == AUTO):
        source = download_vectors(settings.vectors, rows, store, is_last_try)
        with run.workers.step("vectors") as executor:
            vectors = choose_vectors(source, rows, settings.vectors_member, executor, store)
    recipe = Recipe.of(rows, vectors, approach.model, settings)
    plan = Plan(recipe, approach, settings.refit and bool(rows.counts.test))
    blocks, embeddings, others = None, [], None
    if not registered(run.registry, run.name, plan.key):
        if for_others := other_columns_settings(rows, settings, has_champion=bool(precedent)):
            with suppress(InputError):  # The run does not need them, so it must not fail for their sake.
                others = _read(run, downloads, for_others, Given.of(for_others))
        with run.workers.step("tokenize") as executor:
            if plan.searches:
                embeddings = [
                    embed_rows(each, rows_to_embed(rows), executor, store) for each in approach.frozen
                ]
            else:
                blocks = write_blocks(plan.single_recipe.block_request(), executor, store)
                log.info("%s, in %d chunks.", blocks.facts.features.summary, len(blocks.facts.chunks))
    warnings, modified = warnings + planner.warnings, downloads.source.modified
    return Tokenized(plan, blocks, tuple(embeddings), modified, warnings, others, must_pass, unmatched)


def train(run: Run[Settings], data: Tokenized) -> Candidate | StuckResult:
    plan, rows = data.plan, data.recipe.rows
    folder, warnings, embeddings = None, data.warnings, data.embeddings
    if not (version := registered(run.registry, run.name, plan.key)):
        output = _train_once(run, data)
        if isinstance(output.facts, Diagnosis):
            stuck = held({"stuck": output.facts.reason})
            verdict = concluded(run.registry, run.name, rows, None, stuck, is_rerun=False)
            result = run_result(run, rows, verdict, data.warnings)
            return StuckResult(**structs.asdict(result), measured=output.facts.measured)
        lineage, folder = lineage_of(run.settings, plan, output.facts, data.warnings), output.folder
        warnings = warnings + output.facts.warnings
        for warning in output.facts.warnings:
            log.warning("%s", warning)
        if encoder := plan.approach.second_stage_in(output.facts.candidates):
            with run.workers.step("encode") as executor:
                embeddings = embed_test_rows(folder, plan.refits, rows, encoder, executor, run.store)
        version = rolled_back_twin(run.registry, run.name, lineage)
    if version:
        lineage, folder = read_lineage(run.registry, version), None
    return Candidate(
        run.name,
        rows,
        lineage,
        folder,
        data.source_modified,
        embeddings,
        warnings,
        data.must_pass,
        data.unmatched_ids,
    )


def validate(run: Run[Settings], candidate: Candidate) -> Assessment | None:
    """Return None if there are no test rows."""
    if not candidate.rows.counts.test:
        return None
    before = {each.number for each in run.registry.versions(run.name)}
    try:
        version = registered(run.registry, run.name, candidate.lineage.training_key)
        with run.workers.step("validate") as executor:
            return registration.settled_assessment(run, version) or judge(
                run.registry, candidate, run.settings, registration.stores_rows(run.settings), executor
            )
    except InputError as error:
        if before - {each.number for each in run.registry.versions(run.name)}:
            raise TransientError("A version was pruned while the gate read it.") from error
        raise


def register(
    run: Run[Settings], candidate: Candidate, assessment: Assessment | None, run_id: str
) -> TrainResult | UntestedResult:
    if candidate.folder:  # A version must not be made from a model that has lost a file.
        for name in files.listing(candidate.folder):
            cached.local_path(f"{candidate.folder}/{name}")
        cached.require_complete(candidate.folder)
    with promotion_lock(run.name):
        if assessment:
            version, verdict, assessment = registration.register(run, candidate, assessment, run_id)
        else:
            version, verdict = registration.register_untested(run, candidate, run_id)
    if run.settings.keep_versions:
        _prune(run, run.settings.keep_versions, version)
    shortfalls = assessment.warnings(candidate.rows.counts.test) if assessment else []
    for warning in shortfalls:
        log.warning("%s", warning)
    result = run_result(run, candidate.rows, verdict, candidate.warnings + shortfalls)
    return registered_result(result, run.settings, candidate, version, verdict, assessment)


def _snapshot(
    run: Run[Settings], place: str, sha256: str | None = None, selection: Selection | None = None
) -> Snapshot:
    settings = run.settings
    if not is_path(place):
        authorization = authorization_for(place, (settings.source, settings.test, settings.must_pass))
        return take_snapshot(place, run.store, sha256, authorization, selection)
    own = original_source(place)
    with with_its_images(own, Reading(settings)) as whole:
        return take_snapshot(place if whole == own else str(whole.path), run.store, sha256, None, selection)


def _given(settings: Settings, downloads: Downloads, champion: Precedent | None) -> Given:
    given = replace(Given.of(settings), feedback=downloads.log.file if downloads.log else None)
    if not champion:
        return given
    # Such rows may lack some of the champion's labels, which the new model must not forget.
    if champion.label_list and not settings.labels and (settings.use_unlabelled or settings.feedback):
        log.info("Keeping the %d labels that the champion had from --labels.", len(champion.label_list))
        given = replace(given, label_list=champion.label_list)
    return replace(given, champion=champion.columns)


def _read(run: Run[Settings], downloads: Downloads, settings: DataSettings, given: Given) -> Rows:
    with run.workers.step("read") as executor:
        return read_rows(downloads.source, downloads.test, settings, run.store, executor, given)


def _prune(run: Run[Settings], keep: int, todays: Version) -> None:
    try:
        with promotion_lock(run.name):
            pruned = prune_versions(run.registry, run.name, keep, remembered_beside, in_use=[todays.number])
    except Exception as error:  # The new version is safe, and the next run prunes again.
        log.warning("Could not remove the old versions. %s", describe(error))
    else:
        if pruned.removed:
            log.info("Removed the old versions %s.", ", ".join(map(str, pruned.removed)))


def _train_once(run: Run[Settings], data: Tokenized) -> Output[Trained | Diagnosis]:
    rows = data.recipe.rows
    key = digest_of(data.plan.key, to_plain(rows.columns), rows.labels)  # The model folder has these names.
    facts_type: Any = Trained | Diagnosis
    if found := run.store.find("trained", key, facts_type):
        log.info("Resuming with the model that an earlier run trained from this data and these settings.")
        return found
    with run.store.attempt("trained") as folder, run.workers.step("train") as executor:
        fitter = Fitter(executor, run.store)
        trainer = Trainer(data.plan, data.embeddings, fitter, data.other_columns)
        output = run.store.publish("trained", key, folder, trainer.train(folder))
    fitter.remove_checkpoints()
    return output
