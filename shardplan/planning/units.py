"""The units that a command can be cut into, and their times."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from statistics import median

from shardplan.history.command_times import CommandTimes, typical_times, without_the_gone
from shardplan.model.step import Command, Step
from shardplan.runners import calls_in, checkout
from shardplan.runners.ids import enclosing, file_of
from shardplan.runtime.ownership import has_positional_ids

Samples = dict[int, float]  # by the build's position


def takes_plugin(command: Command) -> bool:
    calls = calls_in(command.text)
    return len(calls) == 1 and calls[0].takes_flags_at_end


class Parts:
    """One pytest command's files, classes, functions and cases."""

    def __init__(self, step: Step, command: Command, times: CommandTimes) -> None:
        self._step, self._command, self._times = step, command, times
        self._trees: dict[str, tuple[dict[str, list[str]], dict[str, Samples]]] = {}

    @property
    def can_split(self) -> bool:
        return takes_plugin(self._command) and any(self._times.files.values())

    @cached_property
    def files(self) -> list[str]:
        """Those with history, and new ones in the checkout."""
        names = set(self._file_samples)
        (call,) = calls_in(self._command.text)
        folder = self._command.folder
        if checkout.is_visible(folder, call):
            names.update(checkout.selected_files(folder, call))
        return sorted(names)

    def below(self, part: str) -> list[str]:
        """The next finer units, or none if the part cannot be cut."""
        children = self._tree(file_of(part))[0]
        while len(finer := children.get(part, [])) == 1:
            part = finer[0]
        return finer if finer and not (finer[0].startswith(part + "[") and has_positional_ids(finer)) else []

    def samples(self, part: str) -> Samples:
        own = self._tree(file_of(part))[1].get(part, {}) if "::" in part else self._file_samples.get(part, {})
        scale, usual = self._scale, self._proportional
        if not own or not (scale or usual):
            return own
        typical = median(list(own.values())[-5:])
        scaled = {build: seconds * scale.get(build, 1.0) for build, seconds in own.items()}
        return scaled | {build: typical * factor for build, factor in usual.items()}

    @cached_property
    def startup_s(self) -> float:
        """Where no log showed it, it is what the command took beyond its tests."""
        if self._times.startups:
            return self._times.startup_s
        gaps = [
            self._times.measured[build] - total
            for build, total in self._totals.items()
            if build in self._times.measured
        ]
        return max(median(gaps[-20:]), 0.0) if gaps else 0.0

    @cached_property
    def _file_samples(self) -> dict[str, Samples]:
        samples: dict[str, Samples] = defaultdict(dict)
        for build, files in self._times.files.items():
            for file, seconds in files.items():
                samples[file][build] = seconds
        return samples

    @cached_property
    def _typical(self) -> dict[str, float]:
        return typical_times(self._times.files)

    @cached_property
    def _totals(self) -> Samples:
        """The tests' sum, in the builds that show nearly all of the work."""
        total = sum(self._typical.values())
        return {
            build: sum(files.values())
            for build, files in self._times.files.items()
            if sum(self._typical[file] for file in files) >= 0.9 * total and sum(files.values()) > 0
        }

    @cached_property
    def _scale(self) -> Samples:
        """Reports from another machine, or from xdist's workers, give proportions: the command's own time rules."""
        measured, reported = self._times.measured, self._times.files.keys() - self._times.own_builds
        both = {
            build: max(measured[build] - self.startup_s, 0) / self._totals[build]
            for build in sorted(reported & measured.keys() & self._totals.keys())
        }
        factors = list(both.values()) or list(self._proportional.values())
        return dict.fromkeys(reported, median(factors[-5:])) | both if factors else {}

    @cached_property
    def _proportional(self) -> Samples:
        """For the builds that timed the command alone, how its usual parts would add up to that."""
        total, times = sum(self._typical.values()), self._times
        alone = sorted(times.measured.keys() - times.files.keys()) if total and not times.own_builds else []
        return {build: max(times.measured[build] - self.startup_s, 0) / total for build in alone}

    @cached_property
    def _ids_by_file(self) -> dict[str, dict[int, dict[str, float]]]:
        found: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        for build, files in self._times.files.items():
            for name, seconds in self._times.tests[build].items():
                if "::" in name and file_of(name) in files:
                    found[file_of(name)][build][name] = seconds
        return found

    def _tree(self, file: str) -> tuple[dict[str, list[str]], dict[str, Samples]]:
        if file not in self._trees:
            children: dict[str, dict[str, None]] = defaultdict(dict)
            samples: dict[str, Samples] = defaultdict(dict)
            for build, ids in without_the_gone(self._ids_by_file.get(file, {})).items():
                for name, seconds in ids.items():
                    chain = enclosing(name)
                    for parent, child in pairwise(chain):
                        children[parent][child] = None
                        samples[child][build] = samples[child].get(build, 0.0) + seconds
            self._trees[file] = {parent: sorted(names) for parent, names in children.items()}, samples
        return self._trees[file]


def as_planned(parts: Parts, planned: Iterable[str]) -> list[str]:
    """Today's files, each cut as finely as a frozen plan cuts it."""
    cut = {scope for name in planned for scope in enclosing(name)[:-1]}
    pending, found = list(reversed(parts.files)), []
    while pending:
        part = pending.pop()
        finer = parts.below(part) if part in cut else []
        pending += reversed(finer)
        found += [] if finer else [part]
    return found
