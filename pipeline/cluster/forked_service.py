"""A service that is forked from this process, and so need not repeat the imports that are done already."""

import gc
import logging
import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from typing import IO

from chunkwise.pipeline.cluster.services import Process, Service


class ForkedService(Service):
    """Use it only where `may_fork` allows, and while no other thread is at work."""

    def _start(
        self, module: str, arguments: Sequence[str], output: IO[bytes], environment: dict[str, str], pipe: int
    ) -> Process:
        return _Fork(module, arguments, output.fileno(), environment, pipe)


class _Fork:
    def __init__(
        self, module: str, arguments: Sequence[str], output: int, environment: dict[str, str], pipe: int
    ) -> None:
        lifeline, self._lifeline = os.pipe()

        def become_service() -> None:
            gc.freeze()  # A collected file of the parent's would close a number that has been used again.
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for number, file in enumerate((lifeline, output, output)):
                os.dup2(file, number)
            os.close(self._lifeline)
            os.closerange(3, pipe)
            logging.getLogger().handlers.clear()
            os.environ.clear()
            os.environ.update(environment)
            sys.argv[1:] = arguments
            del sys.modules[module]
            runpy.run_module(module, run_name="__main__")

        self._process = multiprocessing.get_context("fork").Process(target=become_service)
        self._process.start()
        os.close(lifeline)
        self.pid = self._process.pid or 0

    def poll(self) -> int | None:
        return self._process.exitcode

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self, timeout: float) -> None:
        self._process.join(timeout)

    def communicate(self) -> None:
        self._process.kill()  # It may not have had its own process group yet.
        self._process.join()
        os.close(self._lifeline)
