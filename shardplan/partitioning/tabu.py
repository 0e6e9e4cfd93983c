"""Tabu search: trades bundles of up to two units between shards until no shard is over a target load."""

import random
from collections.abc import Sequence
from itertools import combinations

import numpy as np

Bundle = tuple[int, ...]

_MAX_BUNDLES = 24  # For each shard. One with many units offers a fresh sample each time.
_PENALTY_GROWTH = 1.5
_MAX_PENALTY = 1000.0
_TIE_BREAK = 1e-3  # Well under one tick.
_FIXED_COST = 6000  # Of a trade, in the time that it takes to price one candidate.
_UNIT_COST = 20  # Of each unit on a shard that trades, likewise.


def trade(sizes: Sequence[int], shard_of: Sequence[int], shards: int, *, goal: int, steps: int) -> list[int]:
    """The best assignment met on the way from `shard_of`. Stops at a makespan of `goal`, or after `steps`."""
    market = _Market(sizes, shard_of, shards)
    best, makespan = list(shard_of), market.makespan()
    for _ in range(steps // market.cost_of_trade):
        if makespan <= goal:
            break
        # Aiming just one tick lower would crawl where ticks are fine.
        market.relieve(target=makespan - max(1, (makespan - goal) // 8))
        if (reached := market.makespan()) < makespan:
            best, makespan = market.shard_of.copy(), reached
    return best


class _Market:
    """The bundles that each shard offers, with their sizes in one table so that numpy prices all trades at once."""

    def __init__(self, sizes: Sequence[int], shard_of: Sequence[int], shards: int) -> None:
        self.shard_of = list(shard_of)
        self._sizes = sizes
        self._random = random.Random(0)
        self._members: list[list[int]] = [[] for _ in range(shards)]
        for unit, shard in enumerate(shard_of):
            self._members[shard].append(unit)

        crowd = -(-len(sizes) // shards) + 1
        self._width = min(_MAX_BUNDLES, 1 + crowd * (crowd + 1) // 2)
        candidates = self._width**2 * shards
        self.cost_of_trade = _FIXED_COST + candidates + _UNIT_COST * max(map(len, self._members))
        self._noise = np.random.RandomState(0).random_sample(2 * candidates) * _TIE_BREAK

        self._penalty = np.ones(shards)
        self._loads = np.zeros(shards)
        self._bundles: list[list[Bundle]] = [[] for _ in range(shards)]
        self._bundle_sizes = np.zeros((self._width, shards))
        for shard in range(shards):
            self._offer(shard)

    def makespan(self) -> int:
        return int(self._loads.max())

    def relieve(self, target: int) -> None:
        """Makes the cheapest trade that lightens one shard over `target`, even if it overloads another."""
        excess = self._loads - target
        heavy = self._random.choice((excess > 0).nonzero()[0].tolist())
        moved = self._bundle_sizes[:, heavy, None, None] - self._bundle_sizes
        cost = (np.maximum(excess + moved, 0) - np.maximum(excess, 0)) * self._penalty
        cost += np.maximum(excess[heavy] - moved, 0) * self._penalty[heavy]
        cost[moved <= 0] = np.inf
        cost[:, :, heavy] = np.inf
        costs = cost.ravel()
        offset = self._random.randrange(len(costs))
        costs += self._noise[offset : offset + len(costs)]
        cheapest = int(costs.argmin())

        if costs[cheapest] >= excess[heavy] * self._penalty[heavy]:
            self._raise_penalty(heavy)
        if costs[cheapest] == np.inf:
            self._offer(heavy)
            return
        pair, other = divmod(cheapest, len(excess))
        given, taken = self._bundles[heavy][pair // self._width], self._bundles[other][pair % self._width]
        self._move(given, heavy, other)
        self._move(taken, other, heavy)
        self._offer(heavy)
        self._offer(other, tabu=given)
        # One more shard takes a turn to lift its tabu and renew its sample.
        if (bystander := self._random.randrange(len(excess))) != other:
            self._offer(bystander)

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

    def _offer(self, shard: int, tabu: Bundle = ()) -> None:
        """Lists a shard's bundles, padded with empty ones. Units in `tabu` have just come and may not leave."""
        sizes = self._sizes
        self._loads[shard] = sum([sizes[unit] for unit in self._members[shard]])
        free = [unit for unit in self._members[shard] if unit not in tabu]
        if len(free) * (len(free) + 1) // 2 >= self._width:
            free = self._random.sample(free, min(len(free), self._width // 2))
        pairs = [*combinations(free, 2)][: self._width - 1 - len(free)]
        padding = self._width - len(free) - len(pairs)
        self._bundles[shard] = [*zip(free), *pairs, *[()] * padding]
        self._bundle_sizes[:, shard] = (
            [sizes[unit] for unit in free] + [sizes[first] + sizes[second] for first, second in pairs] + [0] * padding
        )
