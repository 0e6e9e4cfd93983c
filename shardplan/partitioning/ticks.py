"""Turns seconds into whole numbers, so that sums are exact and bounds can be rounded up."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_TOTAL_BITS = 52  # Any sum of ticks is exact in a float64 too.
_DECIMAL_NOISE = 2.0**-48  # How far adding up decimals in binary takes them from the decimal result, relatively.


@dataclass(frozen=True)
class Ticks:
    """Times as counts of one tick. No count overstates its time, so a bound in ticks is a bound in seconds."""

    counts: NDArray[np.int64]
    tick: Fraction

    def seconds_at_most(self, count: int) -> float:
        exact = count * self.tick
        nearest = float(exact)
        return nearest if nearest <= exact else math.nextafter(nearest, 0.0)


def to_ticks(seconds: NDArray[np.float64]) -> Ticks:
    """Takes the longest tick that loses no more than floating-point rounding does."""
    total = float(seconds.sum())
    if total == 0:
        return Ticks(np.zeros(len(seconds), np.int64), Fraction(1))
    shift = _TOTAL_BITS - math.frexp(total)[1]
    scaled = np.ldexp(seconds, shift)
    counts, tick = np.floor(scaled), Fraction(2) ** -shift
    if not np.array_equal(counts, scaled):
        counts, tick = _as_decimals(seconds, total) or (counts, tick)
    whole = counts.astype(np.int64)
    common = int(np.gcd.reduce(whole))
    return Ticks(whole // common, tick * common)


def _as_decimals(seconds: NDArray[np.float64], total: float) -> tuple[NDArray[np.float64], Fraction] | None:
    """Counts of microseconds, if the times were written with at most six decimals."""
    if total * 1e6 >= 2.0**_TOTAL_BITS:
        return None
    scaled = seconds * 1e6
    counts = np.rint(scaled)
    if np.any(np.abs(scaled - counts) > scaled * _DECIMAL_NOISE):
        return None
    return counts, Fraction(1 - 2 * _DECIMAL_NOISE) / 10**6
