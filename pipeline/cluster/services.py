"""Helper processes that cannot outlive us, even if we are killed.

A service runs in a process group of its own, so Ctrl-C reaches only us, and we stop things in order. It
kills that group when its standard input closes. The kernel closes it no matter how we end.

The service's module is run as a script. It calls `announce` once it is ready.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from chunkwise.pipeline.core.errors import TransientError

START_SECONDS = 180
_MOST_LOG_BYTES = 10_000_000
_ANNOUNCE_TO = "CHUNKWISE_SERVICE_PIPE"


class Service:
    def __init__(
        self, title: str, module: str, arguments: Sequence[str], log: Path, environment: Mapping[str, str]
    ) -> None:
        self.title, self.log = title, log
        self._announced: dict[str, str] | None = None
        reading, writing = os.pipe()
        self._announcements = os.fdopen(reading)
        is_long = log.exists() and log.stat().st_size > _MOST_LOG_BYTES
        with log.open("wb" if is_long else "ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, module, *arguments],  # -P: the folder shadows nothing
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**environment, _ANNOUNCE_TO: str(writing)},
                pass_fds=[writing],
                start_new_session=True,
            )
        os.close(writing)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> dict[str, str]:
        """Return what the service announced, such as its address."""
        deadline = time.monotonic() + START_SECONDS
        while self._announced is None:
            is_readable = select.select([self._announcements], [], [], 0.5)[0]
            if line := is_readable and self._announcements.readline():
                self._announced = json.loads(line)
            elif is_readable or not self.is_running() or time.monotonic() > deadline:
                last_lines = self.log.read_text(errors="replace").strip().splitlines()[-1:]
                raise TransientError(f"{self.title} did not start: {''.join(last_lines) or 'no answer'}")
        return self._announced

    def stop(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._announcements.close()


def listen(port: int) -> socket.socket:
    """Listen on loopback, on this port if it is free and else on any other."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each answer waits 40 ms.
    return listener


def _end_with_parent() -> None:
    lifeline = os.dup(0)
    with Path(os.devnull).open() as nothing:  # The service's own children must not read from the pipe.
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        while os.read(lifeline, 1024):
            pass
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def announce(**addresses: str) -> None:
    with os.fdopen(int(os.environ.pop(_ANNOUNCE_TO)), "w") as pipe:
        print(json.dumps(addresses), file=pipe)


if __name__ == "__main__":
    _end_with_parent()
    gc.set_threshold(100_000)  # as in the command
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
