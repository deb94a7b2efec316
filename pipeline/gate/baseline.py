"""Whether a model has learned anything: how it does beside always giving the same answer."""

from msgspec import structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.intervals import Z_95
from chunkwise.pipeline.data.rows.split import TEST, TRAIN
from chunkwise.pipeline.gate.assessment import ROUNDING, Assessment, Baseline
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.metric import baseline_metric, on_rows
from chunkwise.pipeline.metrics.ranking import Ranking
from chunkwise.pipeline.metrics.standard import LOSSES, METRIC_NAMES, as_gain, metrics_of, shown
from chunkwise.pipeline.metrics.uncertainty import gain_and_error, paired_gain
from chunkwise.pipeline.targets.label_arrays import shares_of

_FIRST_MODEL_ERRORS = 2.6


def baseline_of(tested: Tested) -> Baseline:
    rows, scores, index = tested.rows, tested.scores, tested.rows.index()
    is_trained = index["sides"] == (TEST if rows.starts_from_names else TRAIN)
    weights = index["weights"][is_trained] if "weights" in index else None
    shares = shares_of(index["labels"][is_trained], len(rows.labels), weights)
    usual = _always_answering(shares, tested)
    if usual.metric not in ("accuracy", "precision_at_1"):
        return usual
    # Where another label leads on the judged rows, even a coin would beat the training rows' commonest one.
    judged = shares_of(scores.true, len(rows.labels), scores.weight)
    judged[rows.learned_labels :] = 0
    other = _always_answering(judged, tested)
    is_unbeaten = other.gain.value <= _FIRST_MODEL_ERRORS * other.error
    return other if is_unbeaten and other.gain.value < usual.gain.value else usual


def _always_answering(shares: Array, tested: Tested) -> Baseline:
    rows, scores = tested.rows, tested.scores
    own = rows.target.score_baseline(scores.true, scores.weight, shares).priced_as(scores)
    metric = on_rows(baseline_metric(rows, tested.metric), scores)
    gain, error = paired_gain(metric, scores, own), gain_and_error(metric, scores, own)[1]
    if metric == "auc" and (ranking := Ranking.of(scores)):  # A few rare rows would show too little spread.
        error = ranking.chance_error
    on_test_rows = metrics_of(own.take(tested.is_test), len(tested.model.labels))
    return Baseline(
        rows.labels[own.predicted.flat[0]],
        gain,
        error,
        metric,
        not tested.is_test.all(),
        **structs.asdict(on_test_rows),
    )


def baseline_check(assessment: Assessment) -> dict[str, str]:
    """Pass a model that leads the baseline by two standard errors, or halves its error (for few test rows).

    The gain's interval is wider, as it allows for mistakes that were not seen. It would hold good models.
    """
    metric, _, theirs = _baseline_scores(assessment)
    gain, error = assessment.baseline.gain.value, theirs if metric in LOSSES else 1 - theirs
    # One lucky rare row can halve the error of an AUC.
    has_halved = metric != "auc" and gain >= max(error / 2, ROUNDING)
    # The model was chosen on its held-out rows, which flatters it. A first one has no other check to pass.
    errors = _FIRST_MODEL_ERRORS if assessment.baseline.has_held_out and not assessment.comparison else Z_95
    if gain > errors * assessment.baseline.error or has_halved:
        return {}
    return {
        "baseline": f"The model is no better than the baseline, beyond chance: "
        f"{_beside_baseline(assessment)}. Do the labels belong to these rows, and are there enough of each?"
    }


def _baseline_scores(assessment: Assessment) -> tuple[str, float, float]:
    """Return the metric, the model's score and the baseline's."""
    metric = assessment.baseline.metric or assessment.metric
    ours = assessment.judged.of(metric)
    return metric, ours, ours - as_gain(metric, assessment.baseline.gain.value)


def _beside_baseline(assessment: Assessment) -> str:
    metric, ours, theirs = _baseline_scores(assessment)
    rows = f" on {assessment.gate_rows:,} rows" if assessment.gate_rows else ""
    return (
        f"{METRIC_NAMES[metric]} {shown(metric, ours)}{rows}, against {shown(metric, theirs)} for always "
        f"answering {assessment.baseline.label!r}"
    )


def first_reason(assessment: Assessment) -> str:
    reason = f"There was no champion, and the model beats the baseline: {_beside_baseline(assessment)}."
    if (metric := assessment.metric) != _baseline_scores(assessment)[0]:
        score = shown(metric, assessment.judged.of(metric))
        reason += f" The gate goes by its {METRIC_NAMES[metric]}, {score}."
    return reason
