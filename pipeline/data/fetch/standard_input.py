"""Standard input as the source of a run. It can be read only once, so the run keeps a copy for retries."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError

_EXAMPLE = "as in: cat tickets.csv | chunkwise train -"
_copy: ContextVar[Path | None] = ContextVar("standard_input", default=None)


@contextmanager
def kept_standard_input() -> Iterator[Path]:
    """Yield a file with all of standard input. A call inside another gets the same file."""
    if kept := _copy.get():
        yield kept
        return
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(f"- stands for standard input, but nothing is piped in. Send the rows, {_EXAMPLE}")
    with temporary_folder() as scratch:
        with (path := scratch / "input").open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        if not path.stat().st_size:
            raise InputError("Standard input is empty. Did the command that should write the rows fail?")
        token = _copy.set(path)
        try:
            yield path
        finally:
            _copy.reset(token)
