"""The servers and the work folder of one run. They start side by side, while the libraries are imported."""

import errno
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from chunkwise.flows.notifications import block_for, notifying_of_failure
from chunkwise.flows.prefect_api import prefect_api
from chunkwise.flows.preloading import preload_for_a_run
from chunkwise.flows.refused_runs import noting_refusal
from chunkwise.flows.stack.address import running_stack
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.cluster.settings import ClusterSettings
from chunkwise.pipeline.commands.preflight import refuse_obvious_faults
from chunkwise.pipeline.core.environment import home, may_fork
from chunkwise.pipeline.core.errors import HeldError, InputError, is_disk_full
from chunkwise.pipeline.data.fetch.names import STANDARD_INPUT
from chunkwise.pipeline.data.fetch.standard_input import kept_standard_input
from chunkwise.pipeline.registry.connection import own_server
from chunkwise.pipeline.registry.database import create_database, database_path
from chunkwise.pipeline.settings import FlowSettings, RunSettings, Settings
from chunkwise.pipeline.store.outputs import Store

_FULL_BELOW_BYTES = 1 << 20
_TINY_BYTES = 200_000


class Host:
    def __init__(self, settings: FlowSettings, client: Any = None) -> None:
        self.settings, self.began = settings, time.perf_counter()
        self.flow_runs: dict[Any, Collection[str]] = {}  # the steps that each has run
        cluster, most_workers = ClusterSettings(), None
        if isinstance(settings, RunSettings):
            cluster, most_workers = ClusterSettings.part_of(settings), settings.most_workers
        stack = running_stack()
        stacks_scheduler = stack.addresses.scheduler if stack else None
        needs_another = cluster.workers or cluster.scheduler or settings.secret
        if stack and stack.suits_our_umask() and not needs_another:
            cluster = replace(cluster, scheduler=stacks_scheduler)
        self.store = Store(cluster.work_dir, claimant=settings.run_name)
        self.cluster = Cluster(cluster, self.store, client, most_workers, stacks_scheduler)

    def start_cluster(self) -> None:
        if isinstance(self.settings, RunSettings):
            self.cluster.start()

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, *error: object) -> None:
        self.cluster.close()
        self.store.release()


_current: ContextVar[Host | None] = ContextVar("host", default=None)


def current() -> Host | None:
    return _current.get()


@contextmanager
def hosted(settings: FlowSettings, client: Any = None) -> Iterator[None]:
    """Provide a Prefect server, and a cluster if it needs one, for a flow that is called directly."""
    with _blaming_a_full_disk(), ExitStack() as stack:
        # Once the flow runs, it reports and records its own failures.
        with notifying_of_failure(settings.notify, settings.model_name), noting_refusal(settings):
            refuse_obvious_faults(settings)
            if STANDARD_INPUT in settings.sources:
                stack.enter_context(kept_standard_input())
            host = stack.enter_context(Host(settings, client))
            if not settings.secret:  # Otherwise the workers would lack the secret's variables.
                host.start_cluster()
            stack.callback(_current.reset, _current.set(host))
            stack.enter_context(prefect_api(host.flow_runs, lambda: _prepare(settings), may_fork()))
        stack.callback(host.cluster.close)  # It closes first, to leave the cores to Prefect.
        if settings.notify:
            block_for(settings.notify)  # A typing error must show now, and not on the night that it matters.
        yield


def _prepare(settings: FlowSettings) -> None:
    if isinstance(settings, RunSettings):
        preload_for_a_run(needs_kernels=not all(map(_is_tiny, settings.sources)))
    # A secret may name another registry. If ours cannot be made, the step that needs it says why.
    if isinstance(settings, Settings) and not (settings.secret or own_server() or database_path().exists()):
        with suppress(Exception):
            create_database()


def _is_tiny(source: str) -> bool:
    """The client scores so few rows sooner with plain code than Numba gets ready."""
    with suppress(OSError, ValueError):
        return Path(source).is_file() and Path(source).stat().st_size < _TINY_BYTES
    return False


@contextmanager
def _blaming_a_full_disk() -> Iterator[None]:
    """Our servers and SQLite write to the home folder too, and their errors seldom say that it is full."""
    try:
        yield
    except (InputError, HeldError):
        raise
    except Exception as error:
        if not is_disk_full(error) and home().is_dir() and shutil.disk_usage(home()).free < _FULL_BELOW_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(home())) from error
        raise
