"""`dask scheduler` and `dask worker` as processes of their own, on loopback."""

import tempfile

from distributed import Client

from support.processes import Program, free_port, wait_for

_WORKER_FLAGS = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--nthreads=1")
_DASK_WITH_WARM_WORKERS = """
import multiprocessing.forkserver
from dask.__main__ import main
multiprocessing.forkserver.set_forkserver_preload({modules})
multiprocessing.forkserver.ensure_running()
main()
"""


class DaskProcesses:
    def __init__(self, protocol="tcp", security=None, **environment):
        self.address = f"{protocol}://127.0.0.1:{free_port()}"
        self._security, self._environment = security, environment
        self._programs = []
        self._folder = tempfile.TemporaryDirectory()

    def __enter__(self):
        self.start_scheduler()
        return self

    def __exit__(self, *error):
        for program in self._programs:
            program.kill_all()
        self._folder.cleanup()

    def start_scheduler(self):
        protocol, _, port = self.address.replace("//", "").split(":")
        place = ("--protocol", protocol, "--host", "127.0.0.1", "--port", port)
        self.scheduler = self._start(
            "dask", "scheduler", *place, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        )
        self.scheduler.wait_for_log("Scheduler at")

    def add_workers(self, count, *arguments, **environment):
        workers = [
            self._start("dask", "worker", self.address, *_WORKER_FLAGS, *arguments, **environment)
            for _ in range(count)
        ]
        for worker in workers:
            worker.wait_for_log("Registered to")
        return workers

    def add_warm_workers(self, count, modules, **environment):
        """Workers that start with these modules imported, as do those that replace them."""
        dask = ("python", "-c", _DASK_WITH_WARM_WORKERS.format(modules=["distributed", *modules]))
        environment |= {"DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver"}
        self._start(*dask, "worker", self.address, *_WORKER_FLAGS, f"--nworkers={count}", **environment)
        self.wait_until(lambda workers: len(workers) == count)

    def client(self):
        return Client(self.address, set_as_default=False, security=self._security)

    def wait_until(self, condition):
        with self.client() as client:
            wait_for(lambda: condition(client.scheduler_info(n_workers=-1)["workers"]))

    def _start(self, *arguments, **environment):
        own = tempfile.mkdtemp(dir=self._folder.name)
        apart = {"CHUNKWISE_HOME": f"{own}/home", "DASK_TEMPORARY_DIRECTORY": own}
        apart["DASK_LOGGING__DISTRIBUTED"] = "info"  # We wait for its log, which the command line turns off.
        self._programs.append(Program(*arguments, cwd=own, **apart | self._environment | environment))
        return self._programs[-1]
