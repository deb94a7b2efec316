"""The validate step: everything that the gate and the report need to know of a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct, field, structs

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.evaluation.calibration import (
    Calibration,
    Routing,
    calibration_of,
    routing_of,
    routing_warnings,
)
from chunkwise.pipeline.evaluation.champion import Champion, PastData, Recall, Record
from chunkwise.pipeline.evaluation.checks import Failed
from chunkwise.pipeline.evaluation.checks.callers import caller_changes
from chunkwise.pipeline.evaluation.checks.input_changes import NewRows, todays_profile
from chunkwise.pipeline.evaluation.checks.reference import reference_harm
from chunkwise.pipeline.evaluation.checks.refits import refit_changes
from chunkwise.pipeline.evaluation.checks.suspicions import suspicions_of
from chunkwise.pipeline.evaluation.comparison import Comparison, Tested, by_record, compare, recall_counts
from chunkwise.pipeline.evaluation.metrics import (
    Confusion,
    Gain,
    LabelMetrics,
    Metrics,
    confusion_of,
    intervals_of,
    label_metrics,
    metrics_of,
    paired_gain,
)
from chunkwise.pipeline.evaluation.profiles import Profile
from chunkwise.pipeline.evaluation.report.examples import Examples, examples_of
from chunkwise.pipeline.evaluation.samples import Quoter
from chunkwise.pipeline.evaluation.scores import baseline_scores
from chunkwise.pipeline.evaluation.settings import ValidationSettings
from chunkwise.pipeline.intervals import Interval
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.search.candidates import Refit

_REWRITTEN_SHARE = 0.1


class BaselineSummary(Metrics, frozen=True):
    label: str  # The baseline always answers this, the commonest training label.


class Baseline(BaselineSummary, frozen=True):
    gain: Gain  # of the model over the baseline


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

    @property
    def record(self) -> Record:
        bins = self.calibration.bins
        confidence = sum(each.confidence * each.rows for each in bins) / sum(each.rows for each in bins)
        return Record(self.test, self.baseline.of("log_loss"), self.unseen_recall, confidence, self.routing)

    def warnings(self, test_rows: int) -> list[str]:
        copied = f"{self.copies:,} of the {test_rows:,} test rows are copies or near-copies of another. "
        copied += "The scores count each such row once."
        return [copied] * bool(self.copies) + routing_warnings(self.routing, test_rows - self.copies)


@dataclass(frozen=True)
class Rivals:
    champion: Champion
    last_sound: PastData | None  # the newest version that lost to it without being held
    # If the champion was made from suspect data, this loads the last champion that was not.
    trusted: Callable[[], Champion | None]


@dataclass(frozen=True)
class _Judgement:
    comparison: Comparison
    failed: Failed
    new_rows: NewRows
    profile: Profile | None  # of the newest data that today's continues


def validate(
    model: Classifier, rows: Rows, settings: ValidationSettings, rivals: Rivals | None, refit: Refit | None
) -> Validation:
    metric = settings.gate_metric or rows.kind.default_metric
    if rivals and not rows.kind.is_comparable_to(rivals.champion.model.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )
    tested, index = Tested.of(model, rows), rows.index()
    scores, routing = tested.scores, routing_of(model, tested.scores)
    metrics = metrics_of(scores, len(model.labels))
    intervals, quoter = intervals_of(scores, metrics), Quoter(rows, settings.report_examples)

    def judged_beside(champion: Champion, last_sound: PastData | None) -> _Judgement:
        comparison = compare(tested, champion, metric)
        found = suspicions_of(tested, comparison, champion, last_sound, quoter)
        if found.are_rows_rewritten:
            comparison = by_record(comparison, champion, intervals[metric])
        failed = found.failed | refit_changes(refit, model.labels, champion.refit)
        if not failed and comparison.passes(settings.tolerance):
            failed = reference_harm(model, champion, metric, settings.tolerance, quoter)
        failed |= caller_changes(model, routing, champion)
        return _Judgement(comparison, failed, found.new_rows, (last_sound or champion).profile)

    judged = rivals and judged_beside(rivals.champion, rivals.last_sound)
    mending = None
    trusted = rivals.trusted() if rivals and judged and judged.failed else None
    if rivals and judged and trusted and not (earlier := judged_beside(trusted, None)).failed:
        is_rewritten = trusted.rows.has(tested.index) & ~rivals.champion.rows.has(tested.index)
        mending = Mending(earlier.comparison, bool(is_rewritten.mean() > _REWRITTEN_SHARE))
        judged = replace(earlier, comparison=judged.comparison)

    totals = np.bincount(
        index["labels"].clip(0), (index["sides"] == TRAIN) * index.get("weights", 1.0), len(rows.labels)
    )
    baseline = baseline_scores(scores.true, scores.weight, totals)
    confusion = confusion_of(scores, rows.labels)
    return Validation(
        metric=metric,
        test=metrics,
        intervals=intervals,
        per_label=label_metrics(confusion),
        confusion=confusion,
        unseen_recall=recall_counts(scores.take(~tested.known.saw(tested.index)), rows.labels),
        baseline=Baseline(
            rows.labels[baseline.predicted[0]],
            paired_gain(metric, scores, baseline),
            **structs.asdict(metrics_of(baseline)),
        ),
        comparison=judged.comparison if judged else None,
        data_changes=judged.failed if judged else {},
        calibration=calibration_of(scores),
        routing=routing,
        examples=examples_of(model, scores, tested.numbers, rows) if settings.report_examples else None,
        copies=rows.counts.test - len(tested.numbers),
        profile=todays_profile(rows, *((judged.new_rows, judged.profile) if judged else (None, None))),
        mending=mending,
    )
