"""The promotion lock between machines that share no folder: a Prefect concurrency limit of one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus

from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.concurrency.sync import concurrency
from prefect.exceptions import ObjectAlreadyExists
from tenacity import RetryError, Retrying, retry_if_exception, stop_after_delay, wait_random

from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.registry.champions import LOCK_SECONDS
from chunkwise.pipeline.registry.connection import own_server

LEASE_SECONDS = 60  # The holder keeps renewing it, so a killed holder blocks the others for this long.


@contextmanager
def lock_across_machines(name: str) -> Iterator[None]:
    """Take the lock, unless the registry is the embedded one: its users share the home folder's file lock."""
    with ExitStack() as stack:
        if own_server():
            _acquire(f"chunkwise-promote-{name}", stack)
        yield


def _acquire(limit: str, stack: ExitStack) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=limit, limit=1))
    # We poll, because Prefect's own wait can sleep for far longer than the lock is held.
    try:
        for attempt in Retrying(
            retry=retry_if_exception(_is_taken), stop=stop_after_delay(LOCK_SECONDS), wait=wait_random(0.2, 1)
        ):
            with attempt:
                stack.enter_context(
                    concurrency(limit, max_retries=0, lease_duration=LEASE_SECONDS, strict=True)
                )
    except RetryError as error:
        raise TransientError(
            f"The Prefect concurrency limit {limit} has been taken for {LOCK_SECONDS} s. If no run of this "
            "model is under way, the server has lost its lease. Then run "
            f"`prefect gcl update {limit} --active-slots 0`."
        ) from error


def _is_taken(error: BaseException) -> bool:
    return getattr(getattr(error.__cause__, "response", None), "status_code", None) == HTTPStatus.LOCKED
