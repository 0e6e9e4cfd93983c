"""Plans steps together with their mirrors, from one history."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial

from shardplan.commands import obstacle_to_sharding
from shardplan.history import Evidence, Gathered, History, Records, gather
from shardplan.model import Step, families
from shardplan.plan.count_only import plan_count, plan_count_of_mirror
from shardplan.plan.forecast.observed import Floats
from shardplan.plan.gains import with_file_advice, with_inside_advice
from shardplan.plan.goals import goal_for, select
from shardplan.plan.mirrors import plan_mirror, refused_together
from shardplan.plan.options import Options, OwnBudget
from shardplan.plan.packing.problem import Goal
from shardplan.plan.problems import Problems
from shardplan.plan.queue_pools import queue_pools
from shardplan.plan.shared_count import with_enough_shards
from shardplan.plan.sharing import obstacle_to_sharing
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.steps import at_another_count, forecast_as_written, plan_step, refused_for
from shardplan.plan.walls_alone import judged_by_walls, with_wall_as_time

_ProblemsOf = Callable[[Step], Problems]


class Planner:
    def __init__(self, steps: Sequence[Step], history: History, options: Options, *, whole_build: bool = False) -> None:
        """With `whole_build`, it also gathers the evidence of the steps that it is not asked to plan."""
        self.options = options
        self.history = history
        self.steps = select(steps, options.steps)
        self.families = families(steps)
        self.evidence = Gathered(
            steps if whole_build else self.steps, history, self._gather, keep_file_tables=whole_build
        )
        self._pools = queue_pools(steps, history, self.evidence)

    def trying(self, budgets: Mapping[str, OwnBudget]) -> "Planner":
        """A planner with the same evidence, which plans as if the settings had these budgets."""
        planner = copy(self)
        planner.options = replace(self.options, tried=budgets)
        return planner

    def plan_all(self) -> list[StepPlan]:
        plans = []
        for step in self.steps:
            if not step.parent:
                plans += self.plan_family(step)
        return plans

    def plan_family(self, step: Step, goal: Goal | None = None) -> list[StepPlan]:
        """The step's plan, and then its mirrors'. For the user's own goal, they say what a setting would gain."""
        problems_of = cache(self.problems)
        own_goal = goal or goal_for(step, self.options)
        family = self._family(step, own_goal, problems_of)
        if goal or any(plan.count_only for plan in family):
            return family

        @cache
        def with_any_file_parted(member: Step) -> Problems:
            problems = copy(problems_of(member))
            problems.parts_any_file = True
            return problems

        family = with_file_advice(family, problems_of, lambda: self._family(step, own_goal, with_any_file_parted))
        return [with_inside_advice(family[0], problems_of(step).queue), *family[1:]]

    def family_at(self, plan: StepPlan, count: int) -> list[StepPlan]:
        """As `plan_family`, with the plan's units on another count."""
        if plan.count_only:
            counted = plan_count(plan.step, self.evidence[plan.step], replace(plan.goal, shards=count))
            return self._with_mirrors(replace(counted, goal=plan.goal), self.problems)
        return self._with_mirrors(at_another_count(plan, count), self.problems)

    def as_written(self, step: Step) -> StepPlan:
        return judged_by_walls(forecast_as_written(self.problems(step), goal_for(step, self.options)))

    def blank(self, step: Step) -> StepPlan:
        """A plan with no forecast, for a step that a build leaves out."""
        return StepPlan(step, goal_for(step, self.options), self.evidence[step], planned=False)

    def past_seconds(self, plan: StepPlan) -> Floats | None:
        """A row for each past build and a column for each of the plan's units, with NaN where one was not timed."""
        observed = None if plan.count_only else self.problems(plan.step).observe(plan.units, plan.unit_seconds)
        return observed.seconds if observed else None

    def problems(self, step: Step) -> Problems:
        evidence = self.evidence[step]
        return Problems(step, evidence, self._pools.get(evidence.records.name))

    def _gather(self, step: Step, lane: Records) -> Evidence:
        return with_wall_as_time(step, gather(step, lane), goal_for(step, self.options))

    def _family(self, step: Step, goal: Goal, problems_of: _ProblemsOf) -> list[StepPlan]:
        with_mirrors = partial(self._with_mirrors, problems_of=problems_of)
        family = with_mirrors(plan_step(problems_of(step), goal, fresh=self.options.fresh))
        if any(plan.count_only for plan in family):
            return family
        return with_enough_shards(family, problems_of, with_mirrors, fresh=self.options.fresh)

    def _with_mirrors(self, plan: StepPlan, problems_of: _ProblemsOf) -> list[StepPlan]:
        mirrors = []
        for mirror in self.families[plan.step][1:]:
            mirrors.append(refused_if_unsafe(self._plan_mirror(mirror, plan, problems_of)))
        return list(map(judged_by_walls, refused_together(refused_if_unsafe(plan), mirrors)))

    def _plan_mirror(self, mirror: Step, parent: StepPlan, problems_of: _ProblemsOf) -> StepPlan:
        if parent.count_only or mirror.settings.shards_itself:
            return plan_count_of_mirror(mirror, self.evidence[mirror], goal_for(mirror, self.options), parent)
        return plan_mirror(problems_of(mirror), parent, self.options)


def refused_if_unsafe(plan: StepPlan) -> StepPlan:
    if plan.evidence.records.has_conflict and plan.goal.shards != 1 and plan.step.tests:
        return plan.refused(plan.evidence.records.problem)
    if plan.count_only:
        return plan
    if plan.choice and plan.count > 1:
        obstacle = obstacle_to_sharing(plan.step) or obstacle_to_sharding(plan.step, plan.cut)
        if obstacle:
            return refused_for(plan, obstacle)
    return plan
