"""95% intervals."""

import math

from msgspec import Struct

Z_95 = 1.96


class Interval(Struct, frozen=True):
    low: float
    high: float

    @classmethod
    def around(cls, value: float, standard_error: float, most: float = 1.0) -> "Interval":
        return cls(max(value - Z_95 * standard_error, 0.0), min(value + Z_95 * standard_error, most))


def share_interval(share: float, rows: float) -> Interval:
    """Return Wilson's interval, which is honest for few rows and for shares near 1 too."""
    prior = Z_95**2 / rows
    error = math.sqrt(max(share * (1 - share), 0) / rows + prior / (4 * rows))
    interval = Interval.around((share + prior / 2) / (1 + prior), error / (1 + prior))
    return Interval(min(interval.low, share), max(interval.high, share))
