"""Which Prefect server records a run: the user's own, the one of `chunkwise up`, or an embedded one."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)
from prefect.utilities.urls import url_for

from chunkwise.flows.stack.address import Stack, running_stack
from chunkwise.flows.stack.logins import auth_string
from chunkwise.flows.stack.prefect_database import settle
from chunkwise.flows.stack.prefect_server import start_prefect_server
from chunkwise.pipeline.core.errors import TransientError, redact
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.tasks.locks import lock_across_machines

log = logging.getLogger(__name__)

_RECORDING_SECONDS = 15.0
_RECORDING_SECONDS_IF_INTERRUPTED = 1.5

_is_embedded = ContextVar("is_embedded", default=False)


@contextmanager
def prefect_api(
    flow_runs: Mapping[Any, Collection[str]] | None = None, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Point Prefect at a server, and start an embedded one if there is none. `meanwhile` runs as it starts.

    Ours stops once the steps in `flow_runs` are recorded. Prefect's own temporary server is not used, because
    it is slow, hangs on Ctrl-C and outlives a killed parent.
    """
    prepare_proxies()
    with ExitStack() as stack:
        if FlowRunContext.get():  # A subflow uses its parent's server.
            pass
        elif local := stack_in_use():
            stack.enter_context(using_our_server(local.addresses.prefect_api, local.auth_string))
            if flow_runs is not None:
                # The link's token would let anyone who reads this log run code.
                log.info("Prefect UI: %s", local.addresses.prefect_ui.partition("?")[0])
        elif url := get_current_settings().api.url:
            _require_answer(url)
        else:
            server = start_prefect_server()
            stack.callback(settle)
            stack.callback(server.stop)
            meanwhile()
            stack.enter_context(using_our_server(server.wait_until_ready()["api"], auth_string()))
            stack.callback(_is_embedded.reset, _is_embedded.set(True))
            stack.push(lambda kind, error, trace: _wait_until_recorded(flow_runs or {}, error))
        yield


def stack_in_use() -> Stack | None:
    """Return the stack of `chunkwise up`, unless Prefect's settings name another server."""
    url = (get_current_settings().api.url or "").rstrip("/").replace("//localhost:", "//127.0.0.1:")
    stack = running_stack()
    return stack if stack and url in ("", stack.addresses.prefect_api) else None


def is_our_server() -> bool:
    """Call this inside `prefect_api`."""
    return _is_embedded.get() or bool(stack_in_use())


def has_standing_server() -> bool:
    return bool(get_current_settings().api.url or running_stack())


def link_to_this_run() -> str:
    """It is empty outside a flow, and on the embedded server, which ends with the run."""
    run_id = flow_run.get_id()
    if not run_id or _is_embedded.get():
        return ""
    return url_for("flow-run", obj_id=run_id) or ""


def using_our_server(url: str, auth_string: str) -> AbstractContextManager[object]:
    return temporary_settings(
        {
            PREFECT_API_URL: url,
            PREFECT_UI_URL: url.removesuffix("/api"),
            PREFECT_API_AUTH_STRING: auth_string,
        }
    )


def _require_answer(url: str) -> None:
    with get_client(sync_client=True, httpx_settings={"timeout": 20}) as client:
        if error := client.api_healthcheck():
            cause = redact(str(error)) or type(error).__name__
            raise TransientError(
                f"No Prefect server answers at {redact(url)} ({cause}). Start it, or unset "
                "PREFECT_API_URL to use the embedded one."
            )


def _wait_until_recorded(flow_runs: Mapping[Any, Collection[str]], error: BaseException | None) -> None:
    """Wait for the task runs to reach the server. They travel as events, some time after they end."""
    is_interrupted = error is not None and not isinstance(error, Exception)
    seconds = _RECORDING_SECONDS_IF_INTERRUPTED if is_interrupted else _RECORDING_SECONDS
    deadline = time.monotonic() + seconds
    client = get_client(sync_client=True)

    def wait() -> None:
        with suppress(Exception), client:  # The run's result matters more than its record.
            APILogWorker.drain_all(timeout=seconds)
            EventsWorker.drain_all(timeout=seconds)
            for flow_run_id, steps in flow_runs.items():
                own = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
                begun = len(set(steps) - {"total"})
                while time.monotonic() < deadline:
                    states = [task_run.state for task_run in client.read_task_runs(flow_run_filter=own)]
                    if sum(bool(state and state.is_final()) for state in states) >= begun:
                        break
                    time.sleep(0.05)

    thread = threading.Thread(target=wait, daemon=True)  # In a thread, no call can keep us past the deadline.
    thread.start()
    thread.join(seconds)


@contextmanager
def lock_against_runs(name: str) -> Iterator[None]:
    """A promotion by hand takes the lock of runs on other machines. Those need a server of the user's own."""
    with ExitStack() as stack:
        if get_current_settings().api.url:
            stack.enter_context(prefect_api())
            stack.enter_context(lock_across_machines(name))
        yield
