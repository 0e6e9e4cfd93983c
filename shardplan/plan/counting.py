"""Splits a step that has no times yet, evenly by the number of its tests."""

import re
from dataclasses import replace
from statistics import median

import numpy as np

from shardplan.history import WHOLE_COMMAND
from shardplan.model import Command, TestCall, file_of
from shardplan.plan.forecast.model import forecast
from shardplan.plan.forecast.observed import Observed
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.count import Choice, choose
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.problems import Problems
from shardplan.plan.rules import StepRules
from shardplan.plan.step_plan import Unit
from shardplan.runtime.ownership import HASHED_PART

# A unit is cut once it holds this many times a shard's share of the tests. Counts are too rough to cut for less.
_WORTH_CUTTING = 1.25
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
        share = sum(map(self.tests_in, units)) / self._shards
        while unit := self._next_to_cut(units, share):
            at = units.index(unit)
            units[at : at + 1] = self._pieces(unit)
        return units

    def choose(self, units: list[Unit], problem: Problem, goal: Goal) -> Choice:
        """A test stands in for a second. The figures that this gives mean nothing, so only the assignment is kept."""
        counts = list(map(self.tests_in, units))
        if len(set(counts)) == 1 and not problem.groups:
            return choose(problem, goal)
        counted = replace(problem, forecast=forecast(Observed(np.array([counts]), [])))
        choice = choose(counted, replace(goal, budget_s=None))
        assignment = Assignment(choice.assignment.shards, claims=choice.assignment.claims)
        return replace(choice, assignment=assignment, sweep=[assignment], fits=True, binds=None, with_guards=None)

    def _in_files(self, units: list[Unit]) -> list[Unit]:
        """Shards that share work even out only as finely as the units allow, so each command is cut into its files."""
        found = []
        for unit in units:
            if self._is_in_one_file(unit) or not self._parts[unit.command].files:
                found.append(unit)
            else:
                found += self._pieces(unit) or [unit]
        return found

    def _next_to_cut(self, units: list[Unit], share: float) -> Unit | None:
        if len(units) < self._shards:
            # Whole commands come first, since a cut between files parts no tests that share a module.
            candidates = sorted(units, key=lambda unit: (self._is_in_one_file(unit), -self.tests_in(unit)))
        else:
            candidates = [unit for unit in units if self.tests_in(unit) > share * _WORTH_CUTTING]
        return next(filter(self._pieces, candidates), None)

    def _pieces(self, unit: Unit) -> list[Unit]:
        """The next finer units, or none if the unit stays whole."""
        command = unit.command
        parts = self._parts[command]
        if not command.can_be_cut or self._rules.keeps_whole(unit):
            return []
        if self._is_in_one_file(unit):
            names = self._rules.below(command, unit.part or parts.files[0])
        elif parts.files:
            names = parts.files
        elif any(_may_run_several_files(command, call) for call in command.calls):
            names = [f"{HASHED_PART} {number} of {self._shards}" for number in range(1, self._shards + 1)]
        else:
            names = []
        return [Unit(command, name) for name in names]

    def _is_in_one_file(self, unit: Unit) -> bool:
        return bool(unit.part) or len(self._parts[unit.command].files) == 1

    def tests_in(self, unit: Unit) -> float:
        if unit.part.startswith(HASHED_PART):
            return self._usual / self._shards
        counted = self._parts[unit.command].test_counts[unit.part]
        if counted:
            return float(counted)
        return 1.0 if unit.part else self._usual


def _may_run_several_files(command: Command, call: TestCall) -> bool:
    """For a call of which the checkout shows no test file. A missing path counts only if it is named as a folder."""
    paths = [path for path in map(file_of, call.targets) if _PLAIN_PATH.fullmatch(path)]
    if call.by_package or not paths:
        return True
    return any(command.folder.locate(path).is_dir() or _TEST_FOLDER.search(path) for path in paths)
