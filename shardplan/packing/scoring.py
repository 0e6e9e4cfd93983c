"""The figures of an assignment, and the two gates."""

import math
from collections.abc import Sequence

import numpy as np

from shardplan.forecast import chances
from shardplan.forecast.model import Forecast
from shardplan.forecast.observed import Draws, Indexes
from shardplan.model.assignment import Assignment
from shardplan.packing.problem import Goal, Problem

CHANCE, SLOW_SETUP = "chance", "slow set-up"
TICKS = 1024
SHARD_STREAMS = 256


class Scorer:
    """Judges assignments of one problem against one goal. The order of the shards changes no figure."""

    def __init__(self, problem: Problem, goal: Goal, forecast: Forecast) -> None:
        self.goal, self.forecast = goal, forecast
        self.slow_setup_s = forecast.slow_setup_s if goal.count_setup else 0.0
        self.tail_limit_s = math.inf if goal.budget_s is None else goal.budget_s * (1 - goal.margin)
        # The most typical test time that passes the slow set-up gate. A sum that is exactly at the limit passes.
        self.room_s = self.tail_limit_s * (1 + 1e-9) - self.slow_setup_s
        self._groups = np.array(problem.groups, dtype=np.intp)
        self._startup_s = np.array(problem.startup_s, dtype=np.float64)

        setup = forecast.setup_draws if goal.count_setup else np.zeros(1)
        self._tick_s = max(float(setup[-1]), 0.001) / (TICKS - 2)
        # Entry i is for i - 1 to i ticks of slack, so entry 0 is for tests that overrun by themselves.
        slack = (np.arange(TICKS) - 0.5) * self._tick_s
        self._setup_fits = (np.searchsorted(setup, slack, side="right") / len(setup)).astype(np.float32)

    def fits(self, loads: Draws) -> Draws:
        """For each test time, the chance that a job with it meets the budget."""
        assert self.goal.budget_s is not None
        ticks = (self.goal.budget_s - loads) / self._tick_s + 1
        return self._setup_fits.take(ticks.clip(0, TICKS - 1, out=ticks).astype(np.intp))

    def loads(self, shards: list[Indexes]) -> Draws:
        """Each shard's test time in every sampled build."""
        return np.array([self.forecast.total(units) + self._startup(units) for units in shards])

    def assignment(self, shards: list[Indexes], delays: Sequence[float] = ()) -> Assignment:
        """`delays`: how late each shard starts."""
        test_s = [float(self.forecast.typical[units].sum()) + self._startup(units) for units in shards]
        order = sorted(range(len(shards)), key=lambda shard: shards[shard][:1].tolist())
        loads = self.loads([shards[shard] for shard in order])
        heaviest_s = max(test_s)
        if delays:
            loads += np.array([delays[shard] for shard in order], dtype=np.float32)[:, None]
            heaviest_s = max(tests + delay for tests, delay in zip(test_s, delays, strict=True))

        chance, failed = None, []
        if self.goal.budget_s is not None:
            # Shards share the sampled build, and each draws its own set-up.
            chance = round(float(self.fits(loads).prod(axis=0).mean(dtype=np.float64)), 4)
            if chance < self.goal.confidence:
                failed.append(CHANCE)
            if heaviest_s > self.room_s:
                failed.append(SLOW_SETUP)

        luck = chances.uniform("shard", min(len(shards), SHARD_STREAMS))[np.arange(len(shards)) % SHARD_STREAMS]
        walls = np.sort((loads + self.forecast.setup_draws[(luck * chances.DRAWS).astype(np.intp)]).max(axis=0))
        return Assignment(
            shards=[units.tolist() for units in shards],
            test_s=test_s,
            chance=chance,
            tail_wall_s=heaviest_s + self.slow_setup_s,
            typical_wall_s=round(float(walls[len(walls) // 2]), 3),
            rare_wall_s=round(float(walls[len(walls) * 99 // 100]), 3),
            job_seconds=math.fsum(test_s) + len(shards) * self.forecast.typical_setup_s,
            failed=tuple(failed),
        )

    def _startup(self, units: Indexes) -> float:
        if not len(self._groups):
            return 0.0
        groups = np.unique(self._groups[units])
        return float(self._startup_s[groups[groups >= 0]].sum())
