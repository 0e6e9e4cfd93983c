"""Adds recorded runs to one command's times, with each test named as that command spells it."""

from collections.abc import Iterator
from itertools import chain, islice

from shardplan.history.command_times import WHOLE_COMMAND, CommandTimes
from shardplan.history.run_parts import RunPart
from shardplan.model.command import Command
from shardplan.model.job import Run
from shardplan.model.names import command_name
from shardplan.runners import TestCall, selections
from shardplan.runners.ids import file_of, is_within_a_file, normal_target, with_file
from shardplan.runners.paths import is_selected, respell

BuildRun = tuple[int, Run]  # A run, after the position of its build.


class Collector:
    """Fills in one command's times, and notes in `matched` each recorded name that it uses."""

    def __init__(self, command: Command, matched: set[str]) -> None:
        self.times = CommandTimes()
        self.parts: list[RunPart] = []
        self._command = command
        self._matched = matched

    def add_runs(self, runs: list[BuildRun]) -> None:
        """Adds runs of this very command."""
        for build, run in runs:
            self._matched.add(run.command)
            if run.seconds is not None:
                if passed_whole(run):
                    self.times.measured[build] = run.seconds
                elif run.state == "timed_out":
                    self.times.cut_off[build][WHOLE_COMMAND] = run.seconds
            if run.startup_s is not None:
                self.times.startups.append(run.startup_s)
            if run.tests or run.failed or run.cut_off:
                self.add_tests(build, run, is_own=True)
                self.times.own_builds.add(build)

    def add_report(self, build: int, run: Run) -> None:
        """Adds a run that names no command. It may list the command as if that were a test."""
        text = self._command.text
        for name in dict.fromkeys([text, command_name(text)]):
            if name in run.tests:
                self._matched.add(name)
                self.times.measured.setdefault(build, run.tests[name])
            elif name in run.cut_off:
                self.times.cut_off[build][WHOLE_COMMAND] = run.cut_off[name]
        # Where the command filters its tests, only its own runs show which of them it takes.
        if self.times.own_builds and any(call.filtered for call in self._command.calls):
            return
        self.add_tests(build, run, is_own=False)

    def add_tests(self, build: int, run: Run, *, is_own: bool) -> None:
        """Adds the run's tests that the command selects. A test keeps the first time that it gets in a build."""
        files = set(map(file_of, chain(run.tests, run.failed, run.cut_off)))
        for call in self._command.calls or selections(self._command.text):
            spellings = respell(files, call, self._command.folder.path.as_posix())
            if is_own and not spellings:
                spellings = _within_only_folder(files, call)
            # Another command's run may hold tests of the same file that this call does not name.
            named_by = call if not is_own and any(map(is_within_a_file, call.targets)) else None

            known = len(self.times.tests.get(build, ()))
            takes_all_as_recorded = named_by is None and all(spellings.get(file) == file for file in files)
            if run.tests and takes_all_as_recorded and build not in self.times.tests:
                # This is the usual case, and a copy is many times faster than a look at each name.
                self.times.tests[build] = dict(run.tests)
                self._matched.update(run.tests)
            else:
                for name, seconds in self._selected(run.tests, spellings, named_by):
                    self.times.tests[build].setdefault(name, seconds)
            if added := list(islice(self.times.tests.get(build, ()), known, None)):
                self.parts.append(RunPart(build, run, added, spellings))
            for name, _ in self._selected(run.failed, spellings, named_by):
                self.times.unfinished[build].add(file_of(name))
            for name, seconds in self._selected(run.cut_off, spellings, named_by):
                self.times.unfinished[build].add(file_of(name))
                self.times.cut_off[build][name] = seconds

    def _selected(
        self, recorded: dict[str, float], spellings: dict[str, str], named_by: TestCall | None
    ) -> Iterator[tuple[str, float]]:
        """The recorded names whose file has a spelling, in that spelling, with their seconds."""
        if not spellings:
            return
        for recorded_name, seconds in recorded.items():
            file = file_of(recorded_name)
            if file not in spellings:
                continue
            name = recorded_name
            if spellings[file] != file:
                name = with_file(name, spellings[file])
            if named_by is None or is_selected(name, named_by):
                self._matched.add(recorded_name)
                yield name, seconds


def passed_whole(run: Run) -> bool:
    return run.state == "passed" and not run.partial


def is_test_file(target: str) -> bool:
    return target.endswith(".py")


def _within_only_folder(files: set[str], call: TestCall) -> dict[str, str]:
    """A runner that is given one folder may name the files in it without that folder."""
    if len(call.targets) != 1 or is_test_file(call.targets[0]):
        return {}
    return {file: normal_target(f"{call.targets[0]}/{file}") for file in files if "/" not in file}
