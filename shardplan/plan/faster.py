"""Packs a step on count after count, with no budget. That is far quicker than planning it for many budgets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardplan.commands import works_as_one_job
from shardplan.model import Command, Step
from shardplan.plan import explain
from shardplan.plan.cutting import EVEN_ENOUGH, Cutter
from shardplan.plan.families import Family, same_units, who_is
from shardplan.plan.goals import goal_for
from shardplan.plan.packing import Assignment, Choice, Goal, Packer, Problem, Scorer
from shardplan.plan.planner import Planner
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.steps import obstacle_to_a_plan, refused_if_unsafe
from shardplan.plan.suite import Suite
from shardplan.quantities import plural, show_time

# The longest unit explains a wall if it is at least this fraction of the slowest shard's tests.
_MOST_OF_THE_SHARD = 0.8
# Another shard, or a finer cut, must bring the slowest shard under this fraction of what it was.
_WORTH_A_SHARD = 0.99
# A unit is cut together with the longest one if it is at least this fraction of it, as it would be in the way next.
_NEARLY_AS_LONG = 0.5
# This many cuts cover commands, files, nested classes, functions and cases. Each costs a forecast.
_MOST_CUTS = 8


class CannotGoFaster(Exception):
    """Its text says why, where that is not the step's times."""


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
        if obstacle := obstacle_to_a_plan(planner.suite(step), replace(plan.goal, shards=None)):
            return _refusal(plan.refused_for(obstacle))
    if head.evidence.is_from_walls or not head.evidence.has_times:
        return head.evidence.records.problem or "its tests have no times, which sharding needs"
    return ""


def ever_faster(planner: Planner, family: Sequence[StepPlan]) -> Iterator[Family]:
    """The family on ever more shards. Raises CannotGoFaster where a count is refused."""
    if any(plan.step.settings.shards_itself for plan in family):
        faster_families = _at_each_count(planner, family[0].step)
    else:
        head, *others = (_Splitter(planner.suite(plan.step), goal_for(plan.step, planner.options)) for plan in family)
        faster_families = _split_together(head, others)
    # Whether a plan is safe depends only on which commands are cut.
    safe_cuts: set[tuple[Step, tuple[Command, ...]]] = set()
    for faster in faster_families:
        for plan in faster:
            cuts = (plan.step, tuple(plan.cut))
            if plan.count > 1 and cuts not in safe_cuts:
                plan = refused_if_unsafe(plan)
                safe_cuts.add(cuts)
            if plan.status == "refused":
                raise CannotGoFaster(_refusal(plan))
        yield faster


def _refusal(plan: StepPlan) -> str:
    return f"{who_is(plan.step)} is refused: {plan.reason}"


def _at_each_count(planner: Planner, step: Step) -> Iterator[Family]:
    """A step that shards itself has only its count to change."""
    together = planner.family_planner(step)
    goal = replace(goal_for(step, planner.options), budget_s=None)
    family: Family = []
    for count in range(1 if works_as_one_job(step) else 2, goal.max_shards + 1):
        if family and family[0].count_only:
            family = together.at_count(family[0], count)
        else:
            family = together.plan(replace(goal, shards=count))
        if family[0].status != "refused" and not family[0].forecast:
            raise CannotGoFaster("no build has a wall for each of its shards")
        yield family


