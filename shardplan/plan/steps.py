"""Plans one step, with no regard to any other. The plans have no words yet, but for a refusal's."""

from dataclasses import replace

from shardplan.commands import obstacle_to_planning, obstacle_to_sharding
from shardplan.model import Obstacle
from shardplan.plan.cutting import Cutter, present_units
from shardplan.plan.packing import Assignment, Choice, Goal, choose, evaluate
from shardplan.plan.step_plan import StepPlan, whole_units
from shardplan.plan.suite import Suite
from shardplan.plan.walls import count_as_written, plan_count
from shardplan.plan.written import written_claims, written_gpus, written_shards

_SHARE_IN_JOBS = (
    "`share` needs one parallel step, but its style is `jobs`, where each job lists its own tests. "
    "Pass --style guards or --no-share, or change `style` or `share` in the settings"
)


def plan_step(suite: Suite, goal: Goal, *, fresh: bool) -> StepPlan:
    step = suite.step
    if step.settings.shards_itself:
        return plan_count(step, suite.evidence, goal)
    blank = StepPlan(step, goal, suite.evidence, "no_history")
    if obstacle := obstacle_to_a_plan(suite, goal):
        return blank.refused_for(obstacle)
    if goal.shards is None and (goal.budget_s is None or not suite.evidence.has_times):
        return blank
    if not step.tests:
        return StepPlan(step, goal, suite.evidence, choice=Choice(Assignment([[]])))
    return Cutter(suite, goal, fresh=fresh).best()


def at_another_count(suite: Suite, plan: StepPlan, count: int) -> StepPlan:
    """The same units and goal, on one of the other counts that the plan's sweep holds."""
    forced = replace(plan.goal, shards=count)
    if plan.count_only:
        return replace(plan_count(suite.step, suite.evidence, forced, fewest=count), goal=plan.goal)
    assert plan.problem and plan.choice
    if plan.problem.present:
        choice = replace(choose(plan.problem, forced), binds=None)
    else:
        swept = next(assignment for assignment in plan.choice.sweep if len(assignment.shards) == count)
        choice = Choice(evaluate(plan.problem, plan.goal, swept.shards, swept.claims, swept.gpus))
    return suite.plan(plan.goal, plan.units, plan.problem, choice)


def as_written(suite: Suite, goal: Goal) -> StepPlan:
    """The forecast for the step as it is checked in. It has no assignment unless each test has one shard."""
    step = suite.step
    if step.settings.shards_itself:
        return count_as_written(step, suite.evidence, goal)
    units = present_units(suite, whole_units(step), as_written=True)
    shards = written_shards(step, units)
    if shards is None or not units or not suite.evidence.has_times:
        reason = "its guards do not give each test one shard" if shards is None else None
        return StepPlan(step, goal, suite.evidence, "no_history", units, planned=False, reason=reason)
    goal = replace(goal, shards=step.count)
    problem = suite.problem(units)
    owner_of = {unit: shard for shard, own in enumerate(shards) for unit in own}
    claims = written_claims(step, units, [owner_of[unit] for unit in range(len(units))])
    assignment = evaluate(problem, goal, shards, claims, written_gpus(step))
    return suite.plan(goal, units, problem, Choice(assignment), planned=False)


def obstacle_to_a_plan(suite: Suite, goal: Goal) -> Obstacle | None:
    """Another plugin's sharding gives way only where we have the times to do as well."""
    if obstacle := obstacle_to_planning(suite.step, only_to_restore=goal.shards == 1):
        return obstacle
    for command in suite.step.tests if goal.shards != 1 else []:
        if command.foreign_flags and not (command.can_be_cut and suite.parts[command].has_times):
            why = "already shards by the index; to replace that, import its per-file times and make it a plain call"
            return Obstacle(command.line, f"`{command.foreign_flags}` {why}")
    return None


def refused_if_unsafe(plan: StepPlan) -> StepPlan:
    """What is safe depends on which commands are cut, so it is asked of the finished plan."""
    step = plan.step
    if plan.evidence.records.has_conflict and plan.goal.shards != 1 and step.tests:
        return plan.refused(plan.evidence.records.problem)
    if plan.count_only or not plan.choice or not plan.is_sharded:
        return plan
    if step.shares and not step.may_share and not step.matrix:
        return plan.refused_for(Obstacle(step.line, _SHARE_IN_JOBS))
    obstacle = obstacle_to_sharding(step.as_written_for(plan.count), plan.cut)
    return plan.refused_for(obstacle) if obstacle else plan
