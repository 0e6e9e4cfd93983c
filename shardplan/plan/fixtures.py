"""What a cut command's units cost beyond their own times: fixtures, warm-up, and the wait for a long test.

Until a sharded build has measured them, fixtures and warm-up are booked to the test that comes first. A first test that
stands out is then the only sign of one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median, quantiles
from typing import NamedTuple

import numpy as np

from shardplan.commands import checkout
from shardplan.history import CommandTimes, SharedTime, recent_median, recent_medians
from shardplan.model import Command, enclosing, file_of, is_within_a_file, without_case
from shardplan.plan.forecast import Floats, Observed, forecast, table, uniform, without_empty_builds
from shardplan.plan.packing import Cost
from shardplan.plan.step_plan import Unit

# The packer weighs this many fixtures for a command. Each cheaper one is added to the first unit that needs it.
MOST_FIXTURES = 200
# The fraction of sampled builds that pay a cost for which the only sign is one long first test.
_UNLIKELY = 0.05
# A first test stands out if it takes this many times as long as the median of the rest, and longer than most.
_STANDS_OUT = 2.0
_FEWEST_OTHERS = 2

Places = dict[str, int]  # For one cut command, the index of the unit that is each of its parts.
Needed = tuple[SharedTime, list[int]]  # A fixture, and the units that need it.


class Suspected(NamedTuple):
    test: str
    seconds: float
    is_likely: bool  # The checkout shows a fixture that would explain it.
    units: list[int]
    payers: list[str]  # The tests whose times hold it. Under xdist, each worker's first test does.
    command: Command


class Fixtures:
    """Those of one way to cut a step, restated over its units."""

    def __init__(self, units: Sequence[Unit], times: Mapping[Command, CommandTimes], build_count: int) -> None:
        self._times = times
        self._build_count = build_count
        self._places: dict[Command, Places] = defaultdict(dict)
        for index, unit in enumerate(units):
            if unit.part:
                self._places[unit.command][unit.part] = index

        self._of_several: list[Needed] = []
        self._of_one_unit: dict[int, list[SharedTime]] = defaultdict(list)
        self.suspected: list[Suspected] = []
        for command, places in self._places.items():
            self._add_measured(times[command].shared, places)
            self.suspected += _suspected(command, times[command], places)
        self._likely = [cost for cost in self.suspected if cost.is_likely]
        self._of_several += [
            (SharedTime("", {build_count - 1: cost.seconds}, None), cost.units) for cost in self._likely
        ]

    def _add_measured(self, fixtures: list[SharedTime], places: Places) -> None:
        room = MOST_FIXTURES
        for fixture in fixtures:
            units = units_that_need(fixture, places)
            if len(units) > 1 and (room > 0 or fixture.tests is None):
                # Once its tests are parted, any shard may have to set it up on all of its workers.
                self._of_several.append((fixture.on_every_worker(), units))
                room -= 1
            elif units:
                self._of_one_unit[units[0]].append(fixture)

    def restate(self, seconds: Floats) -> None:
        """Adds to a unit's samples what it alone needs, and takes out what others are likely to need too."""
        for unit, fixtures in self._of_one_unit.items():
            for fixture in fixtures:
                seconds[:, unit] += [fixture.seconds_in(build) for build in range(self._build_count)]
        for cost in self._likely:
            for payer in cost.payers:
                holders = _holders(payer, self._places[cost.command])
                seconds[:, holders] = np.maximum(seconds[:, holders] - cost.seconds / len(cost.payers), 0)

    def costs(self) -> list[Cost]:
        costs = forecast_costs(self._of_several, self._build_count)
        for cost in self.suspected:
            if not cost.is_likely:
                draws = (uniform("suspected", 1)[0] < _UNLIKELY) * np.float32(cost.seconds)
                held_by = _holders(cost.test, self._places[cost.command])[0]
                costs.append(Cost(np.array(cost.units), 0.0, draws, held_by))
        return costs

    def costs_in(self, build: int) -> list[Cost]:
        """As that build showed them. One that it did not time counts as usual."""
        paid = [(fixture.seconds_in(build), units) for fixture, units in self._of_several]
        return [Cost(np.array(units), seconds, seconds) for seconds, units in paid]

    def overhangs(self, typical: Floats) -> list[float]:
        """Where tests run side by side, how far each unit outlasts its time when nothing comes after it."""
        found = [0.0] * len(typical)
        for command in self._places:
            grouping = self._times[command].kept_on_one_worker if self._times[command].unscaled else ""
            for unit, pieces in self._real_pieces(command, grouping).items():
                fixtures = self._of_one_unit.get(unit, [])
                tests_s = max(typical[unit] - sum(fixture.median_s for fixture in fixtures), 0.0)
                # A worker sets a fixture up in full before its test, though only a fraction is in the unit's time.
                beyond_s = [fixture.median_s * (fixture.worker_factor - 1) for fixture in fixtures]
                fixtures_s = sum(beyond_s) if grouping == "file" else max(beyond_s, default=0.0)
                found[unit] = max(_overhang_s(list(pieces.values()), tests_s) + fixtures_s, 0.0)
        return found if any(found) else []

    def _real_pieces(self, command: Command, grouping: str) -> dict[int, dict[str, float]]:
        """The real times of the pieces of each unit that one worker runs: tests, or else whole files or classes."""
        real_s = dict(recent_medians(self._times[command].unscaled))
        for cost in self._likely:
            if cost.command is command:
                for payer in real_s.keys() & cost.payers:
                    real_s[payer] = max(real_s[payer] - cost.seconds, 0.0)

        seconds: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for test, test_s in real_s.items():
            piece = test
            if grouping:
                file, *scopes = enclosing(without_case(test))
                piece = scopes[0] if len(scopes) > 1 and grouping == "scope" else file
            elif not is_within_a_file(test):
                continue
            for unit in _holders(test, self._places[command]):
                seconds[unit][piece] += test_s
        return seconds


