"""Tasks on a Dask cluster."""

import asyncio
import concurrent.futures
import io
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker, span

from chunkwise.pipeline.cluster.executor import KEPT_IN_PLACE, Handle
from chunkwise.pipeline.cluster.watch import LOOK_SECONDS, MEMORY_REMEDY, Watch
from chunkwise.pipeline.cluster.worker_task import run_call
from chunkwise.pipeline.core.errors import ChunkwiseError

_BATCH_BYTES = 1 << 19  # A few hundred tasks. Workers start on those while we prepare the next.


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


class _Batch:
    """Tasks that go to the scheduler as one graph, which halves what each costs the scheduler and us."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tasks: dict[str, Task] = {}
        self._places: dict[str, list[str] | None] = {}
        self._wanted: WeakValueDictionary[str, Future[Any]] = WeakValueDictionary()
        self._earlier: list[Future[Any]] = []  # Dask must keep these until it knows who needs them.
        self._bytes = 0

    def add(self, key: str, call: _Call, workers: int, place: list[str] | None) -> Handle:
        pickled, inputs = call.file.getvalue(), (TaskRef(each.key) for each in call.futures)
        self._tasks[key], self._places[key] = Task(key, run_call, pickled, workers, *inputs), place
        self._earlier += [each for each in call.futures if each.key not in self._tasks]
        self._wanted[key] = future = Future[Any](key, self._client)
        self._bytes += len(pickled)
        if self._bytes > _BATCH_BYTES:
            self.send()
        return future

    def send(self) -> None:
        if wanted := dict(self._wanted):
            places = {"workers": self._places.get, "allow_other_workers": True}
            layer = MaterializedLayer(self._tasks, places)
            self._client.get(HighLevelGraph({"batch": layer}, {"batch": set()}), list(wanted), sync=False)
        self._tasks, self._places, self._earlier, self._bytes = {}, {}, [], 0
        self._wanted.clear()


class DaskExecutor:
    def __init__(self, client: Client, watch: Watch) -> None:
        self._client, self._watch = client, watch
        self._batch: _Batch | None = None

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
        with self._sending():
            if self._batch:
                return self._batch.add(key, call, len(workers), place)
            own = (call.file.getvalue(), len(workers), *call.futures)
            return self._client.submit(
                run_call, *own, key=key, workers=place, allow_other_workers=bool(place)
            )

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        with span(name):
            self._batch = batch = _Batch(self._client)
            try:
                yield
            finally:
                self._batch = None
            with self._sending():
                batch.send()

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._watch.workers()  # This raises a clearer error if the scheduler is gone.
            raise

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        if self._batch:
            with self._sending():
                self._batch.send()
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
