"""Runs the searches from the cheapest to the dearest, and stops once the makespan meets the lower bound.

The limits here, and the settings in `tabu`, were tuned on the published instances that docs/internals/packing.md names.
Each trades time for a smaller makespan, or for a proof. They count steps and not seconds, so that results repeat.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shardplan.plan.partitioning.bounds import counting_bound
from shardplan.plan.partitioning.exact import ExactSearch, OutOfSteps
from shardplan.plan.partitioning.greedy import even_out, longest_first
from shardplan.plan.partitioning.tabu import tabu_search

ALWAYS_EXACT_UNITS = 16
"""Up to this many units, the exhaustive search has no step limit. Its worst case grows exponentially with more."""
_MAX_EXACT_UNITS = 200
"""With more units, the exhaustive search is skipped, as it would be unlikely to finish within its steps."""
_MAX_TABU_UNITS = 5000
"""With more units, the tabu search is skipped, as its steps would buy too few trades to matter."""
_CLOSE_ENOUGH = 1_000_000
"""One part in this many above the bound is not worth a search: that is under 4 ms in an hour."""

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


def solve(sizes: NDArray[np.int64], shards: int, *, quick: bool) -> tuple[list[int], int]:
    """The shard of each unit, and a lower bound. Sizes are positive, largest first, and outnumber the shards."""
    best = _BestSoFar(sizes, shards)
    if quick:
        best.even_out(_QUICK_SWAP_STEPS)
    elif len(sizes) <= ALWAYS_EXACT_UNITS:
        best.even_out(_SWAP_STEPS)
        best.search_exactly(math.inf)
    else:
        best.even_out(_SWAP_STEPS)
        if len(sizes) <= _MAX_EXACT_UNITS and not best.is_close_enough():
            best.search_exactly(_FIRST_EXACT_STEPS)
        if len(sizes) <= _MAX_TABU_UNITS and not best.is_close_enough():
            best.search_with_tabu(_TABU_STEPS)
        if len(sizes) <= _MAX_EXACT_UNITS and not best.is_close_enough():
            best.search_exactly(_LAST_EXACT_STEPS)
    return best.shard_of, best.bound


class _BestSoFar:
    """The best assignment and the best lower bound so far. No method makes either worse."""

    def __init__(self, sizes: NDArray[np.int64], shards: int) -> None:
        self._size_array = sizes
        self._sizes: list[int] = sizes.tolist()
        self._shards = shards
        self.shard_of = longest_first(self._sizes, shards)
        self.bound = counting_bound(sizes, shards)
        self._goal = self.bound + self.bound // _CLOSE_ENOUGH

    def is_close_enough(self) -> bool:
        return self._makespan() <= max(self._goal, self.bound)

    def even_out(self, steps: int) -> None:
        if not self.is_close_enough():
            self.shard_of = even_out(self._sizes, self.shard_of, self._shards, goal=self._goal, steps=steps)

    def search_with_tabu(self, steps: int) -> None:
        self.shard_of = tabu_search(self._sizes, self.shard_of, self._shards, goal=self._goal, steps=steps)

    def search_exactly(self, steps: float) -> None:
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
                self.even_out(_QUICK_SWAP_STEPS)

    def _makespan(self) -> int:
        loads = np.bincount(self.shard_of, self._size_array)
        return int(loads.max())
