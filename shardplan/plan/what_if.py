"""Answers what `build` asks about a step: what other counts, waits or times would make of its plan."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shardplan.commands import obstacle_to_planning, works_as_one_job
from shardplan.errors import InputError
from shardplan.model import MAX_SECONDS, Command, Step
from shardplan.plan import explain
from shardplan.plan.count_only import plan_count
from shardplan.plan.cutting import Cutter
from shardplan.plan.goals import goal_for
from shardplan.plan.job_times import forecast_seconds
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.count import evaluate, evaluate_with_waits
from shardplan.plan.packing.fewest import fewest_passing
from shardplan.plan.packing.overheads import Overheads
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.packing.turns import last_end_s
from shardplan.plan.planner import Planner, refused_if_unsafe
from shardplan.plan.problems import Problems
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.steps import irreplaceable_sharding, only_choice
from shardplan.quantities import plural, show_time

Family = list[StepPlan]  # A step's plan, and then those of the steps that take its count.

# The longest unit explains a wall if it is at least this fraction of the slowest shard's tests.
_MOST_OF_THE_SHARD = 0.8
# Another shard, or a finer cut, must bring the slowest shard under this share of what it was.
_WORTH_A_SHARD = 0.99
# A unit is cut together with the longest one if it is at least this share of it, since it would be in the way next.
_NEARLY_AS_LONG = 0.5
# This many cuts cover commands, files, nested classes, functions and cases. Each costs a forecast.
_MOST_CUTS = 8
# On a given count, a cut is fine enough once no shard takes more than this many times the mean.
_EVEN_ENOUGH = 1.1


_least_budgets_s: WeakKeyDictionary[StepPlan, int] = WeakKeyDictionary()


class CannotGoFaster(Exception):
    """Its text says why, where that is not the step's times."""


def plans_that_run(planner: Planner, family: Sequence[StepPlan]) -> list[StepPlan]:
    """A step whose plan has no assignment runs as it is checked in, and so do the mirrors that take its count."""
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
    if not head.choice or not head.unit_seconds or head.goal.shards or not head.goal.budget_s:
        return [family]
    fewer = [planner.family_at(head, count) for count in _swept_counts(head) if count < head.count]
    allowed = [other for other in fewer if other[0].status != "refused"]
    return [*allowed, family, *_making_up_for_the_wait(planner, head, usual_wait_s)]


def _swept_counts(plan: StepPlan) -> list[int]:
    if plan.choice is None:
        return []
    return [len(assignment.shards) for assignment in plan.choice.sweep]


def _making_up_for_the_wait(planner: Planner, plan: StepPlan, usual_wait_s: float) -> list[Family]:
    """The higher counts, up to the one that meets the budget even after the queue's usual wait."""
    goal = plan.goal
    if not goal.budget_s or not 0 < usual_wait_s < goal.budget_s:
        return []
    hurried = planner.plan_family(plan.step, replace(goal, budget_s=goal.budget_s - usual_wait_s))[0]
    hurried = replace(hurried, goal=goal)
    counts = [count for count in _swept_counts(hurried) if plan.count < count <= hurried.count]
    return [planner.family_at(hurried, count) for count in counts]


def affordable_waits(plan: StepPlan, usual_wait_s: float) -> list[float]:
    """How long each shard may wait behind the build's other jobs and still meet the budget."""
    assignment = plan.assignment
    if not assignment or not assignment.test_s or assignment.tail_wall_s is None or not plan.goal.budget_s:
        return []
    if assignment.failed:
        return [-1.0] * len(assignment.test_s)
    if assignment.claims:
        # The others make up for one late shard, but not for all of them. So each may wait as long as all could.
        spare_s = plan.goal.budget_s * (1 - plan.goal.margin) - usual_wait_s - assignment.tail_wall_s
        return [spare_s] * plan.count
    slow_setup_s = assignment.tail_wall_s - max(assignment.test_s)
    room = plan.goal.budget_s * (1 - plan.goal.margin) - usual_wait_s - slow_setup_s
    return [room - tests for tests in assignment.test_s]


def figures_with_waits(plan: StepPlan, past_waits: list[float], behind_s: list[float]) -> Assignment | None:
    """Each shard waits for a draw from `past_waits`, and then `behind_s` for the build's other jobs."""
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
    choice = replace(choice, assignment=waited, sweep=sweep, fits=not waited.failed, with_guards=None)
    return replace(plan, choice=choice)


