"""Leaves each test only the time that would go with it to another shard.

A recorded time also holds the fixtures and the warm-up that its test happened to pay for, and under xdist it overlaps
other tests' times.
"""

import heapq
import math
from collections import Counter, defaultdict
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from shardplan.history.formats import total_seconds
from shardplan.history.times import RECENT_STARTUPS, CommandTimes, SharedTime, file_totals, recent_median
from shardplan.model import Run, enclosing, file_of, is_within_a_file, with_file

# Times within this factor of each other may differ only by rounding and by the gaps between tests.
_ROUNDING = 1.1
# This fraction of a report's work stands for all of it, and so does this fraction of a command's tests.
_NEARLY_ALL = 0.9
# A test paid for a fixture only if it ran over its own time by this fraction of the fixture's. Less is noise.
_LEAST_FRACTION_PAID = 0.05
# Coming first must add this fraction to a test's time, and these seconds. Less may be the noise of a few builds.
_LEAST_WARM_UP_FRACTION = 0.5
_LEAST_WARM_UP_S = 0.1


class RunPart(NamedTuple):
    """What one recorded run gave to one command's times."""

    build: int
    run: Run
    tests: list[str]  # As the command spells them. The one that ran first comes first.
    spellings: dict[str, str]  # The command's spelling of each of the run's files.
    gpus: int | None = None  # Those of its job, if that was smaller than the step.

    def spelled(self, recorded: str) -> str:
        file = file_of(recorded)
        return with_file(recorded, self.spellings.get(file, file))


def keep_own_times(times: CommandTimes, parts: list[RunPart]) -> None:
    """Changes `times.tests`. What it takes out goes to `times.shared` and `times.unscaled`."""
    _scale_to_the_clock(times, parts)
    _take_out_fixtures(times, parts)
    _take_out_warm_up(times, parts)


def with_startup_apart(report: Run, times: CommandTimes) -> Run:
    """Where a report has no clock times, its start-up is what its workers would not have needed for its tests."""
    if not times.asks_for_workers or (report.wall_s is None) == (report.startup_s is None):
        return report
    total_s = total_seconds(report)
    session_s = report.wall_s or total_s + (report.startup_s or 0.0)
    # A wall that is longer than the sum is of a report that lists only some tests. One near the sum had no workers.
    if (report.wall_s or 0.0) > total_s or total_s <= session_s <= _ROUNDING * total_s:
        return report
    work = report.tests | report.failed
    if times.kept_on_one_worker:
        work = file_totals(work)
    free_at = [0.0] * _workers(times, [report])
    for name in sorted(work):
        heapq.heapreplace(free_at, free_at[0] + work[name])
    busy_s = max(free_at)
    if len(free_at) == 1 or not 0 < _ROUNDING * busy_s < session_s:
        return report
    return replace(report, wall_s=busy_s, startup_s=session_s - busy_s)


def _scale_to_the_clock(times: CommandTimes, parts: list[RunPart]) -> None:
    """Turns the times of tests that ran side by side into their fractions of the clock."""
    times.workers = _workers(times, [part.run for part in parts])
    parts_in_build = Counter(part.build for part in parts)
    for build, run, names, *_ in parts:
        if run.wall_s is not None:
            fraction = _fraction_of_the_clock(run.tests | run.failed, run.wall_s, times.workers)
        elif times.workers > 1 and _had_work_for_one_worker(run, times):
            fraction = 1 / times.workers
        elif not run.command and times.asks_for_workers:
            fraction = 1.0
        else:
            continue
        tests = times.tests[build]
        real_s = {name: tests[name] for name in names}
        times.parts.unscaled[build].update(real_s)
        tests.update({name: seconds * fraction for name, seconds in real_s.items()})

        if run.wall_s is None or run.partial or run.failed or parts_in_build[build] > 1:
            continue
        if sum(real_s.values()) >= _NEARLY_ALL * sum(run.tests.values()):
            times.report_walls[build] = run.wall_s

    side_by_side = [part for part in parts if part.run.wall_s is not None]
    if side_by_side and times.workers > 1:
        times.first_of_workers = max(side_by_side, key=lambda part: part.build).tests[0]


