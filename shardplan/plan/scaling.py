"""Scales the recorded times of a command's parts, so that they add up to what the command itself took.

A report from another machine, or from parallel workers, gives true proportions but not true times.
"""

from functools import cached_property
from statistics import median

from shardplan.history import RECENT_STARTUPS, CommandTimes, Samples, recent_median, recent_medians

# A build's tests are held against the whole command only if they show this share of the work.
# With less, the tests that are missing would be taken for start-up.
_NEARLY_ALL = 0.9


class Scaling:
    def __init__(self, times: CommandTimes) -> None:
        self._times = times

    def scaled(self, recorded: Samples) -> Samples:
        """One part's samples. It gains a sample for each build that timed only the whole command."""
        if not recorded or not (self._report_factors or self._median_factors):
            return recorded
        scaled = {build: seconds * self._report_factors.get(build, 1.0) for build, seconds in recorded.items()}
        median_s = recent_median(list(recorded.values()))
        for build, factor in self._median_factors.items():
            scaled[build] = median_s * factor
        return scaled

    @cached_property
    def startup_s(self) -> float:
        """Where no log showed the start-up, it is what the command took beyond its tests, or what its reports show."""
        if self._times.startups:
            return self._times.startup_s
        measured = self._times.measured
        gaps = []
        for build, total_s in self._test_totals.items():
            if build in measured:
                gaps.append(measured[build] - total_s - self._times.shared_s(build))
        return max(median(gaps[-RECENT_STARTUPS:] or [0.0]), self._times.startup_s)

    @cached_property
    def _file_medians(self) -> dict[str, float]:
        return recent_medians(self._times.files)

    @cached_property
    def _test_totals(self) -> Samples:
        """The tests' sum, in each build that shows nearly all of the work."""
        all_work_s = sum(self._file_medians.values())
        totals = {}
        for build, files in self._times.files.items():
            shown_s = sum(self._file_medians[file] for file in files)
            total_s = sum(files.values())
            if shown_s >= _NEARLY_ALL * all_work_s and total_s > 0:
                totals[build] = self._times.report_walls.get(build, total_s)
        return totals

    @cached_property
    def _report_factors(self) -> dict[int, float]:
        """For each build whose test times come from a report, the factor on those times."""
        reported = self._times.files.keys() - self._times.own_builds
        comparable = reported & self._times.measured.keys() & self._test_totals.keys()
        known = {build: self._after_startup_s(build) / self._test_totals[build] for build in sorted(comparable)}
        factors = known or self._median_factors
        if not factors:
            return {}
        return dict.fromkeys(reported, recent_median(list(factors.values()))) | known

    @cached_property
    def _median_factors(self) -> dict[int, float]:
        """For each build that timed only the whole command, the factor on the parts' median times."""
        all_work_s = sum(self._file_medians.values())
        if not all_work_s or self._times.own_builds:
            return {}
        only_whole = self._times.measured.keys() - self._times.files.keys()
        return {build: self._after_startup_s(build) / all_work_s for build in sorted(only_whole)}

    def _after_startup_s(self, build: int) -> float:
        return max(self._times.measured[build] - self.startup_s - self._times.shared_s(build), 0)
