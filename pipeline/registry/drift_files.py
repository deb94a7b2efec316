"""The profile that a version keeps for `chunkwise drift`, and the last verdict on its traffic."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from chunkwise.pipeline.core.records import from_json, read_versioned, to_json, to_versioned_json
from chunkwise.pipeline.monitor.profiles import TrafficProfile
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.versions import Registry

PROFILE, HAS_PROFILE = "drift.json", "drift_rows"  # the file, and the tag that promises it
FORMAT_VERSION = 1
_DRIFTED = "drifted"


class Drift(Struct, frozen=True):
    since: datetime
    reason: str
    source: str


def write_profile(folder: Path, profile: TrafficProfile) -> None:
    (folder / PROFILE).write_bytes(to_versioned_json(profile, FORMAT_VERSION))


def profile_file(registry: Registry, version: Version) -> Path | None:
    return registry.fetch(version, PROFILE) if HAS_PROFILE in version.tags else None


def read_profile(path: Path) -> TrafficProfile:
    return read_versioned(path, TrafficProfile, FORMAT_VERSION)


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
