"""The spellings that share a canonical form and yet are different categories, as the grades `a` and `A`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.categories import BOOLEANS, canonical
from chunkwise.pipeline.kinds.field_features import DISTINCT_SPELLINGS, spelling_key
from chunkwise.pipeline.kinds.table import CATEGORIES, TableInput
from chunkwise.pipeline.targets.label_arrays import totals_of

_SAMPLE_BYTES = 10_000_000
_FEWEST_ROWS = 5  # Fewer are typing errors.
_CHANCE = 0.001


class _Test(NamedTuple):
    """Pearson's chi-squared."""

    rows: int
    statistic: float
    freedom: int


def distinct_spellings(rows: Rows) -> Arrays:
    """Return, as a model's array, those whose labels differ beyond chance from the commonest spelling's."""
    fields = TableInput.of(rows.columns)
    if not fields.has_spellings:
        return {}
    numbers = rows.sampled(_SAMPLE_BYTES)
    labels = rows.index()["labels"][numbers]
    keys = sorted(
        spelling_key(name, spelling)
        for role, name, cells in fields.cells_by_column(rows.gather(numbers))
        if role == CATEGORIES
        for spelling in _distinct_in(cells, labels, len(rows.labels))
    )
    return {DISTINCT_SPELLINGS: np.array(keys, np.uint64)} if keys else {}


def _distinct_in(cells: Sequence[str], labels: Array, label_count: int) -> list[str]:
    """Codes whose case matters may each have too few rows to tell. So those are also tested together."""
    tests = dict(_comparisons(cells, labels, label_count))
    clear = [spelling for spelling, own in tests.items() if own.rows >= _FEWEST_ROWS and _differ([own])]
    rest = [own for spelling, own in tests.items() if spelling not in clear]
    return list(tests) if rest[1:] and _differ(rest) else clear


def _comparisons(cells: Sequence[str], labels: Array, label_count: int) -> Iterator[tuple[str, _Test]]:
    """Compare the labels of each spelling with those of the commonest one of its form."""
    rows_of, forms = defaultdict(list), defaultdict(list)
    for row, cell in enumerate(cells):
        rows_of[cell].append(row)
    for spelling in sorted(rows_of, key=lambda each: (-len(rows_of[each]), each)):
        # `true` and `TRUE` may come from sources with other labels, but they never mean two things.
        if len(rows_of[spelling]) > 1 and spelling.casefold() not in BOOLEANS:
            forms[canonical(spelling)].append(spelling)
    for usual, *others in forms.values():
        for other in others:
            counts = np.array([totals_of(labels[rows_of[each]], label_count) for each in (usual, other)])
            counts, total = counts[:, counts.any(axis=0)], counts.sum()
            if counts.any(axis=1).all():
                expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / total
                # With this factor, the statistic's mean is its degrees of freedom on few rows too.
                statistic = ((counts - expected) ** 2 / expected).sum() * (total - 1) / total
                yield other, _Test(len(rows_of[other]), float(statistic), counts.shape[1] - 1)


def _differ(tests: Sequence[_Test]) -> bool:
    freedom = sum(each.freedom for each in tests)
    return bool(freedom and chdtrc(freedom, sum(each.statistic for each in tests)) < _CHANCE)
