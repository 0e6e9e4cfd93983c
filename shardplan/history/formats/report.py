"""Turns any test report's records of (test, outcome, seconds) into a run, and that into a job."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.formats.times import Times, not_a_time
from shardplan.model import MAX_SECONDS, Job, Run, file_of, ids

Outcome = Literal["passed", "failed", "skipped", "xfailed"]

GO_TEST = re.compile(r"(?:Test|Example|Fuzz|Benchmark)\w*(?=/|$)")
# unittest and pytest add a subtest's message and parameters to the name: `test_sizes [small] (n=1)`.
_PYTHON_SUBTEST = re.compile(r"([\w:]+(?:\[.*?\])?) (?:\[.*\]|\(.*\))", re.DOTALL)
# Tests ran side by side if their sum is this many times the report's own time. Less may come of rounding.
_SIDE_BY_SIDE = 1.1


class Record(NamedTuple):
    """One attempt at one test."""

    test: str
    outcome: Outcome
    seconds: float


class Report(NamedTuple):
    run: Run
    date: str = ""


def jobs_of_report(report: Report, file: TimingFile, context: Context, source: str) -> list[Job]:
    """An empty report has none."""
    run = report.run
    if not run.tests and not run.failed and not run.skipped:
        context.warn(f"{file.name}: lists no test")
        return []
    job = Job(
        step=context.step,
        build=context.build_of(file),
        job=file.digest,
        state="failed" if run.failed.keys() - run.tests.keys() else "passed",
        date=report.date,
        source=source,
        runs=[run],
    )
    return [job]


def run_of(records: Iterable[Record], file: TimingFile) -> Run:
    """Records with one name add up, as two tests may have it. A failure has the last word until a pass follows.

    A test that passed on a rerun is in both `tests` and `failed`, each with the time of those attempts.
    """
    run = Run()
    for test, outcome, seconds in records:
        seconds += run.skipped.pop(test, 0.0)
        if outcome == "failed":
            times = run.failed
            seconds += run.tests.pop(test, 0.0)
        elif outcome != "skipped" or test in run.tests:
            times = run.tests
        else:
            times = run.failed if test in run.failed else run.skipped
        if test in times:
            seconds = round(times[test] + seconds, 9)
        if seconds > MAX_SECONDS:
            raise not_a_time(seconds, test, file.name)
        times[test] = seconds
    return run


def with_session(run: Run, times: Times, session_s: float | None, busy_s: float = 0.0) -> Run:
    """Adds what the session's own time shows: its start-up, and its wall if tests ran side by side.

    `busy_s` is the time from the first test's start to the last one's end, where the report has clock times.
    """
    # The time of a test that was left out must not pass for start-up.
    if not times.are_all_kept or not session_s or not 0 < session_s <= MAX_SECONDS:
        return run
    wall_s = wall_if_side_by_side(run, busy_s or session_s)
    if wall_s and not busy_s:
        return replace(run, wall_s=wall_s)  # Only the number of workers can show how much of it is start-up.
    outside_s = round(max(session_s - (wall_s or total_seconds(run)), 0.0), 3)
    return replace(run, wall_s=wall_s, startup_s=outside_s if wall_s or outside_s else None)


def wall_if_side_by_side(run: Run, wall_s: float) -> float | None:
    """A report's own time, where its tests' sum is longer. One that is shorter than a single test is not believed."""
    longest_s = max([*run.tests.values(), *run.skipped.values()], default=None)
    if longest_s is None or not 0 < wall_s <= MAX_SECONDS:
        return None
    return wall_s if longest_s <= wall_s * _SIDE_BY_SIDE < total_seconds(run) else None


def total_seconds(run: Run) -> float:
    """The sum of all its tests' times. A file's own time, where there is one, stands for its tests."""
    total = 0.0
    for times in (run.tests, run.failed, run.cut_off, run.skipped):
        for name, seconds in times.items():
            file = file_of(name)
            if file == name or file not in run.tests:
                total += seconds
    return total


def without_subtests(records: Sequence[Record]) -> list[Record]:
    """Folds subtests into the tests that hold them, since a test's time includes its subtests'."""
    listed = {record.test for record in records}
    subtests: dict[str, list[Record]] = defaultdict(list)
    tests = []
    for record in records:
        if parent := _parent_of(record.test, listed):
            subtests[parent].append(record)
        else:
            tests.append(record)
    for parent, own in subtests.items():
        if parent not in listed:
            # unittest's XML lists a test's subtests in its place. The test itself was not skipped.
            tests.append(Record(parent, "passed", sum(subtest.seconds for subtest in own)))
    return [_with_subtests(test, subtests[test.test]) if test.test in subtests else test for test in tests]


def _parent_of(test: str, listed: set[str]) -> str | None:
    """The outermost test that holds this one, if it is a subtest."""
    file = file_of(test)
    if file.endswith(".py"):
        if " " in test and (found := _PYTHON_SUBTEST.fullmatch(ids.parse(test).inside)):
            return ids.spell(file, found[1])
    elif test.find("/", len(file)) > 0 and (found := GO_TEST.match(ids.parse(test).inside)):
        parent = ids.spell(file, found[0])
        return parent if parent in listed else None
    return None


def _with_subtests(test: Record, subtests: list[Record]) -> Record:
    # Go stops a test's clock before its parallel subtests run.
    longest_s = max(subtest.seconds for subtest in subtests)
    if longest_s > test.seconds:
        test = test._replace(seconds=test.seconds + longest_s)
    # Go fails a test with its subtest, and may rerun both. Python's runners may list the test itself as passed.
    if file_of(test.test).endswith(".py") and any(subtest.outcome == "failed" for subtest in subtests):
        test = test._replace(outcome="failed")
    return test
