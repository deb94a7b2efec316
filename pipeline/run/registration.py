"""The register step: stores a candidate, and carries out the gate's verdict. It is safe to repeat."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec import structs

from chunkwise.pipeline.core.environment import home_folder, temporary_folder
from chunkwise.pipeline.core.errors import InputError, TransientError
from chunkwise.pipeline.core.records import from_json, to_json, to_versioned_json
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate import reruns
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.checks.harm import reference_of
from chunkwise.pipeline.gate.findings import as_csv
from chunkwise.pipeline.gate.judging import Candidate, judge
from chunkwise.pipeline.gate.report.page import render_report, render_untested
from chunkwise.pipeline.gate.untested import untested_verdict
from chunkwise.pipeline.gate.verdict import Verdict, decide, held, too_old
from chunkwise.pipeline.models.history import ROUNDS, RoundRecord
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.ordinary import ordinary_rows_of, traffic_profile_of
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.registry import (
    CHAMPION,
    GATE,
    HELD,
    PROMOTED,
    Version,
    champions,
    connection,
    version_files,
)
from chunkwise.pipeline.registry.drift_files import HAS_PROFILE, write_profile
from chunkwise.pipeline.registry.encoder_files import store_encoder
from chunkwise.pipeline.registry.examples import write_examples
from chunkwise.pipeline.registry.export.mlflow_flavour import add_mlflow_flavour
from chunkwise.pipeline.registry.history import Decision, history
from chunkwise.pipeline.registry.listing import FEEDBACK_TEST_ROWS
from chunkwise.pipeline.registry.pruning import remove_unfinished_runs, remove_versions
from chunkwise.pipeline.registry.versions import MODEL_FOLDER, Registry
from chunkwise.pipeline.run import Run, holds
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import files


def require_rows_for(settings: Settings, rows: Rows) -> None:
    """Refuse the promises that only labelled rows could keep."""
    flags = {
        "--target-precision": settings.target_precision,
        "--out-of-scope": settings.marks_scope,
        "--must-pass": settings.must_pass and not rows.counts.test,
        "--min-accuracy": settings.min_accuracy and not rows.counts.test,
    }
    if rows.starts_from_names and (flag := next((flag for flag in flags if flags[flag]), None)):
        raise InputError(f"{flag} needs more labelled rows than these ({rows.counts}). Leave it out for now.")


def stores_rows(settings: Settings) -> bool:
    """Other people can read a registry that is not the embedded one, so it gets rows only on request."""
    return connection.is_embedded() if settings.report_examples is None else settings.report_examples


def settled_assessment(run: Run[Settings], version: Version | None) -> Assessment | None:
    """Return what the gate found of this version, if its verdict still stands."""
    registry = run.registry
    if version and reruns.is_settled(registry, version, history(registry, run.name), run.settings):
        return version_files.read_validation(registry, version, Assessment)
    return None


def register(
    run: Run[Settings], candidate: Candidate, assessment: Assessment, run_id: str
) -> tuple[Version, Verdict, Assessment]:
    """The caller holds the promotion lock."""
    registry, settings, rows = run.registry, run.settings, candidate.rows
    version = reruns.registered(registry, run.name, candidate.lineage.training_key)
    age = candidate.data_age(registry) if settings.max_data_age else None
    if version and (settled := settled_assessment(run, version)):
        if version.outcome is None:  # An attempt moved the alias, and died before it tagged the outcome.
            if CHAMPION in version.aliases:
                champions.make_champion(registry, version, GATE)
            verdict = Verdict(PROMOTED, version.tags.get("reason", "It was made champion."))
            registry.tag(version, {"judged_by": run_id, **reruns.verdict_tags(verdict)})
        elif version.tags.get("judged_by") == run_id:  # This is a retry whose answer was lost.
            verdict = reruns.recorded_verdict(version)
        else:
            verdict = reruns.standing_verdict(version, history(registry, run.name), settled, settings, age)
        write_report(registry, version, verdict, _as_allowed(settled, settings))
        return version, _concluded(run, candidate, version, verdict, age), settled

    if not reruns.is_beside_champion(registry, run.name, assessment):  # Another run has promoted meanwhile.
        assessment = judge(registry, candidate, settings, stores_rows(settings))
    verdict = _verdict(run, assessment, age, holds.decision_on(registry, run.name, rows))
    if version:
        content = to_versioned_json(assessment.to_store(), version_files.VALIDATION_FORMAT)
        registry.add_file(version, version_files.VALIDATION, content)
    else:
        version = add_version(registry, candidate, assessment.to_store(), run_id, stores_rows(settings))
    if verdict.outcome == HELD and assessment.tables:
        registry.add_file(version, version_files.HOLD_ROWS, as_csv(assessment.tables))
    if settings.accept_data_change and assessment.data_changes and verdict.outcome != HELD:
        holds.record_acceptance(registry, version, list(assessment.data_changes), rows.content_key)
    registry.tag(version, {"judged_by": run_id})
    # The times of a rerun say nothing of this model.
    carry_out(registry, version, verdict, assessment, run.seconds if candidate.folder else None)
    registry.tag(version, {"gate": reruns.settings_tag(settings)})
    return version, _concluded(run, candidate, version, verdict, age), assessment


def register_untested(run: Run[Settings], candidate: Candidate, run_id: str) -> tuple[Version, Verdict]:
    """This is for a model without test rows. The caller holds the promotion lock."""
    registry, settings = run.registry, run.settings
    version = reruns.registered(registry, run.name, candidate.lineage.training_key)
    stale = too_old(settings, candidate.data_age(registry) if settings.max_data_age else None)
    if version and version.outcome and reruns.was_champion(version, history(registry, run.name)):
        is_retry = version.tags.get("judged_by") == run_id
        verdict = reruns.recorded_verdict(version) if is_retry else reruns.unchanged(version)
        verdict = held(stale) if stale else verdict
        write_report(registry, version, verdict, None)
    else:  # With no scores to stand by, any other version faces the gate again.
        verdict = held(stale) if stale else untested_verdict(registry, candidate, settings, version)
        version = version or add_version(registry, candidate, None, run_id, stores_rows(settings))
        registry.tag(version, {"judged_by": run_id})
        carry_out(registry, version, verdict, None, run.seconds if candidate.folder else None)
    is_rerun = not candidate.folder
    return version, holds.concluded(registry, run.name, candidate.rows, version, verdict, is_rerun)


def _concluded(
    run: Run[Settings], candidate: Candidate, version: Version, verdict: Verdict, age: float | None
) -> Verdict:
    conclude = partial(
        holds.concluded, run.registry, run.name, candidate.rows, version, is_rerun=not candidate.folder
    )
    result, stale = conclude(verdict), too_old(run.settings, age)
    if stale and result.outcome != HELD:  # A dismissal must not hide that the export has stalled since.
        return conclude(held(stale))
    return result


def _verdict(
    run: Run[Settings], assessment: Assessment, age: float | None, decision: Decision | None
) -> Verdict:
    if decision and holds.is_bad_export(decision) and not run.settings.accept_data_change:
        return held(
            {each: assessment.data_changes.get(each, "This data was dismissed.") for each in decision.checks}
        )
    accepted = decision.checks if decision and decision.action == "accepted" else []
    return decide(run.name, assessment, run.settings, age, accepted)


def carry_out(
    registry: Registry,
    version: Version,
    verdict: Verdict,
    assessment: Assessment | None,
    seconds: Mapping[str, float] | None = None,
) -> None:
    """`seconds` are those of the run that has just trained the model."""
    report = _report(registry, version, verdict, assessment, seconds or {})
    registry.add_file(version, version_files.REPORT, report)
    registry.tag(version, {"reason": verdict.reason})
    if verdict.outcome == PROMOTED:
        _promote(registry, version, is_replaceable=seconds is not None)
    registry.tag(version, reruns.verdict_tags(verdict))
    _write_copy(version, report)


def report_path(version: Version) -> Path:
    return home_folder("reports") / f"{version.name}-{version.number}.html"


def write_report(
    registry: Registry, version: Version, verdict: Verdict, assessment: Assessment | None
) -> None:
    """Write only the copy on this machine."""
    _write_copy(version, _report(registry, version, verdict, assessment, {}))


def _write_copy(version: Version, report: bytes) -> None:
    files.write_bytes(str(report_path(version)), report)


def _as_allowed(stored: Assessment, settings: Settings) -> Assessment:
    """A rerun may forbid the texts that the version has."""
    if stored.examples and not stores_rows(settings):
        return structs.replace(stored, examples=None, tables={}, wrong_rows=None)
    return stored


def _report(
    registry: Registry,
    version: Version,
    verdict: Verdict,
    assessment: Assessment | None,
    seconds: Mapping[str, float],
) -> bytes:
    lineage = version_files.read_lineage(registry, version)
    if not assessment:
        return render_untested(version, verdict, lineage).encode(errors="replace")
    rounds = [
        from_json(line, RoundRecord) for line in registry.fetch(version, ROUNDS).read_bytes().splitlines()
    ]
    return render_report(version, verdict, lineage, assessment, rounds, seconds).encode(errors="replace")


def _promote(registry: Registry, version: Version, is_replaceable: bool) -> None:
    try:
        champions.make_champion(registry, version, GATE)
    except InputError as error:
        if not is_replaceable:
            raise
        remove_versions(registry, version.name, [version])  # Otherwise every rerun would meet it again.
        raise TransientError(f"{version} did not load from the registry, and was removed. {error}") from error


def add_version(
    registry: Registry, candidate: Candidate, assessment: Assessment | None, run_id: str, stores_texts: bool
) -> Version:
    remove_unfinished_runs(registry, candidate.name)
    lineage = structs.replace(candidate.lineage, prefect_flow_run_id=run_id)
    metrics: dict[str, float] = {f"{side}_rows": count for side, count in lineage.rows.by_side().items()}
    tags = {
        "fingerprint": lineage.fingerprint,
        "weights_sha256": lineage.weights_sha256,
        "prefect_flow_run_id": run_id,
        "training_key": lineage.training_key,
    }
    if assessment:
        scores = assessment.test.by_name().items()
        metrics |= {f"test_{name}": value for name, value in scores if value is not None}
        metrics["baseline_accuracy"] = assessment.baseline.accuracy
        tags["test"] = to_json(assessment.test).decode()
    else:
        tags["untested"] = "true"
    if from_feedback := candidate.rows.feedback.test:
        tags[FEEDBACK_TEST_ROWS] = str(from_feedback)
    if lineage.refit:
        tags["refit"] = "true"
    assert candidate.folder
    locate = in_work_folder(candidate.folder)
    with temporary_folder() as scratch:
        model = scratch / MODEL_FOLDER
        model.mkdir()
        for name in files.listing(candidate.folder):
            if name.endswith(".onnx"):
                store_encoder(registry, locate(name), name)
            else:
                shutil.copyfile(locate(name), (model if name in (DESCRIPTION, WEIGHTS) else scratch) / name)
        known = KnownRows.of(candidate.rows)
        version_files.write_version_files(scratch, lineage, known, assessment)
        embedders = candidate.embedders()
        loaded, rows = load_files(locate, embedders=embedders), candidate.rows
        add_mlflow_flavour(model, loaded, declares_inputs=connection.is_unity_catalog())
        twin = load_files(tested_twin(locate), embedders=embedders) if lineage.refit else None
        encoders = loaded.description.encoders
        is_tuned = bool(encoders) and encoders[0].digest not in embedders
        if assessment and (ordinary := ordinary_rows_of(loaded, rows, known)):
            unsteady = assessment.inputs.unsteady if assessment.inputs else []
            write_profile(scratch, traffic_profile_of(loaded, ordinary, twin, is_tuned, unsteady))
            tags[HAS_PROFILE] = str(len(ordinary.inputs))
        if stores_texts and assessment:
            tags |= version_files.write_reference(scratch, reference_of(rows, known), rows)
        if stores_texts and loaded.has_vectors and rows.counts.train:
            tags |= write_examples(scratch, loaded, rows, bool(twin), not is_tuned)
        return registry.add_version(candidate.name, scratch, tags, lineage.settings, metrics)
