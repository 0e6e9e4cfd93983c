"""Splits plain times among a fixed number of shards. It knows nothing of forecasts, rules or budgets.

The *makespan* is the load of the heaviest shard. `assign` lowers it by longest first and then by swaps, which is about
as far as a forecast can see. `partition` goes on from there with the searches in `optimum`. Their limits were tuned on
the instances that docs/internals/packing.md names, and count steps and not seconds, so that results repeat.
"""

import heapq
import math
import sys
from bisect import bisect_left, insort
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from shardplan.plan.forecast import Floats, Indexes
from shardplan.plan.packing.optimum import ExactSearch, OutOfSteps, tabu_search

_Sized = tuple[int, int]  # A size and its unit. A named tuple would be slow to make for every unit of a large input.

_ALWAYS_EXACT_UNITS = 16
"""Up to this many units, the exhaustive search has no step limit. Its worst case grows exponentially with more."""
_MAX_EXACT_UNITS = 200
"""With more units, the exhaustive search is skipped, as it would be unlikely to finish within its steps."""
_MAX_TABU_UNITS = 5000
"""With more units, the tabu search is skipped, as its steps would buy too few trades to matter."""
_CLOSE_ENOUGH = 1_000_000
"""One part in this many above the bound is not worth a search: that is under 4 ms in an hour."""
_WITHIN_THE_NOISE = 200
"""The same for a plan: every sampled build varies by more than this half percent."""

# Each search counts its own kind of step. A case that uses all of them takes about a second.
_QUICK_SWAP_STEPS = 400
"""Single swaps, where they run many times: for each shard count tried, and after each exhaustive find."""
_SWAP_STEPS = 20_000
"""Single swaps, where they run once."""
_FIRST_EXACT_STEPS = 10_000
"""A short exhaustive search, which settles easy cases before the tabu search spends its steps on them."""
_TABU_STEPS = 80_000_000
"""The tabu search. One step is the scoring of one possible trade."""
_LAST_EXACT_STEPS = 100_000
"""A longer exhaustive search, which tries to beat the tabu search's result or to prove it the best."""
_UNITS_TRIED = 24
"""About this many units of the heaviest shard are tried against each other shard. More only slows large inputs down."""
_SHARDS_PER_STEP = 8
"""Each round sorts the shards. This many count as one step, so that steps stay in proportion to time."""

_TOTAL_BITS = 52
"""All ticks together fit in this many bits, so any sum of them is exact in a float64 too."""
_DECIMAL_NOISE = 2.0**-48
"""Adding up decimals in binary takes them about this far from the decimal result, as a fraction of it."""
_JUST_UNDER_A_MICROSECOND = Fraction(1 - 2 * _DECIMAL_NOISE) / 10**6


@dataclass(frozen=True)
class Partition:
    """A grouping of named units, and how far from the best it can be."""

    shards: list[list[str]]
    """The names on each shard, in input order. Shards are in order of their longest unit."""
    makespan: float
    """Seconds on the heaviest shard."""
    lower_bound: float
    """No grouping has a smaller makespan than this."""
    optimal: bool
    """Whether it is proved that no grouping is better, floating-point rounding aside."""


def partition(seconds: Mapping[str, float], shards: int) -> Partition:
    """Groups the names into `min(shards, len(seconds))` shards, none empty, with the smallest makespan found.

    The grouping does not depend on the order of `seconds`. Raises ValueError if `shards` is under 1, or if a time
    is negative, infinite or NaN.
    """
    names = list(seconds)
    times = np.fromiter(seconds.values(), np.float64, len(names))
    _check(times, shards, names)
    if not names:
        return Partition(shards=[], makespan=0.0, lower_bound=0.0, optimal=True)

    order = _longest_then_by_name(times, names)
    sizes, tick = _to_ticks(times[order])
    shard_of = np.empty_like(order)
    shard_of[order], bound = _solve(sizes, shards, _Search.for_the_optimum)
    units_by_shard = np.split(np.argsort(shard_of, kind="stable"), np.cumsum(np.bincount(shard_of))[:-1])

    makespan = max(math.fsum(times[units].tolist()) for units in units_by_shard)
    lower_bound = max(_rounded_down(bound * tick), float(times.max()))
    name_array = np.array(names, dtype=object)
    return Partition(
        shards=[name_array[units].tolist() for units in units_by_shard],
        makespan=makespan,
        lower_bound=lower_bound,
        optimal=makespan <= lower_bound or int(np.bincount(shard_of[order], sizes).max()) == bound,
    )


