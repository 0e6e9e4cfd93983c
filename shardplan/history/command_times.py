"""What the history says about one command: as a whole, per file and per test."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from shardplan.history.file_table import FileTable, file_table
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


@dataclass(frozen=True)
class SharedTime:
    """A fixture or the warm-up. Every shard that runs one of its tests pays it once."""

    name: str
    samples: Samples
    tests: frozenset[str] | None  # None stands for all of the command's tests.
    stretch: float = 1.0  # One worker's time over the samples, which under xdist are shares of the clock.

    @cached_property
    def median_s(self) -> float:
        return recent_median([self.samples[build] for build in sorted(self.samples)])

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(map(file_of, self.tests or ()))

    def seconds_in(self, build: int) -> float:
        return self.samples.get(build, self.median_s)


@dataclass
class CommandTimes:
    """It is filled in by `collecting`. Read `files` and `whole` only after that, since they are worked out once."""

    measured: Samples = field(default_factory=dict)  # Passing runs of the whole command.
    report_walls: Samples = field(default_factory=dict)  # Reports' own times, where their tests ran side by side.
    tests: ByBuild = field(default_factory=lambda: defaultdict(dict))  # Named as the command spells them.
    unfinished: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # Files that did not all pass.
    startups: list[float] = field(default_factory=list)
    # Reports leave out the interpreter's start and exit, so these count only where no run of the command shows it.
    reported_startups: list[float] = field(default_factory=list)
    cut_off: ByBuild = field(default_factory=lambda: defaultdict(dict))  # What was still running at a time-out.
    own_builds: set[int] = field(default_factory=set)  # Their test times come from runs of this very command.
    shared: list[SharedTime] = field(default_factory=list)  # The times in `tests` leave these out.
    ties: list[list[str]] = field(default_factory=list)  # The files and functions that a job keeps on one shard.
    fixtures_are_measured: bool = False
    warm_up_is_measured: bool = False
    first_tests: list[tuple[int, str]] = field(default_factory=list)  # Each run's build and first test, oldest first.
    # Where tests ran side by side, `tests` holds their shares of the clock, and this what each really took.
    unscaled: ByBuild = field(default_factory=lambda: defaultdict(dict))
    call_text: str = ""  # The command, and after it the options that its runner's configuration adds.
    workers: int = 1
    first_of_workers: str = ""  # The first test of the newest run whose workers' wall is known.
    borrowed: bool = False  # The times come from a command that the step no longer has.
    deleted: set[str] | None = None  # The recorded files that the checkout lacks, or None if it cannot tell.
    renamed: dict[str, str] = field(default_factory=dict)  # Today's name for each recorded path that has moved.
    sometimes_skipped: int = 0  # The tests that some builds skipped. They are timed by the builds that ran them.
    always_skipped: int = 0  # The tests that only an import has timed, and that this step skips.

    @property
    def startup_s(self) -> float:
        startups = self.startups or self.reported_startups
        return median(startups[-RECENT_STARTUPS:]) if startups else 0.0

    def shared_s(self, build: int) -> float:
        """What fixtures and warm-up add to the build's tests, or to its report's wall where it has one."""
        if build in self.report_walls:
            # Only a run that timed its fixtures leaves them out of its wall.
            return sum(shared.samples.get(build, 0.0) for shared in self.shared)
        return sum(shared.seconds_in(build) for shared in self.shared)

    @property
    def walls(self) -> Samples:
        """The command's time in each build that gave one. With parallel workers, it is less than its tests' sum."""
        return self.report_walls | self.measured

    @cached_property
    def files(self) -> ByBuild:
        """Each file's time per build. A file that did not all pass counts only while it has no better sample."""
        if not self.tests:
            return {}
        totals = {build: file_totals(self.tests[build]) for build in sorted(self.tests)}
        ever_finished: set[str] = set()
        for build, files in totals.items():
            ever_finished |= files.keys() - self.unfinished[build]

        if self.deleted is None:
            totals = without_the_gone(totals)
        kept = {}
        for build, files in totals.items():
            dropped = self.unfinished[build] & ever_finished
            if self.deleted:
                dropped |= self.deleted
            kept[build] = {file: seconds for file, seconds in files.items() if file not in dropped}
        return kept

    @cached_property
    def file_table(self) -> FileTable:
        at_least = {}
        for build, cut_off in self.cut_off.items():
            passed = file_totals(self.tests.get(build, {}))
            at_least[build] = {file: passed.get(file, 0.0) + seconds for file, seconds in file_totals(cut_off).items()}
        has_tests = any(any(map(is_within_a_file, tests)) for tests in self.tests.values())
        return file_table(self.files, at_least, has_tests=has_tests)

    @cached_property
    def whole(self) -> Samples:
        """The command's time per build: as measured where it ran whole, and else summed from its files."""
        medians = recent_medians(self.files)
        all_work_s = sum(medians.values())
        summed = {}
        for build, files in self.files.items():
            shown_s = sum(medians[file] for file in files)
            # A build must show half of the work. The files that it lacks count at their medians.
            if files and shown_s * 2 >= all_work_s:
                summed[build] = self._with_overheads(build, sum(files.values()) + all_work_s - shown_s)
        if medians and not summed and not self.measured:
            # No build shows enough alone, so together they make one sample.
            summed[max(self.files)] = self._with_overheads(max(self.files), all_work_s)
        return summed | self.measured

    def _with_overheads(self, build: int, tests_s: float) -> float:
        """Tests that run side by side take their report's wall, and never less than the longest of them."""
        if build in self.report_walls:
            return self.startup_s + self.report_walls[build] + self.shared_s(build)
        longest_s = max(self.unscaled.get(build, {}).values(), default=0.0)
        return self.startup_s + self.shared_s(build) + max(tests_s, longest_s)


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
        kept[build] = {name: seconds for name, seconds in times.items() if name in current}
    return kept
