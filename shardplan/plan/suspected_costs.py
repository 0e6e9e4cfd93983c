"""Guesses what each shard will pay again, before a sharded build has measured it.

Fixtures and warm-up are booked to the test that comes first, so a first test that stands out is the only sign.
"""

from collections import defaultdict
from statistics import median, quantiles
from typing import NamedTuple

from shardplan.commands import checkout
from shardplan.history import CommandTimes, recent_median, recent_medians
from shardplan.model import Command, enclosing, file_of, is_within_a_file

# A first test stands out if it takes this many times as long as the median of the rest, and longer than most.
_STANDS_OUT = 2.0
_FEWEST_OTHERS = 2


class Suspected(NamedTuple):
    test: str
    seconds: float
    is_likely: bool  # The checkout shows a fixture that would explain it.
    held_by: int  # The unit whose time holds it.
    units: list[int]
    payers: list[str]  # The tests whose times hold it. Under xdist, each worker's first test does.


def suspected_costs(command: Command, times: CommandTimes, place_of: dict[str, int]) -> list[Suspected]:
    """One for the command, and one for each file that is cut. `place_of` gives each part's unit."""
    if times.first_of_workers:
        return _suspect_on_each_worker(command, times, place_of)
    if not times.first_tests:
        return []
    build, first = times.first_tests[-1]
    seconds = times.tests[build]
    found = []
    if not times.warm_up_is_measured:
        found += _suspect(command, times, first, list(seconds), place_of, across_files=True)
    if times.fixtures_are_measured:
        return found

    parts_by_file: dict[str, dict[str, int]] = defaultdict(dict)
    for part, unit in place_of.items():
        if is_within_a_file(part):
            parts_by_file[file_of(part)][part] = unit
    if not parts_by_file:
        return found
    tests_by_file = defaultdict(list)
    for test in filter(is_within_a_file, seconds):
        tests_by_file[file_of(test)].append(test)
    for file, own_places in parts_by_file.items():
        tests = tests_by_file[file]
        if tests and not any(cost.test == tests[0] and cost.is_likely for cost in found):
            found += _suspect(command, times, tests[0], tests, own_places, across_files=False)
    # Where a fixture explains a long test, that time is not suspected of being warm-up too.
    explained = {cost.test for cost in found if cost.is_likely}
    return [cost for cost in found if cost.is_likely or cost.test not in explained]


def _suspect(
    command: Command, times: CommandTimes, first: str, tests: list[str], place_of: dict[str, int], *, across_files: bool
) -> list[Suspected]:
    latest = times.tests[times.first_tests[-1][0]]
    others = [latest[test] for test in tests if test != first]
    holders = [place_of[scope] for scope in enclosing(first) if scope in place_of]
    if len(others) < _FEWEST_OTHERS or not holders or not is_within_a_file(first):
        return []
    first_s = recent_median([times.tests[build][first] for build in sorted(times.tests) if first in times.tests[build]])
    usual_s = median(others)
    if first_s <= _STANDS_OUT * usual_s:
        return []

    is_likely = False
    if not times.fixtures_are_measured:
        call = command.calls[0]
        is_likely = checkout.shares_fixtures(command.folder, call, file_of(first), across_files=across_files)
    # A file's other slow tests may each have set up a fixture's next parameter, so they do not speak against it.
    must_top_the_others = across_files or not is_likely
    if must_top_the_others and first_s <= quantiles(others, n=10, method="inclusive")[-1]:
        return []
    return [Suspected(first, first_s - usual_s, is_likely, holders[0], list(place_of.values()), [first])]


def _suspect_on_each_worker(command: Command, times: CommandTimes, place_of: dict[str, int]) -> list[Suspected]:
    """Under xdist, the sign is as many tests that stand out as there are workers, with the first test among them."""
    if times.fixtures_are_measured:
        return []
    first = times.first_of_workers
    seconds = recent_medians(times.unscaled)
    slowest_first = sorted(seconds, key=lambda test: -seconds[test])
    payers = slowest_first[: times.workers]
    others = [seconds[test] for test in slowest_first[times.workers :]]
    holders = [place_of[scope] for scope in enclosing(first) if scope in place_of]
    if first not in payers or len(others) < _FEWEST_OTHERS or not holders:
        return []
    least_s = seconds[payers[-1]]
    usual_s = median(others)
    if least_s <= _STANDS_OUT * usual_s or least_s <= quantiles(others, n=10, method="inclusive")[-1]:
        return []
    is_likely = checkout.shares_fixtures(command.folder, command.calls[0], file_of(first), across_files=True)
    return [Suspected(first, least_s - usual_s, is_likely, holders[0], list(place_of.values()), payers)]