def least_budget_s(plan: StepPlan) -> int:
    """The least budget, in whole seconds, at which the plan passes both gates. It must have a forecast."""
    if plan not in _least_budgets_s:
        _least_budgets_s[plan] = _least_budget_s(plan)
    return _least_budgets_s[plan]


def budget_extra_s(plan: StepPlan, job_s: Sequence[float]) -> float:
    """What the gates add to the typical wall of the plan, whose jobs take these times."""
    test_s = plan.assignment.expected_test_s if plan.assignment else None
    if not (test_s and plan.forecast and len(test_s) == len(job_s)):
        slow_s = max(*job_s, (plan.walls and plan.walls.tail_wall_s) or 0.0)
        return slow_s / (1 - plan.goal.margin) - max(job_s)
    setup_left_out_s = 0.0 if plan.goal.count_setup else plan.forecast.slow_setup_s
    typical_s = last_end_s([seconds + plan.forecast.typical_setup_s for seconds in test_s], plan.goal.at_once)
    return max(least_budget_s(plan) + setup_left_out_s - typical_s, 0.0)


def _least_budget_s(plan: StepPlan) -> int:
    if plan.count_only:
        # A step that shards itself has another forecast for each count, and a swept one keeps only the figures.
        plan = plan_count(plan.step, plan.evidence, replace(plan.goal, shards=plan.count))
    problem, assignment = plan.problem, plan.assignment
    assert problem and assignment

    def passes(budget_s: int) -> bool:
        return not evaluate(problem, replace(plan.goal, budget_s=budget_s), assignment.shards, assignment.claims).failed

    # No budget under this one passes the slow set-up gate.
    slow_wall_s = evaluate(problem, plan.goal, assignment.shards, assignment.claims).tail_wall_s or 0.0
    passing = max(math.ceil(round(slow_wall_s / (1 - plan.goal.margin), 3)), 1)
    failing = passing - 1
    step_s = passing // 16 + 1
    while passing < MAX_SECONDS and not passes(passing):
        failing, passing, step_s = passing, passing + step_s, step_s * 2
    while passing - failing > 1:
        middle = (failing + passing) // 2
        if passes(middle):
            passing = middle
        else:
            failing = middle
    return passing


def why_count_is_fixed(planner: Planner, family: Sequence[StepPlan]) -> str:
    """Why the family cannot take other counts. It is empty if `ever_faster` may be asked. It packs nothing."""
    head = family[0]
    if head.step not in planner.steps:
        return "`--step` does not name it"
    if planner.options.shards:
        return "`--shards` fixes its count"
    if head.step.settings.shards_itself:
        return ""
    if not head.step.tests:
        return "it has no test command"
    for plan in family:
        step = plan.step
        if obstacle := obstacle_to_planning(step) or irreplaceable_sharding(planner.problems(step), plan.goal):
            return _refusal(step, f"{step.path}:{obstacle.line}: {obstacle.why}")
    if head.evidence.is_from_walls or not head.evidence.has_times:
        return head.evidence.records.problem or "its tests have no times, which sharding needs"
    return ""


def ever_faster(planner: Planner, family: Sequence[StepPlan]) -> Iterator[Family]:
    """The family on ever more shards, packed with no budget. Raises CannotGoFaster where a count is refused."""
    if any(plan.step.settings.shards_itself for plan in family):
        yield from _counted_families(planner, family[0].step)
        return
    head, *mirrors = (
        Splitter(planner.problems(plan.step), goal_for(plan.step, planner.options), plan) for plan in family
    )
    # Whether a plan is safe depends only on which commands are cut.
    safe_cuts: set[tuple[Step, tuple[Command, ...]]] = set()
    for faster in _split_together(head, mirrors):
        for plan in faster:
            cuts = (plan.step, tuple(plan.cut))
            if plan.count > 1 and cuts not in safe_cuts:
                _raise_if_refused(refused_if_unsafe(plan))
                safe_cuts.add(cuts)
        yield faster


def _counted_families(planner: Planner, step: Step) -> Iterator[Family]:
    """A step that shards itself has only its count to change. One plan holds the forecasts of all lower counts."""
    goal = goal_for(step, planner.options)
    family = planner.plan_family(step, replace(goal, budget_s=None, shards=goal.max_shards))
    for plan in family:
        _raise_if_refused(plan)
    head = family[0]
    if not (head.choice and head.choice.assignment.test_s):
        raise CannotGoFaster("no build has a wall for each of its shards")
    fewest = 1 if works_as_one_job(step) else 2
    for count in _swept_counts(head):
        if fewest <= count <= goal.max_shards:
            yield [_at_swept_count(plan, count) for plan in family]


