"""Tells the tests that a step always skips from those that only some of its builds skip."""

from collections import defaultdict
from collections.abc import Mapping

from shardplan.history.command_times import ByBuild, recent_median
from shardplan.history.origins import Origin

# A test that ran once is taken to be switched off after this many ordinary builds in a row skip it.
# Until then, it may be one that only some builds run, and charging it is the safe mistake.
_OFF_AFTER_BUILDS = 20
# A build that skips most tests may have chosen them by what had changed. This many with the same skips did not.
_ALIKE_BUILDS = 3


class Skips:
    """What one command's skips mean. A test that a build both ran and skipped ran."""

    def __init__(self, ran: ByBuild, skipped: ByBuild, origins: Mapping[int, Origin]) -> None:
        self.always: dict[str, float] = {}  # The tests that this step skips, and how long a skip takes.
        self.usual: dict[str, float] = {}  # The other tests that were ever skipped, and how long they take to run.
        self.timed_elsewhere: set[str] = set()  # Those of `always` that some record has timed.
        self._ran = ran
        self._origins = origins
        self._skipped = {build: _without(skipped[build], ran.get(build, {})) for build in sorted(skipped)}
        self._mostly_skipping = {
            build for build, names in self._skipped.items() if len(names) > len(ran.get(build, {}))
        }
        self._settle()

    def left_out(self, build: int) -> dict[str, float]:
        """What a full run has and this build skipped, each at its usual time."""
        return {name: self.usual[name] for name in self._skipped.get(build, {}) if name in self.usual}

    def _settle(self) -> None:
        skipped_in: dict[str, list[int]] = defaultdict(list)
        for build, names in self._skipped.items():
            for name in names:
                skipped_in[name].append(build)
        ran_in: dict[str, list[int]] = defaultdict(list)
        for build in sorted(self._ran):
            for name in skipped_in.keys() & self._ran[build].keys():
                ran_in[name].append(build)

        are_alike = self._are_alike()
        for name, skips in skipped_in.items():
            runs = ran_in.get(name)
            if runs and not self._is_switched_off(skips, runs, are_alike=are_alike):
                self.usual[name] = recent_median([self._ran[build][name] for build in runs])
                continue
            self.always[name] = recent_median([self._skipped[build][name] for build in skips])
            if runs:
                self.timed_elsewhere.add(name)

    def _are_alike(self) -> bool:
        """Whether the step's own builds all skip the same tests, and there are enough of them to tell."""
        own = [names.keys() for build, names in self._skipped.items() if self._origins[build]]
        return len(own) >= _ALIKE_BUILDS and all(names == own[0] for names in own)

    def _is_switched_off(self, skips: list[int], runs: list[int], *, are_alike: bool) -> bool:
        surest_run = max(self._origins[build] for build in runs)
        if are_alike and surest_run == Origin.ELSEWHERE:
            return any(self._origins[build] for build in skips)
        ordinary = [build for build in skips if build not in self._mostly_skipping]
        if any(self._origins[build] > surest_run for build in ordinary):
            return True
        return sum(build > runs[-1] for build in ordinary) >= _OFF_AFTER_BUILDS


def _without(times: dict[str, float], others: dict[str, float]) -> dict[str, float]:
    return {name: seconds for name, seconds in times.items() if name not in others}
