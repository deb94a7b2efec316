"""Watching a Dask cluster, so that no wait lasts for ever.

Dask itself reruns the tasks of a worker that dies. This file handles what Dask would wait on for ever: a
frozen or paused worker, a cluster with no worker that can run, and a scheduler that is gone.

A worker gets work only once we know that it runs our code and sees our work folder.
"""

import concurrent.futures
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from distributed import Client
from msgspec import Struct

from chunkwise.pipeline.cluster.worker_task import forbid_stealing, free_stranded_tasks, holds_up
from chunkwise.pipeline.core.environment import code_version
from chunkwise.pipeline.core.errors import (
    ChunkwiseError,
    InputError,
    TransientError,
    absent_server,
    describe,
    is_disk_full,
)
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)

SCHEDULER_SECONDS = 20  # of silence, before the attempt ends
LOOK_SECONDS = 1.0
_FREE_SECONDS = 30  # Stranded tasks are freed this often, in case workers came and went between two looks.
MEMORY_REMEDY = (
    "Give the workers more memory, or need less: lower --max-features, or lower --average-every so that a "
    "round takes fewer rows. On a table, --effort fast needs far less."
)


class Worker(Struct, frozen=True):
    """The scheduler's report on one worker."""

    status: str
    last_seen: float


class Watch:
    def __init__(self, client: Client, store: Store | None, worker_timeout: float) -> None:
        self.mark = uuid.uuid4().hex[:8]
        self.usable: list[str] = []  # running, and checked
        self._client, self._store, self._timeout = client, store, worker_timeout
        self._scheduler: Any = client.scheduler
        self._checked: set[str] = set()
        self._kept_in_place: set[str] = set()  # names of tasks
        self._heard: dict[str, tuple[float, float]] = {}  # last heartbeat, by the scheduler's clock and ours
        self._usable_at = self._freed_at = time.monotonic()
        self._looked_at: float | None = None

    def wait_for_workers(self) -> list[str]:
        """Return the usable workers, once there are any."""
        self._usable_at = time.monotonic()  # A cluster may well have had none while we had no work for it.
        self.look()
        if not self.usable:
            # An adaptive cluster starts a worker only for a task, and keeps one that holds a result. So this
            # task brings a worker, and its result keeps that worker while we check it.
            demand = self._client.submit(int, key=f"ask-for-a-worker-{uuid.uuid4().hex}")
            try:
                while not self.usable:
                    time.sleep(0.1)
                    self.look()
            finally:
                demand.release()
        return self.usable

    def look(self) -> None:
        """Call this often while submitting or waiting. Raises if the attempt should end."""
        if self._looked_at and self.usable and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        workers = self.workers()
        running = {address for address, worker in workers.items() if worker.status == "running"}
        self._notice_silence(workers, running)
        self._checked.update(filter(self._is_fit, sorted(running - self._checked)))

        if running and not self.usable:
            self._check_scheduler()

        now, usable = time.monotonic(), sorted(running & self._checked)
        if usable and self._looked_at and (usable != self.usable or now - self._freed_at > _FREE_SECONDS):
            self._ask(self._client.run_on_scheduler, free_stranded_tasks, self.mark)
            self._freed_at = now
        if usable or self.usable:
            self._usable_at = now
        self.usable, self._looked_at = usable, now
        if now - self._usable_at > self._timeout:
            is_paused = any(worker.status == "paused" for worker in workers.values())
            state = f"only paused workers, short of memory. {MEMORY_REMEDY}" if is_paused else "no workers."
            raise TransientError(
                f"For {self._timeout:g} s the cluster at {self._scheduler.address} has had {state} If "
                "workers are on their way, raise --worker-timeout."
            )

    def workers(self) -> dict[str, Worker]:
        identity = self._ask(self._client.sync, self._scheduler.identity, n_workers=-1)
        return msgspec.convert(identity["workers"], dict[str, Worker])

    def keep_in_place(self, name: str) -> None:
        if name not in self._kept_in_place:
            self._ask(self._client.run_on_scheduler, forbid_stealing, name)
            self._kept_in_place.add(name)

    def scheduler_lost(self) -> TransientError:
        return TransientError(f"The Dask scheduler at {self._scheduler.address} is gone, or does not answer.")

    def _ask(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._client.status != "running":
            raise self.scheduler_lost()
        try:
            return call(*arguments, **options, callback_timeout=SCHEDULER_SECONDS)
        except (OSError, RuntimeError, concurrent.futures.CancelledError) as error:
            raise self.scheduler_lost() from error

    def _notice_silence(self, workers: dict[str, Worker], running: set[str]) -> None:
        """Give up on silent workers that hold up the run. A paused one counts if another could take over."""
        now = time.monotonic()
        for address, worker in workers.items():
            heartbeat, heard_at = self._heard.setdefault(address, (worker.last_seen, now))
            if heartbeat != worker.last_seen and (address in running or not running):
                self._heard[address] = (worker.last_seen, now)
            elif now - heard_at > self._timeout:
                del self._heard[address]
                if self._ask(self._client.run_on_scheduler, holds_up, self.mark, address):
                    self._give_up_on(address, "silent" if address in running else worker.status)

    def _give_up_on(self, address: str, state: str) -> None:
        log.warning("Giving up on the worker %s, which has been %s for %g s.", address, state, self._timeout)
        # The scheduler drops the worker first, and then has its nanny replace it. We need only the first.
        with suppress(OSError):
            self._client.sync(
                self._scheduler.restart_workers,
                workers=[address],
                wait_for_workers=False,
                timeout=5,
                on_error="return",
                stimulus_id=f"chunkwise-{self.mark}",
                callback_timeout=2,
            )

    def _is_fit(self, worker: str) -> bool:
        """Return False if it did not answer. Raise if its answer shows that it can never work for us."""
        return self._runs_our_code(worker) and (self._store is None or self._shares(self._store, worker))

    def _runs_our_code(self, worker: str) -> bool:
        def their_code() -> str:  # nested, so that it travels by value and runs on a worker without chunkwise
            try:
                from chunkwise.pipeline.core import environment
            except ImportError as error:
                return f"no chunkwise ({error})"
            return f"chunkwise {environment.code_version()}"

        theirs = self._ask_worker(worker, their_code)
        if theirs not in (None, f"chunkwise {code_version()}"):
            raise InputError(
                f"The worker {worker} has {theirs}, and this machine has {code_version()}. "
                "Install the same one on every worker, and restart them."
            )
        return theirs is not None

    def _shares(self, store: Store, worker: str) -> bool:
        token = uuid.uuid4().hex
        with store.attempt("scratch") as folder:
            files.write_bytes(f"{folder}/probe", token.encode())
            seen = self._ask_worker(worker, _read_and_write, folder, worker)
            files.remove(folder)
        if seen not in (None, token):
            raise InputError(
                f"The worker {worker} cannot read and write the work folder {store.root} ({seen}). Give "
                "--work-dir a folder that all machines share, or a URL such as s3://bucket/work, and give "
                "the workers its credentials."
            )
        return seen is not None

    def _check_scheduler(self) -> None:
        """Refuse a scheduler without chunkwise. It unpickles each task, and those name our functions."""

        def has_chunkwise() -> bool:
            try:
                import chunkwise.pipeline.cluster.worker_task  # noqa: F401
            except ImportError:
                return False
            return True

        if not self._client.run_on_scheduler(has_chunkwise, callback_timeout=SCHEDULER_SECONDS):
            raise InputError(
                "The Dask scheduler has no chunkwise. Install it there too, and restart the scheduler."
            )

    def _ask_worker(self, worker: str, function: Callable[..., str], *arguments: str) -> str | None:
        try:
            answers = self._client.run(function, *arguments, workers=[worker], callback_timeout=self._timeout)
            return str(answers[worker])
        except (OSError, KeyError):  # it left, or is frozen
            return None


def _read_and_write(folder: str, worker: str) -> str:
    """Return the probe's content, or else what went wrong. Raise if the user's settings are not to blame."""
    try:
        token = files.read_bytes(f"{folder}/probe").decode()
        files.write_bytes(f"{folder}/reply", b"")
    except Exception as error:
        if is_disk_full(error) or absent_server(error):
            kind = ChunkwiseError if is_disk_full(error) else TransientError
            raise kind(f"The worker {worker} cannot use the work folder. {describe(error)}") from None
        return f"{type(error).__name__}: {error}"
    return token
