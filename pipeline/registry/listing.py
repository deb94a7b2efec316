"""Versions as `chunkwise models` shows them."""

import json
from datetime import UTC, datetime

from msgspec import Struct, structs

from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.core.records import narrowed_to
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.split import SideCounts, SplitRule
from chunkwise.pipeline.metrics.standard import Confusion, LabelMetrics, Metrics
from chunkwise.pipeline.models.history import ROUNDS, TrainingSummary
from chunkwise.pipeline.registry import ChampionChange, Version
from chunkwise.pipeline.registry.champions import history
from chunkwise.pipeline.registry.version_files import REPORT, read_lineage, read_validation
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.search.candidates import Refit, Tried


class VersionSummary(Struct, frozen=True):
    name: str
    version: int
    aliases: list[str]
    created: str  # in ISO 8601
    outcome: str | None  # None while its registration is unfinished
    reason: str | None
    test: dict[str, float | None]  # It is empty if chunkwise did not register this version.
    weights_sha256: str | None

    @property
    def test_line(self) -> str:
        return str(narrowed_to(self.test, Metrics)) if self.test else ""


class VersionDetails(VersionSummary, frozen=True):
    rows: SideCounts
    label_counts: dict[str, int]
    settings: dict[str, SettingValue]
    split_rule: SplitRule
    fingerprint: str
    prefect_flow_run_id: str
    training: TrainingSummary
    per_label: dict[str, LabelMetrics]
    confusion: Confusion
    rounds: str  # a path on this machine
    report: str | None  # likewise
    history: list[ChampionChange]
    intervals: dict[str, Interval]
    candidates: list[Tried]
    refit: Refit | None

    @property
    def test_line(self) -> str:
        return narrowed_to(self.test, Metrics).line(self.intervals)


def summary_of(version: Version) -> VersionSummary:
    return VersionSummary(
        name=version.name,
        version=version.number,
        aliases=version.aliases,
        created=datetime.fromtimestamp(version.created, UTC).isoformat(timespec="seconds"),
        outcome=version.outcome,
        reason=version.tags.get("reason"),
        test=json.loads(version.tags.get("test", "{}")),
        weights_sha256=version.tags.get("weights_sha256"),
    )


def details_of(registry: Registry, version: Version) -> VersionDetails:
    own = {
        "rounds": str(registry.fetch(version, ROUNDS)),
        "report": str(registry.fetch(version, REPORT, may_change=True)) if version.outcome else None,
        "history": history(registry, version.name),
    }
    # The first release stored no intervals.
    scores = {"intervals": {}} | read_validation(registry, version, dict[str, object])
    lineage, summary = structs.asdict(read_lineage(registry, version)), structs.asdict(summary_of(version))
    return narrowed_to(scores | lineage | summary | own, VersionDetails)
