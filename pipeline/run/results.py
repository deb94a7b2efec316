"""Putting together what a training run returns."""

from msgspec import structs

from chunkwise.pipeline.core.records import narrowed_to
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Assessment, BaselineSummary, ComparisonSummary
from chunkwise.pipeline.gate.judging import Candidate
from chunkwise.pipeline.gate.verdict import Verdict, failed_checks
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.run import (
    FeedbackCounts,
    RegisteredResult,
    Run,
    RunResult,
    TrainResult,
    UntestedResult,
    registration,
)
from chunkwise.pipeline.settings import Settings


def run_result(run: Run[Settings], rows: Rows, verdict: Verdict, warnings: list[str]) -> RunResult:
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


def registered_result(
    result: RunResult,
    settings: Settings,
    candidate: Candidate,
    version: Version,
    verdict: Verdict,
    assessment: Assessment | None,
) -> TrainResult | UntestedResult:
    lineage, rows = candidate.lineage, candidate.rows
    if lineage.refit:
        result = structs.replace(result, labels=result.labels + lineage.refit.added_labels)
    registered = RegisteredResult(
        **structs.asdict(result),
        version=version.number,
        weights_sha256=lineage.weights_sha256,
        report=str(registration.report_path(version)),
        encoder=lineage.settings.get("encoder"),
        unlabelled=rows.pile_rows,
        feedback=FeedbackCounts(rows.feedback.total, candidate.unmatched_ids) if settings.feedback else None,
    )
    if not assessment:
        return UntestedResult(**structs.asdict(registered))
    tables = {check: each.without_images() for check, each in assessment.tables.items()}
    return TrainResult(
        **structs.asdict(registered),
        test=assessment.test,
        calibration_error=assessment.calibration.error,
        routing=assessment.routing,
        baseline=narrowed_to(assessment.baseline, BaselineSummary),
        comparison=assessment.comparison and narrowed_to(assessment.comparison, ComparisonSummary),
        chunks=lineage.settings["chunks"],
        vectors=lineage.settings["vectors"],
        vector_coverage=lineage.vector_coverage,
        intervals=assessment.intervals,
        candidates=lineage.candidates,
        refit=lineage.refit,
        test_copies=assessment.copies,
        out_of_scope=assessment.scope,
        findings=failed_checks(verdict, tables),
        slices=assessment.slices,
    )
