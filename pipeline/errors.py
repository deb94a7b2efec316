"""What can go wrong, sorted by what a caller should do about it."""

import errno
import re
from collections.abc import Sequence
from typing import Any

# Users get this from the flows and from --json. Inside chunkwise, the same facts are always records.
PublicJson = dict[str, Any]

_URL = re.compile(r"(?P<scheme>\w+://)(?:[^/\s]*@)?(?P<place>[^?#\s]*)(?:[?#]\S*)?")


class ChunkwiseError(Exception):
    """A failure that trying again will not mend. Its message names the cause and the remedy."""


class InputError(ChunkwiseError, ValueError):
    """Bad data, settings or usage."""


class TransientError(ChunkwiseError):
    """A fault that may be gone on the next attempt, such as a dropped connection."""

    retry_after = 0.0  # seconds that the other side has asked us to wait


class HeldError(ChunkwiseError):
    """The gate held the model for a person to look at. `result` is what the run would have returned."""

    def __init__(self, result: PublicJson) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return str(self.result["reason"])


def is_disk_full(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        if "database or disk is full" in str(error):  # SQLite reports no errno
            return True
        error = error.__cause__ or error.__context__
    return False


def is_transient(error: BaseException) -> bool:
    """Tell whether to retry. Unknown errors are retried, because each storage library has its own."""
    if isinstance(error, ChunkwiseError):
        return isinstance(error, TransientError)
    return not is_disk_full(error) and not isinstance(error, MemoryError | PermissionError)


def describe(error: BaseException) -> str:
    """Return one message for a person, without a traceback."""
    if isinstance(error, ChunkwiseError):
        return str(error)
    if is_disk_full(error):
        return (
            f"The disk is full ({error}). Nothing was spoiled: free some space, or point --work-dir or "
            "CHUNKWISE_HOME at a larger disk, and run the same command again."
        )
    return redact(f"{type(error).__name__}: {error}")


def redact(text: str) -> str:
    """Cut the user, the password and the query from each URL in the text. Queries often hold tokens."""
    return _URL.sub(r"\g<scheme>\g<place>", text)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if names[5:] else ""
    return ", ".join(repr(name[:60]) for name in names[:5]) + more
