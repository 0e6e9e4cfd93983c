"""Exhaustive search: do the units fit on the shards at a given capacity?"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate


class OutOfSteps(Exception):
    """The search stopped before it had an answer."""


class ExactSearch:
    """Fills one shard at a time, around the largest unit left. Sizes are positive, largest first.

    Capacities must not rise from call to call: dead ends are remembered, and `steps` is shared.
    """

    def __init__(self, sizes: Sequence[int], shards: int, steps: float) -> None:
        self._sizes, self._shards, self._steps = sizes, shards, steps
        self._dead_ends: set[tuple[int, ...]] = set()

    def fit(self, capacity: int) -> list[int] | None:
        """The shard of each unit, or None as proof that there is no way. Raises OutOfSteps."""
        shard_of = [0] * len(self._sizes)
        fits = self._sizes[0] <= capacity and self._fill(list(range(len(shard_of))), self._shards, capacity, shard_of)
        return shard_of if fits else None

    def _fill(self, units: list[int], shards: int, capacity: int, shard_of: list[int]) -> bool:
        if not units:
            return True
        sizes = [self._sizes[unit] for unit in units]
        self._spend(1 + len(units) // 8)
        spare = shards * capacity - sum(sizes)
        state = (shards, *sizes)
        if spare < 0 or state in self._dead_ends or _too_many(sizes, shards, capacity):
            return False
        for chosen in self._completions(sizes, capacity, spare):
            rest = units.copy()
            for position in reversed(chosen):
                shard_of[rest.pop(position)] = shards - 1
            if self._fill(rest, shards - 1, capacity, shard_of):
                return True
        self._dead_ends.add(state)
        return False

    def _completions(self, sizes: list[int], capacity: int, spare: int) -> Iterator[tuple[int, ...]]:
        """Positions of the units that can share a shard with the first, and leave at most `spare` unused.

        A set is left out if a unit could join it, or replace a smaller member: the fuller set does as well.
        """
        negated = [-size for size in sizes]
        from_here = [*accumulate(reversed(sizes), initial=0)][::-1]

        def extend(chosen: tuple[int, ...], room: int, may_waste: int) -> Iterator[tuple[int, ...]]:
            start = chosen[-1] + 1
            first = bisect_left(negated, -room, start)
            if first == len(sizes) and room <= may_waste:
                yield chosen
            for position in range(first, len(sizes)):
                size = sizes[position]
                if position > start:
                    if size == sizes[position - 1]:
                        continue
                    may_waste_here = min(may_waste, sizes[position - 1] - size - 1)
                else:
                    may_waste_here = may_waste
                if room - from_here[position] > may_waste:
                    return
                self._spend(1)
                left = room - size
                if left <= may_waste_here or left >= sizes[-1]:
                    yield from extend((*chosen, position), left, may_waste_here)

        return extend((0,), capacity - sizes[0], spare)

    def _spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise OutOfSteps


def _too_many(sizes: list[int], shards: int, capacity: int) -> bool:
    """Whether the shards with the most units overflow even with the smallest ones."""
    rounds, crowded = divmod(len(sizes) - 1, shards)
    return sum(sizes[-(crowded + 1) * (rounds + 1) :]) > (crowded + 1) * capacity
