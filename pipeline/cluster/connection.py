"""The cluster of one run: an existing one, or a local one that runs `local_scheduler.py` as a service."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dask.system import cpu_count
from distributed import Client, span
from distributed.system import memory_limit

from chunkwise.pipeline.cluster.dask_executor import DaskExecutor
from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.cluster.login import DASHBOARD, dask_security, login_link
from chunkwise.pipeline.cluster.services import Service
from chunkwise.pipeline.cluster.settings import MOST_DEFAULT_WORKERS, ClusterSettings
from chunkwise.pipeline.cluster.watch import Watch
from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, TransientError, is_transient
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)

CONNECT_SECONDS = 15
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Each round frees and takes arrays as large as the model. Dask has glibc hand them back to the kernel at
# once, and faulting them in again then costs as much as the training.
_REUSE_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 27),
    "MALLOC_ARENA_MAX": "1",
    # PyTorch keeps a kernel for each of 1,024 text lengths, and those pin a gigabyte of such memory.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "16",
    "LRU_CACHE_CAPACITY": "16",
}
# At Dask's own pace, these monitors take a seventh of a core even from an idle cluster.
_QUIET_MONITORS = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "250ms",
    "DASK_DISTRIBUTED__WORKER__PROFILE__INTERVAL": "100ms",
}
_PROCESS_BYTES = 1 << 30  # On large data, a worker and the client each take up to 0.7 GB.


def default_workers(most_useful: int | None = None) -> int:
    """Dask's counts follow a container's limits. It gives each worker an equal share of that memory."""
    fit_beside_the_client = max(memory_limit() // _PROCESS_BYTES - 1, 1)
    return min(cpu_count(), fit_beside_the_client, MOST_DEFAULT_WORKERS, most_useful or MOST_DEFAULT_WORKERS)


def start_local_cluster(
    workers: int | None, scratch: Path, log: Path, most_useful: int | None = None
) -> Service:
    """Return without waiting. The service announces its `scheduler` and `dashboard` addresses."""
    arguments = [str(workers or default_workers(most_useful)), str(scratch)]
    environment = {**_REUSE_MEMORY, **_QUIET_MONITORS, **os.environ, **_ONE_THREAD}
    return Service("The Dask cluster", f"{__package__}.local_scheduler", arguments, log, environment)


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
        self._opened = ExitStack()
        self._service: Service | None = None
        self._executor: DaskExecutor | None = None

    def start(self) -> None:
        """Begin to start a local cluster, if the run needs one, without waiting for it."""
        if self._settings.scheduler or self._given_client or self._service:
            return
        scratch = self._opened.enter_context(temporary_folder())
        self._service = start_local_cluster(
            self._settings.workers, scratch, scratch / "log", self._most_workers
        )
        self._opened.callback(self._service.stop)

    def close(self) -> None:
        self._opened.close()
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
        self._opened.callback(_close, client)
        return client


def _close(client: Client) -> None:
    with suppress(Exception):  # the scheduler may be gone already
        client.close(timeout=1)
