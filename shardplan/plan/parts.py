"""The files, classes, functions and cases that a command can be cut into, and their times."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardplan.commands import checkout, is_selected
from shardplan.history import WHOLE_COMMAND, ByBuild, CommandTimes, Samples
from shardplan.model import Command, enclosing, file_of, is_within_a_file, spell, without_case
from shardplan.plan.forecast import Observed, forecast
from shardplan.runtime.case_ids import has_positional_ids
from shardplan.runtime.ownership import HASHED_PART


class _FileTree(NamedTuple):
    """The classes, functions and cases of one file."""

    children: dict[str, list[str]]
    samples: dict[str, Samples]


class Parts:
    """One command's files, classes, functions and cases. Each is worked out only when it is asked for."""

    def __init__(self, command: Command, times: CommandTimes) -> None:
        self._command = command
        self._times = times
        self._trees: dict[str, _FileTree] = {}
        self._typical_s: dict[str, float] = {}

    @property
    def can_split(self) -> bool:
        return self._command.can_be_cut and (self.has_times or len(self.files) > 1)

    @property
    def has_times(self) -> bool:
        """Whether any of its files has a time."""
        return any(self._times.files.values())

    @cached_property
    def files(self) -> list[str]:
        """The files with history, and the new ones in the checkout. With no history, all that it may run."""
        names = set(self._file_samples)
        folder = self._command.folder
        for call in self._command.calls:
            if not self.has_times:
                names.update(checkout.possible_files(folder, call))
            elif checkout.is_visible(folder, call):
                names.update(checkout.selected_files(folder, call))
        return sorted(names)

    def may_run(self, part: str) -> bool:
        """Whether the command may run this part of its matrix step's, which another combination may have alone."""
        if not part or part.startswith(HASHED_PART) or not self.files:
            return True
        file = file_of(part)
        if self.has_times and self._file_samples.get(file):
            return bool(self.samples(part)) or not self._tree(file).children
        return file in self._file_names

    @cached_property
    def _file_names(self) -> set[str]:
        return set(self.files)

    def below(self, part: str) -> list[str]:
        """The next finer units, or none if the part cannot be cut."""
        children = self._tree(file_of(part)).children
        if not children or checkout.must_stay_whole(self._command.folder, self._command.calls[0], file_of(part)):
            return []
        if cases := self._cases_by_fixture(part, children):
            return cases
        finer = children.get(part, [])
        # An only child is the same work under a longer name.
        while len(finer) == 1:
            part = finer[0]
            finer = children.get(part, [])
        if not finer:
            return []
        # A case that is named by its position may be another case after the next edit.
        are_cases = without_case(finer[0]) == part
        if are_cases and has_positional_ids(finer):
            return []
        return finer

    def _cases_by_fixture(self, part: str, children: dict[str, list[str]]) -> list[str]:
        """Where cases of one function need different fixtures, a cut by function would make each shard pay for all.

        So the file is cut into those cases at once, and the packer keeps each fixture's cases together.
        """
        if is_within_a_file(part):
            return []
        parted = set()
        for fixture in self._times.shared:
            if fixture.tests and part in fixture.files:
                for function in {without_case(test) for test in fixture.tests}:
                    cases = children.get(function, [])
                    if not fixture.tests.issuperset(cases) and not has_positional_ids(cases):
                        parted.update(enclosing(function))
        if part not in parted:
            return []
        return leaves([part], children.__getitem__, parted)

    def samples(self, part: str) -> Samples:
        if is_within_a_file(part):
            recorded = self._tree(file_of(part)).samples.get(part, {})
        else:
            recorded = self._file_samples.get(part, {})
        return self._times.scaled(recorded)

    def has_times_within(self, file: str) -> bool:
        return bool(self._tree(file).samples)

    def takes_over(self, file: str, limit_s: float) -> bool:
        """Whether the file's typical time is now over the limit."""
        samples = self.samples(file)
        if max(samples.values(), default=0) <= limit_s:
            return False
        if min(samples.values()) > limit_s:
            return True
        if file not in self._typical_s:
            oldest_first = np.array([[samples[build]] for build in sorted(samples)])
            self._typical_s[file] = float(forecast(Observed(oldest_first)).typical[0])
        return self._typical_s[file] > limit_s

    @cached_property
    def test_counts(self) -> Counter[str]:
        """About how many tests the whole command and each of its parts hold. A file holds at least one."""
        counts: Counter[str] = Counter()
        for file in self.files:
            for name, cases in (self._functions_in(file) or {file: 1}).items():
                for part in (WHOLE_COMMAND, *enclosing(name)):
                    counts[part] += cases
        return counts

    def _functions_in(self, file: str) -> dict[str, int]:
        """The number of cases of each test function that the file's text shows and the command selects."""
        calls = self._command.calls
        found = {}
        for function, cases in checkout.tests_in(self._command.folder, calls[0], file).items():
            name = spell(file, function)
            if any(is_selected(name, call) for call in calls):
                found[name] = cases
        return found

    @cached_property
    def _file_samples(self) -> dict[str, Samples]:
        samples: dict[str, Samples] = defaultdict(dict)
        for build, files in self._times.files.items():
            for file, seconds in files.items():
                samples[file][build] = seconds
        return samples

    @cached_property
    def _tests_by_file(self) -> dict[str, ByBuild]:
        return self._times.tests_by_file()

    def _tree(self, file: str) -> _FileTree:
        if file in self._trees:
            return self._trees[file]
        if self._times.whole or self.has_times:
            self._trees[file] = _tree_of(self._tests_by_file.get(file, {}))
        else:
            # With no history, the file's text gives the names, and none has a time.
            untimed = dict.fromkeys(self._functions_in(file), 0.0)
            self._trees[file] = _FileTree(_tree_of({0: untimed}).children, samples={})
        return self._trees[file]


def _tree_of(tests: ByBuild) -> _FileTree:
    """A class or a function takes the sum of the tests within it."""
    children: dict[str, set[str]] = defaultdict(set)
    samples: dict[str, Samples] = defaultdict(dict)
    for build, times in tests.items():
        for name, seconds in times.items():
            for parent, child in pairwise(enclosing(name)):
                children[parent].add(child)
                samples[child][build] = samples[child].get(build, 0.0) + seconds
    return _FileTree({parent: sorted(names) for parent, names in children.items()}, samples)


def leaves(names: list[str], below: Callable[[str], list[str]], parted: Container[str]) -> list[str]:
    """The names in order, with each that is in `parted` cut into those below it, and so on down."""
    found = []
    for name in names:
        finer = below(name) if name in parted else []
        found += leaves(finer, below, parted) if finer else [name]
    return found
