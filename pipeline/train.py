"""The five steps of a training run, as plain functions. Each may be repeated after any fault."""

import json
import logging
from dataclasses import dataclass
from typing import Any

from chunkwise.pipeline.environment import code_version, home_folder, source_authorization
from chunkwise.pipeline.errors import redact
from chunkwise.pipeline.evaluation.calibration import routing_warnings
from chunkwise.pipeline.evaluation.gate import Verdict, held
from chunkwise.pipeline.evaluation.report.page import render_report
from chunkwise.pipeline.evaluation.validation import Validation
from chunkwise.pipeline.features.vectors import (
    NO_VECTORS,
    Vectors,
    VectorSource,
    choose_vectors,
    download_vectors,
)
from chunkwise.pipeline.fetch.snapshots import Snapshot, take_snapshot
from chunkwise.pipeline.formats.context import how_read
from chunkwise.pipeline.formats.peek import seems_to_hold_texts
from chunkwise.pipeline.inputs.kind import TEXT
from chunkwise.pipeline.inputs.text import MAIL_RULES_VERSION
from chunkwise.pipeline.models import with_model_defaults
from chunkwise.pipeline.predict.folder import save_model
from chunkwise.pipeline.records import to_json, to_plain
from chunkwise.pipeline.registry import registration
from chunkwise.pipeline.registry import version_files as records
from chunkwise.pipeline.registry.champions import promotion_lock
from chunkwise.pipeline.registry.registration import Candidate
from chunkwise.pipeline.registry.versions import Version
from chunkwise.pipeline.rows.stored import Rows, read_rows
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.setting_fields import DATA, RECIPE
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.claims import was_killed
from chunkwise.pipeline.store.outputs import Facts, Output, digest_of
from chunkwise.pipeline.training import fitting
from chunkwise.pipeline.training.checkpoints import StoredCheckpoints
from chunkwise.pipeline.training.confidence import choose_routing, final_temperature
from chunkwise.pipeline.training.history import epoch_scores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Downloads:
    source: Snapshot
    test: Snapshot | None
    vectors: VectorSource | None  # None if the source seems to need none


@dataclass(frozen=True)
class Tokenized:
    settings: Settings  # with the model's defaults
    training_key: str
    rows: Rows
    vectors: Vectors
    chunks: Output | None  # None where the training key has a version already
    source_modified: float | None


@dataclass(frozen=True)
class Stuck:
    """A run that stayed at chance. It has no model, and this is its result."""

    result: dict[str, Any]


def download(run: Run[Settings], is_last_try: bool = True) -> Downloads:
    settings = run.settings
    if was_killed(run.store.root, run.name):
        log.info("Resuming: the last run of %s was killed, and what it finished is reused.", run.name)
    source = take_snapshot(settings.source, run.store, settings.sha256, source_authorization())
    test = take_snapshot(settings.test, run.store, None, source_authorization()) if settings.test else None
    vectors = (
        _download_vectors(run, is_last_try) if seems_to_hold_texts(source.local().path, settings) else None
    )
    return Downloads(source, test, vectors)


def tokenize(run: Run[Settings], downloads: Downloads) -> Tokenized:
    settings, store = run.settings, run.store
    rows = read_rows(downloads.source, downloads.test, settings, store)
    for file, how in list(rows.files.items())[:2]:
        log.info("Read %s.", how_read(file, how))
    sides = ", ".join(f"{count:,} {side}" for side, count in rows.counts.items())
    inputs = "; ".join(
        f"{role} in {names[:200]!r}" for role, names in rows.columns.items() if role != "label"
    )
    log.info("Rows: %s. %d labels in %r; %s.", sides, len(rows.labels), rows.columns["label"], inputs)
    for warning in rows.warnings:
        log.warning("%s", warning)
    settings, vectors = with_model_defaults(settings, rows), NO_VECTORS
    if TEXT in rows.columns:
        source = downloads.vectors or _download_vectors(run, True)
        vectors = choose_vectors(source, rows, store, settings.vectors_member)
    key, chunks = fitting.training_key(rows, vectors, settings), None
    if not registration.registered(run.registry, run.name, key):
        with run.workers.step("tokenize") as executor:
            chunks = fitting.write_chunks(rows, vectors, settings, executor, store)
        log.info("%s, in %d chunks.", chunks.facts["features"]["summary"], len(chunks.facts["chunks"]))
    return Tokenized(settings, key, rows, vectors, chunks, downloads.source.modified)


def train(run: Run[Settings], data: Tokenized) -> Candidate | Stuck:
    if data.chunks is None:
        version = registration.registered(run.registry, run.name, data.training_key)
        assert version, "the version was deleted during this run"
        lineage, folder = records.read_lineage(run.registry, version), None
    else:
        trained = _trained(run, data, data.chunks)
        if "stuck" in trained.facts:
            return _stuck(run, data, trained.facts["stuck"])
        lineage, folder = _lineage(data, data.chunks) | trained.facts, trained.folder
    return Candidate(run.name, data.training_key, data.rows, lineage, folder, data.source_modified)


def validate(run: Run[Settings], candidate: Candidate) -> Validation:
    return registration.judge(run.registry, candidate, run.settings)


