"""The five steps of a training run, as plain functions. Each may be repeated after any fault."""

import logging
from contextlib import ExitStack, suppress
from typing import Any

from msgspec import Struct, structs

from chunkwise.pipeline.core.environment import code_version
from chunkwise.pipeline.core.errors import InputError, TransientError, cut_short, describe, listed, redact
from chunkwise.pipeline.core.records import narrowed_to, to_plain
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.fetch.local_files import original_source
from chunkwise.pipeline.data.fetch.names import is_path
from chunkwise.pipeline.data.fetch.opening import authorization_for
from chunkwise.pipeline.data.fetch.settings import Selection
from chunkwise.pipeline.data.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import with_its_images
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.reading import read_rows
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import Embeddings, embed_rows
from chunkwise.pipeline.features.featurizer import Blocks, write_blocks
from chunkwise.pipeline.features.settings import VectorSettings
from chunkwise.pipeline.features.vectors import NO_VECTORS, choose_vectors, download_vectors
from chunkwise.pipeline.gate.assessment import Assessment, BaselineSummary, ComparisonSummary
from chunkwise.pipeline.gate.judging import Candidate, judge
from chunkwise.pipeline.gate.metric import require_fit_metric
from chunkwise.pipeline.gate.must_pass import MustPass, set_apart
from chunkwise.pipeline.gate.reruns import registered, rolled_back_twin
from chunkwise.pipeline.gate.rivals import remembered_beside
from chunkwise.pipeline.gate.verdict import Verdict, failed_checks, held
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.averaging.stuck import Diagnosis
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.champions import promotion_lock
from chunkwise.pipeline.registry.encoder_files import mend_encoder
from chunkwise.pipeline.registry.pruning import prune_versions
from chunkwise.pipeline.registry.version_files import Lineage, read_lineage
from chunkwise.pipeline.run import Run, RunResult, StuckResult, TrainResult, registration
from chunkwise.pipeline.run.holds import concluded
from chunkwise.pipeline.search.fitting import Fitter, Recipe
from chunkwise.pipeline.search.miss_costs import with_miss_costs
from chunkwise.pipeline.search.other_columns import other_columns_settings
from chunkwise.pipeline.search.planner import Planner, Precedent
from chunkwise.pipeline.search.scoping import other_label_of
from chunkwise.pipeline.search.settings import AUTO, EffortSettings
from chunkwise.pipeline.search.trainer import Plan, Trained, Trainer
from chunkwise.pipeline.search.trials import rows_to_embed
from chunkwise.pipeline.search.unsure_rows import embed_test_rows
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.claims import was_killed
from chunkwise.pipeline.store.outputs import Output, digest_of

log = logging.getLogger(__name__)

_FILES_LOGGED, _LOGGED_CHARACTERS = 2, 1000
_RECORDED = (DataSettings, VectorSettings, EffortSettings, ModelSettings, TrainingSettings)


class Downloads(Struct, frozen=True):
    source: Snapshot
    test: Snapshot | None
    must_pass: Snapshot | None = None


class Tokenized(Struct, frozen=True):
    plan: Plan
    blocks: Output[Blocks[Any]] | None  # None if the plan has a search to make, or a version already
    embeddings: tuple[Embeddings, ...]
    source_modified: float | None
    warnings: list[str]
    other_columns: Rows | None = None  # those that a model of the text alone leaves out
    must_pass: MustPass | None = None

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe


def download(run: Run[Settings]) -> Downloads:
    settings = run.settings
    if was_killed(run.store.root, run.name):
        log.info("Resuming: the last run of %s was killed, and what it finished is reused.", run.name)

    def snapshot(place: str, sha256: str | None = None, selection: Selection | None = None) -> Snapshot:
        authorization = authorization_for(place, (settings.source, settings.test, settings.must_pass))
        with ExitStack() as stack:
            if is_path(place):
                own = original_source(place)
                if (whole := stack.enter_context(with_its_images(own, Reading(settings)))) != own:
                    place = str(whole.path)
            return take_snapshot(place, run.store, sha256, authorization, selection)

    source = snapshot(settings.source, settings.sha256, settings)
    test = snapshot(settings.test) if settings.test else None
    return Downloads(source, test, snapshot(settings.must_pass) if settings.must_pass else None)


