"""Matches recorded runs to the commands that a step has today, though they may have been edited since."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from shardplan.commands import calls_in, checkout, is_selected, selections
from shardplan.history.builds import BuildRun, Builds, Origin, names_in
from shardplan.history.formats import total_seconds
from shardplan.history.full_runs import allow_for_skips, has_imports_and_builds, yield_to_later_builds
from shardplan.history.own_times import RunPart, keep_own_times, with_startup_apart
from shardplan.history.paths import Speller, is_test_file, same_path
from shardplan.history.renames import find_renames
from shardplan.history.times import WHOLE_COMMAND, ByBuild, CommandTimes, file_totals
from shardplan.model import (
    FIXTURES_WERE_TIMED,
    Command,
    Folder,
    Run,
    Step,
    TestCall,
    command_name,
    file_of,
    is_within_a_file,
    with_file,
)


class Shown(NamedTuple):
    """What one build shows of one file."""

    build: int
    names: set[str]  # Its tests, however they ended, or else the file itself.
    skipped: set[str]
    is_finished: bool
    is_a_report: bool  # No run of the command itself, so it may have chosen other tests.


class Matcher:
    """Picks the runs that speak for each of a step's commands."""

    def __init__(self, step: Step, builds: Builds) -> None:
        self.matched: set[str] = set()  # The recorded commands, files and tests that were used.
        self._origins = builds.origins
        self._is_matrix = bool(step.matrix)
        self._repeats = Counter(command_name(command.text) for command in step.tests)
        self._options_in: dict[Folder, str] = {}

        self._recorded: dict[str, list[BuildRun]] = defaultdict(list)
        for recorded in builds.runs():
            if recorded.job.retried:
                if recorded.run.state != "timed_out":
                    continue
                # It still gives lower bounds. What failed in it would pass for a rerun within the last attempt.
                recorded = recorded._replace(run=replace(recorded.run, failed={}))
            self._recorded[command_name(recorded.run.command)].append(recorded)
        self._reports = self._recorded.pop("", [])  # A report names no command.
        current = {command_name(command.text) for command in step.commands}
        self._former = {name: runs for name, runs in self._recorded.items() if name not in current}

    def times_of(self, command: Command) -> CommandTimes:
        collector = self._collect(command, {})
        former_targets = () if self._own_runs(command) else self._former_targets
        if renamed := find_renames(command, collector.times, collector.speller.unused_files(), former_targets):
            collector = self._collect(command, renamed)
        return collector.times

    def shown_of(self, command: Command) -> dict[str, list[Shown]]:
        """By file, oldest first. A run from before the command was edited shows nothing of what it selects now."""
        collector = _Collector(command, CommandTimes(), self.matched, self._origins, is_matrix=self._is_matrix)
        collector.add_runs(self._own_runs(command))
        is_filtered = any(call.filtered for call in command.calls)
        # A report of the step may hold tests that another of its commands selected.
        for report in self._reports if not is_filtered or len(self._repeats) == 1 else ():
            collector.add_report(report)
        return collector.shown()

    def gone_s(self, all_times: Iterable[CommandTimes]) -> list[float]:
        """Ask after `times_of`. An untimed unit may be one of these, under a name that could not be traced."""
        latest = max((runs[-1].build for runs in self._recorded.values()), default=None)
        found = []
        for runs in self._former.values():
            build, _, run, _ = runs[-1]
            is_used = run.command in self.matched or not self.matched.isdisjoint(run.tests)
            if build == latest and run.seconds and _passed_whole(run) and not is_used:
                found.append(run.seconds)
        for times in all_times:
            if times.deleted:
                totals = file_totals(times.tests[max(times.tests)])
                found += [totals[file] for file in sorted(times.deleted & totals.keys())]
        return found

    def _collect(self, command: Command, renamed: dict[str, str]) -> "_Collector":
        """Its own runs come first, then those of former commands if it has none, and then reports."""
        times = CommandTimes(f"{command.text} {self._default_options(command)}", renamed=renamed)
        collector = _Collector(command, times, self.matched, self._origins, is_matrix=self._is_matrix)
        collector.add_runs(self._own_runs(command))
        if self._former and not collector.has_times:
            if before_edit := self._name_before_edit(command, renamed):
                collector.add_runs(self._former[before_edit])
            else:
                for recorded in self._former_runs_of_files:
                    collector.add_tests(recorded, is_own=False)
            times.borrowed = collector.has_times
        for report in self._reports:
            collector.add_report(report)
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
            # A build may have a run for each combination. The first is kept, and the slowest decides the wall.
            runs = sorted(runs, key=lambda recorded: (recorded.build, -(recorded.run.seconds or 0)))
        if self._repeats[name] == 1:
            return runs
        # Commands that read the same each have their own runs. A newly added one starts from its twins' runs.
        return [recorded for recorded in runs if recorded.run.nth == command.nth] or runs

    def _name_before_edit(self, command: Command, renamed: dict[str, str]) -> str | None:
        """Of the former commands with the same paths, the one that reads most like it."""
        name = command_name(command.text)
        paths = _paths_in(name, {})
        if not paths:
            return None
        former_paths = self._former_paths
        if renamed:
            former_paths = {former: _paths_in(former, renamed) for former in self._former}
        alike = []
        for former, its_paths in former_paths.items():
            if len(paths) == len(its_paths) and all(map(same_path, paths, its_paths)):
                alike.append(former)
        closest = difflib.get_close_matches(name, alike, n=1, cutoff=0)
        return closest[0] if closest else None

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

    @cached_property
    def _former_runs_of_files(self) -> list[BuildRun]:
        """Those that time a file or a test. A history may hold thousands of others, which no command can borrow."""
        found = []
        for name, runs in self._former.items():
            targets: list[str] = []
            for call in calls_in(name):
                targets += call.targets
            runs_one_file = len(targets) == 1 and is_test_file(targets[0])
            for recorded in runs:
                run = recorded.run
                if runs_one_file and not run.tests and run.seconds and _passed_whole(run):
                    # The command's time is then the file's.
                    found.append(recorded._replace(run=Run(tests={targets[0]: run.seconds})))
                elif _names_tests(run):
                    found.append(recorded)
        return found


