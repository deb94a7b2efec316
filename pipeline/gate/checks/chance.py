"""What counts as evidence. All checks share these rules, so chance trips each of them equally seldom."""

from statistics import NormalDist
from typing import NamedTuple

from chunkwise.pipeline.gate.assessment import ROUNDING
from chunkwise.pipeline.monitor.comparison import chance_of_so_many
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS

TO_HOLD = 0.001  # how often chance alone may fail one check, and so wake a person
TO_DOUBT = 0.01  # how often it may cost a new model the benefit of the doubt
TELLING_SHARE, FEWEST_OF_SMALL_DATA = 0.05, 8


class Share(NamedTuple):
    share: float
    rows: float  # of which it is a share


def are_telling(rows: int, among: int) -> bool:
    """Tell whether so many rows could matter. A person may well add a few hard ones to many."""
    return rows >= FEWEST_ROWS or rows >= max(FEWEST_OF_SMALL_DATA, TELLING_SHARE * among)


def is_beyond_chance(gap: float, error: float, tries: int = 1, chance: float = TO_HOLD) -> bool:
    """`error` is the gap's standard error. A check that looks at many labels or slices has as many tries."""
    return bool(gap > max(-NormalDist().inv_cdf(chance / max(tries, 1)) * error, ROUNDING))


def shares_differ(first: Share, second: Share, tries: int = 1, chance: float = TO_HOLD) -> bool:
    """This test is exact, so it holds for few rows and for rare labels too."""
    low, high = sorted((first, second))
    hits, others = round(high.share * high.rows), round(low.share * low.rows)
    return chance_of_so_many(hits, round(high.rows), others, round(low.rows)) < chance / max(tries, 1)
