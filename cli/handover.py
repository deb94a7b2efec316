"""Hands a command to the standby of `chunkwise up`, whose imports are done, and stands in for its process.

The talk has four steps. We send a `Request`. The standby hangs up, or answers with a process group. We send
our open files, which starts the command, and then the number of each signal that we get. Its exit status is
the last answer. Until the files are sent nothing has happened, so we can still run the command ourselves.
"""

import json
import os
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from chunkwise.pipeline.core.environment import home, umask

COMMANDS = ("train", "score")
MOST_FILES = 64
_ANSWER_SECONDS = 2.0


class Request(NamedTuple):
    surroundings: dict[str, str]
    arguments: list[str]
    environment: dict[str, str]
    import_path: list[str]
    umask: int
    files: list[int]  # the numbers of our open files. The current folder is sent after them.


@contextmanager
def socket_path() -> Iterator[str]:
    """A socket's path may have only 107 bytes, so the path leads through the open folder."""
    folder = os.open(home() / "stack/standby", os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/socket"
    finally:
        os.close(folder)


def is_our_user(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def open_files() -> list[int]:
    numbers = [int(name) for name in os.listdir("/proc/self/fd")]  # noqa: PTH208
    return [number for number in numbers if os.path.lexists(f"/proc/self/fd/{number}")]


def hand_over() -> int | None:
    """Return the command's exit status, or None if this process has to run it."""
    is_wanted = sys.argv[1:] and sys.argv[1] in COMMANDS and not os.environ.get("CHUNKWISE_DEBUG")
    if sys.platform != "linux" or not is_wanted:
        return None
    try:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    except OSError:
        return None
    with connection:
        try:
            group = _start(connection)
        except (OSError, ValueError):
            return None
        status = _stand_in(connection, group)
    if status < 0:  # A signal ended the command, so it ends us too.
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def _start(connection: socket.socket) -> int:
    connection.settimeout(_ANSWER_SECONDS)
    with socket_path() as path:
        connection.connect(path)
    from chunkwise.cli.surroundings import surroundings  # Only Linux has all that it imports.

    files = [number for number in open_files() if os.get_inheritable(number)]
    if not is_our_user(connection) or len(files) >= MOST_FILES or files[:3] != [0, 1, 2]:
        raise ValueError("The command cannot be handed over.")
    request = Request(surroundings(), sys.argv, dict(os.environ), sys.path, umask(), files)
    connection.send(json.dumps(request).encode())
    group = int(connection.recv(32))
    folder = os.open(".", os.O_PATH)
    try:
        socket.send_fds(connection, [b"go"], [*files, folder])
    finally:
        os.close(folder)
    return group


def _stand_in(connection: socket.socket, group: int) -> int:
    """Any other signal that ends us closes the connection, and the standby then kills the command."""

    def forward(number: int, frame: object = None) -> None:
        with suppress(OSError):
            connection.send(bytes([number]))

    def pause(number: int, frame: object) -> None:
        forward(signal.SIGSTOP)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, pause)
        forward(signal.SIGCONT)

    connection.settimeout(None)
    signal.signal(signal.SIGINT, forward)
    signal.signal(signal.SIGTERM, forward)
    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, pause)
    for _ in range(2):  # If our last signal went unread, an error comes before the status.
        with suppress(OSError, ValueError):
            return int(connection.recv(32))
    with suppress(OSError):  # The process that watched the command was killed.
        os.killpg(group, signal.SIGKILL)
    return -signal.SIGKILL
