"""Before a worker gets any work: does it run our code, and does it see our work folder?"""

import uuid
from collections.abc import Callable

from distributed import Client

from chunkwise.pipeline.core.environment import code_version
from chunkwise.pipeline.core.errors import (
    ChunkwiseError,
    InputError,
    TransientError,
    absent_server,
    describe,
    is_disk_full,
)
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.outputs import Store


def check_code(client: Client, worker: str, timeout: float) -> bool:
    """Refuse a worker that runs other code. Return False if it did not answer."""

    def their_code() -> str:  # nested, so that it travels by value and runs on a worker without chunkwise
        try:
            from chunkwise.pipeline.core import environment
        except ImportError as error:
            return f"no chunkwise ({error})"
        return f"chunkwise {environment.code_version()}"

    theirs = _ask(client, worker, timeout, their_code)
    if theirs not in (None, f"chunkwise {code_version()}"):
        raise InputError(
            f"The worker {worker} has {theirs}, and this machine has {code_version()}. "
            "Install the same one on every worker, and restart them."
        )
    return theirs is not None


def check_folder(client: Client, worker: str, store: Store, timeout: float) -> bool:
    """Refuse a worker that does not share the work folder. Return False if it did not answer."""
    token = uuid.uuid4().hex
    with store.attempt("scratch") as folder:
        files.write_bytes(f"{folder}/probe", token.encode())
        seen = _ask(client, worker, timeout, _read_and_write, folder, worker)
        files.remove(folder)
    if seen not in (None, token):
        raise InputError(
            f"The worker {worker} cannot read and write the work folder {store.root} ({seen}). Give "
            "--work-dir a folder that all machines share, or a URL such as s3://bucket/work, and give "
            "the workers its credentials."
        )
    return seen is not None


def check_scheduler(client: Client, timeout: float) -> None:
    """Refuse a scheduler without chunkwise. It unpickles each task, and those name our functions."""

    def has_chunkwise() -> bool:
        try:
            import chunkwise.pipeline.cluster.worker_task  # noqa: F401
        except ImportError:
            return False
        return True

    if not client.run_on_scheduler(has_chunkwise, callback_timeout=timeout):
        raise InputError(
            "The Dask scheduler has no chunkwise. Install it there too, and restart the scheduler."
        )


def _ask(
    client: Client, worker: str, timeout: float, function: Callable[..., str], *arguments: str
) -> str | None:
    try:
        return str(client.run(function, *arguments, workers=[worker], callback_timeout=timeout)[worker])
    except (OSError, KeyError):  # it left, or is frozen
        return None


def _read_and_write(folder: str, worker: str) -> str:
    """Return the probe's content, or else what went wrong. Raise if the user's settings are not to blame."""
    try:
        token = files.read_bytes(f"{folder}/probe").decode()
        files.write_bytes(f"{folder}/reply", b"")
    except Exception as error:
        if is_disk_full(error) or absent_server(error):
            kind = ChunkwiseError if is_disk_full(error) else TransientError
            raise kind(f"The worker {worker} cannot use the work folder. {describe(error)}") from None
        return f"{type(error).__name__}: {error}"
    return token
