"""The gate: whether a model is promoted, kept or held. docs/checks.md lists the checks."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.core.setting_fields import seconds_of
from chunkwise.pipeline.gate.assessment import ROUNDING, Assessment, Comparison
from chunkwise.pipeline.gate.baseline import baseline_check, first_reason
from chunkwise.pipeline.gate.checks import NEW_ROW_CHECKS
from chunkwise.pipeline.gate.findings import Table
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.metrics.standard import METRIC_NAMES, Gain, shown, shown_gain
from chunkwise.pipeline.registry import HELD, KEPT, PROMOTED

DATA_TOO_OLD, MUST_PASS, NO_TEST_ROWS = "data_too_old", "must_pass", "no_test_rows"
# Mending the data or the settings ends these. There is no change that a person could accept.
FIRM_CHECKS = frozenset({"baseline", "stuck", "min_accuracy", DATA_TOO_OLD, MUST_PASS, NO_TEST_ROWS})
NOT_PROMOTED = "It passed the gate, but --no-promote was given."
IF_MEANT = "If the change is meant,"


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str
    checks: list[str] = field(default_factory=list)  # those that held the model


class FailedCheck(Struct, frozen=True):
    check: str
    sentence: str
    table: Table | None


def explained(outcome: str) -> str:
    """People read "kept" as good news for the new model, but it is the champion that was kept."""
    return f"{KEPT} (registered, but not made champion)" if outcome == KEPT else outcome


def paragraphs_of(reason: str) -> list[str]:
    """A reason is stored as one line, but is easier to read with each check apart."""
    return re.split(rf"(?<=[.?]) (?=\[[a-z_]+\] |{IF_MEANT})", reason)


def failed_checks(verdict: Verdict, tables: Mapping[str, Table]) -> list[FailedCheck]:
    """Return each check of a hold with its part of the reason, and its first rows."""
    parts = dict(each.partition(" ")[::2] for each in reversed(paragraphs_of(verdict.reason)))
    return [
        FailedCheck(check, parts.get(f"[{check}]", ""), tables[check].first() if check in tables else None)
        for check in verdict.checks
    ]


def decide(
    name: str,
    assessment: Assessment,
    settings: GateSettings,
    data_age: float | None = None,
    accepted: Collection[str] = (),
) -> Verdict:
    """`accepted` are the checks that a person has waived for this data."""
    comparison, suspect = assessment.comparison, assessment.data_changes
    is_accepted = settings.accept_data_change or bool(accepted and suspect.keys() <= set(accepted))
    failed = baseline_check(assessment) | absolute_checks(assessment, settings, data_age)
    golden = {MUST_PASS: scores.sentence} if (scores := assessment.must_pass) and scores.sentence else {}
    if suspect and not is_accepted:
        remedy = (
            f"{IF_MEANT} run `chunkwise models accept {name}`, or train once with --accept-data-change. If "
            f"the export is broken, mend it, or run `chunkwise models dismiss {name}`."
        )
        return held(failed | suspect | golden, remedy)
    if list(failed) == ["baseline"] and comparison and not suspect and assessment.baseline.gain.value > 0:
        # The data looks as usual, so a weak model has had an unlucky night. That need wake nobody.
        return Verdict(KEPT, failed["baseline"])
    if failed:
        return held(failed | golden)

    # To accept a lost label, say, is not to vouch for the new rows.
    is_vouched_for = settings.accept_data_change or NEW_ROW_CHECKS.intersection(accepted)
    passes, reason = _compared(assessment, settings.tolerance, "" if is_vouched_for else assessment.doubt)
    if passes and golden:
        return held(golden)
    if passes and assessment.drawback and not is_accepted:
        return Verdict(
            KEPT, f"{assessment.drawback} {IF_MEANT} train once with --accept-data-change. {reason}"
        )
    reason = " ".join([reason, *golden.values()])
    if suspect:
        reason += f" Accepted: {', '.join(suspect)}."
    if passes and not settings.promote:
        return Verdict(KEPT, f"{NOT_PROMOTED} {reason}")
    return Verdict(PROMOTED if passes else KEPT, reason)


def held(failed: dict[str, str], remedy: str = "") -> Verdict:
    reasons = [f"[{check}] {sentence}" for check, sentence in failed.items()]
    return Verdict(HELD, " ".join([*reasons, remedy]).strip(), list(failed))


def absolute_checks(assessment: Assessment, settings: GateSettings, data_age: float | None) -> dict[str, str]:
    """Run the checks that need no other model, and return those that fail. They apply to a rerun too."""
    failed = {}
    if (accuracy := assessment.test.accuracy) < settings.min_accuracy:
        failed["min_accuracy"] = (
            f"Test accuracy {accuracy:.2%} is under --min-accuracy {settings.min_accuracy:g}."
        )
    return failed | too_old(settings, data_age)


def too_old(settings: GateSettings, data_age: float | None) -> dict[str, str]:
    if not (settings.max_data_age and data_age and data_age > seconds_of(settings.max_data_age)):
        return {}
    age = f"The data is {_in_words(data_age)} old, and --max-data-age is {settings.max_data_age}."
    return {DATA_TOO_OLD: f"{age} Has the export stalled?"}


def _in_words(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("seconds", 1))
    return f"{seconds / size:,.0f} {unit}"


def _compared(assessment: Assessment, tolerance: float, doubt: str) -> tuple[bool, str]:
    """Return whether the model may replace the champion, and the reason."""
    if not (comparison := assessment.comparison):
        return True, first_reason(assessment)
    passes, reason = _against(f"the champion, version {comparison.version}", comparison, tolerance, doubt)
    if not (mending := assessment.mending):
        return passes, reason
    earlier = f"version {mending.comparison.version}"
    note = f"Version {comparison.version} was made from suspect data, and today's is again like {earlier}'s."
    if mending.stands_in and not passes:
        passes, reason = _against(earlier, mending.comparison, tolerance, doubt)
        note += f" It has seen today's rows in their suspect form, so {earlier} stands in for it."
    return passes, f"{note} {reason}"


def _against(champion: str, comparison: Comparison, tolerance: float, doubt: str) -> tuple[bool, str]:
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
        too_few = f"Too few test rows ({comparison.rows}) allow a fair comparison with {champion}."
        return False, too_few + notes

    gain = comparison.gain
    passes, why = _weighed(comparison, gain, tolerance, doubt)
    if comparison.mapped_labels and not passes:
        notes += " To serve the new labels now, use `chunkwise models promote`."
    if abs(gain.value) <= ROUNDING:
        standing = f"Level with {champion}"
    else:
        strength = "beyond chance" if gain.low > 0 or gain.high < 0 else "but within chance"
        standing = f"{'Better' if gain.value > 0 else 'Worse'} than {champion}, {strength}"
    rows = f"{comparison.rows:,} rows"
    if comparison.held_out_rows:
        rows += f" ({comparison.rows - comparison.held_out_rows:,} test rows, and held-out ones)"
    return passes, (
        f"{standing}: {METRIC_NAMES[metric]} {shown(metric, comparison.model.of(metric))} against "
        f"{shown(metric, comparison.champion.of(metric))} on {rows}, a gain of {shown_gain(metric, gain)}."
        f"{why}{notes}"
    )


def _weighed(comparison: Comparison, gain: Gain, tolerance: float, doubt: str) -> tuple[bool, str]:
    """Tell whether the model passes, and why if its gain alone does not show that."""
    if doubt and gain.low <= -tolerance:
        return False, (
            f" It had to win beyond chance, because its new rows are in doubt. {doubt} If they are right, "
            "train once with --accept-data-change."
        )
    passes = comparison.passes(tolerance)
    if not passes and gain.value >= -ROUNDING:
        return passes, " It had to win beyond chance, because it has far fewer rows."
    if gain.value >= -ROUNDING or (gain.high < 0 and not passes):
        return passes, ""
    if gain.value >= -tolerance - ROUNDING:
        return passes, " That is within --tolerance."
    if passes:
        return passes, f" It is preferred because it has {comparison.newer_rows:,} newer rows."
    if comparison.newer_rows:
        return passes, " Together with the losses of earlier nights, that is beyond chance."
    why = " Only a model with newer rows, about as many, and the same settings may lose within chance."
    return passes, why
