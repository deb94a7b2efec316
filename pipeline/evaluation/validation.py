"""The validate step: everything that the gate and the report need to know of a model."""

import numpy as np
from msgspec import Struct, field, structs

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.evaluation.calibration import Calibration, Routing, calibration_of, routing_of
from chunkwise.pipeline.evaluation.comparison import (
    Champion,
    Comparison,
    Recall,
    compare,
    recall_counts,
    test_rows,
)
from chunkwise.pipeline.evaluation.known_rows import KnownRows, data_changes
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
from chunkwise.pipeline.evaluation.report.examples import Examples, examples_of
from chunkwise.pipeline.evaluation.scores import baseline_scores, score
from chunkwise.pipeline.evaluation.settings import ValidationSettings
from chunkwise.pipeline.intervals import Interval
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.stored import Rows


class BaselineSummary(Metrics, frozen=True):
    label: str  # The baseline always answers this, the commonest training label.


class Baseline(BaselineSummary, frozen=True):
    gain: Gain  # of the model over the baseline


class Validation(Struct, frozen=True):
    """The content of a version's `validation.json`."""

    metric: str  # that the gate goes by
    test: Metrics
    per_label: dict[str, LabelMetrics]
    confusion: Confusion
    unseen_recall: dict[str, Recall]
    baseline: Baseline
    comparison: Comparison | None
    data_changes: dict[str, str]  # a message for each check that finds the data suspect
    calibration: Calibration
    routing: Routing | None
    examples: Examples | None
    intervals: dict[str, Interval] = field(default_factory=dict)  # of the test metrics


def validate(
    model: Classifier,
    rows: Rows,
    settings: ValidationSettings,
    champion: Champion | None = None,
    last_sound: tuple[int, KnownRows] | None = None,
) -> Validation:
    """`last_sound` is the newest version after the champion that was not held, with its rows.

    Data is suspect only if it differs from both. So small corrections do not add up against an old
    champion, and a change that a person has accepted is not questioned again.
    """
    known = KnownRows.of(rows)
    metric = settings.gate_metric or rows.kind.default_metric
    if champion and not rows.kind.is_comparable_to(champion.model.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )
    numbers, test = test_rows(rows)
    scores = score(model, rows.inputs_of(numbers), test["labels"], rows.labels, weights=test.get("weights"))
    index = rows.index()
    totals = np.bincount(
        index["labels"].clip(0), (index["sides"] == TRAIN) * index.get("weights", 1.0), len(rows.labels)
    )
    baseline = baseline_scores(test["labels"], scores.weight, totals)

    changes = data_changes(champion.rows, known, champion.version) if champion else {}
    if changes and last_sound:
        also = data_changes(last_sound[1], known, last_sound[0])
        changes = {check: message for check, message in changes.items() if check in also}
    confusion = confusion_of(scores, rows.labels)
    return Validation(
        metric=metric,
        test=(metrics := metrics_of(scores, len(model.labels))),
        intervals=intervals_of(scores, metrics),
        per_label=label_metrics(confusion),
        confusion=confusion,
        unseen_recall=recall_counts(scores.take(~known.saw(test)), rows.labels),
        baseline=Baseline(
            rows.labels[baseline.predicted[0]],
            paired_gain(metric, scores, baseline),
            **structs.asdict(metrics_of(baseline)),
        ),
        comparison=compare(model, scores, rows, champion, metric) if champion else None,
        data_changes=changes,
        calibration=calibration_of(scores),
        routing=routing_of(model, scores),
        examples=examples_of(model, scores, numbers, rows) if settings.report_examples else None,
    )
