"""The five steps of a training run, as plain functions. Each may be repeated after any fault."""

import logging
from functools import partial
from typing import Any

from msgspec import Struct, structs

from chunkwise.pipeline.environment import code_version, home_folder, source_authorization
from chunkwise.pipeline.errors import redact
from chunkwise.pipeline.evaluation.calibration import routing_warnings
from chunkwise.pipeline.evaluation.comparison import ComparisonSummary
from chunkwise.pipeline.evaluation.gate import Verdict, held
from chunkwise.pipeline.evaluation.lineage import Lineage
from chunkwise.pipeline.evaluation.report.page import render_report
from chunkwise.pipeline.evaluation.validation import BaselineSummary, Validation
from chunkwise.pipeline.features.featurizer import Blocks, write_blocks
from chunkwise.pipeline.features.settings import VectorSettings
from chunkwise.pipeline.features.vectors import NO_VECTORS, VectorSource, choose_vectors, download_vectors
from chunkwise.pipeline.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.formats.peek import seems_to_hold_texts
from chunkwise.pipeline.models.base import choose_model
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.records import from_json, narrowed_to
from chunkwise.pipeline.registry import registration
from chunkwise.pipeline.registry.champions import promotion_lock
from chunkwise.pipeline.registry.registration import Candidate
from chunkwise.pipeline.registry.version_files import read_lineage
from chunkwise.pipeline.registry.versions import Version
from chunkwise.pipeline.results import RunResult, StuckResult, TrainResult
from chunkwise.pipeline.rows.settings import DataSettings
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.rows.writer import read_rows
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.setting_fields import SettingValue
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.claims import was_killed
from chunkwise.pipeline.store.keys import digest_of
from chunkwise.pipeline.store.outputs import Output
from chunkwise.pipeline.training.checkpoints import StoredCheckpoints
from chunkwise.pipeline.training.fitting import Recipe, Trained, train_model
from chunkwise.pipeline.training.history import ROUNDS, RoundRecord
from chunkwise.pipeline.training.settings import TrainingSettings
from chunkwise.pipeline.training.stuck import Diagnosis

log = logging.getLogger(__name__)

_FILES_LOGGED = 2


class Downloads(Struct, frozen=True):
    source: Snapshot
    test: Snapshot | None
    vectors: VectorSource | None  # None if the source seems to need none


class Tokenized(Struct, frozen=True):
    recipe: Recipe
    blocks: Output[Blocks[Any]] | None  # None if this recipe has a version already
    source_modified: float | None


def download(run: Run[Settings], is_last_try: bool = True) -> Downloads:
    settings = run.settings
    if was_killed(run.store.root, run.name):
        log.info("Resuming: the last run of %s was killed, and what it finished is reused.", run.name)
    source = take_snapshot(settings.source, run.store, settings.sha256, source_authorization())
    test = take_snapshot(settings.test, run.store, None, source_authorization()) if settings.test else None
    if settings.numeric_columns or settings.categorical_columns:
        has_texts = settings.text_column not in (None, "none")
    else:
        has_texts = seems_to_hold_texts(source.local().path, settings)
    return Downloads(source, test, _download_vectors(run, is_last_try) if has_texts else None)


def tokenize(run: Run[Settings], downloads: Downloads) -> Tokenized:
    settings, store = run.settings, run.store
    rows = read_rows(downloads.source, downloads.test, settings, store)
    _log_rows(rows)
    model, vectors = choose_model(rows, settings), NO_VECTORS
    if rows.kind.has_text:
        source = downloads.vectors or _download_vectors(run, True)
        vectors = choose_vectors(source, rows, store, settings.vectors_member)
    recipe, blocks = Recipe.of(rows, vectors, model, settings), None
    if not registration.registered(run.registry, run.name, recipe.key):
        with run.workers.step("tokenize") as executor:
            blocks = write_blocks(recipe.block_request(), executor, store)
        log.info("%s, in %d chunks.", blocks.facts.features.summary, len(blocks.facts.chunks))
    return Tokenized(recipe, blocks, downloads.source.modified)


def train(run: Run[Settings], data: Tokenized) -> Candidate | StuckResult:
    recipe, rows = data.recipe, data.recipe.rows
    if data.blocks is None:
        version = registration.registered(run.registry, run.name, recipe.key)
        assert version, "the version was deleted during this run"
        lineage, folder = read_lineage(run.registry, version), None
    else:
        output = _train_once(run, recipe, data.blocks)
        if isinstance(output.facts, Diagnosis):
            result = _result(run, rows, held({"stuck": output.facts.reason}), [])
            return StuckResult(**structs.asdict(result), measured=output.facts.measured)
        lineage, folder = _lineage(run.settings, recipe, data.blocks.facts, output.facts), output.folder
    return Candidate(
        run.name, recipe.key, rows, lineage, folder, data.source_modified, run.settings.vectors == "auto"
    )


