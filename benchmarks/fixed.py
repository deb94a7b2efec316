"""The fixed cost of a run: `train` on 200 rows, beside the release be5241e in the same run."""

import argparse
import itertools
import random
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

import data
from measuring import CHUNKWISE, Measured, local_stack, measure, median_of, print_row
from releases import install_release

RELEASE = "be5241e"


class Install:
    """One version of the command, with a home folder and a cache of kernels that start empty."""

    def __init__(self, command: Path, folder: Path, source: Path, *flags: str | Path) -> None:
        self._command, self._folder = command, folder
        self._arguments, self._names = ("train", source, *flags, "--json"), itertools.count()
        self._environment = {
            "CHUNKWISE_HOME": f"{folder}/home",
            "CHUNKWISE_OFFLINE": "1",
            "NUMBA_CACHE_DIR": f"{folder}/kernels",
        }

    def train(self, seed: int = 0) -> Measured:
        """Each run finds the work folder as the first one left it."""
        work, warm = self._folder / "home/work", self._folder / "warm"
        if warm.exists():
            shutil.rmtree(work)
            shutil.copytree(warm, work)
        flags = ("--name", f"run{next(self._names)}", "--seed", seed)
        measured = measure([self._command, *self._arguments, *flags], **self._environment)
        if not warm.exists():
            shutil.copytree(work, warm)
        return measured

    def up(self) -> AbstractContextManager[object]:
        return local_stack(self._command, **self._environment)


def compare(ours: Install, released: Install, repeats: int) -> None:
    def show(title: str, own: Measured, theirs: Measured) -> None:
        ratio = own.seconds / theirs.seconds
        print_row(title, f"{own.seconds:.2f} s", f"{theirs.seconds:.2f} s", f"{ratio:.2f}")

    print_row("`train` on 200 rows", "Time", f"{RELEASE} without `up`", "Ratio", is_header=True)
    show("The very first run", ours.train(), released.train())
    seeds = range(1, repeats + 1)  # No seed is the first run's, so no run finds its model trained.
    own, theirs = map(
        median_of, zip(*((ours.train(seed), released.train(seed)) for seed in seeds), strict=True)
    )
    show("Without `up`", own, theirs)
    with ours.up():
        ours.train(repeats + 1)
        show("With `up`", median_of([ours.train(seed) for seed in seeds]), theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_flag(parser)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release", type=Path, help=f"an environment that has {RELEASE}; else it is made")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, vectors = Path(name), options.data / data.VECTORS
        reviews = random.Random(0).sample(data.real_rows(options.data, "IMDB")[0], 200)
        tiny = data.write_csv(
            folder / "tiny.csv", ((f"{text[:300]} {label}", label) for text, label in reviews)
        )
        released = (options.release or install_release(RELEASE, folder)) / "bin/chunkwise"
        compare(
            Install(CHUNKWISE, folder / "ours", tiny, "--vectors", vectors, "--effort", "fast"),
            Install(released, folder / "released", tiny, "--vectors", vectors),
            options.repeats,
        )
    seconds = median_of([measure([CHUNKWISE, "--help"]) for _ in range(5)]).seconds
    print(f"\n`chunkwise --help` takes {seconds:.2f} s.")


if __name__ == "__main__":
    main()
