"""Plans the steps of a pipeline from one history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

from shardplan.history import Evidence, Gathered, History, Records, gather
from shardplan.model import Step, families
from shardplan.plan import steps as one_step
from shardplan.plan.advice import with_advice
from shardplan.plan.baseline import with_baseline
from shardplan.plan.explain import explained
from shardplan.plan.families import Family, FamilyPlanner
from shardplan.plan.forecast import Floats, QueuePool, pool, without_empty_builds
from shardplan.plan.goals import Options, OwnBudget, goal_for, select
from shardplan.plan.packing import Goal
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.suite import Suite
from shardplan.plan.walls import with_wall_as_time
from shardplan.progress import track


class Planner:
    def __init__(self, steps: Sequence[Step], history: History, options: Options, *, whole_build: bool = False) -> None:
        """With `whole_build`, it also gathers the evidence of the steps that it is not asked to plan."""
        self.options = options
        self.history = history
        self.steps = select(steps, options.steps)
        self.families = families(steps)
        records = {}
        lent = {}
        # Both are asked of one step at a time, while its records are in memory.
        for step in track(steps if whole_build else self.steps, "Reading the history"):
            records[step] = history.records_of(step)
            lent[step] = _setups_to_lend(step, records[step])
        self.evidence = Gathered(records, self._gather, keep_file_tables=whole_build)
        self._pools = self._queue_pools(steps, lent)

    def trying(self, budgets: Mapping[str, OwnBudget]) -> "Planner":
        """A planner with the same evidence, which plans as if the settings had these budgets."""
        planner = copy(self)
        planner.options = replace(self.options, tried=budgets)
        return planner

    def plan_all(self) -> list[StepPlan]:
        heads = [step for step in self.steps if step in self.families]
        return [plan for step in track(heads, "Planning steps") for plan in self.plan_family(step)]

    def plan_family(self, step: Step, goal: Goal | None = None) -> Family:
        """The step's plan, and then those of the steps that take its count. Only the user's own goal gets advice."""
        planner = self.family_planner(step)
        if goal:
            return planner.plan(goal)
        family = with_advice(planner.plan(goal_for(step, self.options)), planner)
        return list(map(with_baseline, family, planner.suites)) if _has_another_sharder(family) else family

    def with_baselines(self, plans: Sequence[StepPlan]) -> list[StepPlan]:
        """For plans that were made for another goal than the user's own."""
        owned = {plan.step.head for plan in plans if plan.step.other_sharder and not plan.baseline}
        return [with_baseline(plan, self.suite(plan.step)) if plan.step.head in owned else plan for plan in plans]

    def with_upkeep(self, plans: Sequence[StepPlan]) -> list[StepPlan]:
        """What to write for plans that are settled.

        A generated step whose budget is out of reach, or that has no times for one, keeps its shards. It must still get
        its new tests placed, or they would go on running on every shard.
        """
        upkeep: dict[Step, StepPlan] = {}
        for plan in plans:
            step = plan.step
            is_left = plan.status in ("no_history", "over_budget") and not plan.writable and not plan.count_only
            if is_left and step is step.head and step.standing_goal and step.is_sharded and not self.options.fresh:
                goal = replace(plan.goal, budget_s=None, shards=step.count, is_upkeep=True)
                upkeep |= {each.step: each for each in self.plan_family(step, goal)}
        return [upkeep.get(plan.step, plan) for plan in plans]

    def as_written(self, step: Step) -> StepPlan:
        """The forecast for the step as it is checked in."""
        suite = self.suite(step)
        return explained(one_step.as_written(suite, goal_for(step, self.options)), suite)

    def blank(self, step: Step) -> StepPlan:
        """A plan with no forecast, for a step that a build leaves out."""
        return StepPlan(step, goal_for(step, self.options), self.evidence[step], planned=False)

    def past_seconds(self, plan: StepPlan) -> Floats | None:
        """A row for each past build and a column for each of the plan's units, with NaN where one was not timed."""
        if plan.count_only:
            return None
        seconds = without_empty_builds(self.suite(plan.step).observe(plan.units, plan.unit_seconds).seconds)
        return seconds if seconds.size else None

    def suite(self, step: Step) -> Suite:
        evidence = self.evidence[step]
        return Suite(step, evidence, self._pools.get(evidence.records.name))

    def family_planner(self, step: Step) -> FamilyPlanner:
        return FamilyPlanner([self.suite(member) for member in self.families[step]], self.options)

    def _gather(self, step: Step, records: Records) -> Evidence:
        evidence = with_wall_as_time(step, gather(step, records), goal_for(step, self.options))
        if not evidence.is_from_walls:
            return evidence
        own = {each: with_wall_as_time(each, of_one, Goal(None)) for each, of_one in evidence.combinations.items()}
        return replace(evidence, combinations=own)

    def _queue_pools(self, steps: Sequence[Step], lent: Mapping[Step, list[float]]) -> dict[str, QueuePool]:
        """The set-up times of each queue that a planned step runs on. They are the same whichever steps are planned."""
        gathered = self.evidence.records
        queues = {records.name for records in gathered.values()} - {""}
        setups = defaultdict(list)
        for step in steps if queues else []:
            records = gathered.get(step) or self.history.records_of(step)
            if records.name not in queues:
                continue
            if own := lent[step] if step in lent else _setups_to_lend(step, records):
                setups[records.name].append(own)
        return {queue: pool(of_steps) for queue, of_steps in setups.items()}


def _has_another_sharder(family: Family) -> bool:
    return any(plan.step.other_sharder for plan in family)


def _setups_to_lend(step: Step, records: Records) -> list[float]:
    """Only a step that is known to have run tests lends its set-up times to the others on its queue."""
    setups = records.setups(step) if records.name and step.tests else []
    if not setups:
        return []
    # The outlines mostly show that, without the tests' times.
    has_run_tests = any(job.step and job.runs for job in records.outlines) or gather(step, records).has_times
    return setups if has_run_tests else []
