"""The lock that a promotion or a rollback by hand shares with runs on other machines."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect.settings import get_current_settings

from chunkwise.flows.stack.prefect_api import prefect_api
from chunkwise.tasks.locks import lock_across_machines


@contextmanager
def lock_against_runs(name: str) -> Iterator[None]:
    """Without a Prefect server of the user's own, no other machine can hold the lock either."""
    with ExitStack() as stack:
        if get_current_settings().api.url:
            stack.enter_context(prefect_api())
            stack.enter_context(lock_across_machines(name))
        yield
