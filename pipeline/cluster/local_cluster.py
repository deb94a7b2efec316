"""Starts a Dask cluster on loopback, as a service. `local_scheduler.py` is what that runs."""

import os
from pathlib import Path

from dask.system import cpu_count
from distributed.system import memory_limit

from chunkwise.pipeline.cluster.services import Service
from chunkwise.pipeline.cluster.settings import MOST_DEFAULT_WORKERS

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
