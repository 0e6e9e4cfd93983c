"""Matches recorded runs to the commands that a step has today, though they may have been edited since."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from shardplan.commands import calls_in, checkout, same_path, selections
from shardplan.history.collecting import BuildRun, Collector, passed_whole
from shardplan.history.command_times import CommandTimes, file_totals
from shardplan.history.origins import Origin
from shardplan.history.renames import find_renames
from shardplan.history.spelling import is_test_file
from shardplan.model import Command, Folder, Run, Step, command_name, file_of, with_file


class Matcher:
    def __init__(self, step: Step, recorded: Mapping[str, list[BuildRun]], origins: Mapping[int, Origin]) -> None:
        """`recorded` holds the runs by their command's name. A report names no command, so its runs are under ""."""
        self.matched: set[str] = set()
        self._origins = origins
        self._recorded = {name: runs for name, runs in recorded.items() if name}
        self._reports = recorded.get("", [])
        current = {command_name(command.text) for command in step.commands}
        self._former = {name: runs for name, runs in self._recorded.items() if name not in current}
        self._options_in: dict[Folder, str] = {}
        self._is_matrix = step.is_matrix
        self._repeats = Counter(command_name(command.text) for command in step.tests)

    def times_of(self, command: Command) -> CommandTimes:
        collector = self._collect(command, {})
        former_targets = () if self._own_runs(command) else self._former_targets
        if renamed := find_renames(command, collector.times, collector.speller.unused_files(), former_targets):
            collector = self._collect(command, renamed)
        return collector.times

    def gone_s(self, all_times: Iterable[CommandTimes]) -> list[float]:
        """Ask after `times_of`. An untimed unit may be one of these, under a name that could not be traced."""
        latest = max((runs[-1][0] for runs in self._recorded.values()), default=None)
        found = []
        for runs in self._former.values():
            build, run = runs[-1]
            is_used = run.command in self.matched or not self.matched.isdisjoint(run.tests)
            if build == latest and run.seconds and passed_whole(run) and not is_used:
                found.append(run.seconds)
        for times in all_times:
            if times.deleted:
                totals = file_totals(times.tests[max(times.tests)])
                found += [totals[file] for file in sorted(times.deleted & totals.keys())]
        return found

    def _collect(self, command: Command, renamed: dict[str, str]) -> Collector:
        """Its own runs come first, then those of former commands if it has none, and then reports."""
        collector = Collector(command, self.matched, self._origins, renamed, self._default_options(command))
        times = collector.times
        collector.add_runs(self._own_runs(command))
        if not collector.has_times:
            self._borrow(command, collector)
            times.borrowed = collector.has_times
        for build, run in self._reports:
            collector.add_report(build, run)
        collector.finish()
        return collector

    def _default_options(self, command: Command) -> str:
        """The configuration is read once for each folder."""
        if not (command.can_be_cut and command.calls):
            return ""
        if command.folder not in self._options_in:
            self._options_in[command.folder] = checkout.default_options(command.folder, command.calls[0])
        return self._options_in[command.folder]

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
        if before_edit := self._name_before_edit(command, collector.times.renamed):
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
                if run.tests or run.failed or run.cut_off or run.skipped:
                    found.append((build, run))
        return found

    @cached_property
    def _former_paths(self) -> dict[str, list[str]]:
        return {name: _paths_in(name, {}) for name in self._former}

    @cached_property
    def _former_targets(self) -> set[str]:
        targets: set[str] = set()
        for name in self._former:
            for call in selections(name):
                targets.update(map(file_of, call.targets))
        return targets

    def _name_before_edit(self, command: Command, renamed: dict[str, str]) -> str | None:
        """Of the former commands with the same paths, the one that reads most like it."""
        name = command_name(command.text)
        paths = _paths_in(name, {})
        if not paths:
            return None
        former_paths = self._former_paths
        if renamed:
            former_paths = {former: _paths_in(former, renamed) for former in self._former}
        alike = [former for former, its_paths in former_paths.items() if _same_paths(paths, its_paths)]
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


def _paths_in(text: str, renamed: dict[str, str]) -> list[str]:
    """What a command runs and then what it ignores, in an order that lets two commands be compared."""
    targets: list[str] = []
    ignored: list[str] = []
    for call in selections(text):
        targets += call.targets or ["."]
        ignored += [f"not/{path}" for path in call.ignored]
    targets = [with_file(target, renamed.get(file_of(target), file_of(target))) for target in targets]
    return sorted(targets) + sorted(ignored)


def _same_paths(ours: list[str], theirs: list[str]) -> bool:
    return len(ours) == len(theirs) and all(map(same_path, ours, theirs))
