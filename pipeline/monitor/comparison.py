"""Compares a model's traffic with its baseline, and says what has changed."""

import numpy as np
from msgspec import Struct, field

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.monitor import measures as signals
from chunkwise.pipeline.monitor.baseline import Baseline
from chunkwise.pipeline.monitor.changes import Finding, findings
from chunkwise.pipeline.monitor.measures import Measures, Subject
from chunkwise.pipeline.monitor.settings import DRIFTED, STEADY, TOO_FEW_ROWS
from chunkwise.pipeline.monitor.traffic import Traffic
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import JOINER
from chunkwise.pipeline.targets.predictions import Predictions

FEWEST_ROWS = 30
_SMALL_BASELINE = 200
_EXAMPLES, _EXAMPLE_CHARACTERS, _WORDS, _NAMED_SUBJECTS = 3, 200, 10, 6


class Example(Struct, frozen=True):
    place: str
    text: str  # It is empty for an image.
    label: str
    probability: float


class Change(Struct, frozen=True):
    signal: str
    column: str | None
    description: str
    expected: float  # a share of the rows
    found: float
    examples: list[Example]
    words: list[str]  # the commonest unknown ones


class Average(Struct, frozen=True):
    expected: float
    found: float


class DriftResult(Struct, frozen=True):
    """What `chunkwise drift --json` prints."""

    name: str | None
    version: int | None
    outcome: str
    drifted: bool
    reason: str  # It quotes no row, so that it may be stored and sent.
    rows: int
    baseline_rows: int
    warnings: list[str]
    changes: list[Change] = field(default_factory=list)
    averages: dict[str, Average] = field(default_factory=dict)


def compare(model: Classifier, baseline: Baseline, traffic: Traffic, warnings: list[str]) -> DriftResult:
    who, rows, baseline_rows = (model.name, model.version), traffic.total, round(baseline.rows)
    if rows < FEWEST_ROWS:
        reason = f"A comparison takes at least {FEWEST_ROWS} rows, and the source gives {rows}."
        return DriftResult(*who, TOO_FEW_ROWS, False, reason, rows, baseline_rows, [*warnings, reason])
    if baseline_rows < _SMALL_BASELINE:
        warnings = [
            *warnings,
            f"The baseline has only {baseline_rows} rows that the model has not seen, so labels and "
            "confidence must change much to show. Pass more as --reference. They need no labels.",
        ]
    predictions, weights = signals.predictions_of(model, traffic.inputs), traffic.counts.astype(float)
    centres = None if predictions.vectors is None else baseline.centre_vectors(predictions.vectors.shape[1])
    measures = signals.measures_of(model, traffic.inputs, predictions, centres)
    found = findings(baseline, measures, weights)
    changes = [_change(each, model, traffic, predictions) for each in found]
    return DriftResult(
        *who,
        DRIFTED if changes else STEADY,
        bool(changes),
        _reason(changes, rows),
        rows,
        baseline_rows,
        warnings,
        changes,
        _averages(baseline, measures, predictions, weights / weights.sum()),
    )


def _reason(changes: list[Change], rows: int) -> str:
    if not changes:
        return f"These {rows:,} rows are like those that the model was tested on."
    subjects = list(
        dict.fromkeys(
            f"the column {each.column!r}" if each.column else each.signal.replace("_", " ")
            for each in changes
        )
    )
    more = f" and {len(subjects) - _NAMED_SUBJECTS} more" if subjects[_NAMED_SUBJECTS:] else ""
    return f"These {rows:,} rows have changed in: {', '.join(subjects[:_NAMED_SUBJECTS])}{more}."


def _change(finding: Finding, model: Classifier, traffic: Traffic, predictions: Predictions) -> Change:
    rows, counts = finding.rows, traffic.counts[finding.rows]
    # A flood comes first. The other examples are spread out, as the most extreme rows are seldom typical.
    floods = rows[counts > max(counts.sum() / 5, 1)].tolist()
    spread = [part[len(part) // 3] for part in np.array_split(rows, _EXAMPLES) if len(part)]
    few = np.array(list(dict.fromkeys([*floods, *spread]))[:_EXAMPLES], int)
    own = predictions.take(few)
    answers = zip(model.target.label_lists(own, model.labels), own.confidence.tolist(), strict=True)
    texts = (" ".join(model.kind.as_text(content).split()) for content in traffic.inputs.take(few))
    examples = [
        Example(traffic.places[row], cut_short(text, _EXAMPLE_CHARACTERS), JOINER.join(labels), confidence)
        for row, text, (labels, confidence) in zip(few.tolist(), texts, answers, strict=True)
    ]
    words = []
    if finding.subject.signal == signals.UNKNOWN_WORDS:
        words = signals.commonest_unknown_words(model, traffic.inputs, _WORDS)
    return Change(*finding.subject, str(finding), finding.expected, finding.found, examples, words)


def _averages(
    baseline: Baseline, measures: Measures, predictions: Predictions, weights: Array
) -> dict[str, Average]:
    averages = {signals.CONFIDENCE: Average(baseline.confidence, float(predictions.confidence @ weights))}
    averages |= {
        each.signal: Average(each.mean, float(measures.gauges[Subject(each.signal)] @ weights))
        for each in baseline.gauges
        if not each.column and each.signal != signals.CONFIDENCE  # That gauge holds leads.
    }
    for each in baseline.marks:
        if each.signal == signals.OUT_OF_SCOPE:
            is_marked = np.array(list(map(bool, measures.marks[Subject(each.signal)])))
            averages[each.signal] = Average(each.shares.get("", 0), float(is_marked @ weights))
    return averages
