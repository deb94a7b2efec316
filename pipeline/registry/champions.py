"""Who is champion, and who was. Every change is made under the promotion lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from filelock import FileLock, Timeout

from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.errors import InputError, TransientError
from chunkwise.pipeline.core.records import from_json, to_json
from chunkwise.pipeline.registry import CHAMPION, GATE, PROMOTE, ROLLBACK, ChampionChange, Version
from chunkwise.pipeline.registry.versions import Registry

LOCK_SECONDS = 900
_HISTORY = "history."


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


def history(registry: Registry, name: str) -> list[ChampionChange]:
    """Return the changes of champion, oldest first."""
    entries = _recorded(registry, name)
    if change := _unrecorded_change(registry.aliased(name), entries):
        entries.append(change)
    return entries


def _recorded(registry: Registry, name: str) -> list[ChampionChange]:
    notes = sorted(registry.notes(name).items())
    return [from_json(entry, ChampionChange) for key, entry in notes if key.startswith(_HISTORY)]


def _unrecorded_change(champion: Version | None, entries: list[ChampionChange]) -> ChampionChange | None:
    """The alias can move without an entry: by a process that is then killed, or by MLflow's own tools."""
    if not champion or (entries and entries[-1].version == champion.number):
        return None
    by = ROLLBACK if champion.number in _line_of(entries) else PROMOTE if champion.outcome else GATE
    made = datetime.fromtimestamp(champion.created, UTC).isoformat(timespec="seconds")
    return ChampionChange(champion.number, max([made, *(each.since for each in entries)]), by)


def make_champion(registry: Registry, version: Version, by: str) -> None:
    """Move the alias and add to the history. It is safe to repeat this."""
    registry.load(version).try_out()  # Callers will load it in just this way.
    entries = _recorded(registry, version.name)
    if change := _unrecorded_change(registry.aliased(version.name), entries):
        entries.append(change)
        _record(registry, version.name, len(entries), change)
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))
    if not entries or entries[-1].version != version.number:
        entry = ChampionChange(version.number, datetime.now(UTC).isoformat(timespec="seconds"), by)
        _record(registry, version.name, len(entries) + 1, entry)


def _record(registry: Registry, name: str, position: int, entry: ChampionChange) -> None:
    registry.note(name, f"{_HISTORY}{position:06}", to_json(entry).decode())


def _line_of(entries: list[ChampionChange]) -> list[int]:
    """Return the champions that no rollback has undone, oldest first."""
    line: list[int] = []
    for entry in entries:
        if entry.by == ROLLBACK and entry.version in line:
            while line[-1] != entry.version:
                line.pop()
        else:
            line.append(entry.version)
    return line


def previous_champion(registry: Registry, name: str) -> Version:
    """Return the version that a rollback goes to. A second rollback goes further back, not forward again."""
    champion = registry.aliased(name)
    for number in reversed(_line_of(history(registry, name))):
        if (version := registry.version(name, number)) and not (champion and champion.number == number):
            return version
    raise InputError(
        f"{name} has no earlier champion to go back to. `chunkwise models promote` takes any version."
    )
