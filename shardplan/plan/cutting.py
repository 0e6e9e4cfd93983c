"""Chooses the units: whole commands if they meet the goal, else files, else parts of the files that may be parted."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardplan.model import Command
from shardplan.plan.counting import TestCounter
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.count import Choice, choose, evaluate
from shardplan.plan.packing.problem import Goal, Problem, Rules
from shardplan.plan.problems import Problems, whole_units
from shardplan.plan.rules import StepRules
from shardplan.plan.step_plan import Unit
from shardplan.plan.units import as_planned

# Where the budget is missed either way, a finer cut must bring the wall under this share of what it was.
# A split command needs the runtime and pays its start-up on each shard, which a smaller gain is not worth.
_WORTH_CUTTING = 0.97
# Each round cuts one level finer and packs again. This covers command, file, nested classes, function and case.
_MOST_ROUNDS = 8
# A round tries this many of the longest units against the budget, which bounds its cost on a large step.
_LONGEST_LOOKED_AT = 500
# A forced count is even enough once no shard takes more than this many times the mean.
EVEN_ENOUGH = 1.1
# A command whose files have no times is cut by their numbers of tests. That is rough, so it needs more to gain.
_WORTH_A_GUESS = 1.5


@dataclass(frozen=True)
class Candidate:
    """One way of cutting a step's commands into units, and what came of packing them."""

    units: list[Unit]
    problem: Problem
    choice: Choice

    @property
    def count(self) -> int:
        return len(self.choice.assignment.shards)

    @property
    def wall_s(self) -> float:
        return self.choice.assignment.tail_wall_s or 0


