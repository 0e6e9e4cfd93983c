"""Learns the warm-up that falls on whichever test comes first, from tests that have run both first and later."""

from collections import defaultdict
from statistics import median

from shardplan.history.command_times import RECENT_STARTUPS, CommandTimes, SharedTime, recent_median
from shardplan.history.run_parts import RunPart

WARM_UP = "warm-up"
# Coming first must add this share to a test's time. Less may be the noise of a few builds.
_LEAST_SHARE = 0.5
_LEAST_SECONDS = 0.1


def learn_warm_up(times: CommandTimes, parts: list[RunPart]) -> None:
    """Adds it to `times.shared`, and takes it out of the tests that came first."""
    firsts = sorted((part.build, part.tests[0]) for part in parts if part.run.wall_s is None)
    times.first_tests = firsts
    later_s = _times_when_later(times, firsts)
    compared = [(build, test) for build, test in firsts if test in later_s]
    if not compared:
        return
    times.warm_up_is_measured = True

    extra_s: dict[int, list[float]] = defaultdict(list)
    for build, test in compared:
        extra_s[build].append(max(times.tests[build][test] - later_s[test], 0.0))
    warm_up = SharedTime(WARM_UP, {build: median(seconds) for build, seconds in extra_s.items()}, tests=None)
    usual_s = median(later_s[test] for _, test in compared[-RECENT_STARTUPS:])
    if warm_up.median_s < max(_LEAST_SHARE * usual_s, _LEAST_SECONDS):
        return

    times.shared.append(warm_up)
    for build, test in firsts:
        seconds = times.tests[build][test]
        times.tests[build][test] = max(seconds - warm_up.seconds_in(build), min(later_s.get(test, 0.0), seconds))


def _times_when_later(times: CommandTimes, firsts: list[tuple[int, str]]) -> dict[str, float]:
    """For each test that came first in some run, its usual time in the builds where it did not."""
    were_first = set(firsts)
    builds = sorted({build for build, _ in firsts})
    found = {}
    for test in {test for _, test in firsts}:
        later = [build for build in builds if (build, test) not in were_first and test in times.tests[build]]
        if later:
            found[test] = recent_median([times.tests[build][test] for build in later])
    return found
