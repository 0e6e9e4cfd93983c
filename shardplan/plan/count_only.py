"""Plans a step that shards itself: its count and its timeout, from the walls of its past jobs."""

from dataclasses import replace
from typing import NamedTuple

from shardplan.commands import obstacle_to_counting, shows_its_sharding, why_not_one_job, works_as_one_job
from shardplan.history import Evidence
from shardplan.model import Command, Obstacle, Step
from shardplan.plan import explain
from shardplan.plan.forecast.own_sharding import ASSUMED_FIXED_SHARE, OwnSharding, PastBuild
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.binds import Binds
from shardplan.plan.packing.count import Choice, evaluate
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.past_builds import past_builds
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.quantities import plural

# A step gives up a shard only if the lower count risks this share of what the chance gate allows, so that it stays put.
_RISK_TO_GO_DOWN = 0.5
# Where no count meets the budget, the lowest is taken whose wall is within this factor of the shortest.
_ABOUT_AS_FAST = 1.05
_UNSET = "Buildkite leaves the index and count unset in a step of one job"


class _AtACount(NamedTuple):
    problem: Problem
    assignment: Assignment


def plan_count(step: Step, evidence: Evidence, goal: Goal) -> StepPlan:
    plan = StepPlan(step, goal, evidence, count_only=True)
    if obstacle := obstacle_to_counting(step, goal.shards or step.count) or _obstacle_to_one_job(step, goal):
        return plan.refused_for(obstacle)
    if goal.shards is None and goal.budget_s is None:
        return replace(plan, status="no_history", reason=explain.NO_BUDGET)
    plan = _planned(plan)
    if plan.choice and (obstacle := obstacle_to_counting(step, plan.count)):
        return plan.refused_for(obstacle)
    if not shows_its_sharding(step):
        plan = plan.with_notes("nothing here is seen to read the index; unless something does, each job runs all tests")
    if plan.count == 1 and not works_as_one_job(step):
        plan = plan.with_notes(f"{_UNSET}; make sure that it runs all its tests then")
    return plan


def plan_count_of_mirror(mirror: Step, evidence: Evidence, goal: Goal, parent: StepPlan) -> StepPlan:
    """For a family in which the step or this mirror shards itself."""
    if not mirror.settings.shards_itself:
        why = f"it has commands of its own, beside a step that shards itself; set steps.{mirror.key}.shards_itself"
        return StepPlan(mirror, goal, evidence).refused_for(Obstacle(mirror.line, why))
    if not mirror.inherits_count:
        return plan_count(mirror, evidence, goal)
    inherited = replace(goal, shards=parent.count, budget_s=goal.budget_s or parent.goal.budget_s)
    return replace(plan_count(mirror, evidence, inherited), follows=parent.step)


def count_as_written(step: Step, evidence: Evidence, goal: Goal) -> StepPlan:
    return _planned(StepPlan(step, replace(goal, shards=step.count), evidence, count_only=True, planned=False))


def _obstacle_to_one_job(step: Step, goal: Goal) -> Obstacle | None:
    if (goal.shards or goal.max_shards) == 1 and (why := why_not_one_job(step)):
        return Obstacle(step.line_of("parallelism"), f"{_UNSET}, and {why}")
    return None


def _planned(plan: StepPlan) -> StepPlan:
    builds = past_builds(plan.evidence, plan.step.count)
    if not builds:
        return _with_no_walls(plan)
    return plan_from_walls(plan, builds, fewest=1 if plan.goal.shards or works_as_one_job(plan.step) else 2)


