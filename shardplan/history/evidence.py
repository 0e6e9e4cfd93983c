"""Matches a lane's records to the commands that a step has today."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

from shardplan.history.command_times import CommandTimes
from shardplan.history.lanes import Lane
from shardplan.history.order import in_build_order
from shardplan.history.parts import builds_missing_a_shard, joined_runs
from shardplan.model.folder import Folder
from shardplan.model.job import Job, Run
from shardplan.model.names import command_name
from shardplan.model.step import Command, Step
from shardplan.runners import TestCall, calls_in, checkout
from shardplan.runners.ids import file_of
from shardplan.runners.paths import is_selected, respell, same_path
from shardplan.runners.pytest import normal_target

MAX_BUILDS = 100

_Runs = list[tuple[int, Run]]  # with the position of their build


@dataclass
class Evidence:
    lane: Lane
    builds: list[str]  # oldest first
    times: dict[Command, CommandTimes]
    setup: list[float]
    waits: list[float]
    matched: set[str] = field(default_factory=set)  # the recorded commands, files and ids that were used

    @property
    def has_times(self) -> bool:
        return any(times.whole for times in self.times.values())


def gather(step: Step, lane: Lane) -> Evidence:
    builds = in_build_order(job.build for job in lane.jobs)[-MAX_BUILDS:]
    position = {build: at for at, build in enumerate(builds)}
    jobs = sorted((job for job in lane.jobs if job.build in position), key=lambda job: position[job.build])
    waits = [job.wait_s for job in jobs if job.wait_s is not None]
    evidence = Evidence(lane, builds, {}, setup_samples(jobs, step), waits)
    recorded: dict[str, _Runs] = defaultdict(list)
    incomplete = builds_missing_a_shard(jobs)
    for job, run in joined_runs(jobs):
        if run.partial and job.build in incomplete:
            run = replace(run, failed=dict.fromkeys(map(file_of, run.tests), 0.0) | run.failed)
        if not job.retried or run.state == "timed_out":
            recorded[command_name(run.command)].append((position[job.build], _without_samples(run, job)))
    loose = recorded.pop("", [])
    current = {command_name(command.text) for command in step.commands}
    former = {name: runs for name, runs in recorded.items() if name not in current}
    for command in step.tests:
        evidence.times[command] = _Matcher(step, command, evidence.matched).match(recorded, former, loose)
    _share_startup(evidence.times.values())
    return evidence


def setup_samples(jobs: list[Job], step: Step | None = None) -> list[float]:
    """One sample per job. A command that the step now calls set-up adds its recorded time."""
    setup_commands = {command_name(c.text) for c in step.commands if c.role == "setup"} if step else set()
    fetched = {job.build for job in jobs if job.source == "buildkite" and job.setup_s is not None}
    return [
        job.setup_s
        + sum(run.seconds or 0 for run in job.runs if setup_commands and command_name(run.command) in setup_commands)
        for job in jobs
        if job.setup_s is not None and not job.retried and not (job.source == "log" and job.build in fetched)
    ]


def _without_samples(run: Run, job: Job) -> Run:
    """A replaced attempt keeps only its lower bounds."""
    return (
        Run(run.command, run.nth, run.state, run.seconds, partial=run.partial, cut_off=run.cut_off)
        if job.retried
        else run
    )


def _share_startup(all_times: Iterable[CommandTimes]) -> None:
    pytest_times = [times for times in all_times if times.tests or times.startups]
    if known := [times.startup_s for times in pytest_times if times.startups]:
        for times in pytest_times:
            times.startups = times.startups or [median(known)]


class _Matcher:
    def __init__(self, step: Step, command: Command, matched: set[str]) -> None:
        self.step, self.command, self.matched = step, command, matched
        self.name = command_name(command.text)
        self.times = CommandTimes()

    @cached_property
    def folder(self) -> Folder:
        return self.command.folder

    def match(self, recorded: dict[str, _Runs], former: dict[str, _Runs], loose: _Runs) -> CommandTimes:
        own = recorded.get(self.name, [])
        if any(run.nth > 1 for _, run in own) or self.command.nth > 1:
            repeated = sum(command_name(other.text) == self.name for other in self.step.tests) > 1
            own = [(build, run) for build, run in own if run.nth == self.command.nth or not repeated] or own
        self._add_runs(own)
        if not self.times.measured and not self.times.tests:
            self._borrow(former)
        for build, run in loose:
            self._add_loose(build, run)
        if self.times.tests:
            self._look_at_checkout()
        return self.times

    def _add_runs(self, runs: _Runs) -> None:
        for build, run in runs:
            self.matched.add(run.command)
            if run.seconds is not None:
                if run.state == "passed" and not run.partial:
                    self.times.measured[build] = run.seconds
                elif run.state == "timed_out":
                    self.times.cut_off[build][""] = run.seconds
            if run.startup_s is not None:
                self.times.startups.append(run.startup_s)
            if run.tests or run.failed or run.cut_off:
                self._add_tests(build, run, ours=True)
                self.times.own_builds.add(build)

    def _borrow(self, former: dict[str, _Runs]) -> None:
        """From a command that the step no longer has: the same one before an edit, or others on its files."""
        paths = _paths_in(self.name)
        same_files = [name for name in former if paths and _same_paths(paths, _paths_in(name))]
        if closest := difflib.get_close_matches(self.name, same_files, n=1, cutoff=0):
            self._add_runs(former[closest[0]])
        else:
            for name, runs in former.items():
                targets = [target for call in calls_in(name) for target in call.targets]
                one_file = targets[0] if len(targets) == 1 and targets[0].endswith(".py") else None
                for build, run in runs:
                    if one_file and not run.tests and run.state == "passed" and run.seconds and not run.partial:
                        run = Run(tests={one_file: run.seconds})
                    self._add_tests(build, run, ours=False)
        self.times.borrowed = bool(self.times.measured or self.times.tests)

    def _add_loose(self, build: int, run: Run) -> None:
        for name in {self.command.text, self.name}:
            if name in run.tests:
                self.matched.add(name)
                self.times.measured.setdefault(build, run.tests[name])
            elif name in run.cut_off:
                self.times.cut_off[build][""] = run.cut_off[name]
        # A filter makes the command's own list of tests the only true one.
        if not (self.times.own_builds and any(call.filtered for call in calls_in(self.command.text))):
            self._add_tests(build, run, ours=False)

    def _add_tests(self, build: int, run: Run, *, ours: bool) -> None:
        """`ours`: the run is of this very command, so all of its tests count, and they outrank any others."""
        files = {file_of(name) for names in (run.tests, run.failed, run.cut_off) for name in names}
        for call in _selections(self.command.text):
            spelled = respell(files, call, self.folder.path.as_posix())
            if ours and not spelled and len(call.targets) == 1 and not call.targets[0].endswith(".py"):
                spelled = {file: normal_target(f"{call.targets[0]}/{file}") for file in files if "/" not in file}
            by_id = any("::" in target for target in call.targets)
            for outcome in (run.tests, run.failed, run.cut_off):
                for recorded, seconds in outcome.items():
                    file, separator, inside = recorded.partition("::")
                    if file not in spelled:
                        continue
                    name = spelled[file] + separator + inside
                    if by_id and not ours and not is_selected(name, call):
                        continue
                    self.matched.add(recorded)
                    if outcome is run.tests:
                        self.times.tests[build].setdefault(name, seconds)
                        continue
                    self.times.unfinished[build].add(spelled[file])
                    if outcome is run.cut_off:
                        self.times.cut_off[build][name] = seconds

    def _look_at_checkout(self) -> None:
        calls = calls_in(self.command.text)
        if len(calls) == 1 and checkout.is_visible(self.folder, calls[0]):
            files = {file_of(name) for names in self.times.tests.values() for name in names}
            missing = {file for file in files if not self.folder.locate(file).exists()}
            if missing != files:
                self.times.deleted = missing


def _selections(text: str) -> tuple[TestCall, ...]:
    """What a command runs. For other runners, that is the paths on its line."""
    if calls := calls_in(text):
        return calls
    paths = _paths_in(command_name(text))
    return (TestCall(tuple(paths), (), False, False, False),) if paths else ()


def _paths_in(name: str) -> list[str]:
    if calls := calls_in(name):
        ignored = [f"not/{path}" for call in calls for path in call.ignored]
        return sorted(target for call in calls for target in call.targets or ["."]) + sorted(ignored)
    words = (word.strip('"') for word in name.split())
    return sorted(
        normal_target(word)
        for word in words
        if re.fullmatch(r"[\w./-]*(/|\.\w+)[\w./-]*", word) and not word.startswith("-") and not word[0].isdigit()
    )


def _same_paths(ours: list[str], theirs: list[str]) -> bool:
    return len(ours) == len(theirs) and all(map(same_path, ours, theirs))
