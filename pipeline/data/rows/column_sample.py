"""The first labelled rows of a table, column by column. Its columns get their roles from these."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from chunkwise.pipeline.kinds.batches import Batch, Place, first_match
from chunkwise.pipeline.kinds.table import is_blank

MOST_ROWS = 100_000
_MOST_CELLS, _FEWEST_ROWS = 2_000_000, 200
_LONGEST_CELL = 200  # The start of a text is enough to tell that it is one.


@dataclass
class SampledColumn:
    name: str
    cells: list[str] = field(default_factory=list)  # without the white space around them

    @cached_property
    def counts(self) -> Counter[str]:
        """Return how many rows have each value. Words such as NA are no value."""
        return Counter({cell: rows for cell, rows in Counter(self.cells).items() if not is_blank(cell)})

    @cached_property
    def values(self) -> list[str]:
        """They are sorted, so that the order of the rows plays no part."""
        return sorted(self.counts)

    def spread(self, most: int) -> list[str]:
        return self.values[:: 1 + len(self.values) // most]


@dataclass
class ColumnSample:
    columns: dict[str, SampledColumn]
    labels: list[str] = field(default_factory=list)
    places: list[tuple[str, str, Place]] = field(default_factory=list)  # each row's file, unit and number
    is_whole: bool = False  # whether the source has no further rows

    @classmethod
    def of(cls, batches: Iterable[Batch], names: list[str], label: str) -> "ColumnSample":
        sample = cls({name: SampledColumn(name) for name in names})
        most = min(max(_MOST_CELLS // max(len(names), 1), _FEWEST_ROWS), MOST_ROWS)
        for batch in batches:
            if len(sample.labels) == most:
                return sample
            if found := first_match(batch.names, [label]):
                sample._add(batch, found, most - len(sample.labels))
        sample.is_whole = len(sample.labels) < most
        return sample

    def place_of(self, name: str, cell: str) -> str:
        file, unit, place = self.places[self.columns[name].cells.index(cell)]
        return Batch(file, {}, [place], unit).place(0)

    def _add(self, batch: Batch, label: str, most: int) -> None:
        """Empty rows, sums below the table and repeated headers have no label."""
        labels = [cell.strip() for cell in batch.strings(label)]
        rows = [row for row, cell in enumerate(labels) if cell not in ("", label)][:most]
        self.labels += [labels[row] for row in rows]
        self.places += [(batch.file, batch.unit, batch.places[row]) for row in rows]
        for name, column in self.columns.items():
            found = first_match(batch.columns, [name])
            cells = batch.strings(found) if found else [""] * len(batch)
            column.cells += [cells[row].strip()[:_LONGEST_CELL] for row in rows]
