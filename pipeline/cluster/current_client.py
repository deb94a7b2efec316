"""Work on arrays that a Python caller holds: on Dask's current client, or without one in this process.

A caller who has not imported Dask has no client, and does not pay for its import.
"""

import sys
from collections.abc import Callable
from typing import Any

from chunkwise.pipeline.cluster.executor import Executor, Handle, InProcess
from chunkwise.pipeline.cluster.settings import ClusterSettings

_PARTITION_ENTRIES = 500_000  # Partitions travel inside tasks, so that Dask can redo a dead worker's share.


def is_dask_array(array: object) -> bool:
    return "dask.array" in sys.modules and isinstance(array, sys.modules["dask.array"].Array)


def spread(matrix: Any, checked: Callable[[Any], Any]) -> tuple[Executor, list[tuple[Handle, int]]]:
    """Return an executor, and a handle and a row count for each partition of the matrix on it."""
    if (client := _current_client()) is None:
        return InProcess(), [
            (checked(matrix.compute() if is_dask_array(matrix) else matrix), matrix.shape[0])
        ]
    from chunkwise.pipeline.cluster.dask_executor import DaskExecutor
    from chunkwise.pipeline.cluster.watch import Watch

    executor = DaskExecutor(client, Watch(client, None, ClusterSettings.worker_timeout))
    if is_dask_array(matrix):
        blocks = client.compute(list(matrix.rechunk({1: -1}).to_delayed().ravel()))
        parts = [(block, rows) for block, rows in zip(blocks, matrix.chunks[0], strict=True) if rows]
    else:
        size = max(_PARTITION_ENTRIES * matrix.shape[0] // max(matrix.size, 1), 1)
        parts = [(part := matrix[at : at + size], part.shape[0]) for at in range(0, matrix.shape[0], size)]
    return executor, [(executor.submit("check-rows", checked, part), rows) for part, rows in parts]


def _current_client() -> Any:
    """Return None inside a task, as in a parallel search, where waiting could block every worker."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client, get_worker

    try:
        get_worker()
    except ValueError:
        try:
            return Client.current()
        except ValueError:
            pass
    return None
