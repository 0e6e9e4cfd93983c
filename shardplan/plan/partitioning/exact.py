"""An exhaustive search that says whether the units fit on the shards at a given capacity."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

_UNITS_PER_STEP = 8
"""Starting a shard reads every unit left. This many count as one step, so that steps stay in proportion to time."""


class OutOfSteps(Exception):
    """The search stopped before it had an answer."""


class ExactSearch:
    """Fills one shard at a time, around the largest unit left. Sizes are positive, largest first.

    All calls to `fit` share the `steps`. They also share the dead ends found, so the capacity must never rise.
    """

    def __init__(self, sizes: Sequence[int], shards: int, steps: float) -> None:
        self._sizes = sizes
        self._shards = shards
        self._steps_left = steps
        self._dead_ends: set[tuple[int, ...]] = set()

    def fit(self, capacity: int) -> list[int] | None:
        """Returns the shard of each unit, or None as proof that there is no way. Raises OutOfSteps."""
        if self._sizes[0] > capacity:
            return None
        units = list(range(len(self._sizes)))
        shard_of = [0] * len(units)
        if self._fill(units, self._shards, capacity, shard_of):
            return shard_of
        return None

    def _fill(self, units: list[int], shards: int, capacity: int, shard_of: list[int]) -> bool:
        """Whether the units fit on so many shards. If they do, their shards are written to `shard_of`."""
        if not units:
            return True
        sizes = [self._sizes[unit] for unit in units]
        self._spend(1 + len(units) // _UNITS_PER_STEP)
        spare = shards * capacity - sum(sizes)
        state = (shards, *sizes)
        if spare < 0 or state in self._dead_ends or _too_many_units(sizes, shards, capacity):
            return False

        for positions in self._ways_to_fill_a_shard(sizes, capacity, spare):
            rest = units.copy()
            for position in reversed(positions):
                unit = rest.pop(position)
                shard_of[unit] = shards - 1
            if self._fill(rest, shards - 1, capacity, shard_of):
                return True
        self._dead_ends.add(state)
        return False

    def _ways_to_fill_a_shard(self, sizes: list[int], capacity: int, spare: int) -> Iterator[tuple[int, ...]]:
        """Yields the positions of each set of units that holds the first, and leaves at most `spare` unused.

        A set is left out if a unit could join it, or replace a smaller member: the fuller set does as well.
        """
        negated_sizes = [-size for size in sizes]  # `bisect` needs ascending order.
        total_from = list(accumulate(reversed(sizes), initial=0))
        total_from.reverse()

        def extend(chosen: tuple[int, ...], room: int, may_waste: int) -> Iterator[tuple[int, ...]]:
            start = chosen[-1] + 1
            first_that_fits = bisect_left(negated_sizes, -room, start)
            if first_that_fits == len(sizes) and room <= may_waste:
                yield chosen
            for position in range(first_that_fits, len(sizes)):
                size = sizes[position]
                may_waste_here = may_waste
                if position > start:
                    skipped_size = sizes[position - 1]
                    if size == skipped_size:
                        continue
                    # With any more room left over, the skipped unit could replace this one.
                    may_waste_here = min(may_waste, skipped_size - size - 1)
                if room - total_from[position] > may_waste:
                    # Even all the remaining units would leave too much unused.
                    return
                self._spend(1)
                room_left = room - size
                if room_left <= may_waste_here or room_left >= sizes[-1]:
                    yield from extend((*chosen, position), room_left, may_waste_here)

        return extend((0,), capacity - sizes[0], spare)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OutOfSteps


def _too_many_units(sizes: list[int], shards: int, capacity: int) -> bool:
    """Whether the shards with the most units overflow even if they get the smallest ones."""
    full_rounds, last_shard = divmod(len(sizes) - 1, shards)
    crowded_shards = last_shard + 1
    crowded_units = crowded_shards * (full_rounds + 1)
    return sum(sizes[-crowded_units:]) > crowded_shards * capacity
