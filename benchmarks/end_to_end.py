"""Accuracy, time and memory of the whole `chunkwise train` command, beside scikit-learn in the same run.

Every run has a new, empty home folder, so it also creates both databases and parses the vectors.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from data import SETS, VECTORS, add_data_flag


class Measured(NamedTuple):
    accuracy: float
    seconds: float
    gigabytes: float  # the peak of the summed resident memory, so shared pages count once a process


def measure(command: list[str | Path], **environment: str) -> Measured:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        environment = {**os.environ, "CHUNKWISE_HOME": home, "CHUNKWISE_OFFLINE": "1", **environment}
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        if process.returncode:
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        return Measured(json.load(output)["test"]["accuracy"], seconds, peak / 1e9)


def summary(runs: list[Measured]) -> Measured:
    accuracies, seconds, gigabytes = zip(*runs, strict=True)
    return Measured(statistics.median(accuracies), statistics.median(seconds), max(gigabytes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flag(parser)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--uncompiled", action="store_true", help="compile the kernels anew in every run")
    options = parser.parse_args()
    chunkwise, peer = Path(sys.executable).with_name("chunkwise"), Path(__file__).with_name("peer.py")

    print("| Data | chunkwise | scikit-learn | Time ratio | Memory ratio |\n|---|---|---|---|---|")
    for title, names in SETS.items():
        source, *test = (options.data / name for name in names if name)
        flags = [
            "--vectors",
            options.data / VECTORS,
            "--workers",
            "2",
            "--json",
            *(["--test", *test] if test else []),
        ]
        our_runs, their_runs = [], []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as cache:
                environment = {"NUMBA_CACHE_DIR": cache} if options.uncompiled else {}
                our_runs.append(measure([chunkwise, "train", source, *flags], **environment))
            their_runs.append(measure([sys.executable, peer, source, *test]))
        ours, theirs = summary(our_runs), summary(their_runs)
        cells = [
            f"{each.accuracy:.2%}, {each.seconds:.0f} s, {each.gigabytes:.1f} GB" for each in (ours, theirs)
        ]
        ratios = f"{ours.seconds / theirs.seconds:.2f} | {ours.gigabytes / theirs.gigabytes:.2f}"
        print(f"| {title} | {' | '.join(cells)} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
