"""Where the cases run: the servers, a registry with two earlier versions, and the undisturbed runs."""

import functools
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import fsspec

from support.data import tickets, write_csv
from support.prefect_record import AUTH_STRING
from support.processes import FAST, Program, free_port
from support.soak.forks import Fork, WarmParent
from support.soak.relay import Relay
from support.web import WebServer

NAME = "tickets"
STEPS = ("start", "download", "tokenize", "train", "validate", "register", "end")
HANG_SECONDS = 240
_TRAINING = (*FAST, "--chunks", 3, "--average-every", 100, "--epochs", 2, "--tolerance", 0.1)
_DASK_FLAGS = ("--no-dashboard", "--dashboard-address=127.0.0.1:0", "--host=127.0.0.1")
_S3_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}


@dataclass(frozen=True)
class Setup:
    """By default a run has a Prefect server and a Dask cluster, and keeps all else in its home folder."""

    local_cluster: bool = False
    embedded_prefect: bool = False
    s3: bool = False
    mlflow_server: bool = False


class Run(Fork):
    """`chunkwise train`."""

    def __init__(self, parent, progress, *arguments, **environment):
        self._progress = progress
        progress.write_text("start\n")
        super().__init__(parent, "chunkwise", progress, "train", *arguments, **environment)

    @property
    def step(self):
        return self._progress.read_text().split()[-1]

    def wait_for_step(self, step, seconds=HANG_SECONDS):
        """Return once the step has begun, the run has ended or the time is up."""
        deadline = time.monotonic() + seconds
        while STEPS.index(self.step) < STEPS.index(step) and self.is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)


class Dask:
    """A scheduler and two workers, which are the user's own."""

    def __init__(self, fork):
        self._fork, self._port = fork, free_port()
        self.address = f"tcp://127.0.0.1:{self._port}"
        self.scheduler, self.workers = None, []

    def start_what_is_missing(self):
        if not (self.scheduler and self.scheduler.is_alive()):
            for worker in self.workers:
                worker.kill_all()
            self.scheduler = self._fork("dask", "scheduler", "--port", self._port, *_DASK_FLAGS)
        self.workers = [worker for worker in self.workers if worker.is_alive()]
        while len(self.workers) < 2:
            flags = ("--no-nanny", "--nthreads=1", *_DASK_FLAGS)
            self.workers.append(self._fork("dask", "worker", self.address, *flags))


class Bench:
    """The processes and the files of one case."""

    def __init__(self, site, setup, environment, stack):
        self.site, self.setup, self._stack = site, setup, stack
        self.home = site.parent.disk_from_here / "home"
        self.environment = environment | {"CHUNKWISE_HOME": site.parent.disk / "home"}
        if not setup.embedded_prefect:
            self.environment |= {"PREFECT_API_URL": site.prefect.url, "PREFECT_API_AUTH_STRING": AUTH_STRING}
        if setup.s3:
            self.environment |= _S3_KEYS | {"AWS_ENDPOINT_URL": site.s3.url}
        if setup.mlflow_server:
            self.environment["MLFLOW_TRACKING_URI"] = site.mlflow.url
        self.dask = None if setup.local_cluster else Dask(self._fork)
        self.runs = []

    def train(self, *flags, source="tonight.csv"):
        if self.dask:
            self.dask.start_what_is_missing()
        flags += ("--scheduler", self.dask.address) if self.dask else ("--workers", 2)
        flags += ("--work-dir", "s3://bucket/work") if self.setup.s3 else ()
        arguments = (self.site.web.url(f"/{source}"), "--name", NAME, "--json", *_TRAINING, *flags)
        progress = self.site.folder / f"progress-{len(self.runs)}"
        self.runs.append(Run(self.site.parent, progress, *arguments, **self.environment))
        return self._stack.enter_context(self.runs[-1])

    def registry(self):
        return self._fork("inspect", NAME).result()

    def _fork(self, *arguments):
        return self._stack.enter_context(Fork(self.site.parent, *arguments, **self.environment))


