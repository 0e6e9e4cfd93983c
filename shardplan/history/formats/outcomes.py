"""Turns a report's records, of which one test may have several, into a run."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from shardplan.history.formats.seconds import checked_seconds
from shardplan.model import MAX_SECONDS, Run, file_of

Outcome = Literal["passed", "failed", "skipped", "xfailed"]

# Tests ran side by side if their sum is this many times the report's own time. Less may come of rounding.
_SIDE_BY_SIDE = 1.1


class Record(NamedTuple):
    test: str
    outcome: Outcome
    seconds: float


def outcome_of_phases(outcomes: set[str], *, is_xfail: bool) -> Outcome:
    """Of a test's set-up, call and teardown together, from pytest's word for each."""
    if not outcomes <= {"passed", "skipped"}:
        return "failed"
    if is_xfail:
        return "xfailed"
    return "skipped" if "skipped" in outcomes else "passed"


def run_of(records: Iterable[Record], place: str) -> Run:
    """Records with one name add up, as two tests may share it. A failure has the last word until a pass follows.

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
        times[test] = checked_seconds(seconds, place, test)
    return run


def with_session(run: Run, session_s: float | None, busy_s: float = 0.0) -> Run:
    """Adds what the session's own time shows: its start-up, and its wall if tests ran side by side.

    `busy_s` is the time from the first test's start to the last one's end, where the report has clock times.
    """
    if not session_s or not 0 < session_s <= MAX_SECONDS:
        return run
    wall_s = _wall_if_side_by_side(run, busy_s or session_s)
    if wall_s and not busy_s:
        return replace(run, wall_s=wall_s)  # Only the number of workers can show how much of it is start-up.
    outside_s = round(max(session_s - (wall_s or total_seconds(run)), 0.0), 3)
    return replace(run, wall_s=wall_s, startup_s=outside_s if wall_s or outside_s else None)


def _wall_if_side_by_side(run: Run, wall_s: float) -> float | None:
    """A report's own time, where its tests' sum is longer. One that is shorter than a single test is not believed."""
    longest_s = max([*run.tests.values(), *run.skipped.values()], default=None)
    if longest_s is None or not longest_s <= wall_s * _SIDE_BY_SIDE < total_seconds(run):
        return None
    return wall_s


def total_seconds(run: Run) -> float:
    """The sum of all its tests' times. A file's own time, where there is one, stands for its tests."""
    total = 0.0
    for times in (run.tests, run.failed, run.cut_off, run.skipped):
        for name, seconds in times.items():
            file = file_of(name)
            if file == name or file not in run.tests:
                total += seconds
    return total
