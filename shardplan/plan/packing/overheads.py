"""What a shard takes beyond the sum of its units: start-up, shared costs, and waiting for a long test."""

from collections.abc import Sequence

import numpy as np

from shardplan.plan.forecast.model import Forecast
from shardplan.plan.forecast.observed import Draws, Indexes
from shardplan.plan.packing.problem import Problem, SharedCost
from shardplan.plan.packing.workers import Ending, last_tests


class Overheads:
    def __init__(self, problem: Problem, forecast: Forecast) -> None:
        self._forecast = forecast
        self._groups = np.array(problem.groups, dtype=np.intp)
        self._startup_s = np.array(problem.startup_s, dtype=np.float64)
        self._shared = problem.shared
        self._overhang_s = np.array(problem.overhang_s, dtype=np.float64)
        self._workers = problem.workers

    def typical_s(self, units: Indexes) -> float:
        shared_s = sum(cost.typical_s for cost in self._needed_by(units))
        wait_s = 0.0
        for own, endings in self._last_tests(units):
            end_s = max(ending.end_s for ending in endings)
            wait_s += max(end_s - float(self._forecast.typical[own].sum()), 0.0)
        return self._startup_of(units) + shared_s + wait_s

    def sample(self, units: Indexes) -> Draws | float:
        """The overhead in every sampled build, or one number if it is the same in all."""
        seconds: Draws | float = self._startup_of(units)
        for cost in self._needed_by(units):
            seconds = seconds + cost.draws
        for own, endings in self._last_tests(units):
            seconds = seconds + self._sampled_wait(own, endings)
        return seconds

    def _startup_of(self, units: Indexes) -> float:
        if not len(self._groups):
            return 0.0
        groups = np.unique(self._groups[units])
        return float(self._startup_s[groups[groups >= 0]].sum())

    def _needed_by(self, units: Indexes) -> Sequence[SharedCost]:
        if not self._shared:
            return ()
        is_here = np.zeros(len(self._forecast.typical), dtype=np.bool_)
        is_here[units] = True
        needed = []
        for cost in self._shared:
            is_paid_already = cost.held_by is not None and is_here[cost.held_by]
            if is_here[cost.units].any() and not is_paid_already:
                needed.append(cost)
        return needed

    def _last_tests(self, units: Indexes) -> list[tuple[Indexes, list[Ending]]]:
        """For each command whose workers may wait for a long test, its units and the tests that end last."""
        if not len(self._overhang_s):
            return []
        found = []
        groups = self._groups[units]
        for group in np.unique(groups[self._overhang_s[units] > 0]):
            own = np.sort(units[groups == group])
            if endings := last_tests(self._forecast.typical[own], self._overhang_s[own], self._workers[group]):
                found.append((own, endings))
        return found

    def _sampled_wait(self, own: Indexes, endings: list[Ending]) -> Draws:
        """A last test starts as late as the shard's work runs over, and then takes its own sampled time."""
        typical = self._forecast.typical
        work = self._forecast.total(own)
        pace = work / np.float32(typical[own].sum())
        last_units = own[[ending.place for ending in endings]]
        end = work
        for ending, unit, draws in zip(endings, last_units, self._forecast.sample(last_units), strict=True):
            length = draws * np.float32(ending.length_s / typical[unit])
            end = np.maximum(end, pace * np.float32(ending.start_s) + length)
        return end - work
