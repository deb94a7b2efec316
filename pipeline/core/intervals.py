"""95% intervals."""

import math

from msgspec import Struct

Z_95 = 1.96


class Interval(Struct, frozen=True):
    low: float
    high: float


def share_interval(share: float, rows: float) -> Interval:
    """Return Wilson's interval, which is honest for few rows and for shares near 1 too."""
    prior = Z_95**2 / rows
    error = math.sqrt(max(share * (1 - share), 0) / rows + prior / (4 * rows))
    middle, margin = (share + prior / 2) / (1 + prior), Z_95 * error / (1 + prior)
    return Interval(max(min(middle - margin, share), 0.0), min(max(middle + margin, share), 1.0))
