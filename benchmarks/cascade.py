"""The default model on short texts beside the release 027ac55, on long texts, and in twelve languages.

The part `short` needs the command `wrk`.
"""

import argparse
import csv
import itertools
import random
import shutil
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import data
from measuring import CHUNKWISE, Measured, measure, print_row
from parts import run_parts
from releases import install_release
from serving import CROWD, Clients, started

RELEASE = "027ac55"  # It sends every row through its encoder.
PREDICTED_ROWS = 10_000
LONG_SETS = ("IMDB", "20 Newsgroups")


class Install(NamedTuple):
    command: Path
    home: Path

    def run(self, *arguments: Any) -> Measured:
        return measure([self.command, *arguments], CHUNKWISE_HOME=str(self.home), CHUNKWISE_OFFLINE="0")

    def train(self, name: str, source: Path, *flags: Any) -> Measured:
        """The encoders stay prepared, but no run finds its rows or their vectors cached."""
        for kind in ("embeddings", "features", "rows", "snapshots", "trained"):
            shutil.rmtree(self.home / "work" / kind, ignore_errors=True)
        return self.run("train", source, "--name", name, "--json", *flags)


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.ours = folder, options, Install(CHUNKWISE, folder / "home")
        self.words = ("--effort", "fast", "--vectors", options.data / data.VECTORS)
        self.ours.train("first", options.data / "banking77/train-10.csv", *self.words)


class Speeds(NamedTuple):
    """Each is a number in a second."""

    predicted_rows: float
    lone_requests: float
    crowded_requests: float


def _speeds(install: Install, model: Path, texts: Path, clients: Clients) -> Speeds:
    start = install.run("predict", model, "--text", "hello").seconds
    whole = install.run("predict", model, texts, "--output", texts.with_name("answers.csv")).seconds
    with started(install.command, "serve", model) as server:
        clients.load(server, 1, seconds=1)
        alone, crowd = (clients.load(server, each, seconds=5).per_second for each in (1, CROWD))
    return Speeds(PREDICTED_ROWS / (whole - start), alone, crowd)


def _chosen(run: Measured) -> str:
    return str(next(each["name"] for each in run.result["candidates"] if each["chosen"]))


def short(bench: Bench) -> None:
    """The two releases take turns, because a shared machine's speed drifts."""
    environment = bench.options.release or install_release(RELEASE, bench.folder)
    installs = {"now": bench.ours, RELEASE: Install(environment / "bin/chunkwise", bench.folder / "earlier")}
    titles = ("Accuracy", "Calibration error", "Rows predicted", "Requests of 1", f"Of {CROWD}", "Model")
    for name in ("banking77", "clinc150"):
        source, test = (bench.options.data / name / f"{side}.csv" for side in ("train", "test"))
        rows = [(text, label) for text, label in data.read_csv(test)]
        random.Random(0).shuffle(rows)
        texts = data.write_csv(
            bench.folder / "texts.csv", itertools.islice(itertools.cycle(rows), PREDICTED_ROWS)
        )
        clients = Clients(bench.folder, [text for text, _ in rows])
        runs, speeds = {}, {title: [] for title in installs}
        for title, install in installs.items():
            runs[title] = install.train(name, source, "--test", test)
            install.run("models", "export", name, install.home / name)
        for _, (title, install) in itertools.product(range(bench.options.repeats), installs.items()):
            speeds[title].append(_speeds(install, install.home / name, texts, clients))
        medians = {
            title: list(map(statistics.median, zip(*own, strict=True))) for title, own in speeds.items()
        }
        print_row(name, *titles, is_header=True)
        for title, run in runs.items():
            own = zip(medians[title], medians[RELEASE], strict=True)
            scores = f"{run.result['test']['accuracy']:.2%}", f"{run.result['calibration_error']:.3f}"
            rates = (f"{rate:,.0f}/s, {rate / earlier:.2f} times" for rate, earlier in own)
            print_row(f"{title}, {run.seconds:.0f} s", *scores, *rates, _chosen(run))


def long(bench: Bench) -> None:
    print_row("", "Effort", "Accuracy", "Calibration error", "Time", "Of fast's", "Model", is_header=True)
    for number, title in enumerate(bench.options.sets):
        source = bench.options.data / data.SETS[title][0]
        fast = bench.ours.train(f"fast{number}", source, *bench.words)
        for effort in ("fast", *bench.options.efforts):
            run = (
                fast
                if effort == "fast"
                else bench.ours.train(f"{effort}{number}", source, "--effort", effort)
            )
            scores = f"{run.result['test']['accuracy']:.2%}", f"{run.result['calibration_error']:.3f}"
            print_row(title, effort, *scores, run, f"{run.seconds / fast.seconds:.1f}", _chosen(run))


def languages(bench: Bench) -> None:
    sides = []
    for side in ("train", "test"):
        with (bench.options.data / f"sib200/{side}.csv").open(newline="", encoding="utf-8") as file:
            sides.append(list(csv.DictReader(file)))
    print_row("Language", "Words", "The default", "Its encoder", is_header=True)
    for language in [*dict.fromkeys(row["language"] for row in sides[0]), "mixed"]:
        source, test = (
            data.write_csv(
                bench.folder / f"{language}-{number}.csv",
                ((row["text"], row["category"]) for row in rows if language in (row["language"], "mixed")),
            )
            for number, rows in enumerate(sides)
        )
        words = bench.ours.train(
            f"{language}-words", source, "--test", test, "--effort", "fast", "--vectors", "none"
        )
        default = bench.ours.train(language, source, "--test", test)
        scores = (f"{each.result['test']['accuracy']:.1%}" for each in (words, default))
        print_row(language, *scores, _chosen(default))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help=f"an environment that has {RELEASE}; else it is made")
    parser.add_argument("--sets", nargs="+", default=LONG_SETS, choices=LONG_SETS)
    parser.add_argument("--efforts", nargs="+", default=["balanced", "best"])
    parser.add_argument("--repeats", type=int, default=3)
    run_parts(parser, Bench, [short, long, languages])
