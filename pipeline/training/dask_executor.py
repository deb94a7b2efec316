"""Tasks on a Dask cluster, watched so that no wait lasts for ever.

Dask itself reruns the tasks of a worker that dies. What it would wait on without end is handled here: a
frozen worker, a cluster with no worker that can run, and a scheduler that is gone.
"""

import asyncio
import concurrent.futures
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, span

from chunkwise.pipeline.errors import ChunkwiseError, PassingError
from chunkwise.pipeline.executor import Handle
from chunkwise.pipeline.store import Store
from chunkwise.pipeline.training.worker_checks import check_workers
from chunkwise.pipeline.training.worker_task import run_call

log = logging.getLogger(__name__)

SCHEDULER_SECONDS = 20  # of silence, before the attempt ends
_WATCH_SECONDS = 1.0
_MEMORY_REMEDY = (
    "Give the workers more memory, or need less: lower --max-features, or lower --average-every so that a "
    "round takes fewer rows."
)


class DaskExecutor:
    def __init__(self, client: Client, store: Store, worker_timeout: float) -> None:
        self._client, self._store, self._timeout = client, store, worker_timeout
        self._address = client.scheduler.address if client.scheduler else "(closed)"
        self._checked: set[str] = set()
        self._running: list[str] = []
        self._heard: dict[str, tuple[float, float]] = {}  # last heartbeat, by the scheduler's clock and ours
        self._idle_since: float | None = None
        self._watched = 0.0

    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, near: int | None = None
    ) -> Handle:
        self._watch()
        while not self._checked:  # no work before some worker has been checked
            time.sleep(0.1)
            self._watch()
        places = [place for place, argument in enumerate(arguments) if isinstance(argument, Future)]
        plain = [None if isinstance(argument, Future) else argument for argument in arguments]
        # Left alone, Dask would run every chunk where the large state already is.
        preferred = [self._running[near % len(self._running)]] if near is not None and self._running else None
        try:
            return self._client.submit(
                run_call,
                cloudpickle.dumps((function, plain, places)),
                *(arguments[place] for place in places),
                key=f"{name}-{uuid.uuid4().hex}",
                workers=preferred,
                allow_other_workers=preferred is not None,
            )
        except Exception:
            self._workers()  # names the cause, if that is the scheduler
            raise

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        gathering = self._client.gather(list(handles), asynchronous=True)
        results = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([results], _WATCH_SECONDS).done:
                self._watch()
            return list(results.result())
        except KilledWorker as error:
            raise ChunkwiseError(
                f"Every worker that took the task {str(error.task).rpartition('-')[0]} died, last "
                f"{error.last_worker.address}. Most likely it ran out of memory. {_MEMORY_REMEDY}"
            ) from error
        except MemoryError as error:
            raise ChunkwiseError(f"A worker ran out of memory ({error}). {_MEMORY_REMEDY}") from error
        except concurrent.futures.CancelledError as error:
            raise self._scheduler_lost() from error
        finally:
            results.cancel()

    def span(self, name: str) -> AbstractContextManager[object]:
        return span(name)

    def _watch(self) -> None:
        if time.monotonic() - self._watched < _WATCH_SECONDS and self._checked:
            return
        workers = self._workers()
        now = time.monotonic()
        for address, worker in workers.items():
            if address not in self._heard or self._heard[address][0] != worker["last_seen"]:
                self._heard[address] = (worker["last_seen"], now)
            elif now - self._heard[address][1] > self._timeout:
                self._give_up_on(address)
        self._running = sorted(
            address for address, worker in workers.items() if worker["status"] == "running"
        )
        for address in set(self._running) - self._checked:
            self._checked.update(check_workers(self._client, [address], self._store, self._timeout))

        self._idle_since = None if self._checked.intersection(self._running) else self._idle_since or now
        if self._idle_since and now - self._idle_since > self._timeout:
            state = f"only paused workers, short of memory. {_MEMORY_REMEDY}" if workers else "no workers."
            self._idle_since = None
            raise PassingError(
                f"For {self._timeout:g} s the cluster at {self._address} has had {state} If workers are on "
                "their way, raise --worker-timeout."
            )
        self._watched = time.monotonic()

    def _workers(self) -> dict[str, dict[str, Any]]:
        scheduler = self._client.scheduler
        if self._client.status != "running" or scheduler is None:
            raise self._scheduler_lost()
        try:
            identity = self._client.sync(scheduler.identity, n_workers=-1, callback_timeout=SCHEDULER_SECONDS)
        except (OSError, RuntimeError, concurrent.futures.CancelledError) as error:
            raise self._scheduler_lost() from error
        return dict(identity["workers"])

    def _give_up_on(self, address: str) -> None:
        log.warning("Giving up on the worker %s, which has been silent for %g s.", address, self._timeout)
        del self._heard[address]
        # The scheduler drops the worker first, and then has its nanny replace it. We need only the first.
        with suppress(OSError, AttributeError):
            self._client.sync(
                self._client.scheduler.restart_workers,  # type: ignore[union-attr]
                workers=[address],
                wait_for_workers=False,
                timeout=5,
                on_error="return",
                stimulus_id=f"chunkwise-{uuid.uuid4().hex}",
                callback_timeout=2,
            )

    def _scheduler_lost(self) -> PassingError:
        return PassingError(f"The Dask scheduler at {self._address} is gone, or does not answer.")
