"""Learns what a command's shared fixtures cost, and which tests need them."""

from collections import defaultdict

from shardplan.history.command_times import CommandTimes, Samples, SharedTime, recent_median
from shardplan.history.run_parts import RunPart
from shardplan.model import enclosing, file_of, with_file

# A fixture that this share of the tests need is taken to be needed by all, so also by tests that are new.
_NEARLY_ALL = 0.9
# A test paid for a fixture only if it ran over its own time by this share of the fixture's. Less is noise.
_LEAST_SHARE_PAID = 0.05


def learn_fixtures(times: CommandTimes, parts: list[RunPart]) -> None:
    """Adds the fixtures to `times.shared`, and takes them out of the tests that other records booked them to."""
    measured = [part for part in parts if part.run.fixtures]
    if not measured:
        return
    times.fixtures_are_measured = True
    measured.sort(key=lambda part: part.build)
    fixtures = fixtures_in(measured)
    times.shared += fixtures

    own_s = _own_seconds(times, measured)
    for part in parts:
        if not part.run.fixtures:
            for fixture in fixtures:
                _take_out(fixture, times.tests[part.build], part.tests, own_s)
    measured_builds = {part.build for part in measured}
    for build in times.unscaled.keys() - measured_builds:
        del times.unscaled[build]


def fixtures_in(parts: list[RunPart]) -> list[SharedTime]:
    """`parts` are oldest first, and have timed their fixtures. The costliest fixture comes first."""
    stretches: dict[str, list[float]] = defaultdict(list)
    paid: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    needs: dict[str, list[str]] = {}  # Each test's newest run says what it needs.
    for part in parts:
        for fixture, seconds in part.run.fixtures.items():
            paid[fixture][part.build].append(seconds)
            on_a_worker_s = part.run.fixtures_on_a_worker.get(fixture, seconds)
            stretches[fixture].append(on_a_worker_s / seconds if seconds else 1.0)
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
        samples: Samples = {build: sum(seconds) / len(seconds) for build, seconds in paid[fixture].items()}
        if not samples:
            continue
        spans_files = len(set(map(file_of, tests))) > 1 or file_count == 1
        is_for_all = len(tests) == len(needs) or (len(tests) >= _NEARLY_ALL * len(needs) and "[" not in fixture)
        needed_by = None if is_for_all and spans_files else frozenset(tests)
        found.append(SharedTime(fixture, samples, needed_by, recent_median(stretches[fixture])))
    return sorted(found, key=lambda fixture: -fixture.median_s)


def _needs_in(part: RunPart) -> dict[str, list[str]]:
    """A run names a file or a function in place of those of its tests that the run holds."""
    fixtures_of: dict[str, list[str]] = defaultdict(list)
    for fixture, names in part.run.needs.items():
        for name in names:
            file = file_of(name)
            fixtures_of[with_file(name, part.spellings.get(file, file))].append(fixture)
    needs: dict[str, list[str]] = {}
    for test in part.tests:
        needs[test] = []
        if fixtures_of:
            for scope in enclosing(test):
                needs[test] += fixtures_of.get(scope, [])
    return needs


def _own_seconds(times: CommandTimes, measured: list[RunPart]) -> dict[str, float]:
    """What each test and each file takes without its shared fixtures."""
    samples: dict[str, list[float]] = defaultdict(list)
    for part in measured:
        for test in part.tests:
            samples[test].append(times.tests[part.build][test])
    own_s: dict[str, float] = defaultdict(float)
    for test, seconds in samples.items():
        for name in {test, file_of(test)}:
            own_s[name] += recent_median(seconds)
    return dict(own_s)


def _take_out(fixture: SharedTime, seconds: dict[str, float], ran: list[str], own_s: dict[str, float]) -> None:
    """The run paid for the fixture once, in whichever of its tests ran furthest over their own times."""
    if fixture.tests is not None:
        ran = list((fixture.tests | fixture.files).intersection(ran))
    left_s = fixture.median_s
    least_s = _LEAST_SHARE_PAID * left_s
    excesses = [(seconds[name] - own_s[name], name) for name in ran if name in own_s]
    for excess_s, name in sorted((pair for pair in excesses if pair[0] > least_s), reverse=True):
        taken_s = min(excess_s, left_s)
        seconds[name] -= taken_s
        left_s -= taken_s
