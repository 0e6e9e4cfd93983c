"""What the records hold for each command, file and test, under the names that were recorded.

`history` shows this, and `split` and `exec` take their names' times from it. No pipeline is needed.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import median
from typing import NamedTuple

from shardplan.history.builds import BuildRun, Builds, in_build_order, tidied
from shardplan.history.full_runs import Skips, contradicted, has_imports_and_builds
from shardplan.history.names import match_files
from shardplan.history.own_times import RunPart, fixtures_in
from shardplan.history.times import RECENT_STARTUPS, WHOLE_COMMAND, ByBuild, SharedTime, recent_median
from shardplan.history.walls import measured_builds, setup_samples
from shardplan.model import FIXTURES_WERE_TIMED, Job, Run, enclosing, file_of, is_within_a_file, with_file

# A trend compares two halves of the samples, and each half needs two to be more than one build's luck.
_TREND_NEEDS = 4

NameTimes = dict[str, dict[str, float]]  # For each name, its seconds by build.
_CommandKey = tuple[str, int]  # A command's text, and which of the commands that read the same it is.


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
        """How much slower the later half of the samples is than the earlier half, as a fraction."""
        seconds = self.seconds
        if len(seconds) < _TREND_NEEDS:
            return None
        half = len(seconds) // 2
        earlier = median(seconds[:half])
        return median(seconds[-half:]) / earlier - 1 if earlier else None

    def note_time_out(self, seconds: float) -> None:
        self.at_least_s = max(self.at_least_s or 0, seconds)


class VersionChange(NamedTuple):
    package: str
    build: str  # The first with the new version.
    old: str
    new: str


@dataclass(frozen=True)
class StepHistory:
    """One step's records from one queue, or the records of any steps and queues together."""

    key: str
    queue: str
    jobs: list[Job]  # Oldest first.
    units: list[UnitHistory]

    @classmethod
    def of(cls, jobs: Sequence[Job], step: str | None = None) -> "StepHistory":
        """For splitting bare names. With `step`, only its own records count, and those that name no step."""
        builds = tidied([job for job in jobs if step is None or job.step in (step, "")])
        units = _units_in(builds)
        if has_imports_and_builds(builds.origins):
            for unit in units:
                samples = {builds.position[build]: seconds for build, seconds in unit.by_build.items()}
                # A sample is replaced and not dropped, so that sums over a file's tests stay whole.
                for build, seconds in contradicted(samples, builds.origins).items():
                    unit.by_build[builds.names[build]] = seconds
        return cls("", "", builds.jobs, units)

    @property
    def builds(self) -> list[str]:
        return list(dict.fromkeys(job.build for job in self.jobs))

    @property
    def states(self) -> Counter[str]:
        return Counter("retried" if job.retried else job.state for job in self.jobs)

    @property
    def setup_s(self) -> list[float]:
        return setup_samples(self.jobs)

    @property
    def wall_s(self) -> list[float]:
        walls = []
        for build in measured_builds(self.jobs):
            walls += build.walls_s
        return walls

    @property
    def wait_s(self) -> list[float]:
        return [job.wait_s for job in self.jobs if job.wait_s is not None]

    @property
    def startup_s(self) -> list[float]:
        return [run.startup_s for run in self._final_runs if run.startup_s is not None]

    @property
    def fixtures_s(self) -> dict[str, list[float]]:
        """What each fixture took, each time that a job set it up."""
        found = defaultdict(list)
        for run in self._final_runs:
            for name, seconds in (run.fixtures | run.fixtures_on_a_worker).items():
                if name != FIXTURES_WERE_TIMED:
                    found[name].append(seconds)
        return dict(found)

    @property
    def version_changes(self) -> list[VersionChange]:
        latest: dict[str, str] = {}
        changes = []
        for job in self.jobs:
            for package, version in job.versions.items():
                if latest.get(package, version) != version:
                    changes.append(VersionChange(package, job.build, latest[package], version))
                latest[package] = version
        return changes

    @property
    def by_file(self) -> list[UnitHistory]:
        """The units, with each file's tests added up. A file that has times of its own keeps those."""
        recorded = {(unit.command, unit.name) for unit in self.units}
        totals: dict[tuple[str, str], UnitHistory] = {}
        for unit in self.units:
            # A space shows that the name is a command, which stays whole even if it runs a single test.
            name = unit.name if " " in file_of(unit.name) else file_of(unit.name)
            if name != unit.name and (unit.command, name) in recorded:
                continue
            total = totals.setdefault((unit.command, name), UnitHistory(name, unit.command))
            _add(unit.in_full_runs, to=total.by_build)
            total.not_passed += unit.not_passed
            if unit.at_least_s:
                total.note_time_out(unit.at_least_s)
        for total in totals.values():
            total.by_build = {build: total.by_build[build] for build in in_build_order(total.by_build)}
        return list(totals.values())

    @property
    def names(self) -> list[str]:
        """The finest names that were recorded, so that none holds another."""
        holders = {unit.command for unit in self.units}
        for unit in self.units:
            holders.update(_holders_of(unit.name))
        return list(dict.fromkeys(unit.name for unit in self.units if unit.name not in holders))

    def times_of(self, names: Sequence[str]) -> tuple[NameTimes, str]:
        """A file or a class takes its tests' sum. Also returns a warning, if a name could be one of several."""
        # A name that was recorded with no time of its own, as by `exec`, must not hide the sum of its tests.
        timed = [unit for unit in self.units if unit.by_build]
        known: NameTimes = {}
        builds_of: dict[str, set[str]] = defaultdict(set)
        for unit in timed:
            known[unit.name] = known.get(unit.name, {}) | unit.by_build
            builds_of[file_of(unit.name)].update(unit.by_build)
        matches = match_files(set(map(file_of, names)), builds_of)
        spellings = {}
        for name in names:
            files = matches.files[file_of(name)]
            spellings[name] = [with_file(name, file) for file in files]
        if not all(spelling in known for spelling in chain.from_iterable(spellings.values())):
            known = _sums_of_holders(timed) | known

        times: NameTimes = {}
        for name, own in spellings.items():
            times[name] = {}
            for spelling in own:
                _add(known.get(spelling, {}), to=times[name])
        return times, matches.warning

    def startup_of(self, names: Collection[str]) -> float:
        """What each shard pays to start the runner. A name that is a command has that in its own time."""
        commands = set(names)
        runs = [run for run in self._final_runs if run.tests and run.command not in commands]
        startups = [run.startup_s for run in runs if run.startup_s]
        return median(startups[-RECENT_STARTUPS:] or [0.0])

    def fixtures_of(self, names: Iterable[str]) -> list[SharedTime]:
        """Those of the runs that hold any of the names' files. Manifests keep them out of their tests' times."""
        position = {build: index for index, build in enumerate(self.builds)}
        files = {file_of(name.removeprefix("./")) for name in names}
        parts = []
        for job in self.jobs:
            for run in job.runs:
                if run.fixtures and not files.isdisjoint(map(file_of, run.tests)):
                    parts.append(RunPart(position[job.build], run, list(run.tests), {}))
        return fixtures_in(parts)

    @property
    def _final_runs(self) -> list[Run]:
        runs = []
        for job in self.jobs:
            if not job.retried:
                runs += job.runs
        return runs


