"""`chunkwise drift`, as a plain function."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from chunkwise.pipeline.core.arrays import is_among
from chunkwise.pipeline.core.errors import InputError, describe, redact
from chunkwise.pipeline.core.setting_fields import seconds_of
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.data.rows.unlabelled import unlabelled_batches
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.text import fold_all, keys_of
from chunkwise.pipeline.monitor.baseline import baseline_of
from chunkwise.pipeline.monitor.comparison import FEWEST_ROWS, DriftResult, compare
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.ordinary import MOST_ROWS, Ordinary, recurring_keys
from chunkwise.pipeline.monitor.settings import TOO_FEW_ROWS
from chunkwise.pipeline.monitor.traffic import Period, Traffic, sample_traffic
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry import drift_files
from chunkwise.pipeline.registry.loading import load_model, names_a_folder
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.version_files import read_known_rows
from chunkwise.pipeline.settings import DriftSettings

log = logging.getLogger(__name__)


def look_for_drift(settings: DriftSettings, is_recorded: bool = True) -> DriftResult:
    """If it is recorded, `chunkwise status` shows the result."""
    registry, version, reading = quick_registry(), None, Reading(FormSettings.part_of(settings))
    if names_a_folder(settings.model):
        model = load_model(settings.model, trust_code=settings.trust_code)
        stored = next(Path(settings.model).glob(drift_files.BASELINE), None)
    else:
        version = registry.find(settings.model)
        model, stored = registry.load(version), drift_files.baseline_file(registry, version)
    if settings.reference:
        rows = _sample(model, settings.reference, settings, Reading(), 3 * MOST_ROWS // 2, None)
        if version:
            known = read_known_rows(registry, version)
            rows = _without_learned(rows, model.kind, known.all_seen() if version.is_refit else known)
        else:
            reading.warn(
                "An exported model does not know its training rows, so --reference must have none of them."
            )
        baseline = baseline_of(model, _ordinary(rows))
    elif stored:
        baseline = drift_files.read_baseline(stored)
    else:
        raise InputError(
            f"{model.title} has no baseline, as an earlier release made it. Pass --reference with ordinary "
            "rows that it was not trained on, such as last month's traffic."
        )
    period = (
        Period(time.time() - seconds_of(settings.since), settings.time_column) if settings.since else None
    )
    traffic = _sample(model, settings.source, settings, reading, MOST_ROWS, period)
    result = compare(model, baseline, traffic, reading.warnings)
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
        return sample_traffic(
            unlabelled_batches(source, model.columns, reading), model.kind, reading, rows, period
        )


def _without_learned(rows: Traffic, kind: InputKind, known: KnownRows) -> Traffic:
    """The model is too sure of the texts that it learned from, so they would make any traffic look odd."""
    if not kind.encoder_input:
        return rows
    name, keys = (
        ("texts", keys_of(fold_all(kind.texts(rows.inputs))))
        if kind.may_be_log
        else ("keys", kind.keys(rows.inputs))
    )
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