def register(run: Run[Settings], candidate: Candidate, validation: Validation, run_id: str) -> dict[str, Any]:
    """Returns the run's result, but for its `seconds`."""

    def render(version: Version, verdict: Verdict, validation: Validation) -> bytes:
        folder = candidate.folder
        path = (
            files.local_path(f"{folder}/{records.ROUNDS}")
            if folder
            else run.registry.fetch(version, records.ROUNDS)
        )
        rounds = [json.loads(line) for line in path.read_text().splitlines()]
        shown = validation if run.settings.report_examples else validation | {"examples": None}
        seconds = run.seconds if folder else {}  # those of a rerun say nothing of this model
        return render_report(str(version), verdict, candidate.lineage, shown, rounds, seconds).encode()

    with promotion_lock(run.name):
        version, verdict, validation = registration.register(
            run.registry, candidate, validation, run.settings, run_id, render
        )
    report = home_folder("reports") / f"{run.name}-{version.number}.html"
    files.write_bytes(str(report), render(version, verdict, validation))
    comparison = validation["comparison"]
    for warning in (shortfalls := routing_warnings(validation["routing"], candidate.rows.counts["test"])):
        log.warning("%s", warning)
    return {
        "name": run.name,
        "version": version.number,
        "outcome": verdict.outcome,
        "reason": verdict.reason,
        "checks": verdict.checks,
        "labels": candidate.rows.labels[: candidate.rows.learned_labels],
        "rows": candidate.rows.counts,
        "test": validation["test"],
        "calibration_error": validation["calibration"]["error"],
        "routing": validation["routing"],
        "baseline": {key: value for key, value in validation["baseline"].items() if key != "gain"},
        "comparison": comparison
        and {key: comparison[key] for key in comparison if not key.endswith("recall")},
        "chunks": candidate.lineage["settings"]["chunks"],
        "vectors": candidate.lineage["settings"]["vectors"],
        "vector_coverage": candidate.lineage["vector_coverage"],
        "fingerprint": candidate.rows.fingerprint,
        "weights_sha256": candidate.lineage["weights_sha256"],
        "warnings": candidate.rows.warnings + shortfalls,
        "report": str(report),
    }


def _download_vectors(run: Run[Settings], is_last_try: bool) -> VectorSource:
    notes = run.registry.notes(run.name) if run.settings.vectors == "auto" else {}
    return download_vectors(
        run.settings.vectors, notes.get(registration.AUTO_VECTORS_NOTE), run.store, is_last_try
    )


def _stuck(run: Run[Settings], data: Tokenized, facts: Facts) -> Stuck:
    verdict = held({"stuck": facts["reason"]})
    return Stuck(
        {
            **dict.fromkeys(("version", "test", "weights_sha256", "report")),
            **vars(verdict),
            "name": run.name,
            "labels": data.rows.labels[: data.rows.learned_labels],
            "rows": data.rows.counts,
            "fingerprint": data.rows.fingerprint,
            "measured": facts["measured"],
            "warnings": data.rows.warnings,
        }
    )


def _trained(run: Run[Settings], data: Tokenized, chunks: Output) -> Output:
    settings, rows = data.settings, data.rows
    checkpoints = StoredCheckpoints(run.store.folder("checkpoints", data.training_key))
    key = digest_of(data.training_key, rows.columns)  # the model folder names its columns

    def write(folder: str) -> Facts:
        job = fitting.job_of(chunks, rows.learned_labels, settings)
        with run.workers.step("train") as executor:
            state, progress = fitting.fit(job, executor, checkpoints)
            if progress.is_stuck:
                return {"stuck": to_plain(fitting.diagnose(job, progress, chunks, executor))}
            temperature, target = final_temperature(job, progress, executor), settings.target_precision
            routing = choose_routing(target, job, progress, executor) if target else None
        best = progress.best_validation
        assert best is not None
        configuration, arrays = fitting.kind_of(settings).export(
            chunks.folder, chunks.facts["features"], job.setup.learner, state
        )
        facts = {
            "kind": settings.model,
            "configuration": configuration,
            "labels": rows.labels[: rows.learned_labels],
            "temperature": temperature,
            "routing": routing,
            "columns": rows.columns,
            "mail_rules": MAIL_RULES_VERSION if rows.strip_mail else None,
        }
        digest = save_model(folder, arrays, facts)
        lines = b"".join(to_json(record) + b"\n" for record in progress.records)
        files.write_bytes(f"{folder}/{records.ROUNDS}", lines)
        epochs = to_plain(epoch_scores(progress.records))
        return {"weights_sha256": digest, "training": {"best_epoch": best.epoch, "epochs": epochs}}

    if found := run.store.find("trained", key):
        log.info("Resuming with the model that an earlier run trained from this data and these settings.")
        return found
    trained = run.store.make("trained", key, write)
    checkpoints.remove()
    return trained


def _lineage(data: Tokenized, chunks: Output) -> dict[str, Any]:
    settings = data.settings.group(DATA) | data.settings.group(RECIPE)
    settings |= {"vectors": data.vectors.choice, "chunks": len(chunks.facts["chunks"])}
    return {
        "code_version": code_version(),
        "training_key": data.training_key,
        "settings": {
            name: redact(value) if isinstance(value, str) else value for name, value in settings.items()
        },
        "fingerprint": data.rows.fingerprint,
        "split_rule": data.rows.split_rule,
        "columns": data.rows.columns,
        "rows": data.rows.counts,
        "label_counts": data.rows.label_counts,
        "features": chunks.facts["features"],
        "vector_coverage": chunks.facts["vector_coverage"],
        "warnings": data.rows.warnings,
    }
