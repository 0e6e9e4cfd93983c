"""What waiting for agents, another budget or shorter times would make of a step's plan. A build's planner asks."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shardplan.model import MAX_SECONDS
from shardplan.plan.cutting import Cutter
from shardplan.plan.families import Family
from shardplan.plan.forecast import Indexes
from shardplan.plan.job_times import forecast_seconds
from shardplan.plan.packing import Assignment, Packer, Problem, Scorer, evaluate, evaluate_with_waits, last_end_s
from shardplan.plan.planner import Planner
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.suite import Suite
from shardplan.quantities import show_time

_least_budgets_s: WeakKeyDictionary[StepPlan, int] = WeakKeyDictionary()


class Halved(NamedTuple):
    job_s: list[float]  # Each job's time, on as many shards as today.
    fewer_shards: int  # How many fewer would then meet the step's budget.
    job_seconds_saved: float  # With those fewer shards.


def plans_that_run(planner: Planner, family: Sequence[StepPlan]) -> list[StepPlan]:
    """A step whose plan has no assignment runs as it is checked in, and so do the steps that take its count."""
    plans = []
    without_a_plan = set()
    for plan in family:
        if plan.planned and (not plan.assignment or plan.follows in without_a_plan):
            without_a_plan.add(plan.step)
            plan = planner.as_written(plan.step)
        plans.append(plan)
    return plans


def counts_to_try(planner: Planner, family: Family, usual_wait_s: float) -> list[Family]:
    """The family itself among its other counts, ascending. Only a count that a budget chose has others."""
    head = family[0]
    goal = head.goal
    if not head.choice or not head.unit_seconds or goal.shards or not goal.budget_s:
        return [family]
    together = planner.family_planner(head.step)
    fewer = [together.at_count(head, count) for count in _swept_counts(head) if count < head.count]
    found = [*(other for other in fewer if other[0].status != "refused"), family]
    if 0 < usual_wait_s < goal.budget_s:
        # Higher counts follow, up to the one that meets the budget even after the queue's usual wait.
        hurried = together.plan(replace(goal, budget_s=goal.budget_s - usual_wait_s))[0]
        counts = [count for count in _swept_counts(hurried) if head.count < count <= hurried.count]
        found += [together.at_count(replace(hurried, goal=goal), count) for count in counts]
    return found


def _swept_counts(plan: StepPlan) -> list[int]:
    return [len(assignment.shards) for assignment in plan.choice.sweep] if plan.choice else []


def affordable_waits(plan: StepPlan, usual_waits_s: list[float]) -> list[float]:
    """How long each shard may wait behind the build's other jobs and still meet the budget."""
    assignment = plan.assignment
    if not assignment or not assignment.test_s or assignment.tail_wall_s is None or not plan.goal.budget_s:
        return []
    if assignment.failed:
        return [-1.0] * len(assignment.test_s)
    spare_s = plan.goal.budget_s * (1 - plan.goal.margin) - assignment.tail_wall_s
    if assignment.claims:
        # The others make up for one late shard, but not for all of them. So each may wait as long as all could.
        return [spare_s - max(usual_waits_s)] * plan.count
    heaviest_s = max(assignment.test_s)
    return [
        spare_s + heaviest_s - own_s - wait_s for own_s, wait_s in zip(assignment.test_s, usual_waits_s, strict=True)
    ]


def figures_with_waits(plan: StepPlan, past_waits: list[list[float]], behind_s: list[float]) -> Assignment | None:
    """Each shard waits for a draw from its `past_waits`, and then `behind_s` for the build's other jobs."""
    if not (plan.assignment and plan.problem and plan.problem.forecast):
        return None
    return evaluate_with_waits(plan.problem, plan.goal, plan.assignment, past_waits, behind_s)


def with_waits(plan: StepPlan, waited: Assignment, sweep: list[Assignment]) -> StepPlan:
    """The plan with these results of `figures_with_waits`, for its own count and for each that was tried."""
    choice = plan.choice
    assert choice
    if waited.failed and not choice.assignment.failed:
        reason = f"waiting for an agent binds: up to {show_time(waited.wait_s)}"
        plan = replace(plan, status="over_budget", reason=reason)
    # The count that guards would need was found without the waits, so it is no fair comparison.
    choice = replace(choice, assignment=waited, compare=sweep.copy, with_guards=None)
    return replace(plan, choice=choice)


def least_budget_s(plan: StepPlan) -> int:
    """The least budget, in whole seconds, at which the plan passes both gates. It must have a forecast."""
    if plan not in _least_budgets_s:
        _least_budgets_s[plan] = _least_budget_s(plan)
    return _least_budgets_s[plan]


def budget_extra_s(plan: StepPlan, job_s: Sequence[float]) -> float:
    """What the gates add to the typical wall of the plan, whose jobs take these times."""
    test_s = plan.assignment.expected_test_s if plan.assignment else None
    if not (test_s and plan.forecast and plan.job_count == len(job_s)):
        slow_s = max(*job_s, (plan.walls and plan.walls.tail_wall_s) or 0.0)
        return slow_s / (1 - plan.goal.margin) - max(job_s)
    setup_left_out_s = 0.0 if plan.goal.count_setup else plan.forecast.slow_setup_s
    assert plan.assignment
    forecast_s = plan.assignment.job_s or [seconds + plan.forecast.typical_setup_s for seconds in test_s]
    typical_s = last_end_s(forecast_s, plan.goal.at_once)
    return max(least_budget_s(plan) + setup_left_out_s - typical_s, 0.0)


