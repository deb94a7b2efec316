"""Changes who is champion, and records what people decide. Every change is made under the promotion lock."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from msgspec import structs

from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.errors import InputError, TransientError
from chunkwise.pipeline.core.records import to_json
from chunkwise.pipeline.registry import CHAMPION, ChampionChange, Version
from chunkwise.pipeline.registry.history import (
    DECISIONS,
    HISTORY,
    LAST_HOLD,
    Decision,
    Hold,
    LastHold,
    as_time,
    decisions,
    history,
    line_of,
    recorded_changes,
    unrecorded_change,
    waiting_hold,
)
from chunkwise.pipeline.registry.versions import Registry

LOCK_SECONDS = 900


@contextmanager
def promotion_lock(name: str) -> Iterator[None]:
    """Lock out the other processes of this home folder. The kernel frees the lock if its holder dies."""
    try:
        with FileLock(home_folder("locks") / f"{name}.lock", timeout=LOCK_SECONDS):
            yield
    except Timeout as error:
        raise TransientError(
            f"Another run has held the promotion lock of {name} for {LOCK_SECONDS} s."
        ) from error


def make_champion(registry: Registry, version: Version, by: str, who: str | None = None) -> None:
    """Move the alias and add to the history. It is safe to repeat this."""
    registry.load(version).try_out()  # Callers will load it in just this way.
    entries = recorded_changes(registry, version.name)
    if change := unrecorded_change(registry.aliased(version.name), entries):
        entries.append(change)
        _record(registry, version.name, len(entries), change)
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))
    if not entries or entries[-1].version != version.number:
        entry = ChampionChange(version.number, as_time(), by, who)
        _record(registry, version.name, len(entries) + 1, entry)


def _record(registry: Registry, name: str, position: int, entry: ChampionChange) -> None:
    registry.note(name, f"{HISTORY}{position:06}", to_json(entry).decode())


def record_decision(registry: Registry, name: str, decision: Decision) -> None:
    """It is safe to repeat this."""
    earlier = decisions(registry, name)
    if not (earlier and structs.replace(earlier[-1], when=decision.when) == decision):
        registry.note(name, f"{DECISIONS}{len(earlier) + 1:06}", to_json(decision).decode())


def record_hold(registry: Registry, name: str, hold: Hold | None) -> None:
    """Say which hold waits from now on."""
    versions = registry.versions(name)
    if versions and hold != waiting_hold(registry, name):
        registry.note(name, LAST_HOLD, to_json(LastHold(hold, versions[-1].number)).decode())


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user without a name.
        return f"user {os.getuid()}"


def previous_champion(registry: Registry, name: str) -> Version:
    """Return the version that a rollback goes to. A second rollback goes further back, not forward again."""
    champion = registry.aliased(name)
    for number in reversed(line_of(history(registry, name))):
        if (version := registry.version(name, number)) and not (champion and champion.number == number):
            return version
    raise InputError(
        f"{name} has no earlier champion to go back to. `chunkwise models promote` takes any version."
    )
