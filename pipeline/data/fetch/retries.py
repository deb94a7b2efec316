"""When to try again. The flows have Prefect do it; the other commands do it here."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from chunkwise.pipeline.core.errors import describe, is_transient

log = logging.getLogger(__name__)

T = TypeVar("T")

BACKOFF_SECONDS = [1.0, 3.0, 9.0, 27.0, 60.0]  # The last one repeats.
JITTER = 0.5
RETRIES = 3


def wait_as_asked(error: BaseException) -> None:
    """Sleep for as long as the server asked in its Retry-After header, if it sent one."""
    if seconds := getattr(error, "retry_after", 0):
        log.info("Waiting %.0f s, as the server asks.", seconds)
        time.sleep(seconds)


def with_retries(attempt: Callable[[], T]) -> T:
    def report(state: tenacity.RetryCallState) -> None:
        if error := state.outcome and state.outcome.exception():
            log.warning("Trying again. %s", describe(error))
            wait_as_asked(error)

    waits = [tenacity.wait_random(each * (1 - JITTER), each * (1 + JITTER)) for each in BACKOFF_SECONDS]
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and is_transient(error)),
        stop=tenacity.stop_after_attempt(1 + RETRIES),
        wait=tenacity.wait_chain(*waits),
        before_sleep=report,
        reraise=True,
    )(attempt)
