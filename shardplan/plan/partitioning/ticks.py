"""Turns seconds into whole numbers of ticks, so that sums are exact and bounds can be rounded up."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_TOTAL_BITS = 52
"""All ticks together fit in this many bits, so any sum of them is exact in a float64 too."""
_DECIMAL_NOISE = 2.0**-48
"""Adding up decimals in binary takes them about this far from the decimal result, as a share of it."""


@dataclass(frozen=True)
class Ticks:
    """Times as counts of one tick. No count overstates its time, so a bound in ticks is a bound in seconds."""

    counts: NDArray[np.int64]
    tick: Fraction
    """The length of one tick, in seconds."""

    def seconds_at_most(self, count: int) -> float:
        """Converts ticks to seconds, rounding down."""
        exact = count * self.tick
        nearest = float(exact)
        if nearest > exact:
            return math.nextafter(nearest, 0.0)
        return nearest


def to_ticks(seconds: NDArray[np.float64]) -> Ticks:
    """Takes the longest tick that loses no more than floating-point rounding does."""
    total = float(seconds.sum())
    if total == 0:
        return Ticks(np.zeros(len(seconds), np.int64), Fraction(1))

    _, exponent = math.frexp(total)
    shift = _TOTAL_BITS - exponent
    scaled = np.ldexp(seconds, shift)
    counts = np.floor(scaled)
    if not np.array_equal(counts, scaled):
        # A time such as 0.1 s is not exact in binary, but it may be in decimal.
        decimal_ticks = _from_microseconds(seconds, total)
        if decimal_ticks is not None:
            return decimal_ticks
    return _with_longest_tick(counts, Fraction(2) ** -shift)


def _from_microseconds(seconds: NDArray[np.float64], total: float) -> Ticks | None:
    """Returns None unless every time was written with at most six decimals."""
    if total * 1e6 >= 2.0**_TOTAL_BITS:
        return None
    microseconds = seconds * 1e6
    counts = np.rint(microseconds)
    if np.any(np.abs(microseconds - counts) > microseconds * _DECIMAL_NOISE):
        return None
    # The tick is a little under a microsecond, so that a count which was rounded up does not overstate its time.
    return _with_longest_tick(counts, Fraction(1 - 2 * _DECIMAL_NOISE) / 10**6)


def _with_longest_tick(counts: NDArray[np.float64], tick: Fraction) -> Ticks:
    whole_counts = counts.astype(np.int64)
    common_factor = int(np.gcd.reduce(whole_counts))
    return Ticks(whole_counts // common_factor, tick * common_factor)