class Cutter:
    def __init__(self, problems: Problems, goal: Goal, *, fresh: bool) -> None:
        self.problems = problems
        self.goal = goal
        self.fresh = fresh
        self.rules = StepRules(problems)

    def best(self) -> Candidate:
        """The coarsest cut that meets the goal, or else the one that comes closest."""
        if self.goal.shards == 1:
            return self._pack(whole_units(self.problems.step), Rules())
        if self.goal.shards and not self.problems.evidence.has_times:
            return self._by_count(self.goal.shards)
        latest = self._first_candidate()
        best = latest
        for _ in range(_MOST_ROUNDS):
            if self._is_enough(latest):
                break
            finer = self._finer_units(latest)
            if finer is None:
                break
            latest = self._pack(finer)
            if self._is_better(latest, best):
                best = latest
        return self._evened(best) if self.goal.shards else best

    def _evened(self, best: Candidate) -> Candidate:
        """For a forced count, cuts a unit of each heavy shard until the shards are about even."""
        latest = best
        for _ in range(_MOST_ROUNDS):
            finer = self.cut(latest.units, self._in_the_way_of_even_shards(latest))
            if finer == latest.units:
                break
            latest = self._pack(finer)
            if latest.wall_s < best.wall_s * _WORTH_CUTTING and latest.count >= best.count:
                best = latest
        return best

    def _in_the_way_of_even_shards(self, candidate: Candidate) -> list[Unit]:
        """The longest unit that can be cut, of each shard that stays heavy however the units are placed."""
        problem = candidate.problem
        assignment = candidate.choice.assignment
        if problem.present and _heavy_shards(assignment, EVEN_ENOUGH):
            assignment = choose(replace(problem, present=(), present_count=0), self.goal).assignment
        if problem.forecast is None:
            return []
        typical = problem.forecast.typical
        found = []
        for shard in _heavy_shards(assignment, EVEN_ENOUGH):
            for index in sorted(shard, key=lambda index: -typical[index])[:_LONGEST_LOOKED_AT]:
                unit = candidate.units[index]
                is_a_guess = not self.problems.parts[unit.command].has_times
                if is_a_guess and shard not in _heavy_shards(assignment, _WORTH_A_GUESS):
                    continue
                if self._pieces(unit) != [unit]:
                    found.append(unit)
                    break
        return found

    def _by_count(self, shards: int) -> Candidate:
        counter = TestCounter(self.problems, shards)
        units = counter.cut(self.coarsest_units())
        problem = self.problems.build(units, fresh=self.fresh, rules=self.rules.over(units))
        return Candidate(units, problem, counter.choose(units, problem, self.goal))

    def coarsest_units(self) -> list[Unit]:
        whole = whole_units(self.problems.step)
        set_apart = [unit for unit in whole if self.rules.needs_files(unit.command)]
        return self.cut(whole, set_apart)

    def _first_candidate(self) -> Candidate:
        """Today's cut, so that a plan stays put, unless it needs no cut or a coarser one takes fewer shards."""
        coarsest_units = self.coarsest_units()
        if self.fresh:
            return self._pack(coarsest_units)

        present = self._pack(present_units(self.problems, coarsest_units))
        if present.units == coarsest_units:
            return present
        if present.count == 1:
            return self._pack(coarsest_units)
        if self.goal.shards is None:
            coarsest = self._pack(coarsest_units)
            if coarsest.choice.fits and coarsest.count < present.count:
                return coarsest
        return present

    def _pack(self, units: list[Unit], rules: Rules | None = None) -> Candidate:
        if rules is None:
            rules = self.rules.over(units)
        problem = self.problems.build(units, fresh=self.fresh, rules=rules)
        return Candidate(units, problem, choose(problem, self.goal))

    def _is_enough(self, candidate: Candidate) -> bool:
        if self.goal.shards and candidate.count < self.goal.shards:
            return False
        # No cut helps where set-up alone misses the budget.
        return candidate.choice.fits or candidate.choice.binds == "set-up"

    def _is_better(self, new: Candidate, old: Candidate) -> bool:
        if self.goal.shards and new.count != old.count:
            return new.count > old.count
        if new.count <= 1:
            return False
        return new.choice.fits or new.wall_s < old.wall_s * _WORTH_CUTTING

    def _finer_units(self, candidate: Candidate) -> list[Unit] | None:
        """The least further cut that changes anything, or None if there is none."""
        units = candidate.units
        too_long = self._too_long(candidate)
        long_commands = [unit for unit in too_long if not unit.part]
        all_commands = [unit for unit in units if not unit.part]
        for chosen in (long_commands, all_commands, too_long):
            finer = self.cut(units, chosen)
            if finer != units:
                return finer
        return None

    def _too_long(self, candidate: Candidate) -> list[Unit]:
        forecast = candidate.problem.forecast
        if forecast is None:
            return []
        longest: list[int] = np.argsort(-forecast.typical, kind="stable")[:_LONGEST_LOOKED_AT].tolist()
        found = []
        if self.goal.budget_s:
            found += self._over_budget_alone(candidate, longest)
        if self.goal.shards and len(candidate.units) < self.goal.shards:
            even_share_s = float(forecast.typical.sum()) / self.goal.shards
            found += [candidate.units[index] for index in longest if forecast.typical[index] > even_share_s]
        return found

    def _over_budget_alone(self, candidate: Candidate, longest: list[int]) -> list[Unit]:
        found = []
        for index in longest:
            alone = evaluate(candidate.problem, self.goal, [[index]])
            if not alone.failed:
                break
            found.append(candidate.units[index])
        return found

    def cut(self, units: list[Unit], chosen: list[Unit]) -> list[Unit]:
        """The units, with each chosen one replaced by its pieces."""
        wanted = set(chosen)
        found = []
        for unit in units:
            if unit in wanted:
                found += self._pieces(unit)
            else:
                found.append(unit)
        return found

    def _pieces(self, unit: Unit) -> list[Unit]:
        parts = self.problems.parts[unit.command]
        if not parts.can_split or self.rules.keeps_whole(unit):
            return [unit]
        if not parts.has_times and self.goal.shards is None:
            return [unit]  # No chance can be stated for a share that goes by the number of tests.
        names = self.rules.below(unit.command, unit.part) if unit.part else parts.files
        if not names:
            return [unit]
        return [Unit(unit.command, name) for name in names]


def _heavy_shards(assignment: Assignment, factor: float) -> list[list[int]]:
    """The shards that take more than `factor` times the mean."""
    if not assignment.test_s:
        return []
    limit_s = factor * sum(assignment.test_s) / len(assignment.test_s)
    return [shard for shard, seconds in zip(assignment.shards, assignment.test_s, strict=True) if seconds > limit_s]


def present_units(problems: Problems, units: list[Unit], *, as_written: bool = False) -> list[Unit]:
    """The units, with each command that is split today cut as it is today.

    A file that may no longer be parted is whole again, unless the step is wanted `as_written`, for its forecast.
    """
    rules = StepRules(problems)
    by_command: dict[Command, list[Unit]] = defaultdict(list)
    for unit in units:
        by_command[unit.command].append(unit)
    some_are_cut = len(units) > len(by_command)

    found = []
    for command, own in by_command.items():
        parts = problems.parts[command]
        if _is_split_today(command) and parts.can_split and not rules.keeps_whole(Unit(command)):
            planned = command.split.planned.units if command.split else {}
            below = parts.below if as_written else partial(rules.below, command)
            found += [Unit(command, name) for name in as_planned(parts, planned, below)]
        elif some_are_cut:
            found += own
        else:
            found.append(Unit(command))
    return found


def _is_split_today(command: Command) -> bool:
    if command.foreign_flags:
        return True
    return bool(command.split and command.split.planned.units)
