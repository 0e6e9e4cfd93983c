"""What the history holds for each step and lane, as it was recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from shardplan.history.evidence import setup_samples
from shardplan.history.order import in_build_order
from shardplan.history.parts import joined_runs
from shardplan.model.job import Job, Run
from shardplan.runners.ids import file_of

_TREND_NEEDS = 4


@dataclass
class UnitHistory:
    name: str
    command: str = ""  # that ran this file or test, where known
    by_build: dict[str, float] = field(default_factory=dict)  # passing samples, oldest first
    not_passed: list[float | None] = field(default_factory=list)
    at_least_s: float | None = None

    @property
    def seconds(self) -> list[float]:
        return list(self.by_build.values())

    @property
    def typical_s(self) -> float | None:
        return median(self.seconds) if self.by_build else None

    @property
    def trend(self) -> float | None:
        """The later half of the samples against the earlier half, as a share."""
        half = len(self.by_build) // 2
        earlier = median(self.seconds[:half]) if len(self.by_build) >= _TREND_NEEDS else 0
        return median(self.seconds[-half:]) / earlier - 1 if earlier else None


@dataclass
class StepHistory:
    key: str
    queue: str
    jobs: list[Job]  # oldest first
    units: list[UnitHistory]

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
    def wait_s(self) -> list[float]:
        return [job.wait_s for job in self.jobs if job.wait_s is not None]

    @property
    def startup_s(self) -> list[float]:
        return [run.startup_s for job in self.jobs if not job.retried for run in job.runs if run.startup_s is not None]

    def by_file(self) -> list[UnitHistory]:
        """Its units, with each file's tests added up."""
        files: dict[tuple[str, str], UnitHistory] = {}
        whole = {(unit.command, unit.name) for unit in self.units}
        for unit in self.units:
            name = file_of(unit.name) if " " not in file_of(unit.name) else unit.name
            if name != unit.name and (unit.command, name) in whole:
                continue
            total = files.setdefault((unit.command, name), UnitHistory(name, unit.command))
            for build, seconds in unit.by_build.items():
                total.by_build[build] = total.by_build.get(build, 0.0) + seconds
            total.not_passed += unit.not_passed
            total.at_least_s = max(total.at_least_s or 0, unit.at_least_s or 0) or None
        for total in files.values():
            total.by_build = {build: total.by_build[build] for build in in_build_order(total.by_build)}
        return list(files.values())


def version_changes(jobs: Iterable[Job]) -> list[tuple[str, str, str, str]]:
    """Each package, the build where its version changed, and the version before and after."""
    last: dict[str, str] = {}
    changes = []
    for job in jobs:
        for package, version in job.versions.items():
            changes += [(package, job.build, last[package], version)] if last.get(package, version) != version else []
            last[package] = version
    return changes


def inventory(jobs: Iterable[Job]) -> list[StepHistory]:
    by_step: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_step[job.step].append(job)
    found = []
    for key, own in sorted(by_step.items()):
        position = {build: at for at, build in enumerate(in_build_order(job.build for job in own))}
        queues = sorted({job.queue for job in own} - {""})
        lanes: dict[str, list[Job]] = defaultdict(list)
        for job in sorted(own, key=lambda job: position[job.build]):
            lanes[job.queue or (queues[0] if len(queues) == 1 else "")].append(job)
        found += [StepHistory(key, queue, lanes[queue], _units(lanes[queue])) for queue in sorted(lanes)]
    return found


def _units(jobs: list[Job]) -> list[UnitHistory]:
    units: dict[tuple[str, int, str], UnitHistory] = {}
    runs = joined_runs(jobs)
    owned = {(job.build, name) for job, run in runs if run.command for name in run.tests}

    commands_of: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for run in (run for _, run in runs if run.command):
        for file in set(map(file_of, run.tests)):
            commands_of[file].add((run.command, run.nth))

    def unit(run: Run, name: str) -> UnitHistory:
        # A report names no command, so its tests join the one command that is known to run their file.
        known = {(run.command, run.nth)} if run.command else commands_of.get(file_of(name), set())
        command, nth = next(iter(known)) if len(known) == 1 else ("", 1)
        return units.setdefault((command, nth, name), UnitHistory(name or command, command if name else ""))

    for job, run in runs:
        if run.command and run.state != "passed":
            unit(run, "").not_passed.append(run.seconds)
        elif run.command and run.seconds is not None and not run.partial and not job.retried:
            unit(run, "").by_build[job.build] = run.seconds
        for name, seconds in run.tests.items() if not job.retried else ():
            if run.command or (job.build, name) not in owned:
                unit(run, name).by_build[job.build] = seconds
        for name, seconds in (*run.failed.items(), *run.cut_off.items()):
            unit(run, name).not_passed.append(seconds)
        bounds = run.cut_off | ({"": run.seconds} if run.command and run.state == "timed_out" and run.seconds else {})
        for name, seconds in bounds.items():
            unit(run, name).at_least_s = max(unit(run, name).at_least_s or 0, seconds)
    return list(units.values())
