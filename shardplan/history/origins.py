"""Where each build's record came from, and what that means for an import with no number."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum

from shardplan.history.command_times import CommandTimes, Samples, file_totals, recent_median
from shardplan.model import UNNUMBERED, Job, file_of

# An import that is this many times slower or quicker than later builds is of other code or another machine.
# Closer than that, it is kept, since it shows how the times vary.
_CONTRADICTS = 1.25


class Origin(IntEnum):
    """How sure it is that a record shows how this step runs."""

    ELSEWHERE = 0  # It has no number, and it names no step or is a bare list of times.
    REPORT = 1  # It has no number, but names the step.
    BUILD = 2


def origins_of(jobs: Iterable[Job], position: Mapping[str, int]) -> dict[int, Origin]:
    origins: dict[int, Origin] = {}
    for job in jobs:
        build = position[job.build]
        origins[build] = max(origins.get(build, Origin.ELSEWHERE), _origin(job))
    return origins


def has_imports_and_builds(origins: Mapping[int, Origin]) -> bool:
    return Origin.BUILD in origins.values() and min(origins.values()) < Origin.BUILD


def contradicted(samples: Samples, origins: Mapping[int, Origin]) -> Samples:
    """The imports among one unit's samples that later builds contradict, each with the time that those give."""
    builds = sorted(build for build in samples if origins[build] == Origin.BUILD)
    if not builds:
        return {}
    usual_s = recent_median([samples[build] for build in builds])
    found = {}
    for build, seconds in samples.items():
        is_far = max(seconds, usual_s) > _CONTRADICTS * min(seconds, usual_s)
        if is_far and origins[build] < Origin.BUILD and build < builds[-1]:
            found[build] = usual_s
    return found


def yield_to_later_builds(times: CommandTimes, origins: Mapping[int, Origin]) -> None:
    """An import's time for a file or for the command is no sample once later builds contradict it."""
    if not has_imports_and_builds(origins):
        return
    for build in contradicted(times.walls, origins):
        times.measured.pop(build, None)
        times.report_walls.pop(build, None)

    by_file: dict[str, Samples] = defaultdict(dict)
    for build, tests in times.tests.items():
        for file, seconds in file_totals(tests).items():
            if file not in times.unfinished[build]:
                by_file[file][build] = seconds
    timed_per_test: set[str] = set()
    for build, tests in times.tests.items():
        if origins[build] == Origin.BUILD:
            timed_per_test.update(map(file_of, tests.keys() - by_file.keys()))
    factors: dict[int, dict[str, float]] = defaultdict(dict)
    for file, samples in by_file.items():
        for build, usual_s in contradicted(samples, origins).items():
            if file in timed_per_test or not samples[build]:
                times.unfinished[build].add(file)
                times.report_walls.pop(build, None)
            else:
                # Only the import can have times for single tests, so it keeps their proportions.
                factors[build][file] = usual_s / samples[build]
    for build, of_file in factors.items():
        times.report_walls.pop(build, None)
        tests = times.tests[build]
        times.tests[build] = {name: seconds * of_file.get(file_of(name), 1.0) for name, seconds in tests.items()}


def _origin(job: Job) -> Origin:
    if not job.build.startswith(UNNUMBERED):
        return Origin.BUILD
    return Origin.REPORT if job.step and job.source != "json" else Origin.ELSEWHERE
