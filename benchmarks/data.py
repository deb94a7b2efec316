"""The real text sets that the benchmarks use."""

import argparse
import os
from pathlib import Path

VECTORS = "glove.6B.50d.zip"
SETS = {
    "20 Newsgroups": ("20news-bydate.tar.gz", None),
    "IMDB": ("aclImdb.tar.gz", None),
    "Banking77": ("banking77/train.csv", "banking77/test.csv"),
}


def add_data_flag(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("CHUNKWISE_TEST_DATA", "../shared/data")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), default=default)