class _Splitter:
    """As the planner does, it cuts commands only once whole ones can go no faster."""

    def __init__(self, suite: Suite, goal: Goal) -> None:
        self.goal = replace(goal, budget_s=None, shards=None)
        self._suite = suite
        self._cutter = Cutter(suite, self.goal)
        self._cuts: list[tuple[list[Unit], Packer]] = []

    def faster_and_faster(self) -> Iterator[StepPlan]:
        """Plans whose slowest shard is ever shorter. The counts rise, but may fall again after a finer cut."""
        to_beat_s = math.inf
        for units, packer in self._each_cut():
            for count in range(packer.fewest_shards, packer.most_shards + 1):
                if max(packer.blocks.longest_s, packer.blocks.work_s / count) >= to_beat_s:
                    continue
                plan = self._packed(units, packer, count)
                if _slowest_s(plan) < to_beat_s:
                    to_beat_s = _slowest_s(plan) * _WORTH_A_SHARD
                    yield plan

    def at_count(self, count: int) -> StepPlan:
        """The coarsest cut that is about even on this count, or else the fastest."""
        plans = []
        for units, packer in self._each_cut():
            plans.append(self._packed(units, packer, count))
            if _slowest_s(plans[-1]) <= EVEN_ENOUGH * packer.blocks.work_s / count:
                break
        return min(plans, key=_slowest_s)

    def following(self, head: StepPlan) -> StepPlan:
        """For a step that takes the count of `head`."""
        assert head.assignment
        suite = self._suite
        if not suite.evidence.has_times:
            idle = Assignment([[] for _ in range(head.count)])
            return StepPlan(suite.step, self.goal, suite.evidence, choice=Choice(idle))
        if not suite.step.inherits_commands:
            return self.at_count(head.count)
        units = same_units(head, suite.step)
        return self._plan(units, suite.problem(units, head.unit_seconds), head.assignment.shards)

    def _each_cut(self) -> Iterator[tuple[list[Unit], Packer]]:
        for level in range(_MOST_CUTS):
            if level == len(self._cuts):
                units = self._finer(*self._cuts[-1]) if self._cuts else self._cutter.coarsest_units()
                if not units:
                    return
                with self._suite.naming_its_rules():
                    packer = Packer(replace(self._suite.problem(units), rules=self._suite.rules.over(units)), self.goal)
                    packer.check_rules_fit()
                self._cuts.append((units, packer))
            yield self._cuts[level]

    def _finer(self, units: list[Unit], packer: Packer) -> list[Unit]:
        """Empty where no cut would let the step go faster."""
        assert packer.problem.forecast
        typical = packer.problem.forecast.typical
        mean_shard_s = packer.blocks.work_s / self.goal.max_shards
        is_stuck = packer.blocks.longest_s > mean_shard_s and not self._cutter.pieces(units[int(typical.argmax())])
        if is_stuck or packer.blocks.longest_s < mean_shard_s * _NEARLY_AS_LONG:
            return []
        is_long = typical >= typical.max() * _NEARLY_AS_LONG
        finer = self._cutter.cut(units, (unit for at, unit in enumerate(units) if is_long[at] or not unit.part))
        return [] if finer == units else finer

    def _packed(self, units: list[Unit], packer: Packer, count: int) -> StepPlan:
        """Shards beyond the number of blocks stay idle."""
        used = max(min(count, len(packer.blocks)), packer.fewest_shards)
        shards = [own.tolist() for own in packer.shards(used)]
        return self._plan(units, packer.problem, shards + [[] for _ in range(count - used)])

    def _plan(self, units: list[Unit], problem: Problem, shards: list[list[int]]) -> StepPlan:
        """It has typical times alone, since sampling builds would take most of the time."""
        scorer = Scorer(problem, self.goal)
        test_s = [scorer.test_s(np.array(own, dtype=np.intp)) for own in shards]
        return self._suite.plan(self.goal, units, problem, Choice(Assignment(shards, test_s)))


def _split_together(head: _Splitter, others: list[_Splitter]) -> Iterator[Family]:
    """Once the step can go no faster, the count still rises for as long as another that takes it gains."""
    latest: Family = []
    for plan in head.faster_and_faster():
        latest = [plan, *(other.following(plan) for other in others)]
        yield latest
    while others and latest[0].count < min(head.goal.max_shards, head.goal.at_once or head.goal.max_shards):
        plan = head.at_count(latest[0].count + 1)
        if plan.assignment and not all(plan.assignment.shards):
            return  # The planner gives the step itself no idle shard.
        family = [plan, *(other.following(plan) for other in others)]
        pairs = zip(family[1:], latest[1:], strict=True)
        if not any(_slowest_s(new) < _slowest_s(old) * _WORTH_A_SHARD for new, old in pairs):
            return
        latest = family
        yield latest


def _slowest_s(plan: StepPlan) -> float:
    assert plan.assignment
    return max(plan.assignment.test_s or [0.0])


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
        if explain.is_kept_whole(Suite(plan.step, plan.evidence), unit):
            why += ", which is not under `split_within`"
        return why, longest.unit
    if plan.goal.at_once and plan.goal.at_once <= plan.job_count:
        return f"`concurrency: {plan.goal.at_once}` binds", None
    if plan.count >= plan.goal.max_shards:
        return f"`max_shards: {plan.goal.max_shards}` binds", None
    if plan.step is not plan.step.head:
        return f"it takes its count from `{plan.step.head.key}`, which stops at {plural(plan.count, 'shard')}", None
    if plan.problem and plan.problem.rules.together:
        return "a `together` rule binds", None
    return f"more than {plural(plan.count, 'shard')} would gain next to nothing", None
