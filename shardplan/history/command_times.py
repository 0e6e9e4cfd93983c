"""What the history says about one command: as a whole, per file and per test."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from shardplan.runners.ids import file_of

ByBuild = dict[int, dict[str, float]]  # build position -> name -> seconds

_GONE_AFTER_BUILDS = 3


@dataclass
class CommandTimes:
    measured: dict[int, float] = field(default_factory=dict)  # passing runs of the whole command
    tests: ByBuild = field(default_factory=lambda: defaultdict(dict))  # files or ids, as the command spells them
    unfinished: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # files that did not all pass
    startups: list[float] = field(default_factory=list)
    cut_off: ByBuild = field(default_factory=lambda: defaultdict(dict))  # the name "" is the whole command
    own_builds: set[int] = field(default_factory=set)  # whose test times come from runs of this very command
    borrowed: bool = False
    deleted: set[str] = field(default_factory=set)
    exists: bool = False  # the checkout shows which files exist

    @property
    def startup_s(self) -> float:
        return median(self.startups[-20:]) if self.startups else 0.0

    @cached_property
    def files(self) -> ByBuild:
        """Each file's time per build. A file that did not all pass counts only while it has no better sample."""
        totals: ByBuild = {}
        for build in sorted(self.tests):
            names = self.tests[build]
            sums: dict[str, float] = defaultdict(float)
            for name, seconds in names.items():
                if (file := file_of(name)) == name or file not in names:
                    sums[file] += seconds
            totals[build] = sums
        finished = {file for build, sums in totals.items() for file in sums if file not in self.unfinished[build]}
        kept = {
            build: {
                file: seconds
                for file, seconds in sums.items()
                if file not in self.deleted and (file not in self.unfinished[build] or file not in finished)
            }
            for build, sums in totals.items()
        }
        return kept if self.exists else without_the_gone(kept)

    @cached_property
    def whole(self) -> dict[int, float]:
        """Measured where it ran whole; else its files' sum, in builds that show at least half of the work."""
        typical = typical_times(self.files)
        total = sum(typical.values())
        summed = {}
        for build, files in self.files.items():
            shown = sum(typical[file] for file in files)
            if files and shown * 2 >= total:
                summed[build] = self.startup_s + sum(files.values()) + total - shown
        if typical and not summed and not self.measured:
            summed[max(self.files)] = self.startup_s + total
        return summed | self.measured


def typical_times(by_build: ByBuild) -> dict[str, float]:
    samples: dict[str, list[float]] = defaultdict(list)
    for build in sorted(by_build):
        for name, seconds in by_build[build].items():
            samples[name].append(seconds)
    return {name: median(seconds[-5:]) for name, seconds in samples.items()}


def without_the_gone(by_build: ByBuild) -> ByBuild:
    """Drops the names that the last few builds all lack, though each of them shows most of the others."""
    recent = [by_build[build] for build in sorted(by_build)[-_GONE_AFTER_BUILDS:]]
    current = {name for names in recent for name in names}
    before = [by_build[build] for build in sorted(by_build)[:-_GONE_AFTER_BUILDS]]
    if not before or any(2 * len(names.keys() & before[-1].keys()) < len(before[-1]) for names in recent):
        return by_build
    return {build: {n: s for n, s in names.items() if n in current} for build, names in by_build.items()}
