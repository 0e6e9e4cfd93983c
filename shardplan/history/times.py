"""What the history says about one command: as a whole, per file and per test."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardplan.model import file_of, is_within_a_file

# In both, a build is its position in the evidence, oldest first.
Samples = dict[int, float]
ByBuild = dict[int, dict[str, float]]  # The seconds of each file or test.

WHOLE_COMMAND = ""  # This stands for the command itself, where a file or a test could be named.

# Start-up is the median of this many of the newest samples. Each shard gives one, so they span a few builds.
RECENT_STARTUPS = 20
# A recent median takes this many samples: enough to ignore two spikes, and few enough to follow a change.
_RECENT_SAMPLES = 5
# A test counts as deleted once this many builds in a row lack it. One or two may just have stopped early.
_GONE_AFTER_BUILDS = 3
# A build's tests are held against the whole command only if they show this fraction of the work.
# With less, the tests that are missing would be taken for start-up.
_NEARLY_ALL = 0.9

_WORKERS = re.compile(r"\s(?:-n\s*|--numprocesses[= ])(?P<count>[0-9]{1,4}\b|auto|logical|[\"']?\$)")
_BY_FILE = re.compile(r"--dist[= ]load(?P<what>file|scope)")


@dataclass(frozen=True)
class SharedTime:
    """A fixture or the warm-up. Every shard that runs one of its tests pays it once."""

    name: str
    samples: Samples
    tests: frozenset[str] | None  # None stands for all of the command's tests.
    stretch: float = 1.0  # One worker's time over the samples, which under xdist are fractions of the clock.

    @cached_property
    def median_s(self) -> float:
        return recent_median([self.samples[build] for build in sorted(self.samples)])

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(map(file_of, self.tests or ()))

    @property
    def worker_factor(self) -> float:
        return self.stretch

    def seconds_in(self, build: int) -> float:
        return self.samples.get(build, self.median_s)

    def on_every_worker(self) -> "SharedTime":
        """Once a fixture's tests are parted, any shard may have to set it up on all of its workers."""
        samples = {build: seconds * self.worker_factor for build, seconds in self.samples.items()}
        return replace(self, samples=samples, stretch=1.0)


class FileTable(NamedTuple):
    """A command's times by file, in a form that is small enough to keep for every step at once."""

    files: list[str]
    builds: list[int]
    seconds: NDArray[np.float64]  # A row for each of those builds, and a column for each file. NaN is no sample.
    at_least: ByBuild  # How long each file had run when its job timed out.
    has_tests: bool  # Some time is of a test within a file.


@dataclass
class PartTimes:
    """Nearly all of a command's numbers, named as the command spells them. They leave out fixtures and warm-up."""

    tests: ByBuild = field(default_factory=lambda: defaultdict(dict))
    files: ByBuild = field(default_factory=dict)
    # Where tests ran side by side, `tests` holds their fractions of the clock, and this what each really took.
    unscaled: ByBuild = field(default_factory=lambda: defaultdict(dict))