def validate(run: Run[Settings], candidate: Candidate) -> Validation:
    return registration.judge(run.registry, candidate, run.settings)


def register(run: Run[Settings], candidate: Candidate, validation: Validation, run_id: str) -> TrainResult:
    render, lineage = partial(_render_report, run, candidate), candidate.lineage
    with promotion_lock(run.name):
        version, verdict, validation = registration.register(
            run.registry, candidate, validation, run.settings, run_id, render
        )
    report = home_folder("reports") / f"{run.name}-{version.number}.html"
    files.write_bytes(str(report), render(version, verdict, validation))
    for warning in (shortfalls := routing_warnings(validation.routing, candidate.rows.counts.test)):
        log.warning("%s", warning)
    return TrainResult(
        **structs.asdict(_result(run, candidate.rows, verdict, shortfalls)),
        version=version.number,
        test=validation.test,
        calibration_error=validation.calibration.error,
        routing=validation.routing,
        baseline=narrowed_to(validation.baseline, BaselineSummary),
        comparison=validation.comparison and narrowed_to(validation.comparison, ComparisonSummary),
        chunks=lineage.settings["chunks"],
        vectors=lineage.settings["vectors"],
        vector_coverage=lineage.vector_coverage,
        weights_sha256=lineage.weights_sha256,
        report=str(report),
    )


def _download_vectors(run: Run[Settings], is_last_try: bool) -> VectorSource:
    notes = run.registry.notes(run.name) if run.settings.vectors == "auto" else {}
    return download_vectors(
        run.settings.vectors, notes.get(registration.AUTO_VECTORS_NOTE), run.store, is_last_try
    )


def _log_rows(rows: Rows) -> None:
    for file, form in list(rows.files.items())[:_FILES_LOGGED]:
        log.info("Read %s: %s.", file, form)
    if len(rows.files) > _FILES_LOGGED:
        log.info("More files were read too. `chunkwise check` lists them.")
    inputs = "; ".join(
        f"{role} in {names[:200]!r}" for role, names in rows.columns.by_role().items() if role != "label"
    )
    log.info("Rows: %s. %d labels in %r; %s.", rows.counts, len(rows.labels), rows.columns.label, inputs)
    for warning in rows.warnings:
        log.warning("%s", warning)


def _train_once(
    run: Run[Settings], recipe: Recipe, blocks: Output[Blocks[Any]]
) -> Output[Trained | Diagnosis]:
    key = digest_of(recipe.key, recipe.rows.columns.by_role())  # The model folder names its columns.
    checkpoints = StoredCheckpoints(run.store.folder("checkpoints", recipe.key))
    facts_type: Any = Trained | Diagnosis
    if found := run.store.find("trained", key, facts_type):
        log.info("Resuming with the model that an earlier run trained from this data and these settings.")
        return found
    with run.store.attempt("trained") as folder, run.workers.step("train") as executor:
        output = run.store.publish(
            "trained", key, folder, train_model(recipe, blocks, folder, executor, checkpoints)
        )
    checkpoints.remove()
    return output


def _lineage(settings: Settings, recipe: Recipe, blocks: Blocks[Any], trained: Trained) -> Lineage:
    rows = recipe.rows
    used: dict[str, SettingValue] = {name: getattr(settings, name) for name in ("source", "test", "sha256")}
    for kind in (DataSettings, VectorSettings, ModelSettings, TrainingSettings):
        used |= vars(kind.part_of(settings))
    used |= vars(recipe.model)
    used |= {"vectors": recipe.vectors.choice, "chunks": len(blocks.chunks)}
    return Lineage(
        code_version=code_version(),
        training_key=recipe.key,
        settings={name: redact(value) if isinstance(value, str) else value for name, value in used.items()},
        fingerprint=rows.fingerprint,
        split_rule=rows.split_rule,
        columns=rows.columns,
        rows=rows.counts,
        row_labels=rows.labels,
        label_counts=rows.label_counts,
        features=blocks.features,
        vector_coverage=blocks.vector_coverage,
        warnings=rows.warnings,
        weights_sha256=trained.weights_sha256,
        training=trained.training,
    )


def _render_report(
    run: Run[Settings], candidate: Candidate, version: Version, verdict: Verdict, validation: Validation
) -> bytes:
    if candidate.folder:
        path, seconds = files.local_path(f"{candidate.folder}/{ROUNDS}"), run.seconds
    else:  # The times of a rerun say nothing of this model.
        path, seconds = run.registry.fetch(version, ROUNDS), {}
    rounds = [from_json(line, RoundRecord) for line in path.read_bytes().splitlines()]
    shown = validation if run.settings.report_examples else structs.replace(validation, examples=None)
    return render_report(str(version), verdict, candidate.lineage, shown, rounds, seconds).encode()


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
