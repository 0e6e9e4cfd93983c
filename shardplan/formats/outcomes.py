"""Turns a report's records, of which one test may have several, into a run."""

from typing import Literal

from shardplan.formats.seconds import checked_seconds
from shardplan.model.job import Run
from shardplan.runners.ids import file_of

Outcome = Literal["passed", "failed", "skipped", "xfailed"]

# Tests ran side by side if their sum is this many times the report's own time. Less may come of rounding.
_SIDE_BY_SIDE = 1.1


class Outcomes:
    """A test that passed on a rerun is in both `tests` and `failed`, each with the time of those attempts."""

    def __init__(self, place: str) -> None:
        self._place = place
        self.run = Run()

    def add(self, test: str, outcome: Outcome, seconds: float) -> None:
        """Records with one name add up, as two tests may share it. A failure has the last word until a pass follows."""
        run = self.run
        if test in run.skipped:
            seconds += run.skipped.pop(test)
        if outcome == "failed":
            self._add_to(run.failed, test, seconds + run.tests.pop(test, 0.0))
        elif outcome != "skipped" or test in run.tests:
            self._add_to(run.tests, test, seconds)
        elif test in run.failed:
            self._add_to(run.failed, test, seconds)
        else:
            self._add_to(run.skipped, test, seconds)

    def _add_to(self, times: dict[str, float], test: str, seconds: float) -> None:
        if test in times:
            seconds = checked_seconds(round(times[test] + seconds, 9), self._place, test=test)
        times[test] = seconds


def wall_if_side_by_side(run: Run, wall_s: float | None) -> float | None:
    """A report's own time, where its tests' sum is longer. One that is shorter than a single test is not believed."""
    times = [*run.tests.values(), *run.skipped.values()]
    if not wall_s or not times or not max(times) <= wall_s * _SIDE_BY_SIDE < sum(times) + sum(run.failed.values()):
        return None
    return wall_s if wall_s * _SIDE_BY_SIDE < total_seconds(run) else None


def total_seconds(run: Run) -> float:
    """The sum of all its tests' times. A file's own time, where there is one, stands for its tests."""
    total = 0.0
    for times in (run.tests, run.failed, run.cut_off, run.skipped):
        for name, seconds in times.items():
            file = file_of(name)
            if file == name or file not in run.tests:
                total += seconds
    return total
