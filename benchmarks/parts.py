"""The command line of a benchmark that has several parts, of which a user can choose some."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from data import add_data_flag

B = TypeVar("B")


def run_parts(
    parser: argparse.ArgumentParser,
    make_bench: Callable[[Path, argparse.Namespace], B],
    parts: Sequence[Callable[[B], None]],
) -> None:
    """The parser has the benchmark's own flags. All parts share one bench and its temporary folder."""
    by_name = {part.__name__: part for part in parts}
    add_data_flag(parser)
    parser.add_argument("parts", nargs="*", default=list(by_name), help=f"of {', '.join(by_name)}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = make_bench(Path(folder), options)
        for name in options.parts:
            by_name[name](bench)