def tokenize(run: Run[Settings], downloads: Downloads, is_last_try: bool = True) -> Tokenized:
    settings, store = run.settings, run.store
    precedent = _precedent_of(run)
    rows = _read(run, downloads, settings, precedent.columns if precedent else None)
    _log_rows(rows)
    if precedent:
        rows = rows.spelled_as(precedent.labels)
    must_pass = None
    if downloads.must_pass:
        must_pass, rows = set_apart(downloads.must_pass, rows, settings)
        log.info(
            "%d rows must pass. Left out of the source for that: %d.",
            len(must_pass.inputs),
            len(rows.withheld),
        )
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
    plan = Plan(Recipe.of(rows, vectors, approach.model, settings), approach, settings.refit)
    blocks, embeddings, others = None, [], None
    if not registered(run.registry, run.name, plan.key):
        if for_others := other_columns_settings(rows, settings, has_champion=bool(precedent)):
            with suppress(InputError):  # The run does not need them, so it must not fail for their sake.
                others = _read(run, downloads, for_others, None)
        with run.workers.step("tokenize") as executor:
            if plan.searches:
                embeddings = [
                    embed_rows(each, rows_to_embed(rows), executor, store) for each in approach.frozen
                ]
            else:
                blocks = write_blocks(plan.single_recipe.block_request(), executor, store)
                log.info("%s, in %d chunks.", blocks.facts.features.summary, len(blocks.facts.chunks))
    return Tokenized(
        plan, blocks, tuple(embeddings), downloads.source.modified, planner.warnings, others, must_pass
    )


def train(run: Run[Settings], data: Tokenized) -> Candidate | StuckResult:
    plan, rows = data.plan, data.recipe.rows
    folder, warnings, embeddings = None, data.warnings, data.embeddings
    if not (version := registered(run.registry, run.name, plan.key)):
        output = _train_once(run, data)
        if isinstance(output.facts, Diagnosis):
            verdict = concluded(
                run.registry, run.name, rows, None, held({"stuck": output.facts.reason}), False
            )
            result = _result(run, rows, verdict, data.warnings)
            return StuckResult(**structs.asdict(result), measured=output.facts.measured)
        lineage, folder = _lineage(run.settings, data, output.facts), output.folder
        warnings = warnings + output.facts.warnings
        for warning in output.facts.warnings:
            log.warning("%s", warning)
        if unsure := plan.approach.unsure:
            with run.workers.step("encode") as executor:
                embeddings = embed_test_rows(folder, plan.refits, rows, unsure, executor, run.store)
        version = rolled_back_twin(run.registry, run.name, lineage)
    if version:
        lineage, folder = read_lineage(run.registry, version), None
    return Candidate(
        run.name, rows, lineage, folder, data.source_modified, embeddings, warnings, data.must_pass
    )


def validate(run: Run[Settings], candidate: Candidate) -> Assessment:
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


def register(run: Run[Settings], candidate: Candidate, assessment: Assessment, run_id: str) -> TrainResult:
    lineage = candidate.lineage
    if candidate.folder:  # A version must not be made from a model that has lost a file.
        for name in files.listing(candidate.folder):
            cached.local_path(f"{candidate.folder}/{name}")
        cached.require_complete(candidate.folder)
    with promotion_lock(run.name):
        version, verdict, assessment = registration.register(run, candidate, assessment, run_id)
    if run.settings.keep_versions:
        _prune(run, run.settings.keep_versions, version)
    for warning in (shortfalls := assessment.warnings(candidate.rows.counts.test)):
        log.warning("%s", warning)
    result = _result(run, candidate.rows, verdict, candidate.warnings + shortfalls)
    if lineage.refit:
        result = structs.replace(result, labels=result.labels + lineage.refit.added_labels)
    return TrainResult(
        **structs.asdict(result),
        version=version.number,
        test=assessment.test,
        calibration_error=assessment.calibration.error,
        routing=assessment.routing,
        baseline=narrowed_to(assessment.baseline, BaselineSummary),
        comparison=assessment.comparison and narrowed_to(assessment.comparison, ComparisonSummary),
        chunks=lineage.settings["chunks"],
        vectors=lineage.settings["vectors"],
        vector_coverage=lineage.vector_coverage,
        weights_sha256=lineage.weights_sha256,
        report=str(registration.report_path(version)),
        intervals=assessment.intervals,
        encoder=lineage.settings.get("encoder"),
        candidates=lineage.candidates,
        refit=lineage.refit,
        test_copies=assessment.copies,
        out_of_scope=assessment.scope,
        findings=failed_checks(
            verdict, {check: each.without_images() for check, each in assessment.tables.items()}
        ),
        slices=assessment.slices,
    )


