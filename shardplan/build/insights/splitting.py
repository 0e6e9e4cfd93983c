"""Packs a step on count after count, with no budget. That is far quicker than planning it for many budgets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardplan.errors import InputError
from shardplan.plan import (
    Assignment,
    BestByCount,
    Cutter,
    Goal,
    Overheads,
    PreparedProblem,
    Problem,
    Problems,
    StepPlan,
    Unit,
    only_choice,
)

# Another shard, or a finer cut, must bring the slowest shard under this share of what it was.
_WORTH_A_SHARD = 0.99
# A unit is cut together with the longest one if it is at least this share of it, since it would be in the way next.
_NEARLY_AS_LONG = 0.5
# This many cuts cover commands, files, nested classes, functions and cases. Each costs a forecast.
_MOST_CUTS = 8
# On a given count, a cut is fine enough once no shard takes more than this many times the mean.
_EVEN_ENOUGH = 1.1


class _Cut(NamedTuple):
    units: list[Unit]
    by_count: BestByCount


class Splitter:
    """As the planner does, it cuts commands only once whole ones can go no faster."""

    def __init__(self, problems: Problems, goal: Goal, known: StepPlan) -> None:
        """`known` is a plan of the step, whose forecast is used again where it has the same units."""
        self.problems = problems
        self.goal = replace(goal, budget_s=None, shards=None)
        self._known = known
        self._cutter = Cutter(problems, self.goal, fresh=True)
        self._cuts: list[_Cut] = []
        self._is_finest = False

    def faster_and_faster(self) -> Iterator[StepPlan]:
        """Plans whose slowest shard is ever shorter. The counts rise, but may fall again after a finer cut."""
        best_s = float("inf")
        for cut in self._each_cut():
            prepared = cut.by_count.prepared
            for count in range(prepared.fewest_shards, prepared.most_shards + 1):
                if prepared.longest_block_s >= best_s * _WORTH_A_SHARD:
                    break
                if prepared.work_s / count >= best_s * _WORTH_A_SHARD:
                    continue
                plan = self._packed(cut, count)
                if slowest_s(plan) < best_s * _WORTH_A_SHARD:
                    best_s = slowest_s(plan)
                    yield plan

    def at_count(self, count: int) -> StepPlan:
        """The coarsest cut that is about even on this count, or else the fastest."""
        plans = []
        for cut in self._each_cut():
            prepared = cut.by_count.prepared
            plans.append(self._packed(cut, max(min(count, len(prepared.blocks)), prepared.fewest_shards)))
            if slowest_s(plans[-1]) <= _EVEN_ENOUGH * prepared.work_s / count:
                break
        best = min(plans, key=slowest_s)
        assert best.assignment and best.problem
        idle: list[list[int]] = [[] for _ in range(count - best.count)]
        return self._plan(best.units, best.problem, best.assignment.shards + idle)

    def with_the_guards_of(self, parent: StepPlan) -> StepPlan:
        """For a mirror that inherits its step's commands."""
        assert parent.assignment
        own_command = dict(zip(parent.step.tests, self.problems.step.tests, strict=True))
        units = [Unit(own_command[unit.command], unit.part) for unit in parent.units]
        self._known = self._plan(units, self._problem(units, parent.unit_seconds), parent.assignment.shards)
        return self._known

    def _each_cut(self) -> Iterator[_Cut]:
        for level in range(_MOST_CUTS):
            if level == len(self._cuts):
                units = self._next_units()
                if units is None:
                    return
                self._cuts.append(_Cut(units, self._prepared(units)))
            yield self._cuts[level]

    def _next_units(self) -> list[Unit] | None:
        """None where no cut would let the step go faster."""
        if not self._cuts:
            return self._cutter.coarsest_units()
        units, by_count = self._cuts[-1]
        prepared = by_count.prepared
        assert prepared.problem.forecast
        typical = prepared.problem.forecast.typical
        longest = units[int(typical.argmax())]
        even_share_s = prepared.work_s / self.goal.max_shards
        if prepared.longest_block_s < even_share_s * _NEARLY_AS_LONG:
            return None
        is_stuck = prepared.longest_block_s > even_share_s and self._cutter.cut([longest], [longest]) == [longest]
        limit_s = float(typical.max()) * _NEARLY_AS_LONG
        chosen = [unit for unit, seconds in zip(units, typical, strict=True) if seconds >= limit_s or not unit.part]
        finer = self._cutter.cut(units, chosen)
        return None if is_stuck or finer == units else finer

    def _prepared(self, units: list[Unit]) -> BestByCount:
        problem = replace(self._problem(units), rules=self._cutter.rules.over(units))
        try:
            prepared = PreparedProblem(problem, self.goal)
            prepared.check_rules_fit()
        except InputError as conflict:
            place = f"the rules of {self.problems.step.key}"
            raise InputError(conflict.message, place=place, hint=conflict.hint) from conflict
        return BestByCount(prepared)

    def _problem(self, units: list[Unit], weights: Sequence[float] | None = None) -> Problem:
        known = self._known
        if known.problem and list(known.units) == units:
            return replace(known.problem, present=(), present_count=0)
        return self.problems.build(units, fresh=True, weights=weights)

    def _packed(self, cut: _Cut, count: int) -> StepPlan:
        return self._plan(cut.units, cut.by_count.prepared.problem, packed(cut.by_count, count))

    def _plan(self, units: Sequence[Unit], problem: Problem, shards: list[list[int]]) -> StepPlan:
        choice = only_choice(Assignment(shards, typical_seconds(problem, shards)))
        step = self.problems.step
        return StepPlan(step, self.goal, self.problems.evidence, units=units, problem=problem, choice=choice)


def packed(by_count: BestByCount, count: int) -> list[list[int]]:
    return [units.tolist() for units in by_count.prepared.units_by_shard(by_count.shard_of(count), count)]


def typical_seconds(problem: Problem, shards: list[list[int]]) -> list[float] | None:
    """Each shard's typical test time. Unlike a full score, it samples no builds."""
    forecast = problem.forecast
    if forecast is None:
        return None
    overheads = Overheads(problem, forecast)
    arrays = [np.array(units, dtype=np.intp) for units in shards]
    return [float(forecast.typical[units].sum()) + overheads.typical_s(units) for units in arrays]


def is_faster(plan: StepPlan, other: StepPlan) -> bool:
    if plan.forecast is None or other.forecast is None:
        return False
    return slowest_s(plan) < slowest_s(other) * _WORTH_A_SHARD


def slowest_s(plan: StepPlan) -> float:
    assert plan.assignment and plan.assignment.test_s
    return max(plan.assignment.test_s)
