"""The validate step: everything that the gate and the report need to know of a model."""

from dataclasses import dataclass, replace

from msgspec import Struct, field, structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.champion import Champion, PastData, Recall, Record, Rivals, Trusted
from chunkwise.pipeline.gate.checks import Failed
from chunkwise.pipeline.gate.checks.callers import CALLER_CHECKS, caller_changes, routing_drawback
from chunkwise.pipeline.gate.checks.input_changes import NewRows, continued_profile
from chunkwise.pipeline.gate.checks.reference import reference_harm
from chunkwise.pipeline.gate.checks.refits import refit_changes
from chunkwise.pipeline.gate.checks.suspicions import suspicions_of
from chunkwise.pipeline.gate.comparison import Comparison, Tested, by_record, compare, recall_counts
from chunkwise.pipeline.gate.lineage import Lineage
from chunkwise.pipeline.gate.mapping import map_for, mapped_rivals
from chunkwise.pipeline.gate.report.examples import Examples, confident_mistakes
from chunkwise.pipeline.gate.settings import ValidationSettings
from chunkwise.pipeline.gate.testing import TestScores
from chunkwise.pipeline.metrics.calibration import (
    Calibration,
    Routing,
    calibration_of,
    routing_of,
    routing_warnings,
)
from chunkwise.pipeline.metrics.scope_scores import ScopeScores, scope_scores
from chunkwise.pipeline.metrics.standard import (
    Confusion,
    Gain,
    LabelMetrics,
    Metrics,
    confusion_of,
    label_metrics,
    metrics_of,
)
from chunkwise.pipeline.metrics.uncertainty import gain_and_error, intervals_of, paired_gain
from chunkwise.pipeline.monitor.profiles import Profile
from chunkwise.pipeline.monitor.samples import Quoter
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import shares_of

_REWRITTEN_SHARE = 0.1


class BaselineSummary(Metrics, frozen=True):
    label: str  # The baseline always answers this, the commonest training label.


class Baseline(BaselineSummary, frozen=True):
    gain: Gain  # of the model over the baseline
    error: float = 0.0  # the standard error of that gain


class Mending(Struct, frozen=True):
    """The champion was made from suspect data, and today's data is again like an earlier champion's."""

    comparison: Comparison  # with that one
    stands_in: bool  # It does if the champion has seen today's test rows in their broken form.


class Validation(Struct, frozen=True):
    """The content of a version's `validation.json`."""

    metric: str  # that the gate goes by
    test: Metrics
    per_label: dict[str, LabelMetrics]
    confusion: Confusion
    unseen_recall: dict[str, Recall]
    baseline: Baseline
    comparison: Comparison | None
    data_changes: Failed  # the checks that --accept-data-change turns off
    calibration: Calibration
    routing: Routing | None
    examples: Examples | None
    intervals: dict[str, Interval] = field(default_factory=dict)  # of the test metrics
    copies: int = 0  # the test rows that were left out as copies of another
    profile: Profile | None = None
    mending: Mending | None = None
    drawback: str = ""  # a reason to keep the champion, though not to hold the run
    scope: ScopeScores | None = None
    unweighted: Metrics | None = None  # `test` with any class weights taken out of the probabilities

    @property
    def judged(self) -> Metrics:
        return self.unweighted or self.test

    @property
    def record(self) -> Record:
        bins = self.calibration.bins
        confidence = sum(each.confidence * each.rows for each in bins) / sum(each.rows for each in bins)
        return Record(
            self.judged,
            self.baseline.of("log_loss"),
            self.unseen_recall,
            confidence,
            self.routing,
            self.confusion,
        )

    def warnings(self, test_rows: int) -> list[str]:
        copied = f"{self.copies:,} of the {test_rows:,} test rows are copies or near-copies of another. "
        copied += "The scores count each such row once."
        return [copied] * bool(self.copies) + routing_warnings(self.routing, test_rows - self.copies)


@dataclass(frozen=True)
class _Judgement:
    comparison: Comparison
    failed: Failed
    drawback: str
    new_rows: NewRows
    profile: Profile | None  # of the newest data that today's continues


