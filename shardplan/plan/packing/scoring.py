"""Works out the figures of an assignment, and holds it against the two gates."""

import math
from collections.abc import Sequence

import numpy as np

from shardplan.plan.forecast import random_numbers
from shardplan.plan.forecast.model import Forecast
from shardplan.plan.forecast.observed import Draws, Floats, Indexes
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.overheads import Overheads
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.packing.turns import shards_waited_for

CHANCE_GATE = "chance"
SLOW_SETUP_GATE = "slow set-up"

ROUNDING = 1e-9
"""Limits are widened by this share, so that a sum which is exactly at one passes despite floating-point error."""
SETUP_TABLE_SIZE = 1024
"""The entries in the table of set-up chances. One entry spans about a thousandth of the longest set-up."""
SHARDS_WITH_OWN_SETUP_DRAWS = 256
"""For the median and the rare wall, further shards reuse the set-up draws of these. That bounds the memory."""


class Scorer:
    """Judges assignments of one problem against one goal. The order of the shards changes no figure."""

    def __init__(self, problem: Problem, goal: Goal, forecast: Forecast) -> None:
        self.goal = goal
        self.forecast = forecast
        self.overheads = Overheads(problem, forecast)

        if goal.count_setup:
            self.slow_setup_s = forecast.slow_setup_s
            setup_draws = forecast.setup_draws
        else:
            self.slow_setup_s = 0.0
            setup_draws = np.zeros(1)

        # The slow set-up gate holds typical tests plus a slow set-up under this limit.
        self.tail_limit_s = math.inf
        if goal.budget_s is not None:
            self.tail_limit_s = goal.budget_s * (1 - goal.margin)
        # This is the most typical test time that passes that gate.
        self.room_s = self.tail_limit_s * (1 + ROUNDING) - self.slow_setup_s

        # Entry i of the table is the chance that set-up fits in i - 1 to i ticks of spare time.
        # Entry 0 is therefore for tests that overrun the budget by themselves.
        self._tick_s = max(float(setup_draws[-1]), 0.001) / (SETUP_TABLE_SIZE - 2)
        spare_s = (np.arange(SETUP_TABLE_SIZE) - 0.5) * self._tick_s
        draws_that_fit = np.searchsorted(setup_draws, spare_s, side="right")
        self._setup_fits = (draws_that_fit / len(setup_draws)).astype(np.float32)

    def loads(self, shards: list[Indexes]) -> Draws:
        """Each shard's test time in every sampled build."""
        return np.array([self.forecast.total(units) + self.overheads.sample(units) for units in shards])

    def fits(self, loads: Draws) -> Draws:
        """For each test time, the chance that the job's agent and set-up let it meet the budget."""
        if not self.forecast.agents:
            return self._fits_with_setup(loads)
        fits = np.zeros_like(loads)
        for slowness, chance in self.forecast.agents:
            fits += chance * self._fits_with_setup(loads * slowness)
        return fits

    def test_s(self, units: Indexes) -> float:
        """One shard's typical test time."""
        return float(self.forecast.typical[units].sum()) + self.overheads.typical_s(units)

    def _fits_with_setup(self, loads: Draws) -> Draws:
        assert self.goal.budget_s is not None
        entries = (self.goal.budget_s - loads) / self._tick_s + 1
        entries.clip(0, SETUP_TABLE_SIZE - 1, out=entries)
        return self._setup_fits.take(entries.astype(np.intp))

    def chance(self, shards: list[Indexes]) -> float:
        """The chance that every shard meets the budget, unrounded, for searches that need no other figure."""
        return float(self.fits(self.loads(shards)).prod(axis=0).mean())

    def assignment(self, shards: list[Indexes], delays: Sequence[float] = ()) -> Assignment:
        """Works out every figure. `delays`, if given, says how many seconds late each shard starts."""
        test_s = [self.test_s(units) for units in shards]
        # Shards are scored in the order of their first units, so that renumbering them changes no figure.
        order = sorted(range(len(shards)), key=lambda shard: shards[shard][:1].tolist())
        loads = self.loads([shards[shard] for shard in order])
        heaviest_s = max(test_s)
        if delays:
            loads += np.array([delays[shard] for shard in order], dtype=np.float32)[:, None]
            heaviest_s = max(tests + delay for tests, delay in zip(test_s, delays, strict=True))
        elif self.goal.at_once and self.goal.at_once < len(shards):
            heaviest_s = self._add_turns(loads, order, test_s)

        chance = None
        failed = []
        if self.goal.budget_s is not None:
            # Shards share the sampled build, but their set-ups are independent, so their chances multiply.
            all_shards_fit = self.fits(loads).prod(axis=0)
            chance = round(float(all_shards_fit.mean(dtype=np.float64)), 4)
            if chance < self.goal.confidence:
                failed.append(CHANCE_GATE)
            if heaviest_s > self.room_s:
                failed.append(SLOW_SETUP_GATE)

        walls = self._sampled_walls(loads)
        return Assignment(
            shards=[units.tolist() for units in shards],
            test_s=test_s,
            chance=chance if self.forecast.knows_the_chance else None,
            tail_wall_s=heaviest_s + self.slow_setup_s,
            median_wall_s=round(float(walls[len(walls) // 2]), 3),
            rare_wall_s=round(float(walls[len(walls) * 99 // 100]), 3),
            job_seconds=math.fsum(test_s) + len(shards) * self.forecast.typical_setup_s,
            failed=tuple(failed),
        )

    def _sampled_walls(self, loads: Draws) -> Floats:
        """The slowest shard's wall in each sampled build, ascending."""
        shard_count = len(loads)
        setups = self.sampled_setups(shard_count)
        if self.forecast.agents:
            loads = loads * self.sampled_slowness(shard_count)
        return np.sort((loads + setups).max(axis=0))

    def sampled_setups(self, shard_count: int) -> Floats:
        """Each shard's set-up in every sampled build."""
        return sampled_for_shards("shard", self.forecast.setup_draws, shard_count)

    def sampled_slowness(self, shard_count: int) -> Draws:
        """The factor on each shard's test time that its agent brings, in every sampled build."""
        slowness, chances = np.array(self.forecast.agents, dtype=np.float32).T
        quantiles = _quantiles_for_shards("agent", shard_count)
        sampled: Draws = slowness[np.searchsorted(chances.cumsum()[:-1], quantiles)]
        return sampled

    def _add_turns(self, loads: Draws, order: list[int], test_s: list[float]) -> float:
        """Adds to each shard's loads the jobs that it waits for. Returns the typical time until the last one ends."""
        assert self.goal.at_once
        setup_s = self.forecast.typical_setup_s
        row_of = {shard: row for row, shard in enumerate(order)}
        end_s = list(test_s)
        for shard, earlier in shards_waited_for([seconds + setup_s for seconds in test_s], self.goal.at_once).items():
            loads[row_of[shard]] += loads[row_of[earlier]] + setup_s
            end_s[shard] += end_s[earlier] + setup_s
        return max(end_s)


def sampled_for_shards(stream: str, ascending: Floats, shard_count: int) -> Floats:
    """Each shard draws one of the equally likely values for itself, in every sampled build."""
    return ascending[(_quantiles_for_shards(stream, shard_count) * len(ascending)).astype(np.intp)]


def _quantiles_for_shards(stream: str, shard_count: int) -> Draws:
    table = random_numbers.uniform(stream, min(shard_count, SHARDS_WITH_OWN_SETUP_DRAWS))
    return table[np.arange(shard_count) % SHARDS_WITH_OWN_SETUP_DRAWS]
