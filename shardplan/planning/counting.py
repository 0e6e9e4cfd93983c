"""Splits a step that has no times yet, evenly by the number of its tests."""

import re
from collections import defaultdict
from dataclasses import replace
from statistics import median

import numpy as np

from shardplan.forecast.model import forecast
from shardplan.forecast.observed import Observed
from shardplan.history.command_times import WHOLE_COMMAND
from shardplan.model.assignment import Assignment
from shardplan.model.command import Command
from shardplan.model.test_call import TestCall
from shardplan.model.unit import Unit
from shardplan.packing.count import Choice, choose
from shardplan.packing.problem import Goal, Problem, Rules
from shardplan.planning.problems import Problems
from shardplan.planning.rules import StepRules
from shardplan.runners import checkout
from shardplan.runners.ids import file_of, is_within_a_file
from shardplan.runtime.ownership import HASHED_PART

# A unit is cut once it holds this many times a shard's share of the tests. Counts are too rough to cut for less.
_WORTH_CUTTING = 1.25
# Where shards share work, a late one should leave the others something to take, so its share must be several units.
_WORTH_CUTTING_TO_SHARE = 0.5
# A file's tests tend to be slow or quick together, so one with this much of a shard's share is dealt out to all shards.
_WORTH_DEALING = 0.25
# With fewer tests in a share, the odd slow test decides which shard is last, and dealing gains little.
_FEWEST_TESTS_TO_DEAL = 100
# A file with fewer tests is cut only to fill a shard that would be empty, since its tests may share costly fixtures.
_SMALL_FILE_TESTS = 20
_PLAIN_PATH = re.compile(r"[\w./-]+")  # It has no variable and no glob.
_TEST_FOLDER = re.compile(r"(^|/)tests?(/[^.]*)?$")


