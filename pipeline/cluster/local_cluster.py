"""A Dask cluster on loopback, as a service: the scheduler, its dashboard, and a process for each worker."""

import multiprocessing.forkserver
import os
import sys
import threading
from pathlib import Path

from chunkwise.pipeline.cluster.access import dask_security
from chunkwise.pipeline.cluster.login import DASHBOARD, login_link
from chunkwise.pipeline.cluster.services import Service, announce, end_with_parent
from chunkwise.pipeline.cluster.settings import MOST_DEFAULT_WORKERS
from chunkwise.pipeline.core.environment import hiding, starting_up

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
    from dask.system import cpu_count
    from distributed.system import memory_limit

    fit_beside_the_client = max(memory_limit() // _PROCESS_BYTES - 1, 1)
    return min(cpu_count(), fit_beside_the_client, MOST_DEFAULT_WORKERS, most_useful or MOST_DEFAULT_WORKERS)


def start_local_cluster(
    workers: int | None, scratch: Path, log: Path, most_useful: int | None = None
) -> Service:
    """Return without waiting. The service announces its `scheduler` and `dashboard` addresses.

    It finds the default number of workers itself, so that its start does not wait for us to import Dask.
    """
    arguments = [str(workers or 0), str(most_useful or 0), str(scratch)]
    environment = {**_REUSE_MEMORY, **_QUIET_MONITORS, **os.environ, **_ONE_THREAD}
    return Service("The Dask cluster", __name__, arguments, log, environment)


def _serve(workers: int, most_useful: int, scratch: str) -> None:
    end_with_parent()
    if sys.platform == "linux":  # A fork server imports once for all workers, while the scheduler starts.
        os.environ.setdefault("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "forkserver")
        multiprocessing.forkserver.set_forkserver_preload(["chunkwise.pipeline.cluster.warm_worker"])
        multiprocessing.forkserver.ensure_running()
    with starting_up(), hiding("pandas"):
        import dask.config
        from distributed import LocalCluster

        from chunkwise.pipeline.cluster.dashboard import Dashboard

        # Dask's pages have no login. So it serves none, and our dashboard takes over the scheduler's.
        route_modules = dask.config.get("distributed.scheduler.http.routes")
        dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
        cluster = LocalCluster(
            n_workers=workers or default_workers(most_useful),
            threads_per_worker=1,
            host="127.0.0.1",
            security=dask_security(),
            dashboard_address="127.0.0.1:8787",  # Dask takes a free port if this one is in use
            local_directory=scratch,
            scheduler_kwargs={"local_directory": scratch, "dashboard": False},
        )
    assert cluster.scheduler
    cluster.scheduler.http_application.add_application(Dashboard(cluster.scheduler, route_modules))
    announce(scheduler=cluster.scheduler_address, dashboard=login_link(cluster.dashboard_link, DASHBOARD))
    threading.Event().wait()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
