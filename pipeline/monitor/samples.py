"""Samples of rows for the gate to look at."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.targets.label_arrays import from_lists, names_of

SAMPLE_ROWS, SAMPLE_BYTES = 1000, 2_000_000
FEWEST_ROWS = 20  # A smaller sample tells nothing.
_FEWEST_LARGE_ROWS = 100  # A sample has this many even if they are large.


@dataclass(frozen=True)
class Sample:
    numbers: Array  # the rows' positions in their source
    inputs: Inputs
    labels: Array  # their names. Of several, the first in the alphabet stands for the row.
    weights: Array
    all_labels: Array  # a tuple of names for each row

    @classmethod
    def of(cls, numbers: Array, inputs: Inputs, labels: Iterable[Iterable[str]], weights: Array) -> "Sample":
        every = np.fromiter((tuple(sorted(own)) for own in labels), object)
        return cls(numbers, inputs, np.array([min(own, default="") for own in every], object), weights, every)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, chosen: Array) -> "Sample":
        rows = np.arange(len(self))[chosen]
        return Sample(**{name: column.take(rows) for name, column in vars(self).items()})

    def within(self, labels: Iterable[str]) -> "Sample":
        """Keep the rows that have no other labels than these."""
        known = set(labels)
        return self.take(np.array([known.issuperset(own) for own in self.all_labels], bool))

    def balanced(self, label_shares: Mapping[str, float]) -> Array:
        """Weigh the rows so that their labels have these shares, which takes a season out of a comparison.
        The weights add up to the share of the labels that the sample has."""
        labels, label_of_row = np.unique(self.labels, return_inverse=True)
        shares = np.array([label_shares.get(label, 0) for label in labels], float)
        return np.asarray(self.weights * (shares / np.bincount(label_of_row, self.weights))[label_of_row])

    def numbered(self, labels: Sequence[str]) -> Array:
        """Return a table of the rows' labels, as positions in this list."""
        position = {label: number for number, label in enumerate(labels)}
        return from_lists([[position[label] for label in own] for own in self.all_labels])


def live_rows(rows: Rows) -> Array:
    """Return the numbers of the rows on any side. `KnownRows.of` takes these, in this order."""
    return np.flatnonzero(rows.index()["sides"] != REPLACED)


def test_rows(rows: Rows) -> Array:
    return np.flatnonzero(rows.index()["sides"] == TEST)


def sample_of(rows: Rows, numbers: Array, most_rows: int = SAMPLE_ROWS) -> Sample:
    """Choose among these rows by their content, so that the source's order plays no part. Equal rows count
    once, unless they are events of a log."""
    index = rows.index()
    ranks = mix(index.get("events", index["keys"])[numbers], 1)
    if len(numbers) > 20 * most_rows:  # This spares sorting them all.
        is_low = ranks < np.uint64(2**64 * 10 * most_rows // len(numbers))
        numbers, ranks = (numbers[is_low], ranks[is_low]) if is_low.any() else (numbers, ranks)
    chosen = numbers[np.unique(ranks, return_index=True)[1][:most_rows]]
    fitting = int(np.searchsorted(np.cumsum(index["lengths"][chosen]), SAMPLE_BYTES))
    return rows_at(rows, np.sort(chosen[: max(fitting, _FEWEST_LARGE_ROWS)]))


def rows_at(rows: Rows, chosen: Array) -> Sample:
    index = rows.index()
    return Sample.of(
        chosen,
        rows.gather(chosen) if len(chosen) else Inputs.join([]),
        names_of(index["labels"][chosen], rows.labels),
        index["weights"][chosen].astype(float) if "weights" in index else np.ones(len(chosen)),
    )
