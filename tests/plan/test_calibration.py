"""Holds the stated chance of an overrun against builds that the planner has not seen.

The suites are made up, so this guards against a forecast that has become much too bold or too timid. It is no evidence
about real suites: benchmarks/calibration.py measures those.
"""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pytest

from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.packing import Goal, Problem, choose

GOAL = Goal(budget_s=1200, confidence=0.9)
SUITES = 200
UNSEEN_BUILDS = 400


class MadeUpSuite:
    """Draws builds with everyday noise, build-wide slowdowns, spikes in single units, and a set-up that varies."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        weights = self.rng.lognormal(0, 0.7, self.rng.integers(7, 25))
        work_s = self.rng.uniform(35, 80) * 60
        self.usual_s = np.minimum(weights / weights.sum() * work_s, 600)
        self.unit_noise = self.rng.uniform(0.01, 0.1)
        self.build_noise = self.rng.uniform(0.01, 0.05)
        self.usual_setup_s = self.rng.uniform(30, 120)

    def builds(self, count):
        shape = (count, len(self.usual_s))
        seconds = self.usual_s * self.rng.lognormal(0, self.unit_noise, shape)
        seconds *= self.rng.lognormal(0, self.build_noise, (count, 1))
        is_slow_build = self.rng.random(count) < 0.02
        seconds[is_slow_build] *= 1.3
        is_spike = self.rng.random(shape) < 0.01
        seconds[is_spike] *= self.rng.uniform(1.3, 2.2, is_spike.sum())
        return seconds

    def setups(self, count):
        seconds = self.usual_setup_s * self.rng.lognormal(0, 0.25, count)
        is_cold = self.rng.random(count) < 0.03
        seconds[is_cold] += 150
        return seconds


@dataclass(frozen=True)
class Overruns:
    """The share of one suite's builds that miss the budget."""

    stated: float
    actual: float


def plan_and_run(seed):
    suite = MadeUpSuite(seed)
    builds_seen = (3, 8, 20)[seed % 3]
    history = Observed(suite.builds(builds_seen), suite.setups(builds_seen).tolist())
    names = [f"test_{unit}.py" for unit in range(len(suite.usual_s))]
    assignment = choose(Problem(names, forecast(history)), GOAL).assignment

    unseen = suite.builds(UNSEEN_BUILDS)
    walls = [unseen[:, units].sum(axis=1) + suite.setups(UNSEEN_BUILDS) for units in assignment.shards]
    overran = np.max(walls, axis=0) > GOAL.budget_s
    return Overruns(stated=1 - assignment.chance, actual=float(overran.mean()))


@pytest.fixture(scope="module")
def overruns():
    return [plan_and_run(seed) for seed in range(SUITES)]


def test_overruns_happen_about_as_often_as_stated(overruns):
    stated = fmean(suite.stated for suite in overruns)
    actual = fmean(suite.actual for suite in overruns)
    # Overruns beyond what was stated break the promise. Caution only costs shards, so it gets the wider limit.
    assert actual < 1.2 * stated
    assert actual > 0.5 * stated


def test_plans_that_pass_the_chance_gate_overrun_no_more_than_it_allows(overruns):
    allowed = 1 - GOAL.confidence
    passing = [suite for suite in overruns if suite.stated <= allowed]
    assert len(passing) > 0.9 * SUITES
    assert fmean(suite.actual for suite in passing) <= allowed


def test_plans_stated_to_be_riskier_overrun_more_often(overruns):
    safest_first = sorted(overruns, key=lambda suite: suite.stated)
    safer_half = fmean(suite.actual for suite in safest_first[: SUITES // 2])
    riskier_half = fmean(suite.actual for suite in safest_first[SUITES // 2 :])
    assert riskier_half > 2 * safer_half
