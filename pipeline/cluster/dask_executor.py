"""Tasks on a Dask cluster."""

import asyncio
import concurrent.futures
import io
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, span

from chunkwise.pipeline.cluster.executor import KEPT_IN_PLACE, Handle
from chunkwise.pipeline.cluster.watch import LOOK_SECONDS, MEMORY_REMEDY, Watch
from chunkwise.pipeline.cluster.worker_task import run_call
from chunkwise.pipeline.core.errors import ChunkwiseError


class _Call(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a call. Futures at any depth are left out and listed, so that Dask fetches their results."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.file = io.BytesIO()
        self.futures: list[Future[Any]] = []
        super().__init__(self.file)
        self.dump((function, arguments))

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Future):
            return None
        self.futures.append(value)
        return len(self.futures) - 1


class DaskExecutor:
    def __init__(self, client: Client, watch: Watch) -> None:
        self._client, self._watch = client, watch

    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, near: float | None = None
    ) -> Handle:
        workers, key = self._watch.wait_for_workers(), f"{name}-{uuid.uuid4().hex[:24]}{self._watch.mark}"
        # Left alone, Dask would run every chunk where the large state already is.
        place = None if near is None else [workers[int(near * len(workers))]]
        if name.startswith(KEPT_IN_PLACE):
            self._watch.keep_in_place(name)
        # The call is pickled here, because Dask would search our arguments for keys and tasks.
        call = _Call(function, arguments)
        own = (call.file.getvalue(), len(workers), *call.futures)
        try:
            return self._client.submit(
                run_call, *own, key=key, workers=place, allow_other_workers=bool(place)
            )
        except Exception:
            self._watch.workers()  # This raises a clearer error if the scheduler is gone.
            raise

    def span(self, name: str) -> AbstractContextManager[object]:
        return span(name)

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        loop: Any = self._client.loop
        gathering = self._client.gather(list(handles), asynchronous=True)
        results = asyncio.run_coroutine_threadsafe(gathering, loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([results], LOOK_SECONDS).done:
                self._watch.look()
            return list(results.result())
        except KilledWorker as error:
            raise ChunkwiseError(
                f"Every worker that took the task {str(error.task).rpartition('-')[0]} died, last "
                f"{error.last_worker.address}. Most likely it ran out of memory. {MEMORY_REMEDY}"
            ) from error
        except MemoryError as error:
            raise ChunkwiseError(f"A worker ran out of memory ({error}). {MEMORY_REMEDY}") from error
        except concurrent.futures.CancelledError as error:
            raise self._watch.scheduler_lost() from error
        finally:
            results.cancel()
