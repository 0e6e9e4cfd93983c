"""Works out the figures of shards that share work, and holds them against the two gates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast import random_numbers
from shardplan.plan.forecast.observed import Floats
from shardplan.plan.packing.assignment import Assignment, Claim
from shardplan.plan.packing.problem import Problem
from shardplan.plan.packing.scoring import CHANCE_GATE, ROUNDING, SLOW_SETUP_GATE, Scorer, sampled_for_shards
from shardplan.plan.packing.sharing.batches import Batcher
from shardplan.plan.packing.sharing.simulation import Simulation, Times, fixed_times


class Waits(NamedTuple):
    """How long the shards wait for agents."""

    usual: Floats  # Each shard draws one of these, which are ascending.
    own: Sequence[float]  # It then waits this long behind other jobs of the same build.


class SharedScorer:
    def __init__(self, problem: Problem, scorer: Scorer, waits: Waits | None = None) -> None:
        self._problem = problem
        self._scorer = scorer
        self._forecast = scorer.forecast
        self._goal = scorer.goal
        self._waits = waits
        self._batcher = Batcher(problem)

    def assignment(self, owners: Assignment, claims: tuple[Claim, ...]) -> Assignment:
        """`owners` has the figures of the planned units, as they would run with no store."""
        count = len(owners.shards)
        # A fleet's waits already hold the turns that `concurrency` makes shards take.
        at_once = None if self._waits else self._goal.at_once
        simulation = Simulation(self._batcher, claims, count, at_once)

        setups = self._scorer.sampled_setups(count).T
        ends = self._sampled_ends(simulation, setups + self._sampled_waits(count))
        walls = np.sort(ends.max(axis=1))
        tail_wall_s = self._wall_with_a_slow_setup(simulation, count)

        chance = None
        failed = []
        if self._goal.budget_s is not None:
            counted = ends if self._goal.count_setup else ends - setups
            chance = round(float(np.mean(counted.max(axis=1) <= self._goal.budget_s)), 4)
            if chance < self._goal.confidence:
                failed.append(CHANCE_GATE)
            if tail_wall_s > self._scorer.tail_limit_s * (1 + ROUNDING):
                failed.append(SLOW_SETUP_GATE)

        shared_test_s = self._typical_test_s(simulation, count)
        return replace(
            owners,
            chance=chance,
            tail_wall_s=tail_wall_s,
            median_wall_s=round(float(walls[len(walls) // 2]), 3),
            rare_wall_s=round(float(walls[len(walls) * 99 // 100]), 3),
            job_seconds=sum(shared_test_s) + count * self._forecast.typical_setup_s,
            failed=tuple(failed),
            claims=claims,
            shared_test_s=shared_test_s,
            without_store=owners,
        )

    def _sampled_ends(self, simulation: Simulation, starts: Floats) -> Floats:
        times = Times(self._forecast.total, [cost.draws for cost in self._problem.shared])
        slowness = None
        if self._forecast.agents:
            slowness = np.ascontiguousarray(self._scorer.sampled_slowness(starts.shape[1]).T)
        return simulation.ends(times, starts, slowness)

    def _sampled_waits(self, count: int) -> Floats:
        if self._waits is None:
            return np.zeros((random_numbers.DRAWS, count))
        waits: Floats = sampled_for_shards("wait", self._waits.usual, count).T + np.array(self._waits.own)
        return waits

    def _typical_waits(self, count: int) -> Floats:
        if self._waits is None:
            return np.zeros(count)
        return float(np.median(self._waits.usual)) + np.array(self._waits.own, dtype=np.float64)

    def _wall_with_a_slow_setup(self, simulation: Simulation, count: int) -> float:
        """Typical tests, where one shard meets a slow set-up and the others a typical one. Each shard has a turn."""
        setups = np.full((count, count), self._forecast.typical_setup_s)
        if self._goal.count_setup:
            np.fill_diagonal(setups, self._forecast.slow_setup_s)
        ends = simulation.ends(self._typical_times(), setups + self._typical_waits(count))
        if not self._goal.count_setup:
            ends -= setups
        return round(float(ends.max()), 3)

    def _typical_test_s(self, simulation: Simulation, count: int) -> list[float]:
        starts = self._typical_waits(count)[None, :]
        busy_s = simulation.job_ends(self._typical_times(), starts) - starts
        return [round(float(seconds), 3) for seconds in busy_s[0]]

    def _typical_times(self) -> Times:
        return fixed_times(self._problem, self._forecast.typical)
