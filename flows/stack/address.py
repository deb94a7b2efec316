"""The addresses of the local stack. The stack keeps their file locked for as long as it runs."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from msgspec import Struct

from chunkwise.flows.stack.logins import auth_string
from chunkwise.pipeline.cluster.login import dask_certificate
from chunkwise.pipeline.core.environment import home, home_folder, umask
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import from_json, to_json

_FILE = "stack.json"


class Addresses(Struct, frozen=True, omit_defaults=True):
    """What `chunkwise up --json` prints. The link to a page logs a browser in."""

    front_page: str
    prefect_ui: str
    prefect_api: str
    dask_dashboard: str
    scheduler: str
    mlflow_ui: str | None = None


class Stack(Struct, frozen=True):
    addresses: Addresses
    auth_string: str  # of its Prefect server
    umask: int

    def suits_our_umask(self) -> bool:
        """Its workers write the parts of `score`, and must not leave those more open than we would."""
        return not umask() & ~self.umask

    def variables(self) -> dict[str, str]:
        """Return the environment in which Prefect's and Dask's own clients reach the stack."""
        certificate = str(dask_certificate())
        return {
            "PREFECT_API_URL": self.addresses.prefect_api,
            "PREFECT_API_AUTH_STRING": self.auth_string,
            "DASK_SCHEDULER_ADDRESS": self.addresses.scheduler,
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": certificate,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": certificate,
        }


def running_stack() -> Stack | None:
    try:
        with (home() / "locks" / _FILE).open() as file:
            return None if _lock(file, fcntl.LOCK_SH) else from_json(file.read(), Stack)
    except (OSError, ValueError):  # The stack was never started, or is still starting.
        return None


def is_stack_running() -> bool:
    """This also counts one that is still starting, or that an earlier release started."""
    with suppress(OSError), (home() / "locks" / _FILE).open() as file:
        return not _lock(file, fcntl.LOCK_SH)
    return False


@contextmanager
def only_stack() -> Iterator[Callable[[Addresses], None]]:
    """Make sure that this is the home folder's only stack. Yield a function that publishes its addresses."""
    with (home_folder("locks") / _FILE).open("a") as file:
        if not _lock(file, fcntl.LOCK_EX):
            time.sleep(0.2)  # A run that reads the addresses holds the lock for a moment.
            if not _lock(file, fcntl.LOCK_EX):
                stack = running_stack()
                where = stack.addresses.front_page if stack else "it is starting"
                raise InputError(f"The stack for {home()} is up already ({where}).")
        file.truncate(0)
        yield lambda addresses: print(
            to_json(Stack(addresses, auth_string(), umask())).decode(), file=file, flush=True
        )


def _lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
