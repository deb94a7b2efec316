"""The addresses of the local stack. The stack keeps their file locked for as long as it runs."""

import fcntl
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from chunkwise.pipeline.environment import home, home_folder, umask
from chunkwise.pipeline.errors import InputError

_FILE = "stack.json"


def running_stack() -> dict[str, str] | None:
    try:
        with (home() / "locks" / _FILE).open() as file:
            return None if _lock(file, fcntl.LOCK_SH) else dict(json.load(file))
    except (OSError, ValueError):  # The stack was never started, or is still starting.
        return None


def stacks_scheduler() -> str | None:
    """The workers write the user's rows, so they must not leave files more open than this process would."""
    stack = running_stack()
    return stack["scheduler"] if stack and not umask() & ~int(stack.get("umask", "777"), 8) else None


@contextmanager
def only_stack() -> Iterator[Callable[[dict[str, str]], None]]:
    """Make sure that this is the home folder's only stack. Yield a function that publishes its addresses."""
    with (home_folder("locks") / _FILE).open("a") as file:
        if not _lock(file, fcntl.LOCK_EX):
            time.sleep(0.2)  # A run that reads the addresses holds the lock for a moment.
            if not _lock(file, fcntl.LOCK_EX):
                where = (running_stack() or {}).get("front_page", "it is starting")
                raise InputError(f"The stack for {home()} is up already ({where}).")
        file.truncate(0)
        yield lambda addresses: print(
            json.dumps(addresses | {"umask": f"{umask():o}"}), file=file, flush=True
        )


def _lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
