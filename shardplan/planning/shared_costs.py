"""Restates a cut command's fixtures and warm-up over its units, so that each shard is charged for what it needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from shardplan.forecast import random_numbers
from shardplan.forecast.model import forecast
from shardplan.forecast.observed import Floats, Observed
from shardplan.history.command_times import CommandTimes, SharedTime
from shardplan.model.command import Command
from shardplan.model.unit import Unit
from shardplan.packing.problem import SharedCost
from shardplan.planning.suspected_costs import Suspected, suspected_costs
from shardplan.runners.ids import enclosing

# The packer weighs this many costs for a command. Each cheaper one is added to the first unit that needs it.
_MOST_COSTS = 200
# The share of sampled builds that pay a cost for which the only sign is one long first test.
_UNLIKELY = 0.05


class SharedCosts:
    def __init__(self, units: Sequence[Unit], times: Mapping[Command, CommandTimes], build_count: int) -> None:
        self._build_count = build_count
        self._measured: list[tuple[SharedTime, list[int]]] = []
        self._of_one_unit: list[tuple[SharedTime, int]] = []
        self.suspected: list[Suspected] = []

        places: dict[Command, dict[str, int]] = defaultdict(dict)
        for index, unit in enumerate(units):
            if unit.part:
                places[unit.command][unit.part] = index
        for command, place_of in places.items():
            self._add_measured(times[command].shared, place_of)
            self.suspected += suspected_costs(command, times[command], place_of)

    def settle(self, seconds: Floats) -> None:
        """Adds to a unit's samples what it alone needs, and takes out what others are likely to need too."""
        for shared, unit in self._of_one_unit:
            seconds[:, unit] += [shared.seconds_in(build) for build in range(self._build_count)]
        for cost in self.suspected:
            if cost.is_likely:
                seconds[:, cost.held_by] = np.maximum(seconds[:, cost.held_by] - cost.seconds, 0)

    def for_packing(self) -> list[SharedCost]:
        certain = list(self._measured)
        costs = []
        for cost in self.suspected:
            if cost.is_likely:
                certain.append((SharedTime("", {self._build_count - 1: cost.seconds}, None), cost.units))
            else:
                is_paid = random_numbers.uniform("suspected", 1)[0] < _UNLIKELY
                draws = is_paid * np.float32(cost.seconds)
                costs.append(SharedCost(np.array(cost.units), 0.0, draws, cost.held_by))
        return self._forecast(certain) + costs

    def _add_measured(self, shared_times: list[SharedTime], place_of: dict[str, int]) -> None:
        room = _MOST_COSTS
        for shared in shared_times:
            units = _units_that_need(shared, place_of)
            if len(units) > 1 and (room or shared.tests is None):
                self._measured.append((shared, units))
                room = max(room - 1, 0)
            elif units:
                self._of_one_unit.append((shared, units[0]))

    def _forecast(self, costs: list[tuple[SharedTime, list[int]]]) -> list[SharedCost]:
        """A fixture's time varies from build to build as a test's does."""
        if not costs:
            return []
        seconds = np.full((self._build_count, len(costs)), np.nan)
        for column, (shared, _) in enumerate(costs):
            for build, sample in shared.samples.items():
                seconds[build, column] = sample
        expected = forecast(Observed(seconds[~np.isnan(seconds).all(axis=1)]))
        draws = expected.sample(np.arange(len(costs)))
        found = []
        for column, (_, units) in enumerate(costs):
            found.append(SharedCost(np.array(units), float(expected.typical[column]), draws[column]))
        return found


def _units_that_need(shared: SharedTime, place_of: dict[str, int]) -> list[int]:
    if shared.tests is None:
        return list(place_of.values())
    units: set[int] = set()
    for test in shared.tests:
        units.update(place_of[scope] for scope in enclosing(test) if scope in place_of)
    return sorted(units)