@dataclass
class CommandTimes:
    """`gather` fills it in, and calls `sum_up` last."""

    call_text: str = ""  # The command, and after it the options that its runner's configuration adds.

    # The command as a whole.
    measured: Samples = field(default_factory=dict)  # Its passing runs.
    summed: Samples = field(default_factory=dict)  # What its files add up to.
    report_walls: Samples = field(default_factory=dict)  # Reports' own times, where their tests ran side by side.
    cut_off: ByBuild = field(default_factory=lambda: defaultdict(dict))  # What was still running at a time-out.

    # Its files and tests. Where memory is short, `held` is a function that gathers them again.
    held: PartTimes | Callable[[], PartTimes] = field(default_factory=PartTimes)
    unfinished: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # Files that did not all pass.
    own_builds: set[int] = field(default_factory=set)  # Their test times come from runs of this very command.
    report_factors: Samples = field(default_factory=dict)  # What makes a report's times add up to the command's.
    median_factors: Samples = field(default_factory=dict)  # The same for the medians, where a build timed no part.
    ties: list[list[str]] = field(default_factory=list)  # The files and functions that a job keeps on one shard.

    # What each shard pays again.
    startups: list[float] = field(default_factory=list)
    # Reports leave out the interpreter's start and exit, so these count only where no run of the command shows it.
    reported_startups: list[float] = field(default_factory=list)
    beyond_tests_s: float = 0.0  # What the command usually took beyond its tests.
    shared: list[SharedTime] = field(default_factory=list)
    fixtures_are_measured: bool = False
    warm_up_is_measured: bool = False
    first_tests: list[tuple[int, str]] = field(default_factory=list)  # Each run's build and first test, oldest first.

    # Its parallel workers.
    workers: int = 1
    has_unscaled: bool = False
    first_of_workers: str = ""  # The first test of the newest run whose workers' wall is known.

    # How its records were read.
    borrowed: bool = False  # The times come from a command that the step no longer has.
    deleted: set[str] | None = None  # The recorded files that the checkout lacks, or None if it cannot tell.
    renamed: dict[str, str] = field(default_factory=dict)  # Today's name for each recorded path that has moved.
    sometimes_skipped: int = 0  # The tests that some builds skipped. They are timed by the builds that ran them.
    always_skipped: int = 0  # The tests that only an import has timed, and that this step skips.

    @cached_property
    def whole(self) -> Samples:
        """The command's time per build: as measured where it ran whole, and else summed from its files."""
        return self.summed | self.measured

    @property
    def walls(self) -> Samples:
        """The command's time in each build that gave one. With parallel workers, it is less than its tests' sum."""
        return self.report_walls | self.measured

    @property
    def parts(self) -> PartTimes:
        return self.held if isinstance(self.held, PartTimes) else self.held()

    @property
    def tests(self) -> ByBuild:
        return self.parts.tests

    @property
    def files(self) -> ByBuild:
        return self.parts.files

    @property
    def unscaled(self) -> ByBuild:
        return self.parts.unscaled if self.has_unscaled else {}

    @property
    def startup_s(self) -> float:
        startups = self.startups or self.reported_startups
        return median(startups[-RECENT_STARTUPS:]) if startups else 0.0

    @property
    def shard_startup_s(self) -> float:
        """Where no log showed the start-up, it is what the command took beyond its tests, or what its reports show."""
        return self.startup_s if self.startups else max(self.beyond_tests_s, self.startup_s)

    @property
    def workers_option(self) -> str:
        """The value of `-n`, if the command has one."""
        found = _WORKERS.search(self.call_text)
        return found["count"] if found else ""

    @property
    def asks_for_workers(self) -> bool:
        return self.workers_option not in ("", "0", "1")

    @property
    def kept_on_one_worker(self) -> str:
        """What the command never parts between its workers: "file", "scope", or nothing."""
        found = _BY_FILE.search(self.call_text)
        return found["what"] if found else ""

    @cached_property
    def file_table(self) -> FileTable:
        parts = self.parts
        files = sorted(set().union(*parts.files.values()))
        seconds = np.empty((len(parts.files), len(files)))
        for row, times in enumerate(parts.files.values()):
            in_order = map(times.get, files, repeat(np.nan))
            seconds[row] = np.fromiter(in_order, np.float64, len(files))
        at_least = {}
        for build, cut_off in self.cut_off.items():
            passed = file_totals(parts.tests.get(build, {}))
            at_least[build] = file_totals(cut_off)
            for file in at_least[build]:
                at_least[build][file] += passed.get(file, 0.0)
        has_tests = any(any(map(is_within_a_file, tests)) for tests in parts.tests.values())
        return FileTable(files, list(parts.files), seconds, at_least, has_tests)

    def tests_by_file(self) -> dict[str, ByBuild]:
        """The tests that each file still has, in the builds that give the file a sample."""
        parts = self.parts
        found: dict[str, ByBuild] = defaultdict(lambda: defaultdict(dict))
        for build, files in parts.files.items():
            for name, seconds in parts.tests[build].items():
                file = file_of(name)
                if file != name and file in files:
                    found[file][build][name] = seconds
        return {file: without_the_gone(tests) for file, tests in found.items()}

    def scaled(self, recorded: Samples) -> Samples:
        """One part's samples, scaled so that all parts add up to what the command took.

        A report from another machine gives true proportions, but not true times. The part also gains a sample for
        each build that timed only the whole command.
        """
        if not recorded or not (self.report_factors or self.median_factors):
            return recorded
        scaled = {build: seconds * self.report_factors.get(build, 1.0) for build, seconds in recorded.items()}
        median_s = recent_median(list(recorded.values()))
        for build, factor in self.median_factors.items():
            scaled[build] = median_s * factor
        return scaled

    def shared_s(self, build: int) -> float:
        """What fixtures and warm-up add to the build's tests, or to its report's wall where it has one."""
        if build in self.report_walls:
            # Only a run that timed its fixtures leaves them out of its wall.
            return sum(shared.samples.get(build, 0.0) for shared in self.shared)
        return sum(shared.seconds_in(build) for shared in self.shared)

    def sum_up(self) -> None:
        """Works out the files' times from the tests', and holds their sums against the whole command's."""
        if not self.tests:
            return
        self.has_unscaled = bool(self.parts.unscaled)
        self.parts.files = self._finished_files()
        medians = recent_medians(self.files)
        all_work_s = sum(medians.values())
        totals: Samples = {}
        for build, files in self.files.items():
            shown_s = sum(medians[file] for file in files)
            total_s = sum(files.values())
            # A build must show half of the work. The files that it lacks count at their medians.
            if files and shown_s * 2 >= all_work_s:
                self.summed[build] = self._with_overheads(build, total_s + all_work_s - shown_s)
            if total_s > 0 and shown_s >= _NEARLY_ALL * all_work_s:
                totals[build] = self.report_walls.get(build, total_s)
        if medians and not self.summed and not self.measured:
            # No build shows enough alone, so together they make one sample.
            latest = max(self.files)
            self.summed[latest] = self._with_overheads(latest, all_work_s)
        self._learn_factors(totals, all_work_s)

    def _finished_files(self) -> ByBuild:
        """A file that did not all pass counts only while it has no better sample."""
        totals = {build: file_totals(tests) for build, tests in sorted(self.tests.items())}
        ever_finished: set[str] = set()
        for build, files in totals.items():
            ever_finished |= files.keys() - self.unfinished[build]

        if self.deleted is None:
            totals = without_the_gone(totals)
        kept = {}
        for build, files in totals.items():
            dropped = self.unfinished[build] & ever_finished
            dropped.update(self.deleted or ())
            kept[build] = {file: seconds for file, seconds in files.items() if file not in dropped}
        return kept

    def _with_overheads(self, build: int, tests_s: float) -> float:
        """Tests that run side by side take their report's wall, and never less than the longest of them."""
        if build in self.report_walls:
            return self.startup_s + self.report_walls[build] + self.shared_s(build)
        longest_s = max(self.unscaled.get(build, {}).values(), default=0.0)
        return self.startup_s + self.shared_s(build) + max(tests_s, longest_s)

    def _learn_factors(self, totals: Samples, all_work_s: float) -> None:
        """`totals` has the tests' sum, in each build that shows nearly all of the work."""
        comparable = [build for build in totals if build in self.measured]
        gaps = []
        for build in comparable:
            gaps.append(self.measured[build] - totals[build] - self.shared_s(build))
        self.beyond_tests_s = median(gaps[-RECENT_STARTUPS:] or [0.0])
        startup_s = self.shard_startup_s

        def tests_s(build: int) -> float:
            return max(self.measured[build] - startup_s - self.shared_s(build), 0)

        if all_work_s and not self.own_builds:
            only_whole = sorted(self.measured.keys() - self.files.keys())
            self.median_factors = {build: tests_s(build) / all_work_s for build in only_whole}
        known = {build: tests_s(build) / totals[build] for build in comparable if build not in self.own_builds}
        if factors := known or self.median_factors:
            reported = self.files.keys() - self.own_builds
            self.report_factors = dict.fromkeys(reported, recent_median(list(factors.values()))) | known


