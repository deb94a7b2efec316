"""Test processes take turns at compiling, so that one compiles a kernel and the others load it."""

from filelock import FileLock
from numba.core import event


class _Turn(event.Listener):
    def __init__(self, lock_file):
        self._lock = FileLock(lock_file)

    def on_start(self, _):
        self._lock.acquire()

    def on_end(self, _):
        self._lock.release()


def compiling_in_turns(lock_file):
    """Numba looks in its cache only once it holds its compiler's lock."""
    return event.install_listener("numba:compiler_lock", _Turn(lock_file))
