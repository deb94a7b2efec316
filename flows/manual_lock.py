"""The lock that a promotion or a rollback by hand shares with runs on other machines."""

from contextlib import AbstractContextManager, nullcontext

from prefect.settings import get_current_settings

from chunkwise.tasks.locks import lock_across_machines


def lock_against_runs(name: str) -> AbstractContextManager[None]:
    """Without a Prefect server of the user's own, no other machine can hold the lock either."""
    return lock_across_machines(name) if get_current_settings().api.url else nullcontext()
