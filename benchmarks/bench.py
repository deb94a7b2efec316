"""chunkwise with word vectors beside its peers: accuracy, time and memory of whole commands, in one run."""

import argparse
import itertools
import random
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

import data
import peers
from measuring import CHUNKWISE, Measured, local_stack, measure, median_of, print_row
from parts import run_parts
from plotting import plot_accuracy_against_time

# Each peer's better setting: 2 with word pairs, 1 without.
NGRAMS = {
    "20 Newsgroups": {"Vowpal Wabbit": 1, "scikit-learn": 2, "fastText": 2, "dask-ml": 1},
    "IMDB": {"Vowpal Wabbit": 2, "scikit-learn": 2, "fastText": 2, "dask-ml": 1},
    "Banking77": {"Vowpal Wabbit": 1, "scikit-learn": 1, "fastText": 2, "dask-ml": 1},
}
LONG_SECONDS = 30  # a peer that takes longer runs once
WORKING_STEPS = ("tokenize", "train", "validate")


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

    def train(self, source: Path, *flags: Any, is_warm: bool = True, stack: Any = None) -> Measured:
        shutil.rmtree(self.home / "work", ignore_errors=True)
        if is_warm and (self.folder / "warm").exists():
            shutil.copytree(self.folder / "warm", self.home / "work")
        words = ("--effort", "fast", "--vectors", self.options.data / data.VECTORS)
        fixed = (*words, "--name", f"run{next(self._names)}", "--json")
        return measure([CHUNKWISE, "train", source, *fixed, *flags], stack, CHUNKWISE_HOME=str(self.home))

    def seeds(self, source: Path, *flags: Any, stack: Any = None) -> list[Measured]:
        return [
            self.train(source, *flags, "--seed", seed, stack=stack) for seed in range(self.options.repeats)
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
        ours: list[Measured] = []
        runs = {"chunkwise": ours} | {name: [] for name in ngrams if name not in self.options.without}
        for seed in range(self.options.repeats):  # They take turns, because a shared machine's speed drifts.
            ours.append(self.train(train, "--test", test, "--seed", seed))
            for name, own in list(runs.items())[1:]:
                if not own or own[0].seconds < LONG_SECONDS:
                    own.append(measure([sys.executable, peers.__file__, name, train, test, ngrams[name]]))
        working = step_seconds(ours, *WORKING_STEPS)
        print_row(
            title,
            "Accuracy",
            "Time and memory",
            "chunkwise's time as a multiple",
            "Its working steps",
            is_header=True,
        )
        for name, own in runs.items():
            ratios = (f"{each / median_of(own).seconds:.2f}" for each in (median_of(ours).seconds, working))
            print_row(name, f"{accuracy(own):.2%}", median_of(own), *ratios)
        print(f"\nchunkwise: {details(ours)}; calibration error {ours[0].result['calibration_error']:.3f}")
        return runs


def accuracy(runs: list[Measured]) -> float:
    return statistics.mean(run.result["test"]["accuracy"] for run in runs)


def step_seconds(runs: list[Measured], *steps: str) -> float:
    return statistics.median(sum(run.result["seconds"][step] for step in steps) for run in runs)


def details(runs: list[Measured]) -> str:
    steps = ", ".join(f"{step} {step_seconds(runs, step):.1f} s" for step in runs[0].result["seconds"])
    peak = median_of(runs)
    client = f"{peak.own_gigabytes:.2f} GB and {peak.own_cpu_share:.0%} of the processor time"
    return f"{steps}; client {client}, largest worker {peak.helper_gigabytes:.2f} GB"


def real(bench: Bench) -> None:
    points = {}
    for title, ngrams in NGRAMS.items():
        train, test = data.real_rows(bench.options.data, title)
        random.Random(0).shuffle(train)  # the online peers need it
        train, test = bench.files("real", train, test)
        runs = bench.contest(title, train, test, ngrams)
        cold = step_seconds([bench.train(train, "--test", test, is_warm=False)], *WORKING_STEPS)
        print(f"From an empty work folder, its working steps take {cold:.1f} s.")
        points[title] = {name: (median_of(own).seconds, accuracy(own)) for name, own in runs.items()}
    plot_accuracy_against_time(points, bench.options.plot)


def large(bench: Bench) -> None:
    reviews, test = data.real_rows(bench.options.data, "IMDB")
    train, test = bench.files("large", data.recombined_reviews(reviews, 250_000), test)
    runs = bench.contest("IMDB x 10", train, test, {"Vowpal Wabbit": 2, "scikit-learn": 2})
    two = runs["chunkwise"]
    with local_stack(CHUNKWISE, CHUNKWISE_HOME=str(bench.home), CHUNKWISE_OFFLINE="1") as stack:
        bench.train(bench.tiny)  # The stack's workers may still be starting.
        up = median_of(bench.seeds(train, "--test", test, stack=stack))
    ratios = ", ".join(f"{up.seconds / median_of(own).seconds:.2f} of {name}" for name, own in runs.items())
    print(f"With `up`: {up.seconds:.1f} s, {ratios}; client {up.own_cpu_share:.1%} of the processor time.")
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
    run_parts(parser, Bench, [real, large, short, huge])


if __name__ == "__main__":
    main()
