"""Every task on a Dask worker runs through this. Keep its imports light, as the scheduler imports it too."""

import io
import pickle
from functools import partial
from typing import Any

from distributed import get_worker

from chunkwise.pipeline.cluster.executor import TaskSite, Transfer, task_site
from chunkwise.pipeline.store import cached

_counted_until = 0.0  # the end of the last transfer that a task on this worker has reported


class _Unpickler(pickle.Unpickler):
    def __init__(self, call: bytes, results: tuple[Any, ...]) -> None:
        super().__init__(io.BytesIO(call))
        self._results = results

    def persistent_load(self, number: int) -> Any:
        return self._results[number]


def run_call(call: bytes, workers: int, *results: Any) -> Any:
    """Run a pickled function on its pickled arguments, in which numbers stand for other tasks' `results`."""
    worker, (function, arguments) = get_worker(), _Unpickler(call, results).load()
    token = task_site.set(TaskSite(worker.address, workers, partial(_new_transfers, worker)))
    try:
        with cached.rechecking():
            return function(*arguments)
    finally:
        task_site.reset(token)


def _new_transfers(worker: Any, names: tuple[str, ...]) -> list[Transfer]:
    """Dask fetches a task's inputs before it starts, so a task can only ask what came since the last did."""
    global _counted_until
    new = [each for each in worker.transfer_incoming_log.copy() if each["stop"] > _counted_until]
    _counted_until = max((each["stop"] for each in new), default=_counted_until)
    return [
        Transfer(each["who"], each["total"], each["duration"])
        for each in new
        if any(str(key).startswith(names) for key in each["keys"])
    ]