class _Collector:
    """Adds runs to one command's times, with each test named as that command spells it. Call `finish` last."""

    def __init__(
        self, command: Command, times: CommandTimes, matched: set[str], origins: Sequence[Origin], *, is_matrix: bool
    ) -> None:
        self.times = times
        self._is_matrix = is_matrix
        self.speller = Speller(command, times.renamed)
        self._command = command
        self._matched = matched
        self._origins = origins
        self._skipped: ByBuild = defaultdict(dict)
        self._failed: ByBuild = defaultdict(dict)
        self._parts: list[RunPart] = []

    @property
    def has_times(self) -> bool:
        return bool(self.times.measured or self.times.tests or self._skipped)

    def add_runs(self, runs: list[BuildRun]) -> None:
        """Adds runs of this very command."""
        for recorded in runs:
            build, _, run, _ = recorded
            self._matched.add(run.command)
            if run.seconds is not None:
                if _passed_whole(run):
                    is_one_of_many = self._is_matrix and build in self.times.measured
                    if not is_one_of_many:
                        self.times.measured[build] = run.seconds
                elif run.state == "timed_out":
                    self.times.cut_off[build][WHOLE_COMMAND] = run.seconds
            if run.startup_s is not None:
                self.times.startups.append(run.startup_s)
            if _names_tests(run):
                self.add_tests(recorded, is_own=True)
                self.times.own_builds.add(build)

    def add_report(self, recorded: BuildRun) -> None:
        """Adds a run that names no command. It may list the command as if that were a test."""
        build, _, run, _ = recorded
        times = self.times
        for name in dict.fromkeys([self._command.text, command_name(self._command.text)]):
            if name in run.tests:
                self._matched.add(name)
                times.measured.setdefault(build, run.tests[name])
            elif name in run.cut_off:
                times.cut_off[build][WHOLE_COMMAND] = run.cut_off[name]
        # Where the command filters its tests, only its own runs show which of them it takes.
        if times.own_builds and any(call.filtered for call in self._command.calls):
            return

        # A report from elsewhere may have had parallel workers, which this command lacks.
        is_from_elsewhere = self._origins[build] == Origin.ELSEWHERE
        if is_from_elsewhere and run.wall_s and not times.asks_for_workers and run.wall_s < total_seconds(run):
            run = replace(run, wall_s=None)
        if run.wall_s or not is_from_elsewhere:
            run = with_startup_apart(run, times)
        parts_before = len(self._parts)
        self.add_tests(recorded._replace(run=run), is_own=False)
        if run.startup_s and len(self._parts) > parts_before:
            times.reported_startups.append(run.startup_s)

    def add_tests(self, recorded: BuildRun, *, is_own: bool) -> None:
        """Adds the run's tests that the command selects."""
        build, job, run, unfinished = recorded
        files = frozenset(map(file_of, names_in(run)))
        for call in self._command.calls or selections(self._command.text):
            spellings = self.speller.spell(files, call, run, is_own=is_own)
            if not spellings:
                continue
            # Another command's run may hold tests of the same file that this call does not name.
            named_by = call if not is_own and any(map(is_within_a_file, call.targets)) else None

            if named_by is None and all(spellings.get(file) == file for file in files):
                # This is the usual case, and a copy is many times faster than a look at each name.
                self._matched.update(run.tests)
                passed = dict(run.tests)
            else:
                passed = self._selected(run.tests, spellings, named_by)
            if passed and (added := self._add_passed(build, passed)):
                self._parts.append(RunPart(build, run, added, spellings, job.gpus))

            if skipped := self._selected(run.skipped, spellings, named_by):
                self._skipped[build].update(skipped)
            if failed := self._selected(run.failed, spellings, named_by):
                self._failed[build].update(failed)
            if cut_off := self._selected(run.cut_off, spellings, named_by):
                self.times.cut_off[build].update(cut_off)
                self.times.unfinished[build].update(map(file_of, cut_off))
            for file in spellings.keys() & unfinished:
                self.times.unfinished[build].add(spellings[file])

    def shown(self) -> dict[str, list[Shown]]:
        """In place of `finish`, which blurs what ran with what was skipped."""
        times = self.times
        found = defaultdict(list)
        for build in sorted(times.tests.keys() | self._skipped.keys() | self._failed.keys()):
            ran = times.tests[build].keys() | self._failed[build].keys() | times.cut_off[build].keys()
            unfinished = {*times.unfinished[build], *map(file_of, self._failed[build])}
            by_file = defaultdict(set)
            for name in ran | self._skipped[build].keys():
                by_file[file_of(name)].add(name)
            for file, names in by_file.items():
                is_a_report = build not in times.own_builds
                found[file].append(Shown(build, names, names - ran, file not in unfinished, is_a_report))
        found.pop(WHOLE_COMMAND, None)
        return dict(found)

    def finish(self) -> None:
        self._allow_for_failures()
        if self.times.tests:
            keep_own_times(self.times, self._parts)
            self.times.ties = _newest_ties(self._parts)
        if self._skipped:
            allow_for_skips(self.times, self._skipped, self._origins)
        if has_imports_and_builds(self._origins):
            yield_to_later_builds(self.times, self._origins)
        if self.times.tests:
            self.times.deleted = self.speller.deleted_files()

    def _selected(
        self, recorded: dict[str, float], spellings: dict[str, str], named_by: TestCall | None
    ) -> dict[str, float]:
        """The recorded names whose file has a spelling, in that spelling."""
        selected: dict[str, float] = {}
        for recorded_name, seconds in recorded.items():
            file = file_of(recorded_name)
            if file not in spellings:
                continue
            name = recorded_name if spellings[file] == file else with_file(recorded_name, spellings[file])
            if named_by is None or is_selected(name, named_by):
                self._matched.add(recorded_name)
                selected[name] = seconds
        return selected

    def _add_passed(self, build: int, passed: dict[str, float]) -> list[str]:
        """Returns the names that are new to the build.

        The command's own run outranks a report. Of two reports of one build, the longer time counts.
        """
        tests = self.times.tests.setdefault(build, passed)
        if tests is passed:
            return list(passed)
        known = len(tests)
        has_own_run = build in self.times.own_builds
        for name, seconds in passed.items():
            if name not in tests or (seconds > tests[name] and not has_own_run):
                tests[name] = seconds
        return list(islice(tests, known, None))

    def _allow_for_failures(self) -> None:
        """A failure spoils its file's sample, unless the test passed on a rerun.

        The failed attempts count too once several builds have had reruns. One build's may be bad luck.
        """
        reruns: ByBuild = defaultdict(dict)
        for build, failed in self._failed.items():
            passed = self.times.tests.get(build, {})
            for name, seconds in failed.items():
                if name in passed and is_within_a_file(name):
                    reruns[build][name] = seconds
                else:
                    self.times.unfinished[build].add(file_of(name))
        if len(reruns) > 1:
            for build, attempts in reruns.items():
                for name, seconds in attempts.items():
                    self.times.tests[build][name] += seconds


