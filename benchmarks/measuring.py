"""The time and memory of a command and all that it starts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

CHUNKWISE = Path(sys.executable).with_name("chunkwise")


class Measured(NamedTuple):
    output: bytes
    seconds: float
    gigabytes: float  # the peak of the summed resident memory, so shared pages count once a process

    @property
    def result(self) -> Any:
        return json.loads(self.output)

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.1f} GB"


def measure(command: list[str | Path], **environment: str) -> Measured:
    """In a new, empty home folder, unless the environment names one."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        environment = {**os.environ, "CHUNKWISE_HOME": home, "CHUNKWISE_OFFLINE": "1", **environment}
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stdin=subprocess.DEVNULL, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(0.2)
        seconds = time.perf_counter() - began
        if process.returncode:
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        return Measured(output.read(), seconds, peak / 1e9)
