"""Before a worker gets any work: does it run our code, and does it see our work folder?"""

import uuid
from collections.abc import Callable
from contextlib import nullcontext

from distributed import Client

from chunkwise.pipeline import files
from chunkwise.pipeline.environment import code_version
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.store import Store


def check_worker(client: Client, worker: str, store: Store | None, timeout: float) -> bool:
    """Refuses an unfit worker. Returns False for one that did not answer."""
    token = uuid.uuid4().hex
    with store.attempt("scratch") if store else nullcontext() as folder:
        if folder:
            files.write_bytes(f"{folder}/probe", token.encode())
        try:
            version, seen = client.run(_probe(), folder, workers=[worker], callback_timeout=timeout)[worker]
        except (OSError, KeyError):  # it left, or is frozen
            return False
        finally:
            if folder:
                files.remove(folder)
    if version != code_version():
        theirs = f"chunkwise {version}" if version else f"no chunkwise ({seen})"
        raise InputError(
            f"The worker {worker} has {theirs}, and this machine has {code_version()}. "
            "Install the same one on every worker, and restart them."
        )
    if store and seen != token:
        raise InputError(
            f"The worker {worker} cannot read and write the work folder {store.root} ({seen}). Give "
            "--work-dir a folder that all machines share, or a URL such as s3://bucket/work, and give "
            "the workers its credentials."
        )
    return True


def check_scheduler(client: Client, timeout: float) -> None:
    """It unpickles each task, which names a function of ours."""

    def has_chunkwise() -> bool:
        try:
            import chunkwise.pipeline.training.worker_task  # noqa: F401
        except ImportError:
            return False
        return True

    if not client.run_on_scheduler(has_chunkwise, callback_timeout=timeout):
        raise InputError(
            "The Dask scheduler has no chunkwise. Install it there too, and restart the scheduler."
        )


def _probe() -> Callable[[str | None], tuple[str | None, str]]:
    # Nested, so that it travels by value and runs on a worker without chunkwise.
    def probe(folder: str | None) -> tuple[str | None, str]:
        try:
            from chunkwise.pipeline import environment
            from chunkwise.pipeline import files as their_files
        except ImportError as error:
            return None, str(error)
        if not folder:
            return environment.code_version(), ""
        try:
            token = their_files.read_bytes(f"{folder}/probe").decode()
            their_files.write_bytes(f"{folder}/reply", b"")
        except Exception as error:
            return environment.code_version(), f"{type(error).__name__}: {error}"
        return environment.code_version(), token

    return probe