def assign(seconds: Floats, shards: int, *, thorough: bool = False) -> Indexes:
    """The shard of each unit. No shard is empty if there are enough units."""
    _check(seconds, shards, range(len(seconds)))
    order = np.argsort(-seconds, kind="stable")
    sizes, _ = _to_ticks(seconds[order])
    shard_of = np.empty_like(order)
    shard_of[order], _ = _solve(sizes, shards, _Search.thoroughly if thorough else _Search.quickly)
    return shard_of


def longest_first(sizes: Sequence[int], shards: int) -> list[int]:
    """The shard of each unit, when each in turn goes to the lightest shard. Sizes come largest first."""
    # Each entry is `load * shards + shard`, because plain integers compare much faster than pairs.
    heap = list(range(shards))
    shard_of = []
    for size in sizes:
        lightest = heap[0]
        heapq.heapreplace(heap, lightest + size * shards)
        shard_of.append(lightest % shards)
    return shard_of


def _check(times: Floats, shards: int, labels: Sequence[object]) -> None:
    if shards < 1:
        raise ValueError(f"shards must be at least 1, not {shards}")
    valid = np.isfinite(times) & (times >= 0)
    if not valid.all():
        unit = int(valid.argmin())
        raise ValueError(f"the time of unit {labels[unit]!r} must be finite and not negative, not {times[unit]}")
    if len(times) and times.max() > sys.float_info.max / len(times):
        raise ValueError(f"a time of {times.max()} is too large to add up")


def _longest_then_by_name(times: Floats, names: Sequence[str]) -> Indexes:
    """The units, longest first. Sorting names is slow, so only those whose times tie are compared."""
    order = np.argsort(-times)
    same_as_next = np.diff(times[order]) == 0
    is_tied = np.append(same_as_next, False) | np.append(False, same_as_next)
    tied_units = np.sort(order[is_tied]).tolist()
    by_name = np.array(sorted(tied_units, key=names.__getitem__), dtype=np.intp)
    order[is_tied] = by_name[np.argsort(-times[by_name], kind="stable")]
    return order


def _solve(sizes: NDArray[np.int64], shards: int, improve: Callable[["_Search"], None]) -> tuple[Indexes, int]:
    """The shard of each unit, and a lower bound. Sizes come largest first, and may end in zeros."""
    shards = min(shards, len(sizes))
    positive = sizes[: np.count_nonzero(sizes)]
    if len(positive) > shards:
        search = _Search(positive, shards)
        improve(search)
        shard_of = _renumber(np.array(search.shard_of), shards)
        bound = search.bound
    else:
        shard_of = np.arange(len(positive))
        bound = int(positive.max(initial=0))

    zeros = len(sizes) - len(positive)
    if zeros:
        # A time of zero is seldom quite true, so such units are dealt out evenly, to the lightest shards first.
        loads = np.bincount(shard_of, positive, shards)
        lightest_first = np.argsort(loads, kind="stable")
        shard_of = np.append(shard_of, np.resize(lightest_first, zeros))
    return shard_of, bound