def validate(
    model: Classifier,
    rows: Rows,
    examined: TestScores,
    settings: ValidationSettings,
    rivals: Rivals | None,
    lineage: Lineage,
    may_quote: bool,
) -> Validation:
    metric = _metric_for(rows, settings, lineage)
    if rivals and not rows.kind.is_comparable_to(rivals.champion.model.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )
    tested = Tested.of(model, lineage, rows, examined, rivals)
    rivals = rivals and mapped_rivals(rivals, map_for(rivals.champion, rows))
    scores, routing = examined.scores, routing_of(model, examined.scores)
    metrics = metrics_of(scores, len(model.labels))
    intervals, quoter = intervals_of(scores, metrics), Quoter(rows, may_quote)

    def judged_beside(champion: Champion, last_sound: PastData | None) -> _Judgement:
        comparison = compare(tested, champion, metric)
        found = suspicions_of(tested, comparison, champion, last_sound, quoter)
        if found.are_rows_rewritten:
            comparison = by_record(comparison, champion, intervals[metric])
        failed = found.failed | refit_changes(lineage.refit, model.labels, champion.refit)
        if not failed and comparison.passes(settings.tolerance):
            failed = reference_harm(tested.model, champion, metric, settings.tolerance, quoter)
        failed |= caller_changes(model, routing, champion)
        drawback = routing_drawback(routing, champion)
        return _Judgement(comparison, failed, drawback, found.new_rows, (last_sound or champion).profile)

    judged, mending = None, None
    if rivals:
        judged = _without_accepted(judged_beside(rivals.champion, rivals.last_sound), rivals, rows)
        if (judged.failed or judged.drawback) and (trusted := rivals.trusted()):
            earlier = judged_beside(trusted.champion, None)
            if mending := _mending(tested, judged, earlier, rivals.champion, trusted):
                judged = replace(earlier, comparison=judged.comparison)

    baseline = rows.target.score_baseline(scores.true, scores.weight, _training_shares(rows))
    confusion, profile, words = confusion_of(scores, rows.labels), examined.profile, examined.words
    return Validation(
        metric=metric,
        test=metrics,
        intervals=intervals,
        per_label=label_metrics(scores, rows.labels),
        confusion=confusion,
        unseen_recall=recall_counts(
            scores.take(tested.is_typical & ~tested.known.saw(tested.index)), rows.labels
        ),
        baseline=Baseline(
            rows.labels[baseline.predicted.flat[0]],
            paired_gain(metric, tested.scores, baseline),
            gain_and_error(metric, tested.scores, baseline)[1],
            **structs.asdict(metrics_of(baseline)),
        ),
        comparison=judged.comparison if judged else None,
        data_changes=judged.failed if judged else {},
        calibration=calibration_of(scores),
        routing=routing,
        examples=None if words is None else Examples(words, confident_mistakes(scores, tested.numbers, rows)),
        copies=rows.counts.test - len(tested.numbers),
        profile=continued_profile(profile, rows, judged.new_rows, judged.profile) if judged else profile,
        mending=mending,
        drawback=judged.drawback if judged else "",
        scope=scope_scores(model, scores, rows.labels),
        unweighted=metrics_of(tested.scores, len(model.labels)) if lineage.is_balanced else None,
    )


def _metric_for(rows: Rows, settings: ValidationSettings, lineage: Lineage) -> str:
    if metric := settings.gate_metric:
        return metric if metric in rows.target.metrics else "accuracy"  # Those that it lacks equal this.
    if rows.kind.default_metric != "accuracy":
        return rows.kind.default_metric
    if lineage.is_balanced:  # Class weights give up accuracy on purpose.
        return "macro_f1"
    return rows.target.default_metric


def _training_shares(rows: Rows) -> Array:
    index = rows.index()
    is_trained = index["sides"] == TRAIN
    weights = index["weights"][is_trained] if "weights" in index else None
    return shares_of(index["labels"][is_trained], len(rows.labels), weights)


def _without_accepted(judged: _Judgement, rivals: Rivals, rows: Rows) -> _Judgement:
    """The checks of the rows compare with the last sound version themselves. These others do not."""
    settled = rivals.accepted & CALLER_CHECKS
    if rivals.last_sound and set(rows.labels) <= set(rivals.last_sound.rows.labels):
        settled |= rivals.accepted & {"unreal_labels"}
    failed = {check: why for check, why in judged.failed.items() if check not in settled}
    return replace(judged, failed=failed, drawback="" if "routing_collapsed" in settled else judged.drawback)


def _mending(
    tested: Tested, now: _Judgement, earlier: _Judgement, champion: Champion, trusted: Trusted
) -> Mending | None:
    """`now` is the judgement beside the champion, and `earlier` that beside the trusted one."""
    if earlier.failed:
        return None
    is_rewritten = trusted.champion.rows.has(tested.index) & ~champion.rows.has(tested.index)
    stands_in = bool(is_rewritten.mean() > _REWRITTEN_SHARE)
    # A stale export is like an earlier champion's too, and must not undo the sound nights since then.
    has_clearly_won = now.comparison.gain and now.comparison.gain.low > 0
    is_mended = "rows_shrank" not in now.failed if stands_in else trusted.is_just_before or has_clearly_won
    return Mending(earlier.comparison, stands_in) if is_mended else None
