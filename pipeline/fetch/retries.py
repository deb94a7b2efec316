"""When to try again. The flows have Prefect do it; the other commands do it here."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from chunkwise.pipeline.errors import describe, is_transient

log = logging.getLogger(__name__)

T = TypeVar("T")

BACKOFF_SECONDS = [1.0, 3.0, 9.0, 27.0, 60.0]  # the last one repeats
JITTER = 0.5
_RETRIES = 3


def wait_as_asked(error: BaseException) -> None:
    """For as long as a server's Retry-After said."""
    if seconds := getattr(error, "retry_after", 0):
        log.info("Waiting %.0f s, as the server asks.", seconds)
        time.sleep(seconds)


def with_retries(attempt: Callable[[], T]) -> T:
    for seconds in BACKOFF_SECONDS[:_RETRIES]:
        try:
            return attempt()
        except Exception as error:
            if not is_transient(error):
                raise
            log.warning("Trying again. %s", describe(error))
            wait_as_asked(error)
            time.sleep(seconds * random.uniform(1 - JITTER, 1 + JITTER))
    return attempt()