class Site(ExitStack):
    """A server starts when a case first needs it, and then serves all cases."""

    def __init__(self, folder, prefect_api, empty_prefect_folder, empty_registry):
        super().__init__()
        self.folder, self._empty_prefect, self._empty_registry = folder, empty_prefect_folder, empty_registry
        self.parent = self.enter_context(WarmParent(folder / "disk"))
        self.prefect = self.enter_context(Relay(prefect_api))
        self.web = self.enter_context(WebServer())
        for name, rows in (("first.csv", 300), ("second.csv", 450), ("tonight.csv", 600)):
            self.web.serve(f"/{name}", write_csv(folder / name, tickets(rows)).read_bytes())
        self._earlier, self._undisturbed = {}, {}

    @functools.cached_property
    def s3(self):
        port = free_port()
        server = self.enter_context(Program("moto_server", "--host", "127.0.0.1", "--port", port))
        server.wait_for_log("Running on")
        url = f"http://127.0.0.1:{port}"
        self._bucket = fsspec.filesystem(
            "s3", key="test", secret="test", endpoint_url=url, use_listings_cache=False
        )
        self._bucket.mkdir("bucket")
        return self.enter_context(Relay(url))

    @functools.cached_property
    def mlflow(self):
        port, database = free_port(), shutil.copy(self._empty_registry, self.folder / "server.db")
        flags = ("--backend-store-uri", f"sqlite:///{database}", "--artifacts-destination", "served")
        flags += ("--host", "127.0.0.1", "--port", port, "--workers", 1)
        server = Program(
            "mlflow", "server", *flags, cwd=self.folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"
        )
        self.enter_context(server).wait_for_log("Application startup complete")
        return self.enter_context(Relay(f"http://127.0.0.1:{port}"))

    @contextmanager
    def bench(self, setup, **environment):
        """Yield a bench whose registry holds the two earlier versions, and whose work folder is empty."""
        self.earlier(setup)
        with self._empty_bench(setup, environment) as bench:
            if setup.mlflow_server:
                _copy_database(self.folder / "earlier.db", self.folder / "server.db")
            else:
                shutil.copytree(self.folder / "earlier", bench.home / "mlflow")
            yield bench

    def earlier(self, setup):
        """Return what the registry holds before a case."""
        if setup.mlflow_server not in self._earlier:
            with self._empty_bench(Setup(mlflow_server=setup.mlflow_server), {}) as bench:
                (bench.home / "mlflow").mkdir()
                shutil.copy(self._empty_registry, bench.home / "mlflow")
                for source in ("first.csv", "second.csv"):
                    bench.train("--epochs", 1, "--average-every", 200, source=source).finish()
                self._earlier[setup.mlflow_server] = bench.registry()
                if setup.mlflow_server:
                    _copy_database(self.folder / "server.db", self.folder / "earlier.db")
                else:
                    shutil.copytree(bench.home / "mlflow", self.folder / "earlier")
        return self._earlier[setup.mlflow_server]

    def undisturbed(self, setup, *flags):
        """Return the result of a run without a fault, and the seconds that each of its steps took."""
        if (setup, flags) not in self._undisturbed:
            with self.bench(setup) as bench:
                run, seconds = bench.train(*flags), {}
                for step, following in zip(STEPS, [*STEPS[1:], None], strict=True):
                    began = time.monotonic()
                    run.wait_for_step(following) if following else run.process.wait(HANG_SECONDS)
                    seconds[step] = time.monotonic() - began
                self._undisturbed[setup, flags] = run.result(), seconds
        return self._undisturbed[setup, flags]

    @contextmanager
    def _empty_bench(self, setup, environment):
        with ExitStack() as stack:
            bench = Bench(self, setup, environment, stack)
            shutil.rmtree(bench.home, ignore_errors=True)
            bench.home.mkdir()
            if setup.embedded_prefect:
                shutil.copytree(self._empty_prefect, bench.home / "prefect")
            if setup.s3 and (keys := self._bucket.find("bucket")):
                self._bucket.rm(keys)
            yield bench


def _copy_database(source, target):
    """SQLite's own backup is safe while the server has the database open."""
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)
