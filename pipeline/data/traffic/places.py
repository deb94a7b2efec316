"""Where each model's log is, so that `status` and the front page can read it."""

import os
from contextlib import suppress
from pathlib import Path

from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.traffic.log_folder import LogFolder


def note_log(name: str, log: LogFolder) -> None:
    with suppress(OSError, InputError):  # A server may well have a home that it can only read.
        home_folder("logs")
        _note_of(name).write_bytes(os.fsencode(log.path))


def noted_log(name: str) -> LogFolder | None:
    """Return the one that `serve --log` or `train --feedback` has used last, if it is still there."""
    with suppress(OSError):
        if (place := _note_of(name).read_bytes()) and (log := LogFolder(os.fsdecode(place))).takes_feedback:
            return log
    return None


def _note_of(name: str) -> Path:
    return home() / "logs" / f"traffic-{name}.path"
