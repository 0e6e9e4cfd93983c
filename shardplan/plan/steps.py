"""Plans one step, with no regard to its mirrors or to other steps."""

from dataclasses import replace

from shardplan.commands import obstacle_to_planning
from shardplan.errors import InputError
from shardplan.model import Obstacle
from shardplan.plan import explain
from shardplan.plan.caveats import caveats
from shardplan.plan.count_only import count_as_written, plan_count
from shardplan.plan.cutting import Cutter, present_units
from shardplan.plan.history_notes import history_notes
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.count import Choice, choose, evaluate
from shardplan.plan.packing.problem import Goal
from shardplan.plan.problems import Problems, whole_units, written_shards
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.written_claims import written_claims


def plan_step(problems: Problems, goal: Goal, *, fresh: bool) -> StepPlan:
    step = problems.step
    if step.settings.shards_itself:
        return plan_count(step, problems.evidence, goal)
    plan = StepPlan(step, goal, problems.evidence)
    if obstacle := obstacle_to_planning(step, only_to_restore=goal.shards == 1) or irreplaceable_sharding(
        problems, goal
    ):
        return refused_for(plan, obstacle)
    if goal.shards is None and goal.budget_s is None:
        return replace(plan, status="no_history", reason=explain.NO_BUDGET)
    if goal.shards is None and not plan.evidence.has_times:
        return replace(plan, status="no_history", reason=explain.missing_history(plan))
    if not step.tests:
        return replace(plan, choice=only_choice(Assignment([[]])), reason="it has no test command")

    cutter = Cutter(problems, goal, fresh=fresh)
    try:
        best = cutter.best()
    except InputError as conflict:
        raise InputError(conflict.message, place=f"the rules of {step.key}", hint=conflict.hint) from conflict
    notes = tuple(f"the rule for {pattern!r} matches no unit" for pattern in cutter.rules.unmatched(best.units))
    plan = explained(replace(plan, units=best.units, problem=best.problem, choice=best.choice, notes=notes))
    if plan.status == "ok" and plan.count < (goal.shards or 0):
        return replace(plan, reason=explain.why_fewer_shards(plan))
    return plan


def at_another_count(plan: StepPlan, count: int) -> StepPlan:
    """The same units on one of the other counts that the plan's sweep holds."""
    assert plan.problem and plan.choice
    if plan.problem.present:
        choice = choose(plan.problem, replace(plan.goal, shards=count))
    else:
        swept = next(assignment for assignment in plan.choice.sweep if len(assignment.shards) == count)
        choice = only_choice(evaluate(plan.problem, plan.goal, swept.shards, swept.claims))
    choice = replace(choice, binds=None)
    return explained(
        StepPlan(plan.step, plan.goal, plan.evidence, units=plan.units, problem=plan.problem, choice=choice)
    )


def forecast_as_written(problems: Problems, goal: Goal) -> StepPlan:
    """The forecast for the step as it is checked in. It has no assignment unless each test has one shard."""
    step = problems.step
    if step.settings.shards_itself:
        return count_as_written(step, problems.evidence, goal)
    units = present_units(problems, whole_units(step), as_written=True)
    plan = StepPlan(step, goal, problems.evidence, units=units, planned=False)
    shards = written_shards(step, units)
    if shards is None:
        return replace(plan, status="no_history", reason="its guards do not give each test one shard")
    if not units or not plan.evidence.has_times:
        return replace(plan, status="no_history", reason=explain.missing_history(plan))
    goal = replace(goal, shards=step.count)
    problem = problems.build(units, fresh=True)
    owner_of = {unit: shard for shard, own in enumerate(shards) for unit in own}
    claims = written_claims(step, units, [owner_of[unit] for unit in range(len(units))])
    choice = only_choice(evaluate(problem, goal, shards, claims))
    return explained(replace(plan, goal=goal, problem=problem, choice=choice))


def only_choice(assignment: Assignment) -> Choice:
    """The choice where the assignment was given, so that no other count was tried."""
    return Choice(assignment, sweep=[assignment], fits=not assignment.failed, binds=None, moved=[], kept=False)


def explained(plan: StepPlan) -> StepPlan:
    """The plan with its status, and with notes on what it had to assume."""
    if plan.choice and not plan.choice.fits:
        plan = replace(plan, status="over_budget", reason=explain.what_binds(plan))
    if advice := explain.file_without_test_times(plan):
        plan = plan.with_advice(advice)
    return plan.with_notes(*explain.gaps(plan), *explain.cuts(plan), *caveats(plan), *history_notes(plan.evidence))


def refused_for(plan: StepPlan, obstacle: Obstacle) -> StepPlan:
    return plan.refused_for(obstacle)


def irreplaceable_sharding(problems: Problems, goal: Goal) -> Obstacle | None:
    """Another plugin's sharding gives way only where we have the times to do as well."""
    if goal.shards == 1:
        return None
    for command in problems.step.tests:
        if command.foreign_flags and not (command.can_be_cut and problems.parts[command].has_times):
            why = "already shards by the index; to replace that, import its per-file times and make it a plain call"
            return Obstacle(command.line, f"`{command.foreign_flags}` {why}")
    return None
