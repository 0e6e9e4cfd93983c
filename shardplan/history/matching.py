"""Matches recorded runs to the commands that a step has today, though they may have been edited since."""

import difflib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import chain

from shardplan.history.collecting import BuildRun, Collector, is_test_file, passed_whole
from shardplan.history.command_times import CommandTimes
from shardplan.history.fixtures import learn_fixtures
from shardplan.history.side_by_side import scale_to_the_clock
from shardplan.history.warm_up import learn_warm_up
from shardplan.model.command import Command
from shardplan.model.job import Run
from shardplan.model.names import command_name
from shardplan.model.step import Step
from shardplan.runners import calls_in, checkout, selections
from shardplan.runners.ids import file_of
from shardplan.runners.paths import same_path


class Matcher:
    def __init__(self, step: Step, recorded: Mapping[str, list[BuildRun]]) -> None:
        """`recorded` holds the runs by their command's name. A report names no command, so its runs are under ""."""
        self.matched: set[str] = set()
        self._recorded = {name: runs for name, runs in recorded.items() if name}
        self._reports = recorded.get("", [])
        current = {command_name(command.text) for command in step.commands}
        self._former = {name: runs for name, runs in self._recorded.items() if name not in current}
        self._is_matrix = step.is_matrix
        self._repeats = Counter(command_name(command.text) for command in step.tests)

    def times_of(self, command: Command) -> CommandTimes:
        """Its own runs come first, then those of former commands if it has none, and then reports."""
        collector = Collector(command, self.matched)
        times = collector.times
        collector.add_runs(self._own_runs(command))
        if not times.measured and not times.tests:
            self._borrow(command, collector)
            times.borrowed = bool(times.measured or times.tests)
        for build, run in self._reports:
            collector.add_report(build, run)
        if times.tests:
            scale_to_the_clock(times, collector.parts, command.text)
            learn_fixtures(times, collector.parts)
            learn_warm_up(times, collector.parts)
            times.deleted = _deleted_files(command, times)
        return times

    def _own_runs(self, command: Command) -> list[BuildRun]:
        name = command_name(command.text)
        runs = self._recorded.get(name, [])
        if self._is_matrix:
            # A build has a run for each combination, and the last one is kept. The slowest decides the wall.
            runs = sorted(runs, key=lambda pair: pair[1].seconds or 0)
        if self._repeats[name] == 1:
            return runs
        # Commands that read the same each have their own runs. A newly added one starts from its twins' runs.
        return [(build, run) for build, run in runs if run.nth == command.nth] or runs

    def _borrow(self, command: Command, collector: Collector) -> None:
        """Takes times from the same command before an edit, or else from former commands that ran its files."""
        if not self._former:
            return
        if before_edit := self._name_before_edit(command):
            collector.add_runs(self._former[before_edit])
            return
        for build, run in self._former_runs_of_files:
            collector.add_tests(build, run, is_own=False)

    @cached_property
    def _former_runs_of_files(self) -> list[BuildRun]:
        """Those that time a file or a test. A history may hold thousands of others, which no command can borrow."""
        found = []
        for name, runs in self._former.items():
            only_file = _only_file_of(name)
            for build, run in runs:
                if only_file and not run.tests and run.seconds and passed_whole(run):
                    run = Run(tests={only_file: run.seconds})
                if run.tests or run.failed or run.cut_off:
                    found.append((build, run))
        return found

    @cached_property
    def _former_paths(self) -> dict[str, list[str]]:
        return {name: _paths_in(name) for name in self._former}

    def _name_before_edit(self, command: Command) -> str | None:
        """Of the former commands with the same paths, the one that reads most like it."""
        name = command_name(command.text)
        paths = _paths_in(name)
        if not paths:
            return None
        alike = [former for former, its_paths in self._former_paths.items() if _same_paths(paths, its_paths)]
        closest = difflib.get_close_matches(name, alike, n=1, cutoff=0)
        return closest[0] if closest else None


def _only_file_of(text: str) -> str | None:
    """The file that a command runs, if it runs just one. The command's time is then the file's."""
    targets: list[str] = []
    for call in calls_in(text):
        targets += call.targets
    if len(targets) == 1 and is_test_file(targets[0]):
        return targets[0]
    return None


def _paths_in(text: str) -> list[str]:
    """What a command runs and then what it ignores, in an order that lets two commands be compared."""
    targets: list[str] = []
    ignored: list[str] = []
    for call in selections(text):
        targets += call.targets or ["."]
        ignored += [f"not/{path}" for path in call.ignored]
    return sorted(targets) + sorted(ignored)


def _same_paths(ours: list[str], theirs: list[str]) -> bool:
    return len(ours) == len(theirs) and all(map(same_path, ours, theirs))


def _deleted_files(command: Command, times: CommandTimes) -> set[str] | None:
    """The recorded files that the checkout lacks, or None if the checkout cannot tell."""
    calls = command.calls
    if len(calls) != 1 or not checkout.is_visible(command.folder, calls[0]):
        return None
    files = set(map(file_of, chain.from_iterable(times.tests.values())))
    missing = {file for file in files if not command.folder.locate(file).exists()}
    # If all are missing, they were more likely recorded from another folder than deleted.
    return None if missing == files else missing
