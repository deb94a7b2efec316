"""What can go wrong, sorted by what a caller should do about it."""

import errno
import re
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

# Users get this from the flows and from --json. Inside chunkwise, the same facts are always records.
PublicJson = dict[str, Any]

AZURE_CONTAINER = r"\b(?i:abfss?|wasbs?|az)://[a-z0-9$-]+@"  # It stands where other URLs have a user.
_URL = re.compile(rf"(?P<scheme>{AZURE_CONTAINER}|\w+://)(?:[^/\s]*@)?(?P<place>[^?#\s]*)(?:[?#]\S*)?")
# A quotation that was cut short reaches to the end. The apostrophe in a word begins none.
_QUOTED = re.compile(r"""(?<!\w)b?(['"])(?:\\.|(?!\1)[^\\])*(?:\1|\\?\Z)""", re.DOTALL)
_SQLITE_IS_FULL = "database or disk is full"  # SQLite reports no errno.
# Each library has its own classes for a network fault, and MLflow keeps only their names in its messages.
_NETWORK_FAULT = re.compile(
    r"(Connect|Connection|ConnectionClosed|Read|Write|Protocol|Payload|Disconnected)Error|Timeout|ConnectionPool"
)
_SERVER_BY_CLIENT = {
    "prefect.client": "The Prefect server",
    "mlflow": "The MLflow server",
    "s3fs": "S3",
    "botocore": "S3",
}


class ChunkwiseError(Exception):
    """A failure that trying again will not mend. Its message names the cause and the remedy."""


class InputError(ChunkwiseError, ValueError):
    """Bad data, settings or usage."""


class TransientError(ChunkwiseError):
    """A fault that may be gone on the next attempt, such as a dropped connection."""

    retry_after = 0.0  # seconds that the other side has asked us to wait


class HeldError(ChunkwiseError):
    """The gate held the model, or its traffic has drifted. `result` is what the run would have returned."""

    def __init__(self, result: PublicJson) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        """Prefect writes this into the log of a scheduled run, so it quotes no row. `result` has them."""
        return without_quotes(str(self.result["reason"]))


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_disk_full(error: BaseException | None) -> bool:
    return any(
        (isinstance(each, OSError) and each.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        or _SQLITE_IS_FULL in str(each)
        for each in _with_causes(error)
    )


def absent_server(error: BaseException) -> str | None:
    """Name the server that did not answer, if that is the fault. We know it by the library that asked."""
    for each in _with_causes(error):
        if isinstance(each, ConnectionError) or _NETWORK_FAULT.search(f"{type(each).__name__} {each}"):
            callers = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(each.__traceback__)]
            for module in (type(each).__module__, *reversed(callers)):
                for client, server in _SERVER_BY_CLIENT.items():
                    if f"{module}.".startswith(f"{client}."):
                        return server
    return None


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
        detail = "the registry cannot be written" if _SQLITE_IS_FULL in str(error) else error
        return (
            f"The disk is full ({detail}). Nothing was spoiled: free some space, or point --work-dir or "
            "CHUNKWISE_HOME at a larger disk, and run the same command again."
        )
    if isinstance(error, ModuleNotFoundError) and _is_light_install():
        return (
            f"This needs the module {error.name}, which a light install leaves out. For Parquet files, run "
            "`pip install pyarrow`. To do more than predict and serve, install all of chunkwise."
        )
    cause = redact(f"{type(error).__name__}: {error}".removesuffix(": "))
    if server := absent_server(error):
        return (
            f"{server} does not answer. Once it does, run the same command again: finished work is reused. "
            f"The request ended with {cause}"
        )
    return cause


def _is_light_install() -> bool:
    from importlib import metadata

    return "+light" in metadata.version("chunkwise")


def extra_advice(extra: str) -> str:
    """This Python's pip finds chunkwise installed, and so takes no stranger's package of that name."""
    return f'Install the {extra} extra: {shlex.quote(sys.executable)} -m pip install "chunkwise[{extra}]"'


def redact(text: str) -> str:
    """Cut the user, the password and the query from each URL in the text. Queries often hold tokens."""
    from chunkwise.pipeline.core.database_urls import LOGIN, database_url  # A loaded model does without it.

    if database := database_url(text):
        return str(database)
    return _URL.sub(r"\g<scheme>\g<place>", LOGIN.sub(r"\1", text))


def without_quotes(text: str) -> str:
    """Leave out all that a message quotes. Even a label can be a row, if the columns have changed places."""
    return _QUOTED.sub("'…'", text)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if names[5:] else ""
    return ", ".join(repr(name[:60]) for name in names[:5]) + more


def cut_short(text: str, characters: int) -> str:
    return text[:characters] + "…" * (len(text) > characters)