def _had_work_for_one_worker(run: Run, times: CommandTimes) -> bool:
    """Such a shard shows no workers, but its tests will run beside others once they are on one shard."""
    if not run.partial or not all(map(is_within_a_file, run.tests)):
        return False
    if times.kept_on_one_worker == "file":
        return len(set(map(file_of, run.tests))) == 1
    return len(run.tests) == 1


def _workers(times: CommandTimes, runs: list[Run]) -> int:
    """The number that the command names, or else the fewest that explain its runs."""
    fewest = max(int(times.workers_option), 1) if times.workers_option.isdigit() else 1
    for run in runs:
        if run.wall_s:
            fewest = max(fewest, math.ceil(sum(run.tests.values()) / run.wall_s - 0.05))
    return fewest


def _fraction_of_the_clock(seconds: dict[str, float], wall_s: float, workers: int) -> float:
    """How much of a test's time delays the tests after it. It is 1 / workers, where no worker ever idles."""
    total_s = sum(seconds.values())
    # A wall near the longest test shows that test's time, and nothing about the others.
    if not total_s or wall_s <= _ROUNDING * max(seconds.values()):
        return 1 / workers
    # It is the largest at which every test, started in the order of the names, still ends within the wall.
    fraction = wall_s / total_s
    before_s = 0.0
    for name in sorted(seconds):
        if before_s:
            fraction = min(fraction, (wall_s - seconds[name]) / before_s)
        before_s += seconds[name]
    return min(max(fraction, 1 / workers), wall_s / total_s, 1.0)


def _take_out_fixtures(times: CommandTimes, parts: list[RunPart]) -> None:
    """Only a manifest times fixtures. Other records book them to tests."""
    measured = sorted((part for part in parts if part.run.fixtures), key=lambda part: part.build)
    if not measured:
        return
    times.fixtures_are_measured = True
    fixtures = fixtures_in(measured)
    times.shared += fixtures

    own_s = _usual_seconds(times, measured)
    for part in parts:
        if not part.run.fixtures:
            for fixture in fixtures:
                _take_out(fixture, times.tests[part.build], part.tests, own_s)
    for build in times.parts.unscaled.keys() - {part.build for part in measured}:
        del times.parts.unscaled[build]


def fixtures_in(parts: list[RunPart]) -> list[SharedTime]:
    """`parts` are oldest first, and have timed their fixtures. The costliest fixture comes first."""
    worker_factors: dict[str, list[float]] = defaultdict(list)
    paid: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        for fixture, seconds in part.run.fixtures.items():
            paid[fixture][part.build].append(seconds)
            on_a_worker_s = part.run.fixtures_on_a_worker.get(fixture, seconds)
            worker_factors[fixture].append(on_a_worker_s / seconds if seconds else 1.0)

    needs: dict[str, list[str]] = {}  # Each test's newest run says what it needs.
    for part in reversed(parts):
        if any(test not in needs for test in part.tests):
            needs = _needs_in(part) | needs
    tests_of: dict[str, set[str]] = defaultdict(set)
    for test, fixtures in needs.items():
        for fixture in fixtures:
            tests_of[fixture].add(test)
    file_count = len(set(map(file_of, needs)))

    found = []
    for fixture, tests in tests_of.items():
        if fixture not in paid:
            continue
        samples = {build: sum(seconds) / len(seconds) for build, seconds in paid[fixture].items()}
        # One that nearly all tests need is taken to be needed by all, so also by tests that are new.
        is_for_nearly_all = len(tests) >= _NEARLY_ALL * len(needs) and "[" not in fixture
        is_for_all = len(tests) == len(needs) or is_for_nearly_all
        spans_files = len(set(map(file_of, tests))) > 1 or file_count == 1
        needed_by = None if is_for_all and spans_files else frozenset(tests)
        found.append(SharedTime(fixture, samples, needed_by, recent_median(worker_factors[fixture])))
    return sorted(found, key=lambda fixture: -fixture.median_s)