def inventory(jobs: Sequence[Job]) -> list[StepHistory]:
    """In order of step and then of queue. A job that names no queue joins its step's, if that has only one."""
    queues: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        if job.queue:
            queues[job.step].add(job.queue)
    only_queue = {step: own.pop() for step, own in queues.items() if len(own) == 1}
    groups = defaultdict(list)
    for job in jobs:
        groups[job.step, job.queue or only_queue.get(job.step, "")].append(job)

    found = []
    for key, queue in sorted(groups):
        builds = tidied(groups[key, queue])
        found.append(StepHistory(key, queue, builds.jobs, _units_in(builds)))
    return found


def _add(samples: dict[str, float], to: dict[str, float]) -> None:
    for build, seconds in samples.items():
        to[build] = to.get(build, 0.0) + seconds


def _holders_of(name: str) -> list[str]:
    """The file, classes and function that hold a test."""
    return enclosing(name)[:-1] if is_within_a_file(name) else []


def _sums_of_holders(units: list[UnitHistory]) -> NameTimes:
    in_full_runs: NameTimes = defaultdict(dict)
    for unit in units:
        in_full_runs[unit.name].update(unit.in_full_runs)
    sums: NameTimes = defaultdict(dict)
    for name, samples in in_full_runs.items():
        for holder in _holders_of(name):
            _add(samples, to=sums[holder])
    return sums


def _units_in(builds: Builds) -> list[UnitHistory]:
    runs = builds.runs()
    tally = _Tally(runs)
    for recorded in runs:
        tally.add(recorded)
    found: list[UnitHistory] = []
    for units in tally.units.values():
        if any(unit.skipped for unit in units.values()):
            _settle_skips(units, builds)
        found += units.values()
    return found


