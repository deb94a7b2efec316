"""Whether a column of a table has come to say something else about the label.

That happens when a join reads a value from after the outcome. Each column still looks as usual by itself, and
the champion may even do better on such rows, so no other check need notice.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.gate.checks import Failed
from chunkwise.pipeline.gate.checks.agreement import Answered
from chunkwise.pipeline.kinds.table import CATEGORIES, NUMBERS
from chunkwise.pipeline.monitor.samples import Quoter

MOST_ODDS_RATIO = 4
_LEAST_SHARE = 0.1  # of the new rows. What a rarer value means may change from one day to the next.
_STANDARD_ERRORS = 5  # Many values and labels are tried.


def column_changes(answered: Answered, quoter: Quoter) -> Failed:
    if quoter.rows.kind.is_plain_text:
        return {}
    sample, labels = answered.sample, answered.champion.model.labels
    weights = sample.weights / sample.weights.mean()
    expected = answered.for_mix(weights / weights.sum())
    actual = answered.scores.true[:, None] == np.arange(len(labels))
    worst, failed = _STANDARD_ERRORS, {}
    for described, has in _groups(answered, quoter):
        rows, then, now = weights @ has, (weights * has) @ expected, (weights * has) @ actual
        errors = np.abs(now - then) / np.sqrt((weights**2 * has) @ (expected * (1 - expected)) + 1)
        odds = [(count + 0.5) / (rows - count + 0.5) for count in (then, now)]
        errors[np.maximum(*odds) < MOST_ODDS_RATIO * np.minimum(*odds)] = 0
        if errors[label := int(errors.argmax())] > worst:
            worst = errors[label]
            failed["column_changed"] = (
                f"Of the new rows with {described}, {now[label] / rows:.0%} have the label "
                f"{labels[label]!r}, where the champion expects {then[label] / rows:.0%}. Has the column "
                f"changed its meaning, or is it filled in after the label is known?"
                f"{quoter.today(answered.worst_rows(has))}"
            )
    return failed


def _groups(answered: Answered, quoter: Quoter) -> Iterator[tuple[str, Array]]:
    """Describe each large group of rows that have a value in common, and mark its rows."""
    least = _LEAST_SHARE * len(answered.sample)
    for role, name, cells in quoter.rows.kind.cells_by_column(answered.sample.inputs):
        if role == CATEGORIES:
            for value, count in sorted(Counter(cells).items()):
                if count >= least:
                    shown = repr(value[:40]) if quoter.may_quote else "one value"
                    yield f"{shown} in the column {name!r}", np.array(cells, object) == value
        elif role == NUMBERS:
            numbers = np.array([float(cell or "nan") for cell in cells])
            is_empty = np.isnan(numbers)
            low, high = (0, 0) if is_empty.all() else np.quantile(numbers[~is_empty], (0.25, 0.75))
            for what, has in (("no", is_empty), ("a low", numbers <= low), ("a high", numbers >= high)):
                if has.sum() >= least:
                    yield f"{what} value in the column {name!r}", has
