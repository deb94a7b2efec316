"""The real text sets that the benchmarks use, and large ones made from them."""

import argparse
import csv
import os
import random
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

Rows = list[tuple[str, str]]  # text and label

VECTORS = "glove.6B.50d.zip"
SETS = {
    "20 Newsgroups": ("20news-bydate.tar.gz", None),
    "IMDB": ("aclImdb.tar.gz", None),
    "Banking77": ("banking77/train.csv", "banking77/test.csv"),
}


def add_data_flag(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("CHUNKWISE_TEST_DATA", "../shared/data")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), default=default)


def real_rows(data: Path, title: str) -> tuple[Rows, Rows]:
    """The training rows and the test rows, as chunkwise reads them."""
    from chunkwise.pipeline.data.fetch.local_files import LocalSource
    from chunkwise.pipeline.data.rows.labelled import LabelledReader
    from chunkwise.pipeline.data.rows.settings import DataSettings

    sides: tuple[Rows, Rows] = [], []
    for number, name in enumerate(filter(None, SETS[title])):
        for batch in LabelledReader(DataSettings()).read(LocalSource(data / name, name)):
            sides[batch.cells.is_test or number > 0].extend(
                zip(batch.inputs.strings(), batch.labels, strict=True)
            )
    return sides


def write_csv(path: Path, rows: Iterable[tuple[str, str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("text", "label"))
        writer.writerows(rows)
    return path


def read_csv(path: Path) -> Iterator[list[str]]:
    csv.field_size_limit(sys.maxsize)
    with path.open(newline="", encoding="utf-8") as file:
        next(rows := csv.reader(file))
        yield from rows


def recombined_reviews(rows: Rows, count: int) -> Iterator[tuple[str, str]]:
    """Each has as many sentences as a real row, drawn from those of its label. Sentences lose their full
    stops, so that each seam makes a new pair of words."""
    chance, shapes, sentences = random.Random(0), [], {}
    for text, label in rows:
        own = re.split(r"[.!?]+ ", text)
        sentences.setdefault(label, []).extend(own)
        shapes.append((len(own), label))
    for length, label in chance.choices(shapes, k=count):
        yield " ".join(chance.choices(sentences[label], k=max(length, 2))), label


def recombined_questions(rows: Rows, count: int, labels: list[str]) -> Iterator[tuple[str, str]]:
    """The first half of one question and the second of another, from the same label. The nth label is 1/n as
    common as the first. A number keeps the rows distinct."""
    chance = random.Random(0)
    words = {label: [text.split() for text, own in rows if own == label] for label in labels}
    for number, label in enumerate(
        chance.choices(labels, [1 / (1 + n) for n in range(len(labels))], k=count)
    ):
        first, second = chance.choices(words[label], k=2)
        yield " ".join([*first[: len(first) // 2 + 1], *second[len(second) // 2 :], str(number)]), label
