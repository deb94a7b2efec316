"""Before a worker gets any work: does it run our code, and does it see our work folder?"""

import uuid
from collections.abc import Callable, Sequence

from distributed import Client

from chunkwise.pipeline import files
from chunkwise.pipeline.environment import code_version
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.store import Store


def check_workers(client: Client, workers: Sequence[str], store: Store, timeout: float) -> list[str]:
    """Refuses an unfit worker, and returns those that answered. One that did not is the watch's concern."""
    with store.attempt("scratch") as folder:
        token = uuid.uuid4().hex
        files.write_bytes(f"{folder}/probe", token.encode())
        try:
            answers = client.run(
                _probe(), folder, workers=list(workers), on_error="ignore", callback_timeout=timeout
            )
        except TimeoutError:
            answers = {}
        files.remove(folder)
    for worker, (version, seen) in sorted(answers.items()):
        if version != code_version():
            raise InputError(
                f"The worker {worker} has {f'chunkwise {version}' if version else f'no chunkwise ({seen})'}, "
                f"and this machine has {code_version()}. Install the same one on every worker, and restart them."
            )
        if seen != token:
            raise InputError(
                f"The worker {worker} cannot read and write the work folder {store.root} ({seen}). Give "
                "--work-dir a folder that all machines share, or a URL such as s3://bucket/work, and give the "
                "workers its credentials."
            )
    return list(answers)


def _probe() -> Callable[[str], tuple[str | None, str]]:
    # Nested, so that it travels by value and runs on a worker without chunkwise.
    def probe(folder: str) -> tuple[str | None, str]:
        try:
            from chunkwise.pipeline import environment
            from chunkwise.pipeline import files as their_files
        except ImportError as error:
            return None, str(error)
        try:
            token = their_files.read_bytes(f"{folder}/probe").decode()
            their_files.write_bytes(f"{folder}/reply", b"")
        except Exception as error:
            return environment.code_version(), f"{type(error).__name__}: {error}"
        return environment.code_version(), token

    return probe
