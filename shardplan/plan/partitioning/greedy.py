"""The fast first answer: longest first, then swaps that lighten the heaviest shard."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Sequence

SizedUnit = tuple[int, int]
"""A size and its unit. It is a plain tuple, since a named one is slow to make for every unit of a large input."""

_NO_UNIT: SizedUnit = (0, -1)
"""Every shard holds this, and keeps it. A swap with it is therefore a plain move."""

_UNITS_TRIED = 24
"""About this many units of the heaviest shard are offered to each other shard. More only slows large inputs down."""
_SHARDS_PER_STEP = 8
"""Each round sorts the shards. This many count as one step, so that steps stay in proportion to time."""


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


def even_out(sizes: Sequence[int], shard_of: Sequence[int], shards: int, *, goal: int, steps: int) -> list[int]:
    """Moves or swaps single units until the heaviest shard is down to `goal`, nothing helps, or the steps run out."""
    search = _SwapSearch(sizes, shard_of, shards, steps)
    while search.steps_left > 0:
        if not search.lighten_heaviest(goal):
            break
    return search.shard_of


class _SwapSearch:
    """Keeps each shard's units sorted by size, so that the best partner for a swap is found by bisection."""

    def __init__(self, sizes: Sequence[int], shard_of: Sequence[int], shards: int, steps: int) -> None:
        self.shard_of = list(shard_of)
        self.steps_left = steps
        held = [[_NO_UNIT] for _ in range(shards)]
        loads = [0] * shards
        for unit in reversed(range(len(sizes))):
            held[shard_of[unit]].append((sizes[unit], unit))
            loads[shard_of[unit]] += sizes[unit]
        for units in held:
            units.sort()
        self._held = held
        self._loads = loads

    def lighten_heaviest(self, goal: int) -> bool:
        """Makes one swap, with the lightest shard that has one to offer. Returns False if it made none."""
        loads = self._loads
        *lighter_shards, heavy = sorted(range(len(loads)), key=loads.__getitem__)
        if loads[heavy] <= goal:
            return False
        self.steps_left -= len(loads) // _SHARDS_PER_STEP

        stride = 1 + len(self._held[heavy]) // _UNITS_TRIED
        offered = self._held[heavy][1::stride]
        for light in lighter_shards:
            self.steps_left -= len(offered)
            swap = _evenest_swap(offered, self._held[light], gap=loads[heavy] - loads[light])
            if swap is not None:
                given, taken = swap
                self._move(given, heavy, light)
                self._move(taken, light, heavy)
                return True
        return False

    def _move(self, sized_unit: SizedUnit, source: int, target: int) -> None:
        if sized_unit == _NO_UNIT:
            return
        size, unit = sized_unit
        position = bisect_left(self._held[source], sized_unit)
        del self._held[source][position]
        insort(self._held[target], sized_unit)
        self._loads[source] -= size
        self._loads[target] += size
        self.shard_of[unit] = target


def _evenest_swap(heavy: list[SizedUnit], light: list[SizedUnit], gap: int) -> tuple[SizedUnit, SizedUnit] | None:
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
