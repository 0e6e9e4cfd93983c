"""The two searches with which `partition` looks for the very best split. Sizes are whole numbers, largest first.

The exhaustive one says whether the units fit at a given capacity. The tabu search trades bundles of up to two units
between shards, and accepts a loss in order to leave a dead end. Units that have just arrived are *tabu*: they may not
leave for a while, so the next trade cannot simply undo the last.
"""

import math
import random
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations

import numpy as np

from shardplan.plan.forecast import Floats

Bundle = tuple[int, ...]

_UNITS_PER_STEP = 8
"""Starting a shard reads every unit left. This many count as one step, so that steps stay in proportion to time."""

_MAX_BUNDLES = 24
"""The bundles that each shard may trade, as a new sample each time if it has more. Scoring grows with the square."""
_TARGET_DIVISOR = 8
"""The target lies an eighth of the way from the best makespan to the goal. One tick at a time would crawl."""
_PENALTY_GROWTH = 1.5
"""A stuck shard's penalty grows by this factor. More leaves a dead end sooner, but undoes more good work."""
_MAX_PENALTY = 1000.0
"""Once a penalty passes this, all shrink to their square roots, so that old dead ends fade."""
_TIE_BREAK = 1e-3
"""The most random noise that is added to a trade's cost. It is well under one tick, so it only breaks ties."""
_STEPS_PER_TRADE = 6000
"""The fixed work of making a trade, in steps. One step is the time that it takes to score one possible trade."""
_STEPS_PER_UNIT = 20
"""The further work for each unit on a shard that trades. Both keep the steps in proportion to time."""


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
        """Returns the shard of each unit, or None if there is no way. Raises OutOfSteps."""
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


def tabu_search(sizes: Sequence[int], shard_of: Sequence[int], shards: int, *, goal: int, steps: int) -> list[int]:
    """The best assignment met on the way from `shard_of`. Stops at a makespan of `goal`, or after `steps`."""
    search = _TabuSearch(sizes, shard_of, shards)
    best = list(shard_of)
    best_makespan = search.makespan()
    for _ in range(steps // search.steps_per_trade):
        if best_makespan <= goal:
            break
        wanted_gain = max(1, (best_makespan - goal) // _TARGET_DIVISOR)
        search.trade(target=best_makespan - wanted_gain)
        makespan = search.makespan()
        if makespan < best_makespan:
            best = search.shard_of.copy()
            best_makespan = makespan
    return best


class _TabuSearch:
    """Holds the bundles that each shard may trade. Their sizes are in one table, so numpy scores all trades at once."""

    def __init__(self, sizes: Sequence[int], shard_of: Sequence[int], shards: int) -> None:
        self.shard_of = list(shard_of)
        self._sizes = sizes
        self._random = random.Random(0)
        self._members: list[list[int]] = [[] for _ in range(shards)]
        for unit, shard in enumerate(shard_of):
            self._members[shard].append(unit)

        # There is room for the empty bundle, each unit and each pair, on a shard with one unit more than the mean.
        units_per_shard = math.ceil(len(sizes) / shards) + 1
        self._bundles_per_shard = min(_MAX_BUNDLES, 1 + _singles_and_pairs(units_per_shard))
        possible_trades = self._bundles_per_shard**2 * shards
        most_units = max(len(units) for units in self._members)
        self.steps_per_trade = _STEPS_PER_TRADE + possible_trades + _STEPS_PER_UNIT * most_units
        # Each trade takes a slice of this at a random offset, which is faster than drawing new noise.
        self._noise = np.random.RandomState(0).random_sample(2 * possible_trades) * _TIE_BREAK

        # A shard's penalty is the cost of each tick by which it is over the target.
        self._penalty = np.ones(shards)
        self._loads = np.zeros(shards)
        self._bundles: list[list[Bundle]] = [[] for _ in range(shards)]
        self._bundle_sizes = np.zeros((self._bundles_per_shard, shards))
        for shard in range(shards):
            self._list_bundles(shard)

    def makespan(self) -> int:
        return int(self._loads.max())

    def trade(self, target: int) -> None:
        """Makes the cheapest trade that lightens one shard over `target`, even if it overloads another."""
        excess = self._loads - target
        (overloaded,) = (excess > 0).nonzero()
        heavy = self._random.choice(overloaded.tolist())
        costs = self._trade_costs(heavy, excess)
        cheapest = int(costs.argmin())

        cost_of_no_trade = excess[heavy] * self._penalty[heavy]
        if costs[cheapest] >= cost_of_no_trade:
            self._raise_penalty(heavy)
        if costs[cheapest] == np.inf:
            self._list_bundles(heavy)
            return

        shards = len(self._members)
        bundle_pair, partner = divmod(cheapest, shards)
        given_index, taken_index = divmod(bundle_pair, self._bundles_per_shard)
        given = self._bundles[heavy][given_index]
        taken = self._bundles[partner][taken_index]
        self._move(given, heavy, partner)
        self._move(taken, partner, heavy)
        self._list_bundles(heavy)
        self._list_bundles(partner, tabu=given)

        # One more shard takes a turn to lift its tabu and renew its sample of bundles.
        bystander = self._random.randrange(shards)
        if bystander != partner:
            self._list_bundles(bystander)

    def _trade_costs(self, heavy: int, excess: Floats) -> Floats:
        """The cost of every trade out of `heavy`, as a flattened table of bundle given, bundle taken and partner.

        A trade costs the penalty for what it adds to the partner's excess, and for the excess that stays on `heavy`.
        """
        shifted = self._bundle_sizes[:, heavy, None, None] - self._bundle_sizes
        table = (np.maximum(excess + shifted, 0) - np.maximum(excess, 0)) * self._penalty
        table += np.maximum(excess[heavy] - shifted, 0) * self._penalty[heavy]
        table[shifted <= 0] = np.inf
        table[:, :, heavy] = np.inf

        costs: Floats = table.ravel()
        offset = self._random.randrange(len(costs))
        costs += self._noise[offset : offset + len(costs)]
        return costs

    def _raise_penalty(self, shard: int) -> None:
        """Makes a stuck shard's excess dearer, until passing it on is worth a loss elsewhere."""
        self._penalty[shard] *= _PENALTY_GROWTH
        if self._penalty[shard] > _MAX_PENALTY:
            np.sqrt(self._penalty, out=self._penalty)

    def _move(self, bundle: Bundle, source: int, target: int) -> None:
        for unit in bundle:
            self._members[source].remove(unit)
            self._members[target].append(unit)
            self.shard_of[unit] = target

    def _list_bundles(self, shard: int, tabu: Bundle = ()) -> None:
        """Updates a shard's load and its bundles: single units, then pairs, then at least one empty bundle."""
        sizes = self._sizes
        members = self._members[shard]
        slots = self._bundles_per_shard
        self._loads[shard] = sum([sizes[unit] for unit in members])

        free = [unit for unit in members if unit not in tabu]
        if _singles_and_pairs(len(free)) >= slots:
            free = self._random.sample(free, min(len(free), slots // 2))
        slots_for_pairs = slots - 1 - len(free)
        pairs = list(combinations(free, 2))[:slots_for_pairs]
        empty_slots = slots - len(free) - len(pairs)

        singles = zip(free)
        empties = [()] * empty_slots
        self._bundles[shard] = [*singles, *pairs, *empties]
        single_sizes = [sizes[unit] for unit in free]
        pair_sizes = [sizes[first] + sizes[second] for first, second in pairs]
        self._bundle_sizes[:, shard] = single_sizes + pair_sizes + [0] * empty_slots


def _singles_and_pairs(units: int) -> int:
    return units * (units + 1) // 2
