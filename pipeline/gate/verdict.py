"""The gate: whether a model is promoted, kept or held. docs/checks.md lists the checks."""

import re
from dataclasses import dataclass, field

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.core.intervals import Z_95
from chunkwise.pipeline.core.setting_fields import seconds_of
from chunkwise.pipeline.gate.assessment import ROUNDING, Assessment, Comparison
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.metrics.standard import METRIC_NAMES, shown, shown_gain
from chunkwise.pipeline.monitor.samples import FOR_EXAMPLE

PROMOTED, KEPT, UNCHANGED, HELD = "promoted", "kept", "unchanged", "held"
DATA_TOO_OLD = "data_too_old"
NOT_PROMOTED = "It passed the gate, but --no-promote was given."
_HOW_TO_ACCEPT = "If the change is meant, run once with --accept-data-change."


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str
    checks: list[str] = field(default_factory=list)  # those that held the model


def explained(outcome: str) -> str:
    """People read "kept" as good news for the new model, but it is the champion that was kept."""
    return f"{KEPT} (registered, but not made champion)" if outcome == KEPT else outcome


def paragraphs_of(reason: str) -> list[str]:
    """A reason is stored as one line, but is easier to read with each check apart."""
    return re.split(rf"(?<=[.?]) (?=\[[a-z_]+\] |{_HOW_TO_ACCEPT})", reason)


def decide(assessment: Assessment, settings: GateSettings, data_age: float | None = None) -> Verdict:
    comparison = assessment.comparison
    failed = _baseline(assessment) | absolute_checks(assessment, settings, data_age)
    suspect = assessment.data_changes
    if suspect and not settings.accept_data_change:
        return held(failed | suspect, _HOW_TO_ACCEPT)
    if list(failed) == ["baseline"] and comparison and not suspect and assessment.baseline.gain.value > 0:
        # The data looks as usual, so a weak model has had an unlucky night. That need wake nobody.
        return Verdict(KEPT, failed["baseline"])
    if failed:
        return held(failed)

    if comparison is None:
        metric = assessment.metric
        ours, theirs = (shown(metric, each.of(metric)) for each in (assessment.judged, assessment.baseline))
        passes = True
        reason = f"There was no champion. Test {METRIC_NAMES[metric]} is {ours}, the baseline's {theirs}."
    else:
        passes, reason = _against(
            f"the champion, version {comparison.version}", comparison, settings.tolerance
        )
    if comparison and (mending := assessment.mending):
        earlier = f"version {mending.comparison.version}"
        note = (
            f"Version {comparison.version} was made from suspect data, and today's is again like {earlier}'s."
        )
        if mending.stands_in and not passes:
            passes, reason = _against(earlier, mending.comparison, settings.tolerance)
            note += f" It has seen today's rows in their suspect form, so {earlier} stands in for it."
        reason = f"{note} {reason}"
    if passes and assessment.drawback and not settings.accept_data_change:
        return Verdict(KEPT, f"{assessment.drawback} {_HOW_TO_ACCEPT} {reason}")
    if suspect:
        reason += f" Accepted: {', '.join(suspect)}."
    if passes and not settings.promote:
        return Verdict(KEPT, f"{NOT_PROMOTED} {reason}")
    return Verdict(PROMOTED if passes else KEPT, reason)


def held(failed: dict[str, str], remedy: str = "") -> Verdict:
    reasons: list[str] = []
    for check, message in failed.items():
        cause, opening, rows = message.partition(f" {FOR_EXAMPLE}")
        are_shown = opening and any(each.endswith(opening + rows) for each in reasons)
        reasons.append(f"[{check}] {cause if are_shown else message}")
    return Verdict(HELD, " ".join([*reasons, remedy]).strip(), list(failed))


def absolute_checks(assessment: Assessment, settings: GateSettings, data_age: float | None) -> dict[str, str]:
    """Run the checks that need no other model, and return those that fail. They apply to a rerun too."""
    failed = {}
    if (accuracy := assessment.test.accuracy) < settings.min_accuracy:
        failed["min_accuracy"] = (
            f"Test accuracy {accuracy:.2%} is under --min-accuracy {settings.min_accuracy:g}."
        )
    if settings.max_data_age and data_age and data_age > seconds_of(settings.max_data_age):
        failed[DATA_TOO_OLD] = (
            f"The data is {_in_words(data_age)} old, and --max-data-age is {settings.max_data_age}. "
            "Has the export stalled?"
        )
    return failed


def _in_words(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("seconds", 1))
    return f"{seconds / size:,.0f} {unit}"


def _baseline(assessment: Assessment) -> dict[str, str]:
    """Pass a model that leads the baseline by two standard errors, or halves its error (for few test rows).

    The gain's interval is wider, as it allows for mistakes that were not seen. It would hold good models.
    """
    metric, baseline = assessment.metric, assessment.baseline
    error = baseline.of(metric) if metric == "log_loss" else 1 - baseline.of(metric)
    if baseline.gain.value > Z_95 * baseline.error or baseline.gain.value >= max(error / 2, ROUNDING):
        return {}
    ours, theirs = shown(metric, assessment.judged.of(metric)), shown(metric, baseline.of(metric))
    remedy = "Do the labels belong to these rows, and are there enough rows?"
    if metric == "accuracy" and baseline.accuracy > 0.8:
        remedy = "With labels this skewed, --gate-metric macro_f1 or log_loss says more."
    return {
        "baseline": f"The model is no better than the baseline, beyond chance: {METRIC_NAMES[metric]} "
        f"{ours} against {theirs} for always answering {baseline.label!r}. {remedy}"
    }


def _against(champion: str, comparison: Comparison, tolerance: float) -> tuple[bool, str]:
    metric, notes = comparison.metric, ""
    if comparison.is_by_record:
        notes += " It has seen today's rows in another form, so its score is that on its own test rows."
    if comparison.rows_seen:
        notes += f" Left out: {comparison.rows_seen:,} test rows that either had seen."
    if comparison.new_labels:
        notes += f" New labels, not compared: {listed(comparison.new_labels)}."
    if comparison.lost_labels:
        notes += f" Labels that went: {listed(comparison.lost_labels)}."
    if comparison.mapped_labels:
        notes += f" Its answers were mapped for this, but it still serves {listed(comparison.mapped_labels)}."
    if comparison.lacks_only_leaks:
        return True, (
            f"This model does without {listed(comparison.lacking_columns)}, which gave the label away to "
            f"{champion}. That one's scores mean nothing, so the two are not compared."
        )
    if lacking := comparison.lacking_columns:
        return False, (
            f"There can be no fair comparison with {champion}, which needs {listed(lacking)}. If you trust "
            "this model, use `chunkwise models promote`."
        )
    if not (comparison.model and comparison.champion and comparison.gain):
        return (
            False,
            f"Too few test rows ({comparison.rows}) allow a fair comparison with {champion}.{notes}",
        )

    gain, passes = comparison.gain, comparison.passes(tolerance)
    if comparison.mapped_labels and not passes:
        notes += " To serve the new labels now, use `chunkwise models promote`."
    if abs(gain.value) <= ROUNDING:
        standing = "Level with"
    else:
        standing = "Better than" if gain.value > 0 else "Within the tolerance of" if passes else "Worse than"
    return passes, (
        f"{standing} {champion}: {METRIC_NAMES[metric]} {shown(metric, comparison.model.of(metric))} against "
        f"{shown(metric, comparison.champion.of(metric))} on {comparison.rows:,} rows, a gain of "
        f"{shown_gain(metric, gain)}.{notes}"
    )
