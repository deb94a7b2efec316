"""The time and memory of a command and all that it starts."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

CHUNKWISE = Path(sys.executable).with_name("chunkwise")


_HELD = 3


class Measured(NamedTuple):
    """Memory is the peak resident size, in which shared pages and mapped files count once a process."""

    output: bytes
    seconds: float
    gigabytes: float  # of all processes together
    own_gigabytes: float
    helper_gigabytes: float  # of the largest process that it started
    own_cpu_share: float  # of the processor time of all processes

    @property
    def result(self) -> Any:
        return json.loads(self.output)

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.1f} GB"


@contextmanager
def local_stack(command: Path, **environment: str) -> Iterator[psutil.Process]:
    with subprocess.Popen(
        [command, "up", "--json"], stdout=subprocess.PIPE, env=os.environ | environment
    ) as up:
        try:
            up.stdout.readline()
            yield psutil.Process(up.pid)
        finally:
            up.terminate()


def _cpu_seconds(processes: Iterable[psutil.Process]) -> dict[int, float]:
    return {each.pid: sum(each.cpu_times()[:2]) for each in processes}


def measure(
    command: Sequence[Any], stack: psutil.Process | None = None, may_be_held: bool = False, **environment: str
) -> Measured:
    """In a new, empty home folder, unless the environment names one. A `stack`'s processor time counts."""
    peaks, has_ended = [0, 0, 0], threading.Event()
    cpu_seconds: dict[int, float] = {}  # by process, as last seen
    servers = stack.children(True) if stack else []
    before = _cpu_seconds(servers)

    def watch() -> None:
        while not has_ended.wait(0.2):
            with suppress(psutil.Error):
                family = [process, *process.children(True)]
                cpu_seconds.update(_cpu_seconds([*family, *servers]))
                own, *helpers = (each.memory_info().rss for each in family)
                peaks[:] = map(max, peaks, (own + sum(helpers), own, max(helpers, default=0)))

    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        environment = {**os.environ, "CHUNKWISE_HOME": home, "CHUNKWISE_OFFLINE": "1", **environment}
        os.sync()  # or this command would pay for the last one's writes
        began = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), stdout=output, stdin=subprocess.DEVNULL, env=environment
        )
        process = psutil.Process(child.pid)
        threading.Thread(target=watch, daemon=True).start()
        child.wait()
        seconds = time.perf_counter() - began
        has_ended.set()
        if child.returncode and not (may_be_held and child.returncode == _HELD):
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        spent = {pid: total - before.get(pid, 0) for pid, total in cpu_seconds.items()}
        share = spent.get(child.pid, 0) / (sum(spent.values()) or 1)
        return Measured(output.read(), seconds, *(peak / 1e9 for peak in peaks), share)


def median_of(runs: Sequence[Measured]) -> Measured:
    """The first one's output, the median time and share, and the greatest memory."""
    outputs, seconds, *memory, shares = zip(*runs, strict=True)
    return Measured(outputs[0], statistics.median(seconds), *map(max, memory), statistics.median(shares))


def print_row(*cells: object, is_header: bool = False) -> None:
    row = f"| {' | '.join(map(str, cells))} |"
    print(f"\n{row}\n|{'---|' * len(cells)}" if is_header else row, flush=True)
