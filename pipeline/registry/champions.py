"""Who is champion, and who was. Every change is made under the promotion lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from filelock import FileLock, Timeout
from msgspec import Struct

from chunkwise.pipeline.environment import home_folder
from chunkwise.pipeline.errors import InputError, TransientError
from chunkwise.pipeline.records import from_json, to_json
from chunkwise.pipeline.registry.versions import CHAMPION, Registry, Version

GATE, PROMOTE, ROLLBACK = "gate", "promote", "rollback"  # the ways to become champion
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


class ChampionChange(Struct, frozen=True):
    version: int
    since: str  # in ISO 8601
    by: str


def history(registry: Registry, name: str) -> list[ChampionChange]:
    """Return the changes of champion, oldest first."""
    notes = sorted(registry.notes(name).items())
    return [from_json(entry, ChampionChange) for key, entry in notes if key.startswith(_HISTORY)]


def make_champion(registry: Registry, version: Version, by: str) -> None:
    """Move the alias and add to the history. It is safe to repeat this."""
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))
    entries = history(registry, version.name)
    if not entries or entries[-1].version != version.number:
        entry = ChampionChange(version.number, datetime.now(UTC).isoformat(timespec="seconds"), by)
        registry.note(version.name, f"{_HISTORY}{len(entries) + 1:06}", to_json(entry).decode())


def previous_champion(registry: Registry, name: str) -> Version:
    """Return the version that a rollback goes to. A second rollback goes further back, not forward again."""
    line: list[int] = []
    for entry in history(registry, name):
        if entry.by == ROLLBACK and entry.version in line:
            while line[-1] != entry.version:
                line.pop()
        else:
            line.append(entry.version)
    champion = registry.aliased(name)
    for number in reversed(line):
        if (version := registry.version(name, number)) and not (champion and champion.number == number):
            return version
    raise InputError(
        f"{name} has no earlier champion to go back to. `chunkwise models promote` takes any version."
    )
