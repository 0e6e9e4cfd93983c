"""Finds the reports, imported with no number, that are parts of one build, and the times that they only copied."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shardplan.model import UNNUMBERED, Job, file_of, without_case

FILES_THAT_SHOW_A_COPY = 3  # Of two times that differ, either may be the old one.


def with_reports_joined(jobs: Sequence[Job]) -> list[Job]:
    """A report joins the build before it if they hold different tests of one file.

    Each would otherwise pass for a sample of that whole file.
    """
    joined = []
    latest: dict[str, Job] = {}  # By step, the last report that had no number.
    tests_so_far: dict[str, set[str]] = {}  # By step, the tests in that report's build.
    for job in jobs:
        if job.build.startswith(UNNUMBERED) and job.job and len(job.runs) == 1:
            (run,) = job.runs
            tests = {*run.tests, *run.failed, *run.skipped}
            if job.step in latest and _are_parts(tests, tests_so_far[job.step]):
                job = replace(job, build=latest[job.step].build)
                tests |= tests_so_far[job.step]
            latest[job.step] = job
            tests_so_far[job.step] = tests
        joined.append(job)
    return _without_copied_times(joined)


def _without_copied_times(jobs: list[Job]) -> list[Job]:
    """Each shard of pytest-split saves the whole durations file, with new times for its own tests alone.

    So where all of a build's files but one agree on a test's time exactly, that one has the new time.
    """
    places: dict[tuple[str, str], list[int]] = defaultdict(list)
    for at, job in enumerate(jobs):
        if job.source == "json" and len(job.runs) == 1:
            places[job.step, job.build].append(at)
    for own in places.values():
        if len(own) < FILES_THAT_SHOW_A_COPY:
            continue
        listed: dict[str, Counter[float]] = defaultdict(Counter)
        for at in own:
            for test, seconds in jobs[at].runs[0].tests.items():
                listed[test][seconds] += 1
        for at in own:
            (run,) = jobs[at].runs
            tests = {test: seconds for test, seconds in run.tests.items() if not _is_a_copy(seconds, listed[test])}
            jobs[at] = replace(jobs[at], runs=[replace(run, tests=tests)])
    return jobs


def _is_a_copy(seconds: float, listed: Counter[float]) -> bool:
    return len(listed) == 2 and listed[seconds] > 1 and 1 in listed.values()


def _are_parts(tests: set[str], others: set[str]) -> bool:
    if not tests.isdisjoint(others) or set(map(file_of, tests)).isdisjoint(map(file_of, others)):
        return False
    # Cases with random ids differ in every build, but their functions do not.
    functions = set(map(without_case, tests))
    return 2 * len(functions.intersection(map(without_case, others))) <= len(functions)