def _renumber(shard_of: Indexes, shards: int) -> Indexes:
    """Numbers the shards by their first unit, and gives any empty shard a unit from one that has several."""
    units = np.arange(len(shard_of))
    no_unit = len(units)
    first_unit = np.full(shards, no_unit)
    np.minimum.at(first_unit, shard_of, units)

    # A unit's leader is the first unit of its shard. Making a unit its own leader gives it a new shard.
    leader = first_unit[shard_of]
    empty_shards = np.count_nonzero(first_unit == no_unit)
    if empty_shards:
        followers = np.flatnonzero(leader != units)
        smallest_followers = followers[-empty_shards:]
        leader[smallest_followers] = smallest_followers

    leaders_so_far = np.cumsum(leader == units)
    numbers: Indexes = leaders_so_far[leader] - 1
    return numbers


class _Search:
    """The best assignment and lower bound so far. Sizes are positive, largest first, and outnumber the shards."""

    def __init__(self, sizes: NDArray[np.int64], shards: int) -> None:
        self._size_array = sizes
        self._sizes: list[int] = sizes.tolist()
        self._shards = shards
        self.shard_of = longest_first(self._sizes, shards)
        self.bound = _counting_bound(sizes, shards)
        self._goal = self.bound + self.bound // _CLOSE_ENOUGH

    def quickly(self) -> None:
        self._swap(_QUICK_SWAP_STEPS)

    def thoroughly(self) -> None:
        """A few long units can leave single swaps stuck well above the best, which a short search then finds."""
        self._swap(_SWAP_STEPS)
        if len(self._sizes) <= _MAX_EXACT_UNITS and self._makespan() > self.bound + self.bound // _WITHIN_THE_NOISE:
            self._search_exactly(_FIRST_EXACT_STEPS)

    def for_the_optimum(self) -> None:
        units = len(self._sizes)
        self._swap(_SWAP_STEPS)
        if units <= _ALWAYS_EXACT_UNITS:
            self._search_exactly(math.inf)
        if units <= _MAX_EXACT_UNITS and not self._is_close_enough():
            self._search_exactly(_FIRST_EXACT_STEPS)
        if units <= _MAX_TABU_UNITS and not self._is_close_enough():
            self.shard_of = tabu_search(self._sizes, self.shard_of, self._shards, goal=self._goal, steps=_TABU_STEPS)
        if units <= _MAX_EXACT_UNITS and not self._is_close_enough():
            self._search_exactly(_LAST_EXACT_STEPS)

    def _makespan(self) -> int:
        return int(np.bincount(self.shard_of, self._size_array).max())

    def _is_close_enough(self) -> bool:
        return self._makespan() <= max(self._goal, self.bound)

    def _search_exactly(self, steps: float) -> None:
        """Asks for one tick less than the makespan, again and again. If nothing fits, the makespan is the bound."""
        search = ExactSearch(self._sizes, self._shards, steps)
        while (makespan := self._makespan()) > self.bound:
            try:
                lighter = search.fit(makespan - 1)
            except OutOfSteps:
                return
            if lighter is None:
                self.bound = makespan
            else:
                self.shard_of = lighter
                self._swap(_QUICK_SWAP_STEPS)

    def _swap(self, steps: int) -> None:
        """Swaps single units off the heaviest shard, each time with the lightest shard that it can gain from."""
        if self._is_close_enough():
            return
        # Each shard's pairs of size and unit are kept sorted, so that the best partner is found by bisection.
        # Each also holds a pair of size 0 that is no unit, and a swap with that is a plain move.
        held = [[(0, -1)] for _ in range(self._shards)]
        for unit in reversed(range(len(self._sizes))):
            held[self.shard_of[unit]].append((self._sizes[unit], unit))
        for pairs in held:
            pairs.sort()
        loads = [sum(size for size, _ in pairs) for pairs in held]

        while steps > 0 and max(loads) > self._goal:
            *lighter_shards, heavy = sorted(range(self._shards), key=loads.__getitem__)
            steps -= self._shards // _SHARDS_PER_STEP
            tried = held[heavy][1 :: 1 + len(held[heavy]) // _UNITS_TRIED]
            for light in lighter_shards:
                steps -= len(tried)
                if swap := _evenest_swap(tried, held[light], gap=loads[heavy] - loads[light]):
                    break
            else:
                return
            for (size, unit), source, target in zip(swap, (heavy, light), (light, heavy), strict=True):
                if size:
                    del held[source][bisect_left(held[source], (size, unit))]
                    insort(held[target], (size, unit))
                    loads[source] -= size
                    loads[target] += size
                    self.shard_of[unit] = target


def _evenest_swap(heavy: list[_Sized], light: list[_Sized], gap: int) -> tuple[_Sized, _Sized] | None:
    """The unit of each shard whose swap leaves the smallest gap between their loads. None if no swap narrows it."""
    best = None
    best_gap = gap
    for given in heavy:
        given_size, _ = given
        ideal_size = given_size - gap // 2
        # Only the two units on either side of the ideal size can be the best partner.
        above = bisect_left(light, (ideal_size,))
        below = above - 1 if above else 0
        for taken in light[below : above + 1]:
            taken_size, _ = taken
            new_gap = abs(gap - 2 * (given_size - taken_size))
            if new_gap < best_gap:
                best = (given, taken)
                best_gap = new_gap
    return best


def _counting_bound(sizes: NDArray[np.int64], shards: int) -> int:
    """The greatest of the largest unit, the mean load, and what the shards with the most units must hold."""
    # Entry i is the total of the i largest units.
    totals = np.concatenate(([0], np.cumsum(sizes)))
    mean_load = (int(totals[-1]) + shards - 1) // shards

    # However the largest `q * shards + r` units are dealt out, some `r` shards hold at least `r * (q + 1)` of them.
    # At best those are the smallest of them. The arrays have one entry for each number of units dealt.
    dealt = np.arange(1, len(sizes) + 1)
    full_rounds, last_shard = np.divmod(dealt - 1, shards)
    crowded_shards = last_shard + 1
    crowded_units = crowded_shards * (full_rounds + 1)
    crowded_total = totals[dealt] - totals[dealt - crowded_units]
    crowded_load = (crowded_total + crowded_shards - 1) // crowded_shards  # This is the mean, rounded up.

    return max(int(sizes[0]), mean_load, int(crowded_load.max()))


def _to_ticks(seconds: Floats) -> tuple[NDArray[np.int64], Fraction]:
    """The times as whole numbers of ticks, so that sums are exact, and the length of a tick in seconds.

    No count overstates its time, so a bound in ticks is a bound in seconds. The tick is the longest that loses no more
    than floating-point rounding does.
    """
    total = float(seconds.sum())
    if total == 0:
        return np.zeros(len(seconds), np.int64), Fraction(1)
    shift = _TOTAL_BITS - math.frexp(total)[1]
    scaled = np.ldexp(seconds, shift)
    counts = np.floor(scaled)
    tick = Fraction(1, 1 << shift) if shift >= 0 else Fraction(1 << -shift)

    # A time such as 0.1 s is not exact in binary, but it may be in microseconds.
    if not np.array_equal(counts, scaled) and total * 1e6 < 2.0**_TOTAL_BITS:
        microseconds = seconds * 1e6
        if np.all(np.abs(microseconds - np.rint(microseconds)) <= microseconds * _DECIMAL_NOISE):
            counts = np.rint(microseconds)
            # The tick is a little short, so that a count which was rounded up does not overstate its time.
            tick = _JUST_UNDER_A_MICROSECOND
    whole_counts = counts.astype(np.int64)
    common_factor = int(np.gcd.reduce(whole_counts))
    return whole_counts // common_factor, tick * common_factor


def _rounded_down(exact: Fraction) -> float:
    nearest = float(exact)
    return math.nextafter(nearest, 0.0) if nearest > exact else nearest
