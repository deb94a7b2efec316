"""Programs that are forked from the warm parent, and the small disk that only they can see."""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from support.processes import Program, wait_for

_PARENT = "support.soak.warm_parent"
# A user namespace needs no privileges, and the kernel drops the mount when its last process ends.
_WITH_SMALL_DISK = (
    *("unshare", "--user", "--map-root-user", "--mount"),
    *("sh", "-c", 'mount -t tmpfs -o size=64m small "$0" && exec "$@"'),
)


@functools.cache
def can_mount():
    with suppress(FileNotFoundError), tempfile.TemporaryDirectory() as folder:
        return subprocess.run([*_WITH_SMALL_DISK, folder, "true"], capture_output=True).returncode == 0
    return False


class WarmParent:
    """Its forks see a small file system at `disk`, if one can be mounted. We reach it at `disk_from_here`."""

    def __init__(self, disk):
        self.disk = disk
        disk.mkdir()
        self._process = subprocess.Popen(
            [*((*_WITH_SMALL_DISK, disk) if can_mount() else ()), sys.executable, "-m", _PARENT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=disk.parent,
            start_new_session=True,  # Ctrl-C must reach only pytest, which then cleans up.
            env=os.environ
            | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
            | {"DASK_TEMPORARY_DIRECTORY": str(disk.parent)},
        )
        assert self._process.stdout.readline() == "ready\n"
        self.disk_from_here = Path(f"/proc/{self._process.pid}/root{disk}")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()

    def ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class Fork(Program):
    """A process that runs a function of `warm_parent.py`."""

    def __init__(self, parent, function, *arguments, **environment):
        self._mark = uuid.uuid4().hex
        self._folder = tempfile.TemporaryDirectory()
        self.output_file, self._err = (Path(self._folder.name) / stream for stream in ("out", "err"))
        self.output_file.touch()
        self._err.touch()
        pid = parent.ask(
            function=function,
            arguments=list(map(str, arguments)),
            environment={name: str(value) for name, value in environment.items()} | {"TEST_MARK": self._mark},
            out=str(self.output_file),
            err=str(self._err),
        )
        self.process = _ForkedProcess(parent, pid)

    def is_alive(self):
        return self.process.poll() is None

    def stop(self):
        """Stop the process, and tell whether it was still alive."""
        if not self.is_alive():
            return False
        process = psutil.Process(self.process.pid)
        process.suspend()
        while (status := process.status()) not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
            os.sched_yield()
        return status == psutil.STATUS_STOPPED

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class _ForkedProcess:
    """The part of `Popen` that `Program` uses."""

    def __init__(self, parent, pid):
        self._parent, self.pid, self.returncode = parent, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._parent.ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=60):
        wait_for(lambda: self.poll() is not None, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