def _overhang_s(pieces: list[float], on_the_clock_s: float) -> float:
    longest_s = max(pieces)
    if not longest_s:
        return 0.0
    longest_on_the_clock_s = on_the_clock_s * longest_s / sum(pieces)
    # On average, half of the unit's other tests start after its longest.
    later_s = (on_the_clock_s - longest_on_the_clock_s) / 2
    return float(longest_s - longest_on_the_clock_s - later_s)


def _holders(test: str, places: Places) -> list[int]:
    return [places[scope] for scope in enclosing(test) if scope in places]


def units_that_need(fixture: SharedTime, places: Places) -> list[int]:
    if fixture.tests is None:
        return list(places.values())
    return sorted({unit for test in fixture.tests for unit in _holders(test, places)})


def forecast_costs(needed: list[Needed], build_count: int) -> list[Cost]:
    """A fixture's time varies from build to build as a test's does."""
    if not needed:
        return []
    seconds = table((fixture.samples for fixture, _ in needed), build_count, len(needed))
    expected = forecast(Observed(without_empty_builds(seconds)))
    draws = expected.sample(np.arange(len(needed)))
    return [Cost(np.array(units), float(expected.typical[at]), draws[at]) for at, (_, units) in enumerate(needed)]


def _suspected(command: Command, times: CommandTimes, places: Places) -> list[Suspected]:
    """One for the command, and one for each file that is parted."""
    if times.first_of_workers:
        return [] if times.fixtures_are_measured else list(_on_each_worker(command, times, places))
    if not times.first_tests:
        return []
    build, first = times.first_tests[-1]
    tests = times.tests[build]
    found: list[Suspected] = []
    if not times.warm_up_is_measured:
        found += _on_a_first_test(command, times, first, tests, places, across_files=True)
    if times.fixtures_are_measured or not any(map(is_within_a_file, places)):
        return found

    tests_of = _by_file(tests)
    for file, parts in _by_file(places).items():
        own = tests_of.get(file)
        if own and not any(cost.test == own[0] and cost.is_likely for cost in found):
            own_places = {part: places[part] for part in parts}
            found += _on_a_first_test(command, times, own[0], own, own_places, across_files=False)
    # Where a fixture explains a long test, that time is not suspected of being warm-up too.
    explained = {cost.test for cost in found if cost.is_likely}
    return [cost for cost in found if cost.is_likely or cost.test not in explained]


def _by_file(names: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in filter(is_within_a_file, names):
        found[file_of(name)].append(name)
    return found


def _on_a_first_test(
    command: Command, times: CommandTimes, first: str, tests: Iterable[str], places: Places, *, across_files: bool
) -> Iterator[Suspected]:
    latest = times.tests[times.first_tests[-1][0]]
    others = [latest[test] for test in tests if test != first]
    if len(others) < _FEWEST_OTHERS or not _holders(first, places) or not is_within_a_file(first):
        return
    first_s = recent_median([times.tests[build][first] for build in sorted(times.tests) if first in times.tests[build]])
    if first_s <= _STANDS_OUT * median(others):
        return
    is_likely = not times.fixtures_are_measured and _shows_a_fixture(command, first, across_files=across_files)
    # A file's other slow tests may each have set up a fixture's next parameter, so they do not speak against it.
    if (is_likely and not across_files) or _tops(first_s, others):
        yield Suspected(first, first_s - median(others), is_likely, list(places.values()), [first], command)


def _on_each_worker(command: Command, times: CommandTimes, places: Places) -> Iterator[Suspected]:
    """Under xdist, the sign is as many tests that stand out as there are workers, with the first test among them."""
    first = times.first_of_workers
    seconds = recent_medians(times.unscaled)
    slowest_first = sorted(seconds, key=lambda test: -seconds[test])
    payers = slowest_first[: times.workers]
    others = [seconds[test] for test in slowest_first[times.workers :]]
    if first not in payers or len(others) < _FEWEST_OTHERS or not _holders(first, places):
        return
    least_s = seconds[payers[-1]]
    if least_s > _STANDS_OUT * median(others) and _tops(least_s, others):
        is_likely = _shows_a_fixture(command, first, across_files=True)
        yield Suspected(first, least_s - median(others), is_likely, list(places.values()), payers, command)


def _tops(seconds: float, others: list[float]) -> bool:
    return seconds > quantiles(others, n=10, method="inclusive")[-1]


def _shows_a_fixture(command: Command, test: str, *, across_files: bool) -> bool:
    return checkout.shares_fixtures(command.folder, command.calls[0], file_of(test), across_files=across_files)