def _least_budget_s(plan: StepPlan) -> int:
    def figures(budget_s: int | None) -> Assignment:
        assert plan.problem and plan.assignment
        goal = replace(plan.goal, budget_s=budget_s)
        return evaluate(plan.problem, goal, plan.assignment.shards, plan.assignment.claims, plan.assignment.gpus)

    # No budget under this one passes the slow set-up gate.
    least = passing = max(math.ceil(round((figures(None).tail_wall_s or 0) / (1 - plan.goal.margin), 3)), 1)
    step_s = passing // 16 + 1
    while passing < MAX_SECONDS and figures(passing).failed:
        least, passing, step_s = passing + 1, passing + step_s, step_s * 2
    return least + bisect_left(range(least, passing), True, key=lambda budget_s: not figures(budget_s).failed)


def halvings(planner: Planner, plan: StepPlan, job_s: list[float], most_units: int) -> list[tuple[str, Halved]]:
    """Each of its longest units by name, and then "set-up". It is empty where only the step's walls count."""
    if plan.count_only or plan.evidence.is_from_walls or len(forecast_seconds(plan) or []) != len(job_s):
        return []
    halver = _Halver(plan, planner.suite(plan.step), job_s)
    problem = halver.problem
    forecast = problem.forecast
    assert forecast
    found = []
    for unit in np.argsort(-forecast.typical, kind="stable")[:most_units].tolist():
        overhang_s = list(problem.overhang_s)
        if overhang_s:
            overhang_s[unit] /= 2
        halved = replace(problem, forecast=forecast.with_unit_halved(unit), overhang_s=overhang_s)
        found.append((problem.names[unit], halver.saved_by(halved)))
    return [*found, ("set-up", halver.saved_by(replace(problem, forecast=forecast.with_setup_halved())))]


class _Halver:
    def __init__(self, plan: StepPlan, suite: Suite, job_s: list[float]) -> None:
        """The plan has a forecast, and `job_s` are its jobs' times."""
        assert plan.assignment and plan.problem
        self._plan = plan
        self._job_s = job_s
        self._is_replanned = plan.planned and plan.count > 1 and not plan.follows
        # `balance --write` evens out the shards that it wrote, and shards that share work even themselves out.
        self._is_ours = (
            bool(plan.step.is_generated or plan.step.jobs) and plan.count > 1 and plan.step is plan.step.head
        )
        self._shards = [np.array(shard, dtype=np.intp) for shard in plan.assignment.shards]
        self.problem = replace(plan.problem, sharing=None)
        if not self._is_replanned:
            self._cut_into_files(suite)

    def _cut_into_files(self, suite: Suite) -> None:
        """A file is something that a person can speed up, while a command may be the whole step."""
        cutter = Cutter(suite, replace(self._plan.goal, shards=None))
        units: list[Unit] = []
        shards = []
        for shard in self._shards:
            own = [self._plan.units[index] for index in shard]
            pieces = cutter.cut(own, [unit for unit in own if not unit.part])
            shards.append(len(units) + np.arange(len(pieces)))
            units += pieces
        if set(units) != set(self._plan.units):
            self._shards = shards
            self.problem = replace(suite.problem(units), sharing=None)

    def saved_by(self, halved: Problem) -> Halved:
        """Only differences are used, since a forecast by file differs a little from one by command."""
        gains_s = np.subtract(self._walls_today, self._walls(halved, self._shards))
        job_s: list[float] = np.maximum(self._job_s - gains_s, 0.0).tolist()
        saved_s = sum(self._job_s) - sum(job_s)
        if self._is_replanned or self._is_ours:
            repacked = self._repacked(halved)
            wall_s = max(self._job_s) - (self._repacked_wall_today_s - max(repacked))
            if wall_s < max(job_s):
                job_s = [min(seconds, wall_s) for seconds in repacked]
        if self._is_replanned and (fewest := self._fewest(halved)) and len(fewest) < self._fewest_today:
            return Halved(job_s, self._fewest_today - len(fewest), sum(self._job_s) - sum(fewest))
        return Halved(job_s, 0, saved_s)

    @cached_property
    def _walls_today(self) -> list[float]:
        return self._walls(self.problem, self._shards)

    @cached_property
    def _repacked_wall_today_s(self) -> float:
        return max(self._repacked(self.problem))

    @cached_property
    def _fewest_today(self) -> int:
        """A step that no count gets within its budget has today's jobs."""
        return len(self._fewest(self.problem) or self._job_s)

    def _repacked(self, problem: Problem) -> list[float]:
        packer = Packer(problem, replace(self._plan.goal, budget_s=None, shards=None))
        return self._walls(problem, packer.shards(min(self._plan.count, len(packer.blocks))))

    def _fewest(self, problem: Problem) -> list[float] | None:
        """The walls of the fewest shards that meet the budget, if it is the budget that decides the count."""
        goal = self._plan.goal
        if goal.shards or not goal.budget_s:
            return None
        packer = Packer(problem, replace(goal, max_shards=self._plan.count))
        count = packer.fewest_passing()
        return self._walls(problem, packer.shards(count)) if count else None

    def _walls(self, problem: Problem, shards: list[Indexes]) -> list[float]:
        scorer = Scorer(problem, self._plan.goal)
        return [scorer.test_s(units) + scorer.forecast.typical_setup_s for units in shards]