def _raise_if_refused(plan: StepPlan) -> None:
    if plan.status == "refused":
        raise CannotGoFaster(_refusal(plan.step, plan.reason))


def _refusal(step: Step, reason: str | None) -> str:
    who = f"its mirror {step.key}" if step.parent else "it"
    return f"{who} is refused: {reason}"


def why_no_faster(plan: StepPlan) -> tuple[str, str | None]:
    """Why the plan, which is the step's fastest, is no faster. With it comes the unit that binds, if one does."""
    if not (plan.assignment and plan.assignment.test_s and plan.forecast):
        return explain.missing_history(plan), None
    tests_s = max(plan.assignment.test_s)
    setup_s = plan.forecast.typical_setup_s
    longest = explain.floor(plan)
    if setup_s > tests_s:
        return f"set-up takes {show_time(setup_s)} on every shard", None
    if longest and longest.seconds >= _MOST_OF_THE_SHARD * tests_s:
        why = f"one unit takes {show_time(longest.seconds)}: `{longest.unit}`"
        unit = next(unit for unit in plan.units if unit.name == longest.unit)
        if explain.is_kept_whole(plan, unit):
            why += ", which is not under `split_within`"
        return why, longest.unit
    if plan.goal.at_once and plan.goal.at_once <= plan.count:
        return f"`concurrency: {plan.goal.at_once}` binds", None
    if plan.count >= plan.goal.max_shards:
        return f"`max_shards: {plan.goal.max_shards}` binds", None
    if plan.step.parent:
        return f"it takes its count from `{plan.step.head.key}`, which stops at {plural(plan.count, 'shard')}", None
    if plan.problem and plan.problem.rules.together:
        return "a `together` rule binds", None
    return f"more than {plural(plan.count, 'shard')} would gain next to nothing", None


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


def _split_together(head: Splitter, mirrors: list[Splitter]) -> Iterator[list[StepPlan]]:
    """Once the step can go no faster, the count still rises for as long as a mirror gains by it."""
    latest: list[StepPlan] = []
    for plan in head.faster_and_faster():
        latest = [plan, *(_mirror_plan(mirror, plan) for mirror in mirrors)]
        yield latest
    while mirrors and latest[0].count < min(head.goal.max_shards, head.goal.at_once or head.goal.max_shards):
        plan = head.at_count(latest[0].count + 1)
        if plan.assignment and not all(plan.assignment.shards):
            return  # The planner gives the step itself no idle shard.
        family = [plan, *(_mirror_plan(mirror, plan) for mirror in mirrors)]
        if not any(map(is_faster, family[1:], latest[1:])):
            return
        latest = family
        yield latest


def _mirror_plan(mirror: Splitter, parent: StepPlan) -> StepPlan:
    problems = mirror.problems
    if not problems.evidence.has_times:
        return StepPlan(problems.step, mirror.goal, problems.evidence, choice=only_choice(_blank(parent.count)))
    if problems.step.inherits_commands:
        return mirror.with_the_guards_of(parent)
    return mirror.at_count(parent.count)


def _at_swept_count(plan: StepPlan, count: int) -> StepPlan:
    sweep = plan.choice.sweep if plan.choice else []
    swept = next((assignment for assignment in sweep if len(assignment.shards) == count), _blank(count))
    return replace(plan, choice=only_choice(swept))


def _blank(count: int) -> Assignment:
    return Assignment([[] for _ in range(count)])


class Halved(NamedTuple):
    job_s: list[float]  # Each job's time, on as many shards as today.
    fewer_shards: int  # How many fewer would then meet the step's budget.
    job_seconds_saved: float  # With those fewer shards.


def halvings(planner: Planner, plan: StepPlan, job_s: list[float], most_units: int) -> list[tuple[str, Halved]]:
    """Each of its longest units by name, and then "set-up". It is empty where only the step's walls count."""
    if plan.count_only or plan.evidence.is_from_walls or len(forecast_seconds(plan) or []) != len(job_s):
        return []
    halver = Halver(plan, planner.problems(plan.step), job_s)
    found = [(halver.units[unit].name, halver.with_unit_halved(unit)) for unit in halver.longest_units(most_units)]
    return [*found, ("set-up", halver.with_setup_halved())]


