"""Runs the searches from the cheapest to the dearest, and stops once the makespan meets the bound."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from shardplan.partitioning.bounds import counting_bound
from shardplan.partitioning.exact import ExactSearch, OutOfSteps
from shardplan.partitioning.greedy import level, longest_first
from shardplan.partitioning.tabu import trade

ALWAYS_EXACT_UNITS = 16

_MAX_EXACT_UNITS = 200
_MAX_TABU_UNITS = 5000
_CLOSE_ENOUGH = 1_000_000  # One part in this many above the bound is not worth a search.

# Each search counts its own kind of step.
_QUICK_LEVEL_STEPS = 400
_LEVEL_STEPS = 20_000
_FIRST_EXACT_STEPS = 10_000
_LAST_EXACT_STEPS = 100_000
_TABU_STEPS = 80_000_000


def solve(sizes: NDArray[np.int64], shards: int, *, quick: bool) -> tuple[list[int], int]:
    """The shard of each unit, and a lower bound. Sizes are positive, largest first, and outnumber the shards."""
    best = _Best(sizes, shards)
    if quick:
        best.level(_QUICK_LEVEL_STEPS)
    elif len(sizes) <= ALWAYS_EXACT_UNITS:
        best.level(_LEVEL_STEPS)
        best.search_exactly(math.inf)
    else:
        best.level(_LEVEL_STEPS)
        if len(sizes) <= _MAX_EXACT_UNITS and not best.close_enough():
            best.search_exactly(_FIRST_EXACT_STEPS)
        if len(sizes) <= _MAX_TABU_UNITS and not best.close_enough():
            best.trade(_TABU_STEPS)
        if len(sizes) <= _MAX_EXACT_UNITS and not best.close_enough():
            best.search_exactly(_LAST_EXACT_STEPS)
    return best.shard_of, best.bound


class _Best:
    """The best assignment and the best bound so far. No method makes either worse."""

    def __init__(self, sizes: NDArray[np.int64], shards: int) -> None:
        self._size_array, self._shards = sizes, shards
        self._sizes: list[int] = sizes.tolist()
        self.shard_of = longest_first(self._sizes, shards)
        self.bound = counting_bound(sizes, shards)
        self._goal = self.bound + self.bound // _CLOSE_ENOUGH

    def close_enough(self) -> bool:
        return self._makespan() <= max(self._goal, self.bound)

    def level(self, steps: int) -> None:
        if not self.close_enough():
            self.shard_of = level(self._sizes, self.shard_of, self._shards, goal=self._goal, steps=steps)

    def trade(self, steps: int) -> None:
        self.shard_of = trade(self._sizes, self.shard_of, self._shards, goal=self._goal, steps=steps)

    def search_exactly(self, steps: float) -> None:
        search = ExactSearch(self._sizes, self._shards, steps)
        with suppress(OutOfSteps):
            while (makespan := self._makespan()) > self.bound:
                if (lighter := search.fit(makespan - 1)) is None:
                    self.bound = makespan
                else:
                    self.shard_of = lighter
                    self.level(_QUICK_LEVEL_STEPS)

    def _makespan(self) -> int:
        return int(np.bincount(self.shard_of, self._size_array).max())
