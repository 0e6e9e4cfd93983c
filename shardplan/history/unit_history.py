"""What a lane's records hold for each command, file and test, under the names that were recorded."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain
from statistics import median

from shardplan.history.command_times import WHOLE_COMMAND, ByBuild, recent_median
from shardplan.history.known_cases import with_known_cases
from shardplan.history.order import in_build_order
from shardplan.history.origins import Origin, origins_of
from shardplan.history.report_builds import with_reports_joined
from shardplan.history.shared_builds import files_not_all_timed, with_retries_marked
from shardplan.history.skips import Skips
from shardplan.history.split_runs import JobRun, SplitCommand, builds_missing_a_shard, joined_runs, whole_times
from shardplan.model import Job, Run, file_of

# A trend compares two halves of the samples, and each half needs two to be more than one build's luck.
_TREND_NEEDS = 4

_CommandKey = tuple[str, int]  # A command's text, and which of the commands that read the same it is.
_UNKNOWN_COMMAND = ("", 1)


@dataclass(slots=True)
class UnitHistory:
    name: str
    command: str = ""  # The one that ran this file or test, where that is known.
    by_build: dict[str, float] = field(default_factory=dict)  # Passing samples, oldest first.
    not_passed: list[float | None] = field(default_factory=list)
    at_least_s: float | None = None  # The longest that it had run when a job timed out.
    skipped: dict[str, float] = field(default_factory=dict)  # The builds that skipped it, and how long that took.

    @property
    def seconds(self) -> list[float]:
        return list(self.by_build.values())

    @property
    def median_s(self) -> float | None:
        return median(self.seconds) if self.by_build else None

    @property
    def in_full_runs(self) -> dict[str, float]:
        """Its samples, and its usual time for each build that skipped it. Sums over tests take these."""
        if not self.skipped or not self.by_build:
            return self.by_build
        return dict.fromkeys(self.skipped, recent_median(self.seconds)) | self.by_build

    @property
    def trend(self) -> float | None:
        """How much slower the later half of the samples is than the earlier half, as a share."""
        seconds = self.seconds
        if len(seconds) < _TREND_NEEDS:
            return None
        half = len(seconds) // 2
        earlier = median(seconds[:half])
        if not earlier:
            return None
        return median(seconds[-half:]) / earlier - 1

    def note_time_out(self, seconds: float) -> None:
        self.at_least_s = max(self.at_least_s or 0, seconds)


def unit_histories(jobs: list[Job]) -> list[UnitHistory]:
    """`jobs` are oldest first."""
    jobs = with_retries_marked(with_known_cases(with_reports_joined(jobs)))
    runs = joined_runs(jobs)
    split_times = whole_times(runs, builds_missing_a_shard(jobs))
    for split in files_not_all_timed(jobs):
        split_times.pop(split, None)
    tally = _Tally(runs, split_times)
    for job, run in runs:
        tally.add(job, run)
    tally.settle_skips(jobs)
    return list(tally.units.values())


def summed_by_file(units: list[UnitHistory]) -> list[UnitHistory]:
    """The units, with each file's tests added up. A file that has times of its own keeps those."""
    recorded = {(unit.command, unit.name) for unit in units}
    totals: dict[tuple[str, str], UnitHistory] = {}
    for unit in units:
        name = _file_or_command(unit.name)
        if name != unit.name and (unit.command, name) in recorded:
            continue
        total = totals.setdefault((unit.command, name), UnitHistory(name, unit.command))
        for build, seconds in unit.in_full_runs.items():
            total.by_build[build] = total.by_build.get(build, 0.0) + seconds
        total.not_passed += unit.not_passed
        if unit.at_least_s:
            total.note_time_out(unit.at_least_s)
    for total in totals.values():
        total.by_build = {build: total.by_build[build] for build in in_build_order(total.by_build)}
    return list(totals.values())


def _file_or_command(name: str) -> str:
    """A space shows that the name is a command, which stays whole even if it runs a single test."""
    file = file_of(name)
    return name if " " in file else file


