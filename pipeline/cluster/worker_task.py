"""What runs inside Dask's own processes. Keep its imports light, as the scheduler imports it too.

Every task on a worker runs through `run_call`. `mark` ends the key of each of one run's tasks.
"""

import io
import pickle
from contextlib import suppress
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


def free_stranded_tasks(mark: str, dask_scheduler: Any) -> None:
    """Reschedule tasks that once had no worker. Dask offers them only to the preferred one, even if dead."""
    stranded = [task for task in dask_scheduler.unrunnable if str(task.key).endswith(mark)]
    stranded.sort(key=lambda task: task.priority, reverse=True)  # the last is taken first
    dask_scheduler.transitions({task.key: "processing" for task in stranded}, f"chunkwise-{mark}")


def forbid_stealing(name: str) -> None:
    """Idle workers take any task from busy ones, even a tiny one for which a large input has to follow."""
    with suppress(ImportError, AttributeError):  # The set is Dask's own. Without it, we only lose time.
        from distributed.stealing import fast_tasks

        fast_tasks.add(name)


def holds_up(mark: str, address: str, dask_scheduler: Any) -> bool:
    """Whether the run waits on this worker. One that is paused still hands out its results."""
    worker = dask_scheduler.workers.get(address)
    if worker is None:
        return False
    results = worker.has_what if worker.status.name != "paused" else ()
    return any(str(task.key).endswith(mark) for task in (*worker.processing, *results))
