"""Two text columns: pairs of questions, whose relation is the label, and a title beside a review."""

import argparse
import csv
import random
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import data
from measuring import CHUNKWISE, measure, print_row
from parts import run_parts

PAIRS, MANY_PAIRS = 3000, 100_000


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.data = folder, options.data

    def written(self, name: str, rows: Iterable[tuple[str, str, str]]) -> Path:
        """The column `both` has the two texts as one, which hides where the second begins."""
        with (path := self.folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            whole = (
                (first, second, " ".join(f"{first} {second}".split()), label) for first, second, label in rows
            )
            csv.writer(file).writerows([("first", "second", "both", "label"), *whole])
        return path

    def compare(self, title: str, source: Path, test: Path) -> None:
        print_row(title, "Effort", "Accuracy", "Log loss", "Time", "Model", is_header=True)
        for columns in ("both", "first,second"):
            for effort in ("fast", "balanced"):
                name = f"{source.stem}-{columns.replace(',', '-')}-{effort}"
                flags = ["--text-column", columns, "--effort", effort, "--vectors", "none", "--name", name]
                run = measure(
                    [CHUNKWISE, "train", source, "--test", test, "--json", *flags],
                    may_be_held=True,
                    CHUNKWISE_HOME=str(self.folder / name),
                    CHUNKWISE_OFFLINE="0",
                )
                scores = run.result["test"]
                chosen = next(each["name"] for each in run.result["candidates"] if each["chosen"])
                print_row(
                    columns, effort, f"{scores['accuracy']:.1%}", f"{scores['log_loss']:.3f}", run, chosen
                )


def _question_pairs(path: Path, count: int = PAIRS) -> Iterable[tuple[str, str, str]]:
    chance, by_intent = random.Random(0), defaultdict(list)
    for text, intent in data.read_csv(path):
        by_intent[intent].append(text)
    for _ in range(count):
        own, other = chance.sample(list(by_intent.values()), 2)
        first, second = chance.sample(own, 2)
        yield (first, second, "same") if chance.random() < 0.5 else (first, chance.choice(other), "different")


def questions(bench: Bench) -> None:
    sides = (
        bench.written(f"questions-{side}", _question_pairs(bench.data / f"banking77/{side}.csv"))
        for side in ("train", "test")
    )
    bench.compare("Pairs of Banking77", *sides)


def many_questions(bench: Bench) -> None:
    """These are past the limit of tokens."""
    source = bench.written("many", _question_pairs(bench.data / "banking77/train.csv", MANY_PAIRS))
    test = bench.written("questions-test", _question_pairs(bench.data / "banking77/test.csv"))
    bench.compare("Many pairs of Banking77", source, test)


def titles(bench: Bench) -> None:
    sides = []
    for side in ("train", "test"):
        with (bench.data / f"tables/clothing-reviews/{side}.csv").open(newline="", encoding="utf-8") as file:
            rows = [
                (row["Title"], row["Review Text"], row["Recommended IND"]) for row in csv.DictReader(file)
            ]
        sides.append(bench.written(f"titles-{side}", (row for row in rows if row[1].strip())))
    bench.compare("A title and a review", *sides)


if __name__ == "__main__":
    run_parts(argparse.ArgumentParser(description=__doc__), Bench, [questions, many_questions, titles])
