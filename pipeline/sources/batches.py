"""What every reader gives: records as named columns, with the place that each came from."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

BATCH_ROWS = 4096
BATCH_CHARACTERS = 1 << 22
MOST_ROW_CHARACTERS = 1 << 24


@dataclass(frozen=True)
class Record:
    place: str | int  # a line of the file, or the name of a file of its own
    cells: dict[str, Any]  # strings, but for JSON's lists and objects
    size: int
    json: str | None = None  # the line itself, so that its values can be passed on with their types


@dataclass(frozen=True)
class Batch:
    file: str
    names: list[str]
    records: list[Record]
    is_test: bool  # from the source's own test part

    def column(self, name: str) -> list[Any]:
        return [record.cells.get(name, "") for record in self.records]

    def strings(self, name: str) -> list[str]:
        return [cell if isinstance(cell, str) else json.dumps(cell) for cell in self.column(name)]

    def place(self, row: int) -> str:
        place = self.records[row].place
        return place if isinstance(place, str) else f"{self.file}, line {place}"


def in_batches(records: Iterable[Record], file: str, is_test: bool) -> Iterator[Batch]:
    """Group one file's records. A column stays known even through batches that lack it."""
    names: dict[str, Any] = {}
    waiting: list[Record] = []
    size = 0
    for record in records:
        names.update(record.cells)
        waiting.append(record)
        size += record.size
        if len(waiting) == BATCH_ROWS or size >= BATCH_CHARACTERS:
            yield Batch(file, list(names), waiting, is_test)
            waiting, size = [], 0
    if waiting:
        yield Batch(file, list(names), waiting, is_test)