def file_totals(tests: dict[str, float]) -> dict[str, float]:
    """A file's own time, where it was recorded, outranks the sum of its tests."""
    totals: dict[str, float] = defaultdict(float)
    for name, seconds in tests.items():
        file = file_of(name)
        if file == name or file not in tests:
            totals[file] += seconds
    return totals


def recent_median(samples: Sequence[float]) -> float:
    """The median of the newest samples, for weighing parts against each other. Plans rest on the forecast."""
    return median(samples[-_RECENT_SAMPLES:])


def recent_medians(by_build: ByBuild) -> dict[str, float]:
    samples: dict[str, list[float]] = defaultdict(list)
    for build in sorted(by_build):
        for name, seconds in by_build[build].items():
            samples[name].append(seconds)
    return {name: recent_median(seconds) for name, seconds in samples.items()}


def without_the_gone(by_build: ByBuild) -> ByBuild:
    """Drops the names that the last few builds all lack, unless one of those builds ran only a small part."""
    if len(by_build) <= _GONE_AFTER_BUILDS:
        return by_build
    builds = sorted(by_build)
    before = by_build[builds[-_GONE_AFTER_BUILDS - 1]]
    current: set[str] = set()
    for build in builds[-_GONE_AFTER_BUILDS:]:
        still_there = by_build[build].keys() & before.keys()
        if 2 * len(still_there) < len(before):
            return by_build
        current.update(by_build[build])

    kept = {}
    for build, times in by_build.items():
        if not current.issuperset(times):
            times = {name: seconds for name, seconds in times.items() if name in current}
        kept[build] = times
    return kept
