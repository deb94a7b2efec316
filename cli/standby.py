"""The standby of `chunkwise up`: a process that has done the imports, and forks for each `train` or `score`.

It forks twice. The watcher passes on signals and the exit status, and its child runs the command. Both leave
the stack's process group, so a command outlives `up` just as it would in a process of its own.
"""

import fcntl
import importlib
import io
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from chunkwise.cli.handover import COMMANDS, MOST_FILES, Request, is_our_user, open_files, socket_path
from chunkwise.cli.main import run_here
from chunkwise.cli.printing import log_to_standard_error
from chunkwise.cli.surroundings import differing_variables, surroundings
from chunkwise.pipeline.cluster.services import announce, end_with_parent
from chunkwise.pipeline.core.environment import home_folder, starting_up

_MOST_REQUEST_BYTES = 1 << 20


class _Start(NamedTuple):
    """What the imports were done with."""

    surroundings: dict[str, str]
    environment: dict[str, str]
    read_variables: set[str]

    def differences_from(self, request: Request) -> list[str]:
        return [
            *(name for name, value in self.surroundings.items() if request.surroundings.get(name) != value),
            *differing_variables(self.environment, request.environment, self.read_variables),
        ]


def _prepare() -> _Start:
    start = _Start(surroundings(), dict(os.environ), set())
    log_to_standard_error()
    with starting_up(), _noting_variables(start.read_variables):
        from chunkwise.flows.preloading import preload_everything

        preload_everything()
        for command in COMMANDS:
            importlib.import_module(f"chunkwise.cli.{command}")
    if threading.active_count() > 2:  # The second only waits for the end of `up`.
        sys.exit("A library has started a thread, so a fork would not be safe.")
    return start


@contextmanager
def _noting_variables(read: set[str]) -> Iterator[None]:
    """Note the variables that are asked for by name, but not those that a search of them all comes across."""
    listed: dict[int, str] = {}

    class Noting(os._Environ[str]):
        def __iter__(self) -> Iterator[str]:
            return (listed.setdefault(id(name), name) for name in super().__iter__())

        def __getitem__(self, name: str) -> str:
            if id(name) not in listed:
                read.add(name)
            return super().__getitem__(name)

    os.environ.__class__ = Noting
    try:
        yield
    finally:
        os.environ.__class__ = os._Environ


def _fork_for_each_connection() -> socket.socket:
    """Return only in a fork."""
    home_folder("stack/standby")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        with socket_path() as path:
            Path(path).unlink(missing_ok=True)
            listener.bind(path)
        listener.listen()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then clears away the forks that end.
        announce()
        while True:
            connection, _ = listener.accept()
            with suppress(OSError):
                if is_our_user(connection) and os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return connection
            connection.close()


def _accept(connection: socket.socket, start: _Start) -> tuple[Request, list[int]]:
    request = Request(*json.loads(connection.recv(_MOST_REQUEST_BYTES)))
    taken = set(open_files()) - {0, 1, 2, connection.fileno()}
    if differences := start.differences_from(request) + ["the open files"] * bool(taken & {*request.files}):
        raise ValueError(f"it differs from `up` in {', '.join(differences)}")
    os.setsid()
    connection.send(str(os.getpid()).encode())
    files = socket.recv_fds(connection, 8, MOST_FILES)[1]
    if len(files) != len(request.files) + 1:
        raise ValueError("it did not wait for the answer")
    return request, files


def _watch(connection: socket.socket, command: int) -> None:
    def pass_on_signals() -> None:
        with suppress(OSError):
            while number := connection.recv(1):
                os.kill(command, number[0])
        with suppress(OSError):
            os.kill(command, signal.SIGKILL)

    threading.Thread(target=pass_on_signals, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
    with suppress(OSError):
        connection.send(str(status).encode())


def _take_over(request: Request, files: list[int], start: _Start) -> None:
    os.fchdir(files[-1])
    # The files first move out of the way, because they arrived under numbers that may be wanted.
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, max(*request.files, *files) + 1) for file in files[:-1]]
    for file in files:
        os.close(file)
    for file, number in zip(moved, request.files, strict=True):
        os.dup2(file, number)
        os.close(file)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = _reopened(number, getattr(sys, name))
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    set_by_imports = dict(os.environ.items() - start.environment.items())
    os.environ.clear()
    os.environ.update(request.environment | set_by_imports)
    os.umask(request.umask)
    sys.argv[:], sys.path[:] = request.arguments, request.import_path


def _reopened(number: int, old: io.TextIOWrapper) -> io.TextIOWrapper:
    """Buffer the stream as Python would at its start."""
    is_unbuffered = bool(number and old.write_through)
    file = open(number, "wb" if number else "rb", 0 if is_unbuffered else -1, closefd=False)  # noqa: SIM115
    by_lines = not is_unbuffered and (number == 2 or file.isatty())
    return io.TextIOWrapper(file, old.encoding, old.errors, "\n", by_lines, is_unbuffered)


def _serve() -> None:
    lifeline = end_with_parent()
    start = _prepare()
    connection = _fork_for_each_connection()
    os.close(lifeline)
    try:
        request, files = _accept(connection, start)
    except (OSError, ValueError, TypeError) as error:
        print(f"A command runs by itself, because {error}.", file=sys.stderr, flush=True)
        os._exit(0)
    if command := os.fork():
        for file in files:
            os.close(file)
        _watch(connection, command)
        os._exit(0)
    connection.close()
    _take_over(request, files, start)
    run_here()


if __name__ == "__main__":
    _serve()
