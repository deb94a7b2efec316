"""The register step for a model without test rows. It is safe to repeat."""

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate import reruns
from chunkwise.pipeline.gate.judging import Candidate
from chunkwise.pipeline.gate.untested import untested_verdict
from chunkwise.pipeline.gate.verdict import Verdict, held, too_old
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.history import history
from chunkwise.pipeline.run import Run, holds, registration
from chunkwise.pipeline.settings import Settings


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


def register(run: Run[Settings], candidate: Candidate, run_id: str) -> tuple[Version, Verdict]:
    """The caller holds the promotion lock."""
    registry, settings = run.registry, run.settings
    version = reruns.registered(registry, run.name, candidate.lineage.training_key)
    stale = too_old(settings, candidate.data_age(registry) if settings.max_data_age else None)
    if version and version.outcome and reruns.was_champion(version, history(registry, run.name)):
        is_retry = version.tags.get("judged_by") == run_id
        verdict = reruns.recorded_verdict(version) if is_retry else reruns.unchanged(version)
        verdict = held(stale) if stale else verdict
        registration.write_report(registry, version, verdict, None)
    else:  # With no scores to stand by, any other version faces the gate again.
        verdict = held(stale) if stale else untested_verdict(registry, candidate, settings, version)
        stores_rows = registration.stores_rows(settings)
        version = version or registration.add_version(registry, candidate, None, run_id, stores_rows)
        registry.tag(version, {"judged_by": run_id})
        registration.carry_out(registry, version, verdict, None, run.seconds if candidate.folder else None)
    is_rerun = not candidate.folder
    return version, holds.concluded(registry, run.name, candidate.rows, version, verdict, is_rerun)
