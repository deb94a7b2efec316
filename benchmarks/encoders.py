"""chunkwise's efforts beside sentence-transformers and SetFit, with many rows a label and with ten."""

import argparse
import random
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import data
import peers
from measuring import CHUNKWISE, Measured, measure, median_of, print_row
from parts import run_parts

SETS = ("banking77/train.csv", "banking77/train-10.csv", "clinc150/train.csv", "clinc150/train-10.csv")
FROZEN_PEER, TUNED_PEER = "sentence-transformers", "SetFit"
NEW_SHARE = 0.02
# chunkwise gives its workers these, so the peers get them too.
REUSE_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 28), "MALLOC_MMAP_THRESHOLD_": str(1 << 27)}


class Bench:
    """One home folder, with its databases made and the encoder prepared. No vector is cached at first."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.home, self._runs = folder, options, folder / "home", 0
        rows = random.Random(0).sample(data.real_rows(options.data, "Banking77")[0], 600)
        self.train(data.write_csv(folder / "tiny.csv", ((f"{text} !", label) for text, label in rows)))

    @property
    def last_name(self) -> str:
        return f"run{self._runs}"

    def train(self, source: Path, *flags: Any, is_next_night: bool = False) -> Measured:
        if not is_next_night:
            self._runs += 1
            for kind in ("embeddings", "features", "rows", "snapshots", "trained"):
                shutil.rmtree(self.home / "work" / kind, ignore_errors=True)
        command = [CHUNKWISE, "train", source, "--name", self.last_name, "--json", *flags]
        return measure(command, CHUNKWISE_HOME=str(self.home), CHUNKWISE_OFFLINE="0")

    def peer(self, name: str, train: Path) -> Measured:
        command = [self.options.peer_python, peers.__file__, name, train, train.with_name("test.csv"), 1]
        return measure(command, **REUSE_MEMORY)


def cell(run: Measured) -> str:
    return f"{run.result['test']['accuracy']:.2%}, {run.seconds:.0f} s"


def accuracy(bench: Bench) -> None:
    sources = [bench.options.data / name for name in bench.options.sets]
    print_row("", *bench.options.sets, is_header=True)
    for effort in bench.options.efforts:
        vectors = ("--vectors", bench.options.data / data.VECTORS) * (effort == "fast")
        runs = (
            bench.train(each, "--test", each.with_name("test.csv"), "--effort", effort, *vectors)
            for each in sources
        )
        print_row(f"--effort {effort}", *map(cell, runs))
    for name in bench.options.peers:
        print_row(name, *(cell(bench.peer(name, each)) for each in sources))


def speed(bench: Bench) -> None:
    """Both sides take turns. The peer has no cache, so a night costs it as much as a first run."""
    whole, test = bench.options.data / SETS[0], ("--test", bench.options.data / "banking77/test.csv")
    rows = data.real_rows(bench.options.data, "Banking77")[0]
    older = data.write_csv(
        bench.folder / "older.csv", random.Random(0).sample(rows, round(len(rows) * (1 - NEW_SHARE)))
    )
    runs: dict[str, list[Measured]] = {FROZEN_PEER: [], "chunkwise": [], "a night with 2% new rows": []}
    for _ in range(bench.options.repeats):
        runs[FROZEN_PEER].append(bench.peer(FROZEN_PEER, whole))
        runs["chunkwise"].append(bench.train(whole, *test))
        bench.train(older, *test)
        runs["a night with 2% new rows"].append(bench.train(whole, *test, is_next_night=True))
    print_row("Banking77", "Accuracy and time", "As a multiple", "Largest worker", "Steps", is_header=True)
    for name, own in runs.items():
        run, ratio = median_of(own), median_of(own).seconds / median_of(runs[FROZEN_PEER]).seconds
        print_row(
            name, cell(run), f"{ratio:.2f}", f"{run.helper_gigabytes:.2f} GB", run.result.get("seconds", "")
        )
    _time_one_text(bench, [text for text, _ in random.Random(0).sample(rows, 500)])


def _time_one_text(bench: Bench, texts: list[str]) -> None:
    from chunkwise.pipeline import load_model

    folder = bench.folder / "exported"
    measure([CHUNKWISE, "models", "export", bench.last_name, folder], CHUNKWISE_HOME=str(bench.home))
    model, times = load_model(folder), []
    for text in texts:
        began = time.perf_counter()
        model.predict([text])
        times.append(1000 * (time.perf_counter() - began))
    print(
        f"\nOne text: median {statistics.median(times):.1f} ms, 90th percentile {sorted(times)[450]:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--efforts", nargs="*", default=["fast", "balanced", "best"])
    parser.add_argument("--peers", nargs="*", default=[FROZEN_PEER, TUNED_PEER], choices=peers.PEERS)
    parser.add_argument("--peer-python", default=sys.executable, help="if the peers are installed elsewhere")
    parser.add_argument("--repeats", type=int, default=3)
    run_parts(parser, Bench, [accuracy, speed])


if __name__ == "__main__":
    main()