def plan_from_walls(plan: StepPlan, builds: list[PastBuild], *, fewest: int) -> StepPlan:
    """The blank plan, with the count that these builds call for."""
    sharding = OwnSharding(builds)
    goal = plan.goal
    most = goal.shards or max(goal.max_shards, fewest)
    tried = {count: _at_a_count(sharding, goal, count) for count in range(fewest, most + 2)}
    assignments = {count: tried[count].assignment for count in range(fewest, most + 1)}
    count = goal.shards or _best_count(assignments, goal, plan.step.count)

    problem, assignment = tried[count]
    sweep = [each.assignment for each_count, each in tried.items() if each_count <= count + 1]
    binds = _what_binds(problem, goal, count) if assignment.failed else None
    choice = Choice(assignment, sweep, fits=not assignment.failed, binds=binds, moved=[], kept=count == plan.step.count)
    # The walls hold any set-up that was not measured apart, so the timeout and the reports may rely on them alone.
    evidence = replace(plan.evidence, times={}, setup=sharding.setup_s)
    plan = replace(plan, evidence=evidence, units=_parts(count), problem=problem, choice=choice)
    if assignment.failed:
        plan = replace(plan, status="over_budget", reason=explain.what_binds(plan))
    if count == fewest > 1:
        plan = plan.with_notes(f"one job was not tried: {_UNSET}")
    return plan.with_notes(*_assumptions(sharding, count, problem))


def _with_no_walls(plan: StepPlan) -> StepPlan:
    count = plan.goal.shards
    if count is None or not plan.planned:
        why = "its count is chosen from past jobs' walls, and no build has one for every shard; run `shardplan fetch`"
        return replace(plan, status="no_history", reason=plan.evidence.records.problem or why)
    assignment = Assignment([[shard] for shard in range(count)])
    choice = Choice(assignment, [assignment], fits=True, binds=None, moved=[], kept=count == plan.step.count)
    return replace(plan, evidence=replace(plan.evidence, times={}), units=_parts(count), choice=choice)


def _at_a_count(sharding: OwnSharding, goal: Goal, count: int) -> _AtACount:
    problem = Problem([unit.name for unit in _parts(count)], sharding.forecast(count))
    assignment = evaluate(problem, goal, [[shard] for shard in range(count)])
    if count > sharding.latest_count and count not in sharding.counts_seen:
        # The rare wall sets the timeout, which must not fall before a build has shown that the tests do divide.
        latest = sharding.builds[-1]
        assignment = replace(assignment, rare_wall_s=max(assignment.rare_wall_s or 0, latest.slowest_wall_s))
    return _AtACount(problem, assignment)


def _parts(count: int) -> list[Unit]:
    """Which tests a shard picks is its own affair, so each shard gets one unit that stands for them."""
    command = Command("the step's own split", line=0, role="test")
    return [Unit(command, f"part {rank} of {count}, by length") for rank in range(1, count + 1)]


def _best_count(assignments: dict[int, Assignment], goal: Goal, present: int) -> int:
    passing = [count for count, assignment in assignments.items() if not assignment.failed]
    if present in passing:
        needed = 1 - _RISK_TO_GO_DOWN * (1 - goal.confidence)
        return min(count for count in passing if count == present or (assignments[count].chance or 0) >= needed)
    if passing:
        return min(passing)
    walls = {count: assignment.tail_wall_s or 0 for count, assignment in assignments.items()}
    return min(count for count, wall_s in walls.items() if wall_s <= _ABOUT_AS_FAST * min(walls.values()))


def _what_binds(problem: Problem, goal: Goal, count: int) -> Binds | None:
    assert problem.forecast and goal.budget_s
    if goal.count_setup and problem.forecast.slow_setup_s > goal.budget_s * (1 - goal.margin):
        return "set-up"
    return "max-shards" if count >= goal.max_shards else None


def _assumptions(sharding: OwnSharding, count: int, problem: Problem) -> list[str]:
    notes = []
    if count not in sharding.counts_seen:
        note = f"it never ran as {plural(count, 'job')}, so this is extrapolated from {sharding.latest_count}"
        if count > sharding.latest_count and sharding.measured_fixed_share is None:
            note += f", taking {ASSUMED_FIXED_SHARE:.0%} of a shard's time as repeated in each"
        notes.append(f"{note}; plan again after a few builds")
    if problem.forecast and not problem.forecast.knows_the_chance:
        notes.append("the chance is not known: one file or test may outlast a shard, which job walls cannot show")
    if not any(sharding.setup_s):
        notes.append("set-up is not known apart from the walls; `shardplan fetch` reads it from job logs")
    return notes
