"""`chunkwise drift`, as a plain function."""

import logging
import time
from pathlib import Path

import numpy as np

from chunkwise.pipeline.errors import InputError, describe
from chunkwise.pipeline.evaluation.drift.baseline import (
    MOST_ROWS,
    Baseline,
    Ordinary,
    baseline_of,
    recurring_keys,
)
from chunkwise.pipeline.evaluation.drift.comparison import FEWEST_ROWS, DriftResult, compare
from chunkwise.pipeline.evaluation.drift.settings import TOO_FEW_ROWS
from chunkwise.pipeline.evaluation.drift.traffic import Period, Traffic, sample_traffic
from chunkwise.pipeline.evaluation.settings import seconds_of
from chunkwise.pipeline.fetch.opening import open_source
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.settings import FormSettings
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry import drift_files
from chunkwise.pipeline.registry.loading import load_model, names_a_folder
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.version_files import read_known_rows
from chunkwise.pipeline.registry.versions import Registry, Version
from chunkwise.pipeline.rows.unlabelled import unlabelled_batches
from chunkwise.pipeline.settings import DriftSettings

log = logging.getLogger(__name__)


def look_for_drift(settings: DriftSettings) -> DriftResult:
    registry, version, reading = quick_registry(), None, Reading(FormSettings.part_of(settings))
    if names_a_folder(settings.model):
        model = load_model(settings.model, trust_code=settings.trust_code)
        stored = next(Path(settings.model).glob(drift_files.BASELINE), None)
    else:
        version = registry.find(settings.model)
        model, stored = registry.load(version), drift_files.baseline_file(registry, version)
    if settings.reference:
        ordinary = _sample(model, settings.reference, settings, Reading(FormSettings()), 3 * MOST_ROWS // 2)
        baseline = _baseline_from(model, _unseen(ordinary, model, registry, version))
    elif stored:
        baseline = drift_files.read_baseline(stored)
    else:
        raise InputError(
            f"{model.title} has no baseline, as an earlier release made it. Pass --reference with ordinary "
            "rows that it was not trained on, such as last month's traffic, or its own source."
        )
    period = settings.since and Period(time.time() - seconds_of(settings.since), settings.time_column)
    traffic = _sample(model, settings.source, settings, reading, MOST_ROWS, period or None)
    result = compare(model, baseline, traffic, reading.warnings)
    if version and result.outcome != TOO_FEW_ROWS:
        try:
            drift_files.record_drift(registry, version, result.reason if result.drifted else None)
        except Exception as error:  # Someone who may only read the registry still gets the answer.
            log.warning("`chunkwise status` will not show this result. %s", describe(error))
    return result


def _sample(
    model: Classifier,
    place: str,
    settings: DriftSettings,
    reading: Reading,
    rows: int,
    period: Period | None = None,
) -> Traffic:
    with open_source(place, settings.sources, reading.form) as source:
        return sample_traffic(unlabelled_batches(source, model.columns, reading), model.kind, rows, period)


def _unseen(rows: Traffic, model: Classifier, registry: Registry, version: Version | None) -> Traffic:
    """The model is too sure of the rows that it learned from, so they would make any traffic look odd."""
    if not version or model.kind.may_be_log:
        return rows
    known = read_known_rows(registry, version)
    return rows.take(
        np.flatnonzero(~(known.all_seen() if version.is_refit else known).saw({"keys": rows.keys}))
    )


def _baseline_from(model: Classifier, rows: Traffic) -> Baseline:
    if len(rows.keys) < 2 * FEWEST_ROWS:
        raise InputError(
            f"--reference has {len(rows.keys)} distinct rows that the model was not trained on, and needs at "
            f"least {2 * FEWEST_ROWS}."
        )
    is_anchor = np.arange(len(rows.keys)) % 3 == 0
    anchors, others = rows.take(np.flatnonzero(is_anchor)), rows.take(np.flatnonzero(~is_anchor))
    recurring = [] if model.kind.may_be_log else recurring_keys(np.repeat(rows.keys, rows.counts))
    return baseline_of(model, Ordinary(others.inputs, others.weights(recurring), anchors.inputs, recurring))