def _settle_skips(
    tests: dict[str, UnitHistory], whole: UnitHistory | None, position: dict[str, int], origins: dict[int, Origin]
) -> None:
    ran: ByBuild = defaultdict(dict)
    skipped: ByBuild = defaultdict(dict)
    for name, unit in tests.items():
        for build, seconds in unit.by_build.items():
            ran[position[build]][name] = seconds
        for build, seconds in unit.skipped.items():
            skipped[position[build]][name] = seconds

    skips = Skips(ran, skipped, origins)
    for name, skip_s in skips.always.items():
        unit = tests[name]
        builds = sorted(unit.by_build | unit.skipped, key=position.__getitem__)
        unit.by_build = {build: unit.skipped.get(build, skip_s) for build in builds}
    if whole:
        for build in whole.by_build:
            whole.by_build[build] += sum(skips.left_out(position[build]).values())


class _Tally:
    """Sorts what each run shows into units."""

    def __init__(self, runs: list[JobRun], split_times: dict[SplitCommand, float]) -> None:
        self._split_times = split_times
        self.units: dict[tuple[_CommandKey, str], UnitHistory] = {}
        self._timed_by_a_command: dict[str, set[str]] = defaultdict(set)  # The names, by build.
        self._commands_of_file: dict[str, set[_CommandKey]] = defaultdict(set)
        for job, run in runs:
            if run.command:
                self._timed_by_a_command[job.build].update(run.tests)
                for file in set(map(file_of, chain(run.tests, run.skipped))):
                    self._commands_of_file[file].add((run.command, run.nth))

    def add(self, job: Job, run: Run) -> None:
        if run.command:
            self._add_command(job, run)
        if not job.retried:
            self._add_passed_tests(job, run)
            for name, seconds in run.skipped.items():
                self._unit(run, name).skipped[job.build] = seconds
        for name, seconds in run.failed.items():
            self._unit(run, name).not_passed.append(seconds)
        for name, seconds in run.cut_off.items():
            unit = self._unit(run, name)
            unit.not_passed.append(seconds)
            unit.note_time_out(seconds)

    def settle_skips(self, jobs: list[Job]) -> None:
        """A test that is always skipped takes what the skip takes. Any other adds its usual time to its command."""
        if not any(unit.skipped for unit in self.units.values()):
            return
        builds = list(dict.fromkeys(job.build for job in jobs))
        position = {build: index for index, build in enumerate(builds)}
        origins = origins_of(jobs, position)
        by_command: dict[_CommandKey, dict[str, UnitHistory]] = defaultdict(dict)
        for (command, name), unit in self.units.items():
            by_command[command][name] = unit
        for units in by_command.values():
            whole = units.pop(WHOLE_COMMAND, None)
            _settle_skips(units, whole, position, origins)

    def _add_command(self, job: Job, run: Run) -> None:
        if run.state != "passed":
            unit = self._unit(run, WHOLE_COMMAND)
            unit.not_passed.append(run.seconds)
            if run.state == "timed_out" and run.seconds:
                unit.note_time_out(run.seconds)
        elif run.seconds is not None and not run.partial and not job.retried:
            self._unit(run, WHOLE_COMMAND).by_build[job.build] = run.seconds
        elif (split := SplitCommand(job.build, run.command, run.nth)) in self._split_times:
            self._unit(run, WHOLE_COMMAND).by_build[job.build] = self._split_times[split]

    def _add_passed_tests(self, job: Job, run: Run) -> None:
        """A report's time gives way to the one that a command's own run shows for the same build."""
        timed_by_a_command = self._timed_by_a_command[job.build]
        for name, seconds in run.tests.items():
            if run.command:
                self._unit(run, name).by_build[job.build] = seconds
            elif name not in timed_by_a_command:
                samples = self._unit(run, name).by_build
                if samples.setdefault(job.build, seconds) < seconds:
                    samples[job.build] = seconds

    def _unit(self, run: Run, name: str) -> UnitHistory:
        command = self._command_of(run, name)
        unit = self.units.get((command, name))
        if unit is None:
            text, _ = command
            unit = UnitHistory(text) if name == WHOLE_COMMAND else UnitHistory(name, text)
            self.units[command, name] = unit
        return unit

    def _command_of(self, run: Run, name: str) -> _CommandKey:
        """A report names no command, so its tests join the one command that is known to run their file."""
        if run.command:
            return run.command, run.nth
        if not self._commands_of_file:
            return _UNKNOWN_COMMAND
        commands = self._commands_of_file.get(file_of(name))
        if commands and len(commands) == 1:
            return next(iter(commands))
        return _UNKNOWN_COMMAND
