"""Reads a model's past from its tags: who was champion, what people decided, and which hold waits."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from chunkwise.pipeline.core.records import from_json
from chunkwise.pipeline.registry import GATE, HELD, PROMOTE, ROLLBACK, ChampionChange, Version, Versions

HISTORY, DECISIONS, LAST_HOLD = "history.", "decision.", "hold"  # the tags, or how their names begin


class Decision(Struct, frozen=True):
    """A person's answer to a hold."""

    action: Literal["accepted", "dismissed"]
    version: int | None  # A run that was stuck has none.
    checks: list[str]
    rows: str  # a digest of the data
    who: str
    when: str  # in ISO 8601


class Hold(Struct, frozen=True):
    version: int | None
    checks: list[str]
    since: str
    # These are for a hold that is not a version's own, as when the champion's data has grown too old.
    reason: str = ""
    rows: str = ""

    @property
    def mark(self) -> str:
        """Return what tells it from another hold of the same model."""
        return " ".join([str(self.version), self.rows, *self.checks])


class LastHold(Struct, frozen=True):
    hold: Hold | None  # None after a decision or a sound night
    newest_version: int  # when this was written


def as_time(seconds: float | None = None) -> str:
    """Return that moment, or this one, as the tags have it."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="seconds")


def history(registry: Versions, name: str) -> list[ChampionChange]:
    """Return the changes of champion, oldest first."""
    entries = recorded_changes(registry, name)
    if change := unrecorded_change(registry.aliased(name), entries):
        entries.append(change)
    return entries


def recorded_changes(registry: Versions, name: str) -> list[ChampionChange]:
    notes = sorted(registry.notes(name).items())
    return [from_json(entry, ChampionChange) for key, entry in notes if key.startswith(HISTORY)]


def unrecorded_change(champion: Version | None, entries: list[ChampionChange]) -> ChampionChange | None:
    """The alias can move without an entry: by a process that is then killed, or by MLflow's own tools."""
    if not champion or (entries and entries[-1].version == champion.number):
        return None
    by = ROLLBACK if champion.number in line_of(entries) else PROMOTE if champion.outcome else GATE
    made = as_time(champion.created)
    return ChampionChange(champion.number, max([made, *(each.since for each in entries)]), by)


def line_of(entries: list[ChampionChange]) -> list[int]:
    """Return the champions that no rollback has undone, oldest first."""
    line: list[int] = []
    for entry in entries:
        if entry.by == ROLLBACK and entry.version in line:
            while line[-1] != entry.version:
                line.pop()
        else:
            line.append(entry.version)
    return line


def rolled_back(entries: list[ChampionChange]) -> dict[int, ChampionChange]:
    """Return the versions that a person has rejected, each with that change. To promote an older version by
    hand is a rollback too."""
    found: dict[int, ChampionChange] = {}
    for before, after in pairwise(entries):
        found.pop(after.version, None)
        if after.by == ROLLBACK or (after.by == PROMOTE and after.version < before.version):
            found[before.version] = after
    return found


def decisions(registry: Versions, name: str) -> list[Decision]:
    """Return them oldest first. They outlast their versions."""
    notes = sorted(registry.notes(name).items())
    return [from_json(entry, Decision) for key, entry in notes if key.startswith(DECISIONS)]


def own_hold(version: Version) -> Hold | None:
    return Hold(version.number, version.checks, as_time(version.created)) if version.outcome == HELD else None


def waiting_hold(registry: Versions, name: str) -> Hold | None:
    """A hold waits until a person decides on it, or a sound night follows. Nothing else hides it."""
    versions = {each.number: each for each in registry.versions(name) if each.outcome}
    if not versions:
        return None
    last = from_json(entry, LastHold) if (entry := registry.notes(name).get(LAST_HOLD)) else None
    # An earlier release wrote no such tag, and a run may be killed before it does.
    hold = last.hold if last and last.newest_version >= max(versions) else own_hold(versions[max(versions)])
    if not hold or hold.reason:
        return hold
    is_overruled = any(each.version == hold.version for each in history(registry, name))
    return hold if hold.version in versions and not is_overruled else None
