"""What a shard takes beyond the sum of its units: start-up, shared costs, and waiting for a long test."""

from collections.abc import Sequence

import numpy as np

from shardplan.forecast.model import Forecast
from shardplan.forecast.observed import Draws, Indexes
from shardplan.packing.problem import Problem, SharedCost


class Overheads:
    def __init__(self, problem: Problem, forecast: Forecast) -> None:
        self._forecast = forecast
        self._groups = np.array(problem.groups, dtype=np.intp)
        self._startup_s = np.array(problem.startup_s, dtype=np.float64)
        self._shared = problem.shared
        self._overhang_s = np.array(problem.overhang_s, dtype=np.float64)

    def typical_s(self, units: Indexes) -> float:
        shared_s = sum(cost.typical_s for cost in self._needed_by(units))
        return self._startup_of(units) + shared_s + sum(seconds for _, seconds in self._waits(units))

    def sample(self, units: Indexes) -> Draws | float:
        """The overhead in every sampled build, or one number if it is the same in all."""
        seconds: Draws | float = self._startup_of(units)
        for cost in self._needed_by(units):
            seconds = seconds + cost.draws
        for unit, wait_s in self._waits(units):
            draws = self._forecast.sample(np.array([unit]))[0]
            seconds = seconds + draws * np.float32(wait_s / self._forecast.typical[unit])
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

    def _waits(self, units: Indexes) -> list[tuple[int, float]]:
        """For each command, the unit whose test is still running when the other workers are done, and for how long."""
        if not len(self._overhang_s):
            return []
        waits = []
        groups = self._groups[units]
        for group in np.unique(groups[self._overhang_s[units] > 0]):
            own = np.sort(units[groups == group])
            typical = self._forecast.typical[own]
            later_work_s = typical.sum() - typical.cumsum()
            wait_s = self._overhang_s[own] - later_work_s
            last = int(wait_s.argmax())
            if wait_s[last] > 0 and typical[last] > 0:
                waits.append((int(own[last]), float(wait_s[last])))
        return waits
