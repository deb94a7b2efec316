"""The spellings that share a canonical form and yet are different categories, as the grades `a` and `A`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.inputs.categories import BOOLEANS, canonical
from chunkwise.pipeline.inputs.field_features import DISTINCT_SPELLINGS, spelling_key
from chunkwise.pipeline.inputs.table import CATEGORIES, TableInput
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.targets import totals_of

_SAMPLE_BYTES = 10_000_000
_FEWEST_ROWS = 5  # Fewer are typing errors.
_CHANCE = 0.001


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


def _distinct_in(cells: Sequence[str], labels: Array, label_count: int) -> Iterator[str]:
    rows_of, forms = defaultdict(list), defaultdict(list)
    for row, cell in enumerate(cells):
        rows_of[cell].append(row)
    for spelling in sorted(rows_of, key=lambda each: (-len(rows_of[each]), each)):
        # `true` and `TRUE` may come from sources with other labels, but they never mean two things.
        if len(rows_of[spelling]) >= _FEWEST_ROWS and spelling.casefold() not in BOOLEANS:
            forms[canonical(spelling)].append(spelling)
    for usual, *others in forms.values():
        for other in others:
            counts = np.array([totals_of(labels[rows_of[each]], label_count) for each in (usual, other)])
            if _differ(counts):
                yield other


def _differ(counts: Array) -> bool:
    """`counts` has a row for each of two spellings, and a column for each label."""
    from scipy.stats import chi2_contingency  # It is slow to load, and few tables get this far.

    seen = counts[:, counts.any(axis=0)]
    return bool(seen.any(axis=1).all() and chi2_contingency(seen, correction=False).pvalue < _CHANCE)
