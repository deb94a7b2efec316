"""Who is champion, and who was. Every change is made under the promotion lock."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from filelock import FileLock, Timeout

from chunkwise.pipeline.environment import home_folder
from chunkwise.pipeline.errors import InputError, TransientError
from chunkwise.pipeline.registry.versions import CHAMPION, Registry, Version

GATE, PROMOTE, ROLLBACK = "gate", "promote", "rollback"  # the ways to become champion
LOCK_SECONDS = 900
_HISTORY = "history."


@contextmanager
def promotion_lock(name: str) -> Iterator[None]:
    """Between the processes of one home folder. The kernel frees it if its holder dies."""
    try:
        with FileLock(home_folder("locks") / f"{name}.lock", timeout=LOCK_SECONDS):
            yield
    except Timeout as error:
        raise TransientError(
            f"Another run has held the promotion lock of {name} for {LOCK_SECONDS} s."
        ) from error


def history(registry: Registry, name: str) -> list[dict[str, Any]]:
    """Each change of champion, oldest first: `version`, `since` and `by`."""
    return [
        json.loads(entry) for key, entry in sorted(registry.notes(name).items()) if key.startswith(_HISTORY)
    ]


def crown(registry: Registry, version: Version, by: str) -> None:
    """Safe to repeat."""
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))
    entries = history(registry, version.name)
    if not entries or entries[-1]["version"] != version.number:
        entry = {
            "version": version.number,
            "since": datetime.now(UTC).isoformat(timespec="seconds"),
            "by": by,
        }
        registry.note(version.name, f"{_HISTORY}{len(entries) + 1:06}", json.dumps(entry))


def previous_champion(registry: Registry, name: str) -> Version:
    """Where a rollback goes. A second rollback goes further back, not forward again."""
    line: list[int] = []
    for entry in history(registry, name):
        if entry["by"] == ROLLBACK and entry["version"] in line:
            while line[-1] != entry["version"]:
                line.pop()
        else:
            line.append(entry["version"])
    champion = registry.aliased(name)
    for number in reversed(line):
        if (version := registry.version(name, number)) and not (champion and champion.number == number):
            return version
    raise InputError(
        f"{name} has no earlier champion to go back to. `chunkwise models promote` takes any version."
    )
