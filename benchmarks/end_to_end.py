"""Accuracy, time and memory of the whole `chunkwise train` command, beside scikit-learn in the same run.

Every run has a new, empty home folder, so it also creates both databases and parses the vectors.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from data import SETS, VECTORS, add_data_flag
from measuring import CHUNKWISE, Measured, measure


def summary(runs: list[Measured]) -> Measured:
    seconds, gigabytes = statistics.median(run.seconds for run in runs), max(run.gigabytes for run in runs)
    return Measured(runs[0].output, seconds, gigabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flag(parser)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--uncompiled", action="store_true", help="compile the kernels anew in every run")
    options = parser.parse_args()
    peer = Path(__file__).with_name("peer.py")

    print(
        "| Data | chunkwise | scikit-learn | Time ratio | Memory ratio | Calibration error |\n"
        "|---|---|---|---|---|---|"
    )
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
                our_runs.append(measure([CHUNKWISE, "train", source, *flags], **environment))
            their_runs.append(measure([sys.executable, peer, source, *test]))
        ours, theirs = summary(our_runs), summary(their_runs)
        cells = [f"{each.result['test']['accuracy']:.2%}, {each}" for each in (ours, theirs)]
        ratios = f"{ours.seconds / theirs.seconds:.2f} | {ours.gigabytes / theirs.gigabytes:.2f}"
        print(
            f"| {title} | {' | '.join(cells)} | {ratios} | {ours.result['calibration_error']:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