class TestCounter:
    """Cuts and packs one step by the tests that the checkout shows."""

    def __init__(self, problems: Problems, shards: int) -> None:
        self._parts = problems.parts
        self._rules = StepRules(problems)
        self._shards = shards
        self._shares = problems.step.shares
        seen = [parts.test_counts[WHOLE_COMMAND] for parts in self._parts.values() if parts.files]
        # A command whose tests cannot be seen counts as a usual command of the step.
        self._usual = float(median(seen or [1]))

    def cut(self, units: list[Unit]) -> list[Unit]:
        """Cuts the largest unit that needs it, until none does."""
        units = self._in_files(units) if self._shares else list(units)
        share = sum(map(self._tests_in, units)) / self._shards
        while unit := self._next_to_cut(units, share):
            at = units.index(unit)
            units[at : at + 1] = self._pieces(unit, may_cut_small_files=True)
        return units

    def choose(self, units: list[Unit], problem: Problem, goal: Goal) -> Choice:
        """A test stands in for a second. The figures that this gives mean nothing, so only the assignment is kept."""
        counts = list(map(self._tests_in, units))
        if len(set(counts)) == 1 and not problem.groups:
            return choose(problem, goal)
        counted = replace(problem, forecast=forecast(Observed(np.array([counts]), [])))
        if not self._shares and problem.rules == Rules():
            counted = replace(counted, rules=self._dealt_out(units, counts))
        choice = choose(counted, replace(goal, budget_s=None))
        assignment = Assignment(choice.assignment.shards, claims=choice.assignment.claims)
        return replace(choice, assignment=assignment, sweep=[assignment], fits=True, binds=None, with_guards=None)

    def _dealt_out(self, units: list[Unit], counts: list[float]) -> Rules:
        """Rules that give each shard a hand of every file that is cut, in proportion to the room that it has."""
        parts_of = defaultdict(list)
        whole = []
        for index, unit in enumerate(units):
            if is_within_a_file(unit.part):
                parts_of[unit.command, file_of(unit.part)].append(index)
            else:
                whole.append(counts[index])
        rooms = _rooms(whole, sum(counts), self._shards)
        together = []
        apart = []
        for parts in parts_of.values():
            hands = _deal(parts, counts, rooms)
            together += hands
            apart.append([hand[0] for hand in hands])
        return Rules(together=together, apart=apart)

    def _in_files(self, units: list[Unit]) -> list[Unit]:
        """Shards that share work even out only as finely as the units allow, so each command is cut into its files."""
        found = []
        for unit in units:
            if self._is_in_one_file(unit) or not self._parts[unit.command].files:
                found.append(unit)
            else:
                found += self._pieces(unit, may_cut_small_files=False) or [unit]
        return found

    def _next_to_cut(self, units: list[Unit], share: float) -> Unit | None:
        leaves_a_shard_empty = len(units) < self._shards
        if leaves_a_shard_empty:
            # Whole commands come first, since a cut between files parts no tests that share a module.
            candidates = sorted(units, key=lambda unit: (self._is_in_one_file(unit), -self._tests_in(unit)))
        else:
            candidates = [unit for unit in units if self._is_too_large(unit, share)]
        for unit in candidates:
            if self._pieces(unit, may_cut_small_files=leaves_a_shard_empty):
                return unit
        return None

    def _is_too_large(self, unit: Unit, share: float) -> bool:
        tests = self._tests_in(unit)
        if tests > share * (_WORTH_CUTTING_TO_SHARE if self._shares else _WORTH_CUTTING):
            return True
        if share < _FEWEST_TESTS_TO_DEAL or tests <= share * _WORTH_DEALING or not unit.part:
            return False
        if unit.part.startswith(HASHED_PART):
            return False
        # Each shard would set up the file's fixtures again, which in a GPU suite may be most of its time.
        command = unit.command
        return not checkout.shares_fixtures(command.folder, command.calls[0], file_of(unit.part), across_files=False)

    def _pieces(self, unit: Unit, *, may_cut_small_files: bool) -> list[Unit]:
        """The next finer units, or none if the unit stays whole."""
        command = unit.command
        parts = self._parts[command]
        if not command.can_be_cut or self._rules.keeps_whole(unit):
            return []
        if self._is_in_one_file(unit):
            if self._tests_in(unit) < _SMALL_FILE_TESTS and not may_cut_small_files:
                return []
            part = unit.part or parts.files[0]
            names = [] if self._rules.keeps_whole(Unit(command, part)) else parts.below(part)
        elif parts.files:
            names = parts.files
        elif any(_may_run_several_files(command, call) for call in command.calls):
            names = [f"{HASHED_PART} {number} of {self._shards}" for number in range(1, self._shards + 1)]
        else:
            names = []
        return [Unit(command, name) for name in names]

    def _is_in_one_file(self, unit: Unit) -> bool:
        return bool(unit.part) or len(self._parts[unit.command].files) == 1

    def _tests_in(self, unit: Unit) -> float:
        if unit.part.startswith(HASHED_PART):
            return self._usual / self._shards
        counted = self._parts[unit.command].test_counts[unit.part]
        if counted:
            return float(counted)
        return 1.0 if unit.part else self._usual


def _rooms(whole: list[float], total: float, shards: int) -> list[float]:
    """How many more tests each shard should get, once the units that stay whole are spread. A full one is left out."""
    loads = [0.0] * shards
    for tests in sorted(whole, reverse=True):
        loads[loads.index(min(loads))] += tests
    loads.sort()
    while len(loads) > 1 and loads[-1] >= total / len(loads):
        total -= loads.pop()
    return [total / len(loads) - load for load in loads]


def _deal(parts: list[int], counts: list[float], rooms: list[float]) -> list[list[int]]:
    """Largest first, each to the hand that then fills the least of its room."""
    hands: list[list[int]] = [[] for _ in rooms]
    sizes = [0.0] * len(rooms)
    for part in sorted(parts, key=lambda part: -counts[part]):
        filled = [(size + counts[part]) / room for size, room in zip(sizes, rooms, strict=True)]
        emptiest = filled.index(min(filled))
        hands[emptiest].append(part)
        sizes[emptiest] += counts[part]
    return [hand for hand in hands if hand]


def _may_run_several_files(command: Command, call: TestCall) -> bool:
    """For a call of which the checkout shows no test file. A missing path counts only if it is named as a folder."""
    paths = [path for path in map(file_of, call.targets) if _PLAIN_PATH.fullmatch(path)]
    if call.by_package or not paths:
        return True
    return any(command.folder.locate(path).is_dir() or _TEST_FOLDER.search(path) for path in paths)
