"""The checks on the scores of the two models on today's test rows."""

import math

from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, STANDARD_ERRORS
from chunkwise.pipeline.gate.comparison import Comparison

MOST_CHAMPION_DROP = 0.1  # of accuracy


def champion_dropped(comparison: Comparison) -> str | None:
    """Fail if the champion scores far less than its recorded recalls predict for today's mix of labels."""
    today, recorded = comparison.champion_recall, comparison.champion_recorded_recall
    labels = [label for label in today if label in recorded]
    rows, rows_then = (sum(counts[label].rows for label in labels) for counts in (today, recorded))
    if rows < FEWEST_TELLING_ROWS:
        return None
    actual = sum(today[label].right for label in labels) / rows
    expected = (
        sum(today[label].rows * recorded[label].right / recorded[label].rows for label in labels) / rows
    )
    middle = (actual + expected) / 2
    error = math.sqrt(max(middle * (1 - middle), 0) * (1 / rows + 1 / rows_then))
    if expected - actual <= max(MOST_CHAMPION_DROP, STANDARD_ERRORS * error):
        return None
    return (
        f"The champion, version {comparison.version}, scores {actual:.1%} on today's test rows, far below "
        f"its recorded {expected:.1%}: their labels or their inputs may be wrong."
    )


def collapsed_recalls(comparison: Comparison) -> dict[str, str]:
    """Describe the loss of each label that the new model finds far less often than the champion."""
    collapsed = {}
    for label, (before, rows) in comparison.champion_recall.items():
        now = comparison.model_recall[label].right
        lost = before - now
        # The variance of the rows lost is at most the rows on which the two models can disagree.
        is_beyond_chance = lost >= STANDARD_ERRORS * math.sqrt(min(before + now, 2 * rows - before - now))
        if rows >= FEWEST_TELLING_ROWS and now <= before / 2 and lost >= rows / 4 and is_beyond_chance:
            collapsed[label] = f"{label!r} from {before / rows:.0%} to {now / rows:.0%} of {rows:,} test rows"
    return collapsed
