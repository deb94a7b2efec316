"""The servers and the work folder of one run."""

import errno
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from distributed import Client

from chunkwise.flows.stack.address import running_stack
from chunkwise.flows.stack.refused_runs import reporting_refusal
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.cluster.settings import ClusterSettings
from chunkwise.pipeline.commands.preflight import refuse_obvious_faults
from chunkwise.pipeline.core.environment import home
from chunkwise.pipeline.core.errors import HeldError, InputError, PublicJson, is_disk_full
from chunkwise.pipeline.data.fetch.names import STANDARD_INPUT
from chunkwise.pipeline.data.fetch.snapshots import kept_standard_input
from chunkwise.pipeline.registry.connection import import_mlflow
from chunkwise.pipeline.settings import FlowSettings, RunSettings
from chunkwise.pipeline.store.outputs import Store

_FULL_BELOW_BYTES = 1 << 20


class Host:
    def __init__(self, settings: FlowSettings, client: Client | None = None) -> None:
        self.settings, self.began = settings, time.perf_counter()
        self.flow_runs: dict[Any, Collection[str]] = {}  # the steps that each has run
        self.outcome: PublicJson | HeldError | None = None  # once the flow has ended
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

    def close(self) -> None:
        self.cluster.close()
        self.store.release()


current_host: ContextVar[Host | None] = ContextVar("host", default=None)


@contextmanager
def hosted(settings: FlowSettings, client: Client | None = None) -> Iterator[None]:
    """Provide a Prefect server, and a cluster if it needs one, for a flow that is called directly."""
    with _blaming_a_full_disk(), ExitStack() as stack:
        # Once the flow runs, it reports and records its own failures.
        with reporting_refusal(settings):
            refuse_obvious_faults(settings)
            if STANDARD_INPUT in settings.sources:
                stack.enter_context(kept_standard_input())
            host = stack.enter_context(closing(Host(settings, client)))
            if not settings.secret:  # Otherwise the workers would lack the secret's variables.
                host.start_cluster()
            stack.callback(current_host.reset, current_host.set(host))
            # Prefect takes seconds to import, and bad input must be refused at once.
            from chunkwise.flows.notifications import block_for
            from chunkwise.flows.stack.prefect_api import prefect_api

            stack.enter_context(prefect_api(host.flow_runs, meanwhile=import_mlflow))
        stack.callback(host.cluster.close)  # It closes first, to leave the cores to Prefect.
        if settings.notify:
            block_for(settings.notify)  # A typing error must show now, and not on the night that it matters.
        yield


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
