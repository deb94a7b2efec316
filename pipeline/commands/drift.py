"""`chunkwise drift`, as a plain function."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import Struct, field

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import InputError, cut_short, describe, redact
from chunkwise.pipeline.core.setting_fields import seconds_of
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.unlabelled import unlabelled_batches
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.text import fold_all, keys_of
from chunkwise.pipeline.monitor import measures as signals
from chunkwise.pipeline.monitor.comparison import Difference, Thresholds, differences
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.measures import Measures, Subject
from chunkwise.pipeline.monitor.ordinary import MOST_ROWS, Ordinary, recurring_keys, traffic_profile_of
from chunkwise.pipeline.monitor.profiles import TrafficProfile
from chunkwise.pipeline.monitor.settings import DRIFTED, STEADY, TOO_FEW_ROWS
from chunkwise.pipeline.monitor.traffic import Period, Traffic, sample_traffic
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry import drift_files
from chunkwise.pipeline.registry.loading import load_model, names_a_folder
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.version_files import learned_rows
from chunkwise.pipeline.settings import DriftSettings
from chunkwise.pipeline.targets.label_arrays import JOINER
from chunkwise.pipeline.targets.predictions import Predictions

log = logging.getLogger(__name__)

FEWEST_ROWS = 30
_SMALL_PROFILE = 200
_EXAMPLES, _EXAMPLE_CHARACTERS, _WORDS, _NAMED_SUBJECTS = 3, 200, 10, 6
# With enough rows any difference is beyond chance. 1% to 5%, 10% to 19% and 50% to 62% just reach the effect.
THRESHOLDS = Thresholds(gap=0.04, effect=0.25, false_alarms=0.005)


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


def look_for_drift(settings: DriftSettings, is_recorded: bool = True) -> DriftResult:
    """If it is recorded, `chunkwise status` shows the result."""
    registry, version, reading = quick_registry(), None, Reading(FormSettings.part_of(settings))
    if names_a_folder(settings.model):
        model = load_model(settings.model, trust_code=settings.trust_code)
        stored = next(Path(settings.model).glob(drift_files.PROFILE), None)
    else:
        version = registry.find(settings.model)
        model, stored = registry.load(version), drift_files.profile_file(registry, version)
    if settings.reference:
        rows = _sample(model, settings.reference, settings, Reading(), 3 * MOST_ROWS // 2, None)
        if version:
            rows = _without_learned(rows, model.kind, learned_rows(registry, version))
        else:
            reading.warn(
                "An exported model does not know its training rows, so --reference must have none of them."
            )
        profile = traffic_profile_of(model, _ordinary(rows))
    elif stored:
        profile = drift_files.read_profile(stored)
    else:
        cause = "it had no test rows" if model.is_untested else "an earlier release made it"
        raise InputError(
            f"{model.title} has no baseline, as {cause}. Pass --reference with ordinary "
            "rows that it was not trained on, such as last month's traffic."
        )
    period = (
        Period(time.time() - seconds_of(settings.since), settings.time_column) if settings.since else None
    )
    traffic = _sample(model, settings.source, settings, reading, MOST_ROWS, period)
    result = _compare(model, profile, traffic, reading.warnings)
    if version and is_recorded and result.outcome != TOO_FEW_ROWS:
        try:
            reason = result.reason if result.drifted else None
            drift_files.record_drift(registry, version, reason, redact(settings.source))
        except Exception as error:  # Someone who may only read the registry still gets the answer.
            log.warning("`chunkwise status` will not show this result. %s", describe(error))
    return result


def _sample(
    model: Classifier, place: str, settings: DriftSettings, reading: Reading, rows: int, period: Period | None
) -> Traffic:
    if Path(place).is_dir() and not any(Path(place).glob("[!.]*")):  # as a log is before any request
        return sample_traffic([], model.kind, reading, rows, period)
    with open_source(place, settings.sources, reading.form) as source:
        batches = unlabelled_batches(source, model.columns, reading)
        return sample_traffic(batches, model.kind, reading, rows, period)


def _without_learned(rows: Traffic, kind: InputKind, known: KnownRows) -> Traffic:
    """The model is too sure of the texts that it learned from, so they would make any traffic look odd."""
    if not kind.encoder_input:
        return rows
    if kind.may_be_log:
        name, keys = "texts", keys_of(fold_all(kind.texts(rows.inputs)))
    else:
        name, keys = "keys", kind.keys(rows.inputs)
    is_seen = known.saw({name: keys})
    is_repeat = is_among(keys, recurring_keys(kind, np.repeat(keys, rows.counts)))
    # The recurring inputs are thinned out as much as the others, to keep their share.
    share_left = float((~is_seen[~is_repeat]).mean()) if not is_repeat.all() else 1
    rows = replace(rows, counts=np.where(is_repeat, rows.counts * share_left, rows.counts))
    return rows.take(np.flatnonzero((is_repeat | ~is_seen) & (rows.counts > 0)))


def _ordinary(rows: Traffic) -> Ordinary:
    if len(rows.inputs) < 2 * FEWEST_ROWS:
        raise InputError(
            f"--reference has {len(rows.inputs)} distinct rows that the model was not trained on, and "
            f"needs at least {2 * FEWEST_ROWS}."
        )
    # A third of the rows are anchors. An input that was drawn several times has its part in both.
    is_single = rows.counts == 1
    is_anchor = np.arange(len(rows.inputs)) % 3 == 0
    others = np.flatnonzero(~(is_anchor & is_single))
    weights = np.where(is_single, 1, 2 / 3 * rows.counts)[others]
    return Ordinary(rows.inputs.take(others), weights, rows.inputs.take(np.flatnonzero(is_anchor)))


def _compare(
    model: Classifier, profile: TrafficProfile, traffic: Traffic, warnings: list[str]
) -> DriftResult:
    who, rows, known = (model.name, model.version), traffic.total, round(profile.rows)
    if rows < FEWEST_ROWS:
        reason = f"A comparison takes at least {FEWEST_ROWS} rows, and the source gives {rows}."
        return DriftResult(*who, TOO_FEW_ROWS, False, reason, rows, known, [*warnings, reason])
    if known < _SMALL_PROFILE:
        warnings = [
            *warnings,
            f"The baseline has only {known} rows that the model has not seen, so labels and "
            "confidence must change much to show. Pass more as --reference. They need no labels.",
        ]
    predictions, weights = signals.predictions_of(model, traffic.inputs), traffic.counts.astype(float)
    centres = profile.centres_for(predictions.vectors)
    measures = signals.model_measures(model, traffic.inputs, predictions, centres)
    found = differences(profile, measures, weights, THRESHOLDS)
    changes = [_change(each, model, traffic, predictions) for each in found]
    return DriftResult(
        *who,
        DRIFTED if changes else STEADY,
        bool(changes),
        _reason(changes, rows),
        rows,
        known,
        warnings,
        changes,
        _averages(profile, measures, predictions, weights / weights.sum()),
    )


def _reason(changes: list[Change], rows: int) -> str:
    if not changes:
        return f"These {rows:,} rows are like those that the model was tested on."
    named = (
        f"the column {each.column!r}" if each.column else each.signal.replace("_", " ") for each in changes
    )
    subjects = list(dict.fromkeys(named))
    more = f" and {len(subjects) - _NAMED_SUBJECTS} more" if subjects[_NAMED_SUBJECTS:] else ""
    return f"These {rows:,} rows have changed in: {', '.join(subjects[:_NAMED_SUBJECTS])}{more}."


def _change(finding: Difference, model: Classifier, traffic: Traffic, predictions: Predictions) -> Change:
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
    return Change(*finding.subject, f"{finding}.", finding.expected, finding.found, examples, words)


def _averages(
    profile: TrafficProfile, measures: Measures, predictions: Predictions, weights: Array
) -> dict[str, Average]:
    averages = {signals.CONFIDENCE: Average(profile.confidence, float(predictions.confidence @ weights))}
    averages |= {
        each.signal: Average(each.mean, float(measures.gauges[Subject(each.signal)] @ weights))
        for each in profile.gauges
        if not each.column and each.signal != signals.CONFIDENCE  # That gauge holds leads.
    }
    for each in profile.marks:
        if each.signal == signals.OUT_OF_SCOPE:
            is_marked = np.array(list(map(bool, measures.marks[Subject(each.signal)])))
            averages[each.signal] = Average(each.shares.get("", 0), float(is_marked @ weights))
    return averages