class _Tally:
    """Sorts what each run shows into units."""

    def __init__(self, runs: list[BuildRun]) -> None:
        self.units: dict[_CommandKey, dict[str, UnitHistory]] = defaultdict(dict)
        self._whole_s = _whole_times_of_cut_commands(runs)
        self._timed_by_a_command: dict[int, set[str]] = defaultdict(set)  # The names, by build.
        self._commands_of_file: dict[str, set[_CommandKey]] = defaultdict(set)
        for build, _, run, _ in runs:
            if run.command:
                self._timed_by_a_command[build].update(run.tests)
                for file in set(map(file_of, chain(run.tests, run.skipped))):
                    self._commands_of_file[file].add((run.command, run.nth))

    def add(self, recorded: BuildRun) -> None:
        build, job, run, _ = recorded
        if run.command and run.state != "passed":
            unit = self._unit(run, WHOLE_COMMAND)
            unit.not_passed.append(run.seconds)
            if run.state == "timed_out" and run.seconds:
                unit.note_time_out(run.seconds)
        elif run.command:
            whole_s = self._whole_s.get((build, run.command, run.nth)) if run.partial else run.seconds
            if whole_s is not None:
                self._unit(run, WHOLE_COMMAND).by_build[job.build] = whole_s

        for name, seconds in run.tests.items():
            if run.command:
                self._unit(run, name).by_build[job.build] = seconds
            elif name not in self._timed_by_a_command[build]:
                # The command's own run outranks a report. Of two reports of one build, the longer time counts.
                samples = self._unit(run, name).by_build
                if samples.setdefault(job.build, seconds) < seconds:
                    samples[job.build] = seconds
        for name, seconds in run.skipped.items():
            self._unit(run, name).skipped[job.build] = seconds
        for name, seconds in chain(run.failed.items(), run.cut_off.items()):
            self._unit(run, name).not_passed.append(seconds)
        for name, seconds in run.cut_off.items():
            self._unit(run, name).note_time_out(seconds)

    def _unit(self, run: Run, name: str) -> UnitHistory:
        """A report names no command, so its tests join the one command that is known to run their file."""
        command = (run.command, run.nth) if run.command else ("", 1)
        if not run.command and self._commands_of_file:
            commands = self._commands_of_file.get(file_of(name), ())
            if len(commands) == 1:
                (command,) = commands
        units = self.units[command]
        if name not in units:
            text, _ = command
            units[name] = UnitHistory(text) if name == WHOLE_COMMAND else UnitHistory(name, text)
        return units[name]


def _whole_times_of_cut_commands(runs: list[BuildRun]) -> dict[tuple[int, str, int], float]:
    """By build and command, what it would have taken in one job: its shards' times, with start-up paid once."""
    by_shard: dict[tuple[int, str, int], dict[object, Run]] = defaultdict(dict)
    for build, job, run, unfinished in runs:
        if run.command and run.partial and not job.retried and not unfinished:
            shard = job.job if job.shard is None else job.shard
            by_shard[build, run.command, run.nth][shard] = run

    found = {}
    latest: dict[_CommandKey, tuple[int, int]] = {}
    for (build, command, nth), own in by_shard.items():
        parts = own.values()
        if any(run.state != "passed" or run.seconds is None for run in parts):
            continue
        # Manifests may not say how many shards there were. Fewer shards with fewer files means that one is missing.
        names: set[str] = set()
        for run in parts:
            names.update(run.tests, run.skipped)
        files = len(set(map(file_of, names)))
        shards_before, files_before = latest.get((command, nth), (0, 0))
        latest[command, nth] = len(parts), files
        if len(parts) == 1 or (len(parts) < shards_before and files < files_before):
            continue
        startups = sorted(run.startup_s or 0.0 for run in parts)
        total_s = sum(run.seconds or 0.0 for run in parts)
        found[build, command, nth] = round(total_s - sum(startups[:-1]), 6)
    return found


def _settle_skips(units: dict[str, UnitHistory], builds: Builds) -> None:
    """A test that is always skipped takes what the skip takes. Any other adds its usual time to its command."""
    ran: ByBuild = defaultdict(dict)
    skipped: ByBuild = defaultdict(dict)
    for name, unit in units.items():
        if name != WHOLE_COMMAND:
            for build, seconds in unit.by_build.items():
                ran[builds.position[build]][name] = seconds
            for build, seconds in unit.skipped.items():
                skipped[builds.position[build]][name] = seconds

    skips = Skips(ran, skipped, builds.origins)
    for name, skip_s in skips.always.items():
        unit = units[name]
        oldest_first = sorted(unit.by_build | unit.skipped, key=builds.position.__getitem__)
        unit.by_build = {build: unit.skipped.get(build, skip_s) for build in oldest_first}
    if whole := units.get(WHOLE_COMMAND):
        for build in whole.by_build:
            whole.by_build[build] += sum(skips.left_out(builds.position[build]).values())
