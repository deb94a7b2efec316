"""Functions that run inside the Dask scheduler. `mark` ends the key of each of one run's tasks."""

from contextlib import suppress
from typing import Any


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
