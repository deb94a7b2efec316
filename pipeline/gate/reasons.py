"""Who has won the comparison, and how strong the evidence was, in words."""

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.gate.assessment import ROUNDING, Assessment, Comparison
from chunkwise.pipeline.gate.baseline import first_reason
from chunkwise.pipeline.metrics.standard import METRIC_NAMES, Gain, shown, shown_gain


def compared(assessment: Assessment, tolerance: float, doubt: str) -> tuple[bool, str]:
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
        return (
            False,
            f"Too few test rows ({comparison.rows}) allow a fair comparison with {champion}.{notes}",
        )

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
    return (
        passes,
        " Only a model with newer rows, about as many, and the same settings may lose within chance.",
    )
