"""Restates a cut command's fixtures and warm-up over its units, so that each shard is charged for what it needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardplan.history import CommandTimes, SharedTime
from shardplan.model import Command, enclosing
from shardplan.plan.forecast import random_numbers
from shardplan.plan.forecast.model import forecast
from shardplan.plan.forecast.observed import Floats, Observed
from shardplan.plan.packing.problem import SharedCost
from shardplan.plan.step_plan import Unit
from shardplan.plan.suspected_costs import Suspected, suspected_costs

# The packer weighs this many costs for a command. Each cheaper one is added to the first unit that needs it.
MOST_COSTS = 200
# The share of sampled builds that pay a cost for which the only sign is one long first test.
_UNLIKELY = 0.05


class SharedCosts:
    def __init__(self, units: Sequence[Unit], times: Mapping[Command, CommandTimes], build_count: int) -> None:
        self._build_count = build_count
        self._measured: list[tuple[SharedTime, list[int]]] = []
        self._units = units
        self.of_one_unit: dict[int, list[SharedTime]] = defaultdict(list)
        self.suspected: list[Suspected] = []

        # For each cut command, the index of the unit that is each of its parts.
        self.places: dict[Command, dict[str, int]] = defaultdict(dict)
        for index, unit in enumerate(units):
            if unit.part:
                self.places[unit.command][unit.part] = index
        for command, place_of in self.places.items():
            self._add_measured(times[command].shared, place_of)
            self.suspected += suspected_costs(command, times[command], place_of)

    def settle(self, seconds: Floats) -> None:
        """Adds to a unit's samples what it alone needs, and takes out what others are likely to need too."""
        for unit, shared_times in self.of_one_unit.items():
            for shared in shared_times:
                seconds[:, unit] += [shared.seconds_in(build) for build in range(self._build_count)]
        for cost in self.suspected:
            if not cost.is_likely:
                continue
            place_of = self.places[self._units[cost.held_by].command]
            for payer in cost.payers:
                holders = [place_of[scope] for scope in enclosing(payer) if scope in place_of]
                seconds[:, holders] = np.maximum(seconds[:, holders] - cost.seconds / len(cost.payers), 0)

    def without_likely_costs(self, command: Command, test_s: dict[str, float]) -> dict[str, float]:
        """The command's tests' real times, less what every shard is charged in their place."""
        left_s = dict(test_s)
        for cost in self.suspected:
            if cost.is_likely and self._units[cost.held_by].command == command:
                for payer in left_s.keys() & cost.payers:
                    left_s[payer] = max(left_s[payer] - cost.seconds, 0.0)
        return left_s

    def paid_in(self, build: int) -> list[SharedCost]:
        """The costs as that build showed them. One that it did not time counts as usual."""
        costs = []
        for shared, units in self._certain():
            costs.append(SharedCost(np.array(units), shared.seconds_in(build), np.empty(0, dtype=np.float32)))
        return costs

    def for_packing(self) -> list[SharedCost]:
        costs = forecast_costs(self._certain(), self._build_count)
        for cost in self.suspected:
            if not cost.is_likely:
                is_paid = random_numbers.uniform("suspected", 1)[0] < _UNLIKELY
                draws = is_paid * np.float32(cost.seconds)
                costs.append(SharedCost(np.array(cost.units), 0.0, draws, cost.held_by))
        return costs

    def _certain(self) -> list[tuple[SharedTime, list[int]]]:
        certain = list(self._measured)
        for cost in self.suspected:
            if cost.is_likely:
                certain.append((SharedTime("", {self._build_count - 1: cost.seconds}, None), cost.units))
        return certain

    def _add_measured(self, shared_times: list[SharedTime], place_of: dict[str, int]) -> None:
        room = MOST_COSTS
        for shared in shared_times:
            units = units_that_need(shared, place_of)
            if len(units) > 1 and (room or shared.tests is None):
                self._measured.append((_in_full(shared), units))
                room = max(room - 1, 0)
            elif units:
                self.of_one_unit[units[0]].append(shared)


def _in_full(shared: SharedTime) -> SharedTime:
    """Once a fixture's tests are parted, any shard may have to set it up on all of its workers."""
    samples = {build: seconds * shared.stretch for build, seconds in shared.samples.items()}
    return replace(shared, samples=samples, stretch=1.0)


def forecast_costs(costs: list[tuple[SharedTime, list[int]]], build_count: int) -> list[SharedCost]:
    """Each cost comes with the units that need it. Its time varies from build to build as a test's does."""
    if not costs:
        return []
    seconds = np.full((build_count, len(costs)), np.nan)
    for column, (shared, _) in enumerate(costs):
        for build, sample in shared.samples.items():
            seconds[build, column] = sample
    expected = forecast(Observed(seconds[~np.isnan(seconds).all(axis=1)]))
    draws = expected.sample(np.arange(len(costs)))
    found = []
    for column, (_, units) in enumerate(costs):
        found.append(SharedCost(np.array(units), float(expected.typical[column]), draws[column]))
    return found


def units_that_need(shared: SharedTime, place_of: dict[str, int]) -> list[int]:
    if shared.tests is None:
        return list(place_of.values())
    units: set[int] = set()
    for test in shared.tests:
        units.update(place_of[scope] for scope in enclosing(test) if scope in place_of)
    return sorted(units)
