"""The baseline that a version keeps for `chunkwise drift`, and the last verdict on its traffic."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct, structs

from chunkwise.pipeline.core.records import from_json, read_versioned, to_json, to_versioned_json
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.monitor.baseline import (
    FORMAT_VERSION,
    Baseline,
    baseline_of,
)
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.measures import MISSING
from chunkwise.pipeline.monitor.ordinary import ordinary_rows_of
from chunkwise.pipeline.monitor.profiles import Profile
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.versions import Registry, Version

BASELINE, HAS_BASELINE = "drift.json", "drift_rows"  # the file, and the tag that promises it
_DRIFTED = "drifted"


class Drift(Struct, frozen=True):
    since: datetime
    reason: str
    source: str


def write_baseline(
    folder: Path,
    model: Classifier,
    twin: Classifier | None,
    rows: Rows,
    known: KnownRows,
    profile: Profile | None,
    is_tuned: bool,
) -> dict[str, str]:
    """Return the tag that the version needs."""
    if not (ordinary := ordinary_rows_of(model, rows, known)):
        return {}
    baseline = baseline_of(model, ordinary, twin, is_tuned)
    # A column such as the month moves by its nature, as the source's own newest rows have shown.
    moving = {subject.rpartition(": ")[0] for subject in profile.unsteady} if profile else set()
    baseline = structs.replace(
        baseline,
        gauges=[each for each in baseline.gauges if each.column not in moving],
        marks=[each for each in baseline.marks if each.column not in moving or each.signal == MISSING],
    )
    (folder / BASELINE).write_bytes(to_versioned_json(baseline, FORMAT_VERSION))
    return {HAS_BASELINE: str(len(ordinary.inputs))}


def baseline_file(registry: Registry, version: Version) -> Path | None:
    return registry.fetch(version, BASELINE) if HAS_BASELINE in version.tags else None


def read_baseline(path: Path) -> Baseline:
    return read_versioned(path, Baseline, FORMAT_VERSION)


def recorded_drift(version: Version) -> Drift | None:
    with suppress(ValueError):
        return from_json(version.tags.get(_DRIFTED, "null"), Drift)
    return None


def record_drift(registry: Registry, version: Version, reason: str | None, source: str) -> None:
    """None stands for steady traffic. Only a change is written, because writing has to import MLflow."""
    before, source = recorded_drift(version), source[-300:]  # A tag's length is limited.
    if (before and before.source) != (source if reason else None):
        drift = reason and Drift(datetime.now(UTC), reason[:300], source)
        registry.tag(version, {_DRIFTED: to_json(drift).decode()})