class Halver:
    def __init__(self, plan: StepPlan, problems: Problems, job_s: list[float]) -> None:
        """The plan has a forecast, and `job_s` are its jobs' times."""
        assert plan.assignment and plan.problem
        self.plan = plan
        self.job_s = job_s
        self.is_replanned = plan.planned and plan.count > 1 and not plan.follows
        # `balance --write` evens out the shards that it wrote, and shards that share work even themselves out.
        is_ours = bool(plan.step.is_generated or plan.step.jobs) and plan.count > 1 and not plan.step.parent
        self.is_repacked = self.is_replanned or is_ours
        self.units = list(plan.units)
        self.problem = replace(plan.problem, present=(), present_count=0)
        self.shards = plan.assignment.shards
        if not self.is_replanned:
            self._cut_into_files(problems)

    def longest_units(self, most: int) -> list[int]:
        assert self.problem.forecast
        longest: list[int] = (-self.problem.forecast.typical).argsort(kind="stable")[:most].tolist()
        return longest

    def with_unit_halved(self, unit: int) -> Halved:
        forecast = self.problem.forecast
        assert forecast
        typical = forecast.typical.copy()
        typical[unit] /= 2
        draws = forecast.draws.copy()
        if forecast.row[unit] >= 0:
            draws[forecast.row[unit]] /= 2
        overhang_s = list(self.problem.overhang_s)
        if overhang_s:
            overhang_s[unit] /= 2
        halved = replace(forecast, typical=typical, sampler=draws.view)
        return self._scored(replace(self.problem, forecast=halved, overhang_s=overhang_s))

    def with_setup_halved(self) -> Halved:
        forecast = self.problem.forecast
        assert forecast
        halved = replace(
            forecast,
            typical_setup_s=forecast.typical_setup_s / 2,
            slow_setup_s=forecast.slow_setup_s / 2,
            setup_draws=forecast.setup_draws / 2,
        )
        return self._scored(replace(self.problem, forecast=halved))

    def _cut_into_files(self, problems: Problems) -> None:
        """A file is something that a person can speed up, while a command may be the whole step."""
        cutter = Cutter(problems, replace(self.plan.goal, shards=None), fresh=True)
        units: list[Unit] = []
        shards = []
        for shard in self.shards:
            own = [self.units[index] for index in shard]
            pieces = cutter.cut(own, [unit for unit in own if not unit.part])
            shards.append(list(range(len(units), len(units) + len(pieces))))
            units += pieces
        if set(units) != set(self.units):
            self.units = units
            self.shards = shards
            self.problem = problems.build(units, fresh=True)

    def _scored(self, halved: Problem) -> Halved:
        """Only differences are used, since a forecast by file differs a little from one by command."""
        pairs = zip(self.job_s, self._walls_today, _walls(halved, self.shards), strict=True)
        job_s = [max(seconds - (before - after), 0.0) for seconds, before, after in pairs]
        saved_s = sum(self.job_s) - sum(job_s)
        if not self.is_repacked:
            return Halved(job_s, 0, saved_s)

        repacked = self._repacked(halved)
        wall_s = max(self.job_s) - (max(self._repacked_today) - max(repacked))
        if wall_s < max(job_s):
            job_s = [min(seconds, wall_s) for seconds in repacked]
        if not self.is_replanned:
            return Halved(job_s, 0, saved_s)
        before = self._fewest_today
        after = self._fewest(halved)
        if before and after and len(after) < min(len(before), self.plan.count):
            return Halved(job_s, min(len(before), self.plan.count) - len(after), sum(self.job_s) - sum(after))
        return Halved(job_s, 0, saved_s)

    @cached_property
    def _walls_today(self) -> list[float]:
        return _walls(self.problem, self.shards)

    @cached_property
    def _repacked_today(self) -> list[float]:
        return self._repacked(self.problem)

    @cached_property
    def _fewest_today(self) -> list[float]:
        """A step that no count gets within its budget has today's jobs."""
        return self._fewest(self.problem) or self.job_s

    def _repacked(self, problem: Problem) -> list[float]:
        prepared = PreparedProblem(problem, replace(self.plan.goal, budget_s=None, shards=None))
        return _walls(problem, packed(BestByCount(prepared), min(self.plan.count, len(prepared.blocks))))

    def _fewest(self, problem: Problem) -> list[float] | None:
        """The walls of the fewest shards that meet the budget, if it is the budget that decides the count."""
        goal = self.plan.goal
        if goal.shards or not goal.budget_s:
            return None
        by_count = BestByCount(PreparedProblem(problem, replace(goal, max_shards=self.plan.count)))
        count = fewest_passing(by_count)
        return _walls(problem, packed(by_count, count)) if count else None


def _walls(problem: Problem, shards: list[list[int]]) -> list[float]:
    assert problem.forecast
    return [seconds + problem.forecast.typical_setup_s for seconds in typical_seconds(problem, shards) or []]