def _passed_whole(run: Run) -> bool:
    return run.state == "passed" and not run.partial


def _names_tests(run: Run) -> bool:
    return bool(run.tests or run.failed or run.cut_off or run.skipped)


def _paths_in(text: str, renamed: dict[str, str]) -> list[str]:
    """What a command runs and then what it ignores, in an order that lets two commands be compared."""
    targets: list[str] = []
    ignored: list[str] = []
    for call in selections(text):
        targets += call.targets or ["."]
        ignored += [f"not/{path}" for path in call.ignored]
    targets = [with_file(target, renamed.get(file_of(target), file_of(target))) for target in targets]
    return sorted(targets) + sorted(ignored)


def _newest_ties(parts: list[RunPart]) -> list[list[str]]:
    """For each file, the newest build that left a manifest of it counts, since its marks may have changed."""
    with_manifests = [part for part in parts if FIXTURES_WERE_TIMED in part.run.fixtures]
    if not any(part.run.ties for part in with_manifests):
        return []
    newest: dict[str, int] = {}
    for part in sorted(with_manifests, key=lambda part: part.build):
        newest.update(dict.fromkeys(part.spellings, part.build))
    ties = []
    for part in with_manifests:
        for names in part.run.ties.values():
            current = [name for name in names if newest.get(file_of(name)) == part.build]
            if current:
                ties.append(list(map(part.spelled, current)))
    return ties
