"""Results to standard output, logs to standard error."""

import logging
import os
import re
import stat
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.core.records import to_json

if TYPE_CHECKING:
    from chunkwise.pipeline.gate.verdict import FailedCheck

_SHOWN_ROWS, _SHOWN_CHARACTERS = 5, 70
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def printable(text: str) -> str:
    """Replace control characters, so that a user's text cannot steer the terminal or break a line."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def keep_output_private() -> None:
    """Call this before printing a secret. The output may go to a file that others can read."""
    for descriptor in (1, 2):
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISREG(mode):
                os.fchmod(descriptor, mode & stat.S_IRWXU)


def print_json(value: object) -> None:
    print(to_json(value).decode())


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_findings(findings: "Sequence[FailedCheck]") -> None:
    """Show the first rows behind each check. Several checks may have the same."""
    shown: list[list[str]] = []
    for each in findings:
        if each.table and (table := each.table.without_images().first(_SHOWN_ROWS)).rows != shown:
            shown = table.rows
            print(f"\n[{each.check}] {len(shown)} of {table.count:,}:")
            print_table(
                [
                    table.columns,
                    *([cut_short(cell, _SHOWN_CHARACTERS) or "(empty)" for cell in row] for row in shown),
                ]
            )


def labelled(label: str, lines: Sequence[str]) -> list[tuple[str, str]]:
    """Return rows for `print_table`, with the label on the first."""
    return [("" if number else label, line) for number, line in enumerate(lines)]


def seconds_line(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{step} {took:.1f}" for step, took in seconds.items())


def warn(warnings: Sequence[str]) -> None:
    sys.stdout.flush()  # The warnings then come after the results, where they are seen.
    for warning in warnings:
        logging.getLogger(__name__).warning("%s", warning)


class _StandardError(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            if message in self._warned:  # A file that is read twice gives its warnings twice.
                return
            self._warned.add(message)
            message = f"Warning: {message}"
        print(message, file=sys.stderr, flush=True)  # A progress bar replaces sys.stderr, so look it up.


def log_to_standard_error() -> None:
    """Hide the libraries' logs, which repeat ours with tracebacks, unless CHUNKWISE_DEBUG is set."""
    logger = logging.getLogger("chunkwise")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if not any(isinstance(handler, _StandardError) for handler in logger.handlers):
        logger.addHandler(_StandardError())
    if not os.environ.get("CHUNKWISE_DEBUG"):
        logging.basicConfig(handlers=[logging.NullHandler()])  # Prefect then adds no handler of its own.
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
        os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
        os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")
        os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
