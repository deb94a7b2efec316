"""Versions as `chunkwise models` shows them."""

import json
from datetime import datetime

from msgspec import Struct, structs

from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.core.records import narrowed_to
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.split import SideCounts, SplitRule
from chunkwise.pipeline.metrics.standard import Confusion, LabelMetrics, Metrics
from chunkwise.pipeline.models.history import ROUNDS, TrainingSummary
from chunkwise.pipeline.predict.classifier import UNTESTED
from chunkwise.pipeline.registry import CHAMPION, GATE, HELD, PROMOTE, ROLLBACK, ChampionChange, Version
from chunkwise.pipeline.registry.history import Decision, as_time, decisions, history, rolled_back
from chunkwise.pipeline.registry.version_files import REPORT, read_lineage, read_validation
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.search.candidates import Refit, Tried

REPLACED, ROLLED_BACK = "replaced", "rolled back"
FEEDBACK_TEST_ROWS = "feedback_test_rows"  # a tag
_BY_HAND = {PROMOTE: "promoted by hand", ROLLBACK: "restored"}


class Action(Struct, frozen=True):
    """What a person did to a version."""

    action: str
    who: str | None  # An earlier release did not record it.
    when: str

    def __str__(self) -> str:
        by = f" by {self.who}" if self.who else ""
        return f"{self.action}{by}, {datetime.fromisoformat(self.when).astimezone():%F %H:%M}"


class VersionSummary(Struct, frozen=True):
    name: str
    version: int
    aliases: list[str]
    created: str  # in ISO 8601
    outcome: str | None  # the gate's. It is None while the registration is unfinished.
    standing: str  # today: champion, replaced, rolled back, accepted, dismissed, unfinished, kept or held
    actions: list[Action]
    reason: str | None
    test: dict[str, float | None]  # It is empty if the version is untested, or not ours.
    weights_sha256: str | None
    untested: bool
    feedback_test_rows: int

    @property
    def test_line(self) -> str:
        if self.untested:
            return UNTESTED
        note = " (an underestimate, as test rows came from feedback)" if self.feedback_test_rows else ""
        return self._scores() + note if self.test else ""

    def _scores(self) -> str:
        return str(narrowed_to(self.test, Metrics))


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

    def _scores(self) -> str:
        return narrowed_to(self.test, Metrics).line(self.intervals)


def summaries_of(registry: Registry, name: str) -> list[VersionSummary]:
    changes, decided = history(registry, name), decisions(registry, name)
    return [_summary(each, changes, decided) for each in registry.versions(name)]


def summary_of(registry: Registry, version: Version) -> VersionSummary:
    return _summary(version, history(registry, version.name), decisions(registry, version.name))


def _summary(version: Version, changes: list[ChampionChange], decided: list[Decision]) -> VersionSummary:
    own = [each for each in changes if each.version == version.number]
    is_held = version.outcome == HELD  # A hold of the champion's stalled data is no fault of that version.
    decided = [each for each in decided if each.version == version.number]
    decided = [each for each in decided if is_held or each.action == "accepted"]
    actions = [Action(each.action, each.who, each.when) for each in decided]
    actions += [Action(_BY_HAND[each.by], each.who, each.since) for each in own if each.by != GATE]
    if rollback := rolled_back(changes).get(version.number):
        actions.append(Action(ROLLED_BACK, rollback.who, rollback.since))
    if CHAMPION in version.aliases:
        standing = CHAMPION
    elif own:
        standing = ROLLED_BACK if rollback else REPLACED
    elif decided and is_held:
        standing = decided[-1].action
    else:
        standing = version.outcome or "unfinished"
    return VersionSummary(
        name=version.name,
        version=version.number,
        aliases=version.aliases,
        created=as_time(version.created),
        outcome=version.outcome,
        standing=standing,
        actions=sorted(actions, key=lambda each: each.when),
        reason=version.tags.get("reason"),
        test=json.loads(version.tags.get("test", "{}")),
        weights_sha256=version.tags.get("weights_sha256"),
        feedback_test_rows=int(version.tags.get(FEEDBACK_TEST_ROWS, 0)),
        untested=version.is_untested,
    )


def details_of(registry: Registry, version: Version) -> VersionDetails:
    own = {
        "rounds": str(registry.fetch(version, ROUNDS)),
        "report": str(registry.fetch(version, REPORT, may_change=True)) if version.outcome else None,
        "history": history(registry, version.name),
    }
    scores: dict[str, object] = {"intervals": {}, "per_label": {}, "confusion": {}}
    if not version.is_untested:  # The first release stored no intervals.
        scores |= read_validation(registry, version, dict[str, object])
    lineage = structs.asdict(read_lineage(registry, version))
    summary = structs.asdict(summary_of(registry, version))
    return narrowed_to(scores | lineage | summary | own, VersionDetails)
