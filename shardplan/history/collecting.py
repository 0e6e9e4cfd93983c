"""Adds recorded runs to one command's times, with each test named as that command spells it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice

from shardplan.commands import TestCall, is_selected, selections
from shardplan.history.command_times import WHOLE_COMMAND, ByBuild, CommandTimes
from shardplan.history.fixtures import learn_fixtures
from shardplan.history.formats.outcomes import total_seconds
from shardplan.history.full_runs import allow_for_skips
from shardplan.history.origins import Origin, yield_to_later_builds
from shardplan.history.run_parts import RunPart
from shardplan.history.side_by_side import asks_for_workers, scale_to_the_clock, with_startup_apart
from shardplan.history.spelling import Speller
from shardplan.history.warm_up import learn_warm_up
from shardplan.model import FIXTURES_WERE_TIMED, Command, Run, command_name, file_of, is_within_a_file, with_file

BuildRun = tuple[int, Run]  # A run, after the position of its build.


class Collector:
    """Fills in one command's times, and notes in `matched` each recorded name that it uses. Call `finish` last."""

    def __init__(
        self, command: Command, matched: set[str], origins: Mapping[int, Origin], renamed: dict[str, str], options: str
    ) -> None:
        """`options` are those that the runner's configuration adds to the command."""
        self.times = CommandTimes(renamed=renamed, call_text=f"{command.text} {options}")
        self.speller = Speller(command, renamed)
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
        for build, run in runs:
            self._matched.add(run.command)
            if run.seconds is not None:
                if passed_whole(run):
                    self.times.measured[build] = run.seconds
                elif run.state == "timed_out":
                    self.times.cut_off[build][WHOLE_COMMAND] = run.seconds
            if run.startup_s is not None:
                self.times.startups.append(run.startup_s)
            if run.tests or run.failed or run.cut_off or run.skipped:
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
        # A report from elsewhere may have had parallel workers, which this command lacks.
        is_foreign = self._origins[build] == Origin.ELSEWHERE and not asks_for_workers(self.times.call_text)
        if is_foreign and run.wall_s and run.wall_s < total_seconds(run):
            run = replace(run, wall_s=None)
        if self._origins[build] != Origin.ELSEWHERE or run.wall_s:
            run = with_startup_apart(run, self.times.call_text)
        parts_before = len(self._parts)
        self.add_tests(build, run, is_own=False)
        if run.startup_s and len(self._parts) > parts_before:
            self.times.reported_startups.append(run.startup_s)

    def add_tests(self, build: int, run: Run, *, is_own: bool) -> None:
        """Adds the run's tests that the command selects."""
        files = set(map(file_of, chain(run.tests, run.failed, run.cut_off, run.skipped)))
        for call in self._command.calls or selections(self._command.text):
            spellings = self.speller.spell(files, call, run, is_own=is_own)
            if not spellings:
                continue
            # Another command's run may hold tests of the same file that this call does not name.
            named_by = call if not is_own and any(map(is_within_a_file, call.targets)) else None

            known = len(self.times.tests.get(build, ()))
            takes_all_as_recorded = named_by is None and all(spellings.get(file) == file for file in files)
            if run.tests and takes_all_as_recorded and build not in self.times.tests:
                # This is the usual case, and a copy is many times faster than a look at each name.
                self.times.tests[build] = dict(run.tests)
                self._matched.update(run.tests)
            else:
                self._add_passed(build, self._selected(run.tests, spellings, named_by))
            if added := list(islice(self.times.tests.get(build, ()), known, None)):
                self._parts.append(RunPart(build, run, added, spellings))
            for name, seconds in self._selected(run.skipped, spellings, named_by):
                self._skipped[build][name] = seconds
            for name, seconds in self._selected(run.failed, spellings, named_by):
                self._failed[build][name] = seconds
            for name, seconds in self._selected(run.cut_off, spellings, named_by):
                self.times.unfinished[build].add(file_of(name))
                self.times.cut_off[build][name] = seconds

    def finish(self) -> None:
        self._allow_for_failures()
        if self.times.tests:
            scale_to_the_clock(self.times, self._parts)
            learn_fixtures(self.times, self._parts)
            learn_warm_up(self.times, self._parts)
            self.times.ties = _newest_ties(self._parts)
        if self._skipped:
            allow_for_skips(self.times, self._skipped, self._origins)
        yield_to_later_builds(self.times, self._origins)
        if self.times.tests:
            self.times.deleted = self.speller.deleted_files()

    def _add_passed(self, build: int, passed: Iterator[tuple[str, float]]) -> None:
        """The command's own run outranks a report. Of two reports of one build, the longer time counts."""
        has_own_run = build in self.times.own_builds
        for name, seconds in passed:
            tests = self.times.tests[build]
            if name not in tests or (seconds > tests[name] and not has_own_run):
                tests[name] = seconds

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

    def _selected(
        self, recorded: dict[str, float], spellings: dict[str, str], named_by: TestCall | None
    ) -> Iterator[tuple[str, float]]:
        """The recorded names whose file has a spelling, in that spelling, with their seconds."""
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
            ties.append([with_file(name, part.spellings.get(file_of(name), file_of(name))) for name in current])
    return list(filter(None, ties))


def passed_whole(run: Run) -> bool:
    return run.state == "passed" and not run.partial