def _read(run: Run[Settings], downloads: Downloads, settings: DataSettings, champion: Columns | None) -> Rows:
    with run.workers.step("read") as executor:
        return read_rows(downloads.source, downloads.test, settings, run.store, executor, champion)


def _precedent_of(run: Run[Settings]) -> Precedent | None:
    """Return None if there is no champion."""
    if not (champion := run.registry.aliased(run.name)):
        return None
    lineage = read_lineage(run.registry, champion)
    chosen = [each for each in lineage.candidates if each.chosen]
    is_partial = any(each.encoded_rows for each in chosen)
    used = [] if is_partial else [encoder for each in chosen for encoder in each.encoders]
    side = lineage.settings.get("image_size")
    return Precedent(
        lineage.row_labels, used, side if isinstance(side, int) else None, lineage.columns, is_partial
    )


def _prune(run: Run[Settings], keep: int, todays: Version) -> None:
    try:
        with promotion_lock(run.name):
            pruned = prune_versions(run.registry, run.name, keep, remembered_beside, in_use=[todays.number])
    except Exception as error:  # The new version is safe, and the next run prunes again.
        log.warning("Could not remove the old versions. %s", describe(error))
    else:
        if pruned.removed:
            log.info("Removed the old versions %s.", ", ".join(map(str, pruned.removed)))


def _log_rows(rows: Rows) -> None:
    for file, form in list(rows.files.items())[:_FILES_LOGGED]:
        log.info("Read %s: %s.", file, form)
    if len(rows.files) > _FILES_LOGGED:
        log.info("More files were read too. `chunkwise check` lists them.")
    labels = f"{len(rows.labels)} labels in {rows.columns.label[:200]!r}"
    log.info("Rows: %s, each with %s. %s.", rows.counts, rows.target.gives, labels)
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


def _lineage(settings: Settings, data: Tokenized, trained: Trained) -> Lineage:
    plan, rows = data.plan, data.recipe.rows
    used: dict[str, SettingValue] = {name: getattr(settings, name) for name in ("source", "test", "sha256")}
    for kind in _RECORDED:
        used |= vars(kind.part_of(settings))
    used |= trained.settings | {"vectors": plan.recipe.vectors.choice}
    # How a file is written shows in its rows, so those settings are no part of the request.
    asked = {each.name: each.default for kind in _RECORDED for each in kind.declared()}
    for each in FormSettings.declared():
        del asked[each.name]
    given = {name: value for name, default in asked.items() if (value := getattr(settings, name)) != default}
    return Lineage(
        code_version=code_version(),
        training_key=plan.key,
        settings=_redacted(used),
        fingerprint=rows.fingerprint,
        split_rule=rows.split_rule,
        columns=rows.columns,
        rows=rows.counts,
        row_labels=rows.labels,
        label_counts=rows.label_counts,
        features=trained.features,
        vector_coverage=trained.vector_coverage,
        warnings=rows.warnings + data.warnings + trained.warnings,
        weights_sha256=trained.weights_sha256,
        training=trained.training,
        candidates=trained.candidates,
        refit=trained.refit,
        label_map=rows.label_map,
        given=_redacted(given),
        rows_digest=rows.content_key,
        column_notes=rows.column_notes,
        held_out_rows=trained.held_out_rows,
    )


def _redacted(settings: dict[str, SettingValue]) -> dict[str, SettingValue]:
    return {name: redact(value) if isinstance(value, str) else value for name, value in settings.items()}


def _result(run: Run[Settings], rows: Rows, verdict: Verdict, warnings: list[str]) -> RunResult:
    labels = rows.labels[: rows.learned_labels]
    return RunResult(
        run.name,
        verdict.outcome,
        verdict.reason,
        verdict.checks,
        labels,
        rows.counts,
        rows.fingerprint,
        rows.warnings + warnings,
    )
