"""What all steps share: which faults are retried and when, their timing, and their log."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.exceptions import MissingContextError

from chunkwise.pipeline.cluster.login import HAS_TOKEN
from chunkwise.pipeline.core.errors import describe, is_transient
from chunkwise.pipeline.data.fetch.retries import BACKOFF_SECONDS, JITTER, wait_as_asked
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.store import cached

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")
AnyRun = TypeVar("AnyRun", bound=Run[Any])


def step(function: Callable[Concatenate[AnyRun, P], R]) -> Callable[Concatenate[AnyRun, P], R]:
    """Make a Prefect task of a step.

    Prefect's cache is off, because it keys a path by its name. The work folder keys outputs by content.
    A step has no time-out, because a long step is not a fault. Each wait inside it has its own.
    """
    name = function.__name__

    @functools.wraps(function)
    def attempt(run: AnyRun, *arguments: Any, **options: Any) -> R:
        try:
            with cached.rechecking():
                return function(run, *arguments, **options)
        except Exception as error:
            if is_transient(error) and attempt_number() <= run.settings.retries:
                count = f"{attempt_number()} of {run.settings.retries}"
                log.warning("The %s step failed and will be retried (%s). %s", name, count, describe(error))
                wait_as_asked(error)
            raise

    @functools.wraps(function)
    def call(run: AnyRun, /, *arguments: P.args, **options: P.kwargs) -> R:
        prefect_task = task(
            name=name,
            retries=run.settings.retries,
            retry_delay_seconds=BACKOFF_SECONDS,
            retry_jitter_factor=JITTER,
            retry_condition_fn=_should_retry,
            cache_policy=NO_CACHE,
            persist_result=False,
        )(attempt)
        began = time.perf_counter()
        try:
            return prefect_task(run, *arguments, **options)
        finally:
            run.seconds[name] = time.perf_counter() - began

    return call


def _should_retry(task: Any, task_run: Any, state: Any) -> bool:
    return is_transient(state.data)


def attempt_number() -> int:
    context = TaskRunContext.get()
    return context.task_run.run_count if context else 1


class _ToPrefect(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
            # A link that logs in is only printed, because others may read the server's record.
            get_run_logger().log(
                record.levelno, "%s", message, extra={"send_to_api": not HAS_TOKEN.search(message)}
            )
        except MissingContextError:
            logging.getLogger().handle(record)


_TO_PREFECT = _ToPrefect()


def log_to_prefect() -> None:
    """Put the pipeline's log into the run's record. Prefect prints it too, so it must not also propagate."""
    logger = logging.getLogger("chunkwise")
    logger.addHandler(_TO_PREFECT)  # It is added only once, however many runs share the process.
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False
