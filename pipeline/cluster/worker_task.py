"""Every task on a Dask worker runs through this. Keep its imports light, as the scheduler imports it too."""

import io
import pickle
from typing import Any

from distributed import get_worker

from chunkwise.pipeline.cluster.executor import TaskSite, task_site

_counted_until = 0.0  # the end of the last transfer that a task on this worker has reported


class _Unpickler(pickle.Unpickler):
    def __init__(self, call: bytes, results: tuple[Any, ...]) -> None:
        super().__init__(io.BytesIO(call))
        self._results = results

    def persistent_load(self, number: int) -> Any:
        return self._results[number]


def run_call(call: bytes, *results: Any) -> Any:
    """Run a pickled function on its pickled arguments, in which numbers stand for other tasks' `results`."""
    from chunkwise.pipeline.store import cached

    function, arguments = _Unpickler(call, results).load()
    token = task_site.set(_site())
    try:
        with cached.rechecking():
            return function(*arguments)
    finally:
        task_site.reset(token)


def _site() -> TaskSite:
    """Dask fetches a task's inputs before it starts, so each task reports the transfers since the last."""
    global _counted_until
    worker = get_worker()
    transfers = [each for each in worker.transfer_incoming_log.copy() if each["stop"] > _counted_until]
    _counted_until = max((each["stop"] for each in transfers), default=_counted_until)
    seconds, size = sum(each["duration"] for each in transfers), sum(each["total"] for each in transfers)
    return TaskSite(worker.address, seconds, size)
