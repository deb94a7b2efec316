"""chunkwise with word vectors beside its peers: accuracy, time and memory of whole commands, in one run."""

import argparse
import itertools
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import data
import peers
from measuring import CHUNKWISE, Measured, measure, median_of, print_row
from parts import run_parts
from plotting import plot_accuracy_against_time

# Each peer's better setting: 2 with word pairs, 1 without.
NGRAMS = {
    "20 Newsgroups": {"Vowpal Wabbit": 1, "scikit-learn": 2, "fastText": 2, "dask-ml": 1},
    "IMDB": {"Vowpal Wabbit": 2, "scikit-learn": 2, "fastText": 2, "dask-ml": 1},
    "Banking77": {"Vowpal Wabbit": 1, "scikit-learn": 1, "fastText": 2, "dask-ml": 1},
}
LONG_SECONDS = 30  # a peer that takes longer runs once


class Bench:
    """One home folder, with its databases made and the vectors parsed. No run finds its data cached."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.home = folder, options, folder / "home"
        self._names = itertools.count()
        reviews = random.Random(0).sample(data.real_rows(options.data, "IMDB")[0], 200)
        self.tiny = data.write_csv(
            folder / "tiny.csv", ((f"{text[:300]} {label}", label) for text, label in reviews)
        )
        self.train(self.tiny)
        shutil.copytree(self.home / "work", folder / "warm")

    def train(self, source: Path, *flags: Any, **environment: str) -> Measured:
        if (self.folder / "warm").exists():
            shutil.rmtree(self.home / "work")
            shutil.copytree(self.folder / "warm", self.home / "work")
        fixed = ("--vectors", self.options.data / data.VECTORS, "--name", f"run{next(self._names)}", "--json")
        environment = {"CHUNKWISE_HOME": str(self.home)} | environment
        return measure([CHUNKWISE, "train", source, *fixed, *flags], **environment)

    def seeds(self, source: Path, *flags: Any) -> list[Measured]:
        return [self.train(source, *flags, "--seed", seed) for seed in range(self.options.repeats)]

    def peer(self, name: str, train: Path, test: Path, longest_ngram: int) -> list[Measured]:
        command = [sys.executable, peers.__file__, name, train, test, longest_ngram]
        runs = [measure(command)]
        return runs + [
            measure(command) for _ in range(1, self.options.repeats) if runs[0].seconds < LONG_SECONDS
        ]

    def files(self, name: str, train: Any, test: Any) -> tuple[Path, Path]:
        paths = (
            data.write_csv(self.folder / f"{name}.csv", train),
            data.write_csv(self.folder / f"{name}-t.csv", test),
        )
        peers.prepare(*paths)
        return paths

    def contest(
        self, title: str, train: Path, test: Path, ngrams: dict[str, int]
    ) -> dict[str, list[Measured]]:
        runs = {"chunkwise": self.seeds(train, "--test", test)}
        runs |= {
            name: self.peer(name, train, test, n)
            for name, n in ngrams.items()
            if name not in self.options.without
        }
        print_row(title, "Accuracy", "Time and memory", "chunkwise's time as a multiple", is_header=True)
        for name, own in runs.items():
            ratio = median_of(runs["chunkwise"]).seconds / median_of(own).seconds
            print_row(name, f"{accuracy(own):.2%}", median_of(own), f"{ratio:.2f}")
        ours = runs["chunkwise"]
        print(f"\nchunkwise: {details(ours)}; calibration error {ours[0].result['calibration_error']:.3f}")
        return runs


def accuracy(runs: list[Measured]) -> float:
    return statistics.mean(run.result["test"]["accuracy"] for run in runs)


def step_seconds(runs: list[Measured], *steps: str) -> float:
    return statistics.median(sum(run.result["seconds"][step] for step in steps) for run in runs)


def details(runs: list[Measured]) -> str:
    steps = ", ".join(f"{step} {step_seconds(runs, step):.1f} s" for step in runs[0].result["seconds"])
    peak = median_of(runs)
    return f"{steps}; client {peak.own_gigabytes:.2f} GB, largest worker {peak.helper_gigabytes:.2f} GB"


def real(bench: Bench) -> None:
    points = {}
    for title, ngrams in NGRAMS.items():
        train, test = data.real_rows(bench.options.data, title)
        random.Random(0).shuffle(train)  # the online peers need it
        runs = bench.contest(title, *bench.files("real", train, test), ngrams)
        points[title] = {name: (median_of(own).seconds, accuracy(own)) for name, own in runs.items()}
    plot_accuracy_against_time(points, bench.options.plot)


def fixed(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as cold:
        first = bench.train(bench.tiny, CHUNKWISE_HOME=cold, NUMBA_CACHE_DIR=f"{cold}/kernels")
    print_row("Fixed cost", "Time and memory", is_header=True)
    print_row("200 rows, the very first run", first)
    print_row("200 rows, embedded servers", median_of(bench.seeds(bench.tiny)))
    stack = ["env", f"CHUNKWISE_HOME={bench.home}", "CHUNKWISE_OFFLINE=1", CHUNKWISE, "up", "--json"]
    with subprocess.Popen(stack, stdout=subprocess.PIPE) as up:
        try:
            up.stdout.readline()
            bench.train(bench.tiny)
            print_row("200 rows, with `chunkwise up`", median_of(bench.seeds(bench.tiny)))
        finally:
            up.terminate()
    print_row(
        "`chunkwise --help`", f"{median_of([measure([CHUNKWISE, '--help']) for _ in range(5)]).seconds:.2f} s"
    )


def large(bench: Bench) -> None:
    reviews, test = data.real_rows(bench.options.data, "IMDB")
    train, test = bench.files("large", data.recombined_reviews(reviews, 250_000), test)
    two = bench.contest("IMDB x 10", train, test, {"Vowpal Wabbit": 2, "scikit-learn": 2})["chunkwise"]
    one = bench.seeds(train, "--test", test, "--workers", 1)
    ratio = step_seconds(one, "tokenize", "train") / step_seconds(two, "tokenize", "train")
    print(f"One worker: {details(one)}. Tokenize and train take {ratio:.2f} times as long.")


def huge(bench: Bench) -> None:
    reviews, test = data.real_rows(bench.options.data, "IMDB")
    test, runs = data.write_csv(bench.folder / "huge-t.csv", test), []
    for times in (10, 100):
        train = data.write_csv(bench.folder / "huge.csv", data.recombined_reviews(reviews, 25_000 * times))
        runs.append(bench.train(train, "--test", test))
        print(f"\nIMDB x {times}: {runs[-1]}; {details(runs[-1:])}", flush=True)
    print(f"Time grows {runs[1].seconds / runs[0].seconds:.1f} times.")


def short(bench: Bench) -> None:
    questions, test = data.real_rows(bench.options.data, "Banking77")
    labels = sorted({label for _, label in questions})[:60]
    train = data.recombined_questions(questions, 400_000, labels)
    files = bench.files("short", train, [row for row in test if row[1] in labels])
    bench.contest("400,000 short rows", *files, {"Vowpal Wabbit": 1})
    newest = max(bench.home.glob("mlflow/**/weights.safetensors"), key=lambda path: path.stat().st_mtime)
    print(f"The model takes {newest.stat().st_size / 1e6:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--without", action="append", default=[], choices=peers.PEERS, help="skip a peer")
    parser.add_argument("--plot", type=Path, default=Path("build/accuracy.png"))
    run_parts(parser, Bench, [real, fixed, large, short, huge])


if __name__ == "__main__":
    main()
