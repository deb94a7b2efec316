"""Predictions as CSV or JSON Lines. A file appears only when it is complete."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

from chunkwise.pipeline import files
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.prediction import Prediction

Batches = Iterable[list[Prediction]]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def write_json_lines(batches: Batches, file: TextIO) -> None:
    for batch in batches:
        file.write("".join([json.dumps(prediction.with_input()) + "\n" for prediction in batch]))


def write_csv(batches: Batches, file: TextIO) -> None:
    writer = csv.writer(file)
    names: dict[str, None] = {}
    for batch in batches:
        rows = [_flat(prediction) for prediction in batch]
        found = dict.fromkeys(name for row in rows for name in row)
        if not names:
            names = found
            writer.writerow(map(_cell, names))
        if late := [name for name in found if name not in names]:
            raise InputError(
                f"The column {late[0]!r} appears too late for a CSV header. Write .jsonl instead."
            )
        writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


_WRITERS: dict[str, Callable[[Batches, TextIO], None]] = {".csv": write_csv, ".jsonl": write_json_lines}


def write_file(batches: Batches, path: Path, as_json: bool = False) -> None:
    write = write_json_lines if as_json else _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(f"--output must end in {' or '.join(_WRITERS)}, and {path.name} does not.")
    with files.writing(str(path)) as binary, io.TextIOWrapper(binary, "utf-8", "replace", newline="") as file:
        write(batches, file)


def _flat(prediction: Prediction) -> dict[str, Any]:
    row = prediction.with_input()
    if "top" in prediction.answer:
        for rank, runner_up in enumerate(row.pop("top")[1:], 2):
            row |= {f"{name}_{rank}": value for name, value in runner_up.items()}
    return row


def _cell(value: Any) -> str:
    """What a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
