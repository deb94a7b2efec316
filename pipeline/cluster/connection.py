"""The cluster of one run: a local one that we start, or an existing one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from distributed import Client, span

from chunkwise.pipeline.cluster.access import dask_security
from chunkwise.pipeline.cluster.dask_executor import DaskExecutor
from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.cluster.local_cluster import start_local_cluster
from chunkwise.pipeline.cluster.login import DASHBOARD, login_link
from chunkwise.pipeline.cluster.services import Service
from chunkwise.pipeline.cluster.settings import ClusterSettings
from chunkwise.pipeline.cluster.watch import Watch
from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, TransientError, is_transient
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)

CONNECT_SECONDS = 15


class Cluster:
    """An executor that connects at its first task, and again after a transient fault.

    A step whose output is cached therefore never waits for it.
    """

    def __init__(
        self,
        settings: ClusterSettings,
        store: Store,
        client: Client | None = None,
        most_workers: int | None = None,
        stacks_scheduler: str | None = None,
    ) -> None:
        self._settings, self._store, self._given_client = settings, store, client
        self._most_workers = most_workers
        self._is_ours = not client and settings.scheduler in (None, stacks_scheduler)
        self._connection = ExitStack()
        self._local = ExitStack()
        self._service: Service | None = None
        self._executor: DaskExecutor | None = None

    def start(self) -> None:
        """Begin to start a local cluster, if the run needs one, without waiting for it."""
        if self._settings.scheduler or self._given_client or self._service:
            return
        scratch = self._local.enter_context(temporary_folder())
        self._service = start_local_cluster(
            self._settings.workers, scratch, scratch / "log", self._most_workers
        )
        self._local.callback(self._service.stop)

    def close(self) -> None:
        self._connection.close()
        self._local.close()
        self._executor = self._service = None

    @contextmanager
    def step(self, name: str) -> Iterator[Executor]:
        try:
            with span(name):
                yield self
        except Exception as error:
            if is_transient(error):
                self.close()  # This also ends the failed attempt's tasks.
            raise

    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, near: float | None = None
    ) -> Handle:
        return self._connected().submit(name, function, *arguments, near=near)

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        return self._connected().gather(handles)

    def span(self, name: str) -> AbstractContextManager[object]:
        return self._connected().span(name)

    def _connected(self) -> DaskExecutor:
        if self._executor is None:
            given = self._given_client
            client = given if given and given.status == "running" else self._new_client()
            link = client.dashboard_link
            log.info("Dask dashboard: %s", login_link(link, DASHBOARD) if self._is_ours else link)
            self._executor = DaskExecutor(client, Watch(client, self._store, self._settings.worker_timeout))
        return self._executor

    def _new_client(self) -> Client:
        self.start()
        address = self._service.wait_until_ready()["scheduler"] if self._service else self._settings.scheduler
        security = None
        if self._is_ours:
            security = dask_security()
        elif self._given_client:
            security = self._given_client.security
        try:
            client = Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False, security=security, name="chunkwise"
            )
        except OSError as error:
            cause = error.__cause__ or error
            raise TransientError(
                f"No Dask scheduler answers at {address} ({cause}). Is it running?"
            ) from error
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"--scheduler {address} cannot be used: {error}") from error
        self._connection.callback(_close, client)
        return client


def _close(client: Client) -> None:
    with suppress(Exception):  # the scheduler may be gone already
        client.close(timeout=1)