def _needs_in(part: RunPart) -> dict[str, list[str]]:
    """A run names a file or a function in place of those of its tests that the run holds."""
    fixtures_of: dict[str, list[str]] = defaultdict(list)
    for fixture, names in part.run.needs.items():
        for name in names:
            fixtures_of[part.spelled(name)].append(fixture)
    needs: dict[str, list[str]] = {test: [] for test in part.tests}
    if fixtures_of:
        for test, fixtures in needs.items():
            for scope in enclosing(test):
                fixtures += fixtures_of.get(scope, [])
    return needs


def _usual_seconds(times: CommandTimes, parts: list[RunPart]) -> dict[str, float]:
    """What each test and each file takes in these runs."""
    samples: dict[str, list[float]] = defaultdict(list)
    for part in parts:
        tests = times.tests[part.build]
        for test in part.tests:
            samples[test].append(tests[test])
    usual_s: dict[str, float] = defaultdict(float)
    for test, seconds in samples.items():
        for name in {test, file_of(test)}:
            usual_s[name] += recent_median(seconds)
    return usual_s


def _take_out(fixture: SharedTime, seconds: dict[str, float], ran: list[str], own_s: dict[str, float]) -> None:
    """The run paid for the fixture once, in whichever of its tests ran furthest over their own times."""
    if fixture.tests is not None:
        ran = list((fixture.tests | fixture.files).intersection(ran))
    left_s = fixture.median_s
    least_s = _LEAST_FRACTION_PAID * left_s
    excesses = []
    for name in ran:
        if name in own_s and seconds[name] - own_s[name] > least_s:
            excesses.append((seconds[name] - own_s[name], name))
    for excess_s, name in sorted(excesses, reverse=True):
        taken_s = min(excess_s, left_s)
        seconds[name] -= taken_s
        left_s -= taken_s


def _take_out_warm_up(times: CommandTimes, parts: list[RunPart]) -> None:
    """It falls on whichever test comes first, so it shows in tests that have run both first and later."""
    tests = times.tests
    one_at_a_time = [part for part in parts if part.run.wall_s is None]
    times.first_tests = sorted((part.build, part.tests[0]) for part in one_at_a_time)
    later_s = _times_when_later(times, one_at_a_time)
    compared = [first for first in times.first_tests if first in later_s]
    if not compared:
        return
    times.warm_up_is_measured = True

    extra_s: dict[int, list[float]] = defaultdict(list)
    for build, test in compared:
        extra_s[build].append(max(tests[build][test] - later_s[build, test], 0.0))
    warm_up = SharedTime("warm-up", {build: median(seconds) for build, seconds in extra_s.items()}, tests=None)
    usual_s = median(later_s[first] for first in compared[-RECENT_STARTUPS:])
    if warm_up.median_s < max(_LEAST_WARM_UP_FRACTION * usual_s, _LEAST_WARM_UP_S):
        return

    times.shared.append(warm_up)
    for build, test in times.first_tests:
        seconds = tests[build][test]
        least_s = min(later_s.get((build, test), 0.0), seconds)
        tests[build][test] = max(seconds - warm_up.seconds_in(build), least_s)


def _times_when_later(times: CommandTimes, parts: list[RunPart]) -> dict[tuple[int, str], float]:
    """For each build and test that came first in it, the test's usual time where it did not, on a job of that size."""
    tests = times.tests
    firsts = set(times.first_tests)
    builds = sorted({build for build, _ in firsts})
    gpus_of = {(part.build, test): part.gpus for part in parts if part.gpus for test in part.tests}
    usual_s = {}
    for test, gpus in {(test, gpus_of.get((build, test))) for build, test in firsts}:
        later = []
        for build in builds:
            if test in tests[build] and (build, test) not in firsts and gpus_of.get((build, test)) == gpus:
                later.append(tests[build][test])
        if later:
            usual_s[test, gpus] = recent_median(later)
    return {first: usual_s[key] for first in firsts if (key := (first[1], gpus_of.get(first))) in usual_s}
