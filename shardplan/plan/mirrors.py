"""Plans a mirror, which takes its count from its step, and often its commands too."""

from dataclasses import replace

from shardplan.commands import obstacle_to_planning
from shardplan.history import gather
from shardplan.model import Step
from shardplan.plan import explain
from shardplan.plan.goals import goal_for, has_own_budget
from shardplan.plan.options import Options
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.count import choose, evaluate, evaluate_owners
from shardplan.plan.packing.problem import Goal
from shardplan.plan.problems import Problems
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.steps import explained, only_choice, plan_step, refused_for


def plan_mirror(problems: Problems, parent: StepPlan, options: Options) -> StepPlan:
    mirror = problems.step
    goal = _goal(mirror, parent, options)
    has_times = problems.evidence.has_times
    may_have_own_count = mirror.settings.mirror_parallelism or parent.step.settings.mirror_parallelism
    if mirror.inherits_commands:
        plan = _with_inherited_commands(problems, goal, parent)
    elif may_have_own_count and mirror.needs_index and (goal.shards or has_times):
        return plan_step(problems, goal, fresh=options.fresh)
    else:
        plan = _with_own_commands(problems, replace(goal, shards=parent.count), parent, options)

    plan = replace(plan, follows=parent.step)
    if plan.status != "refused" and options.shards is None and not has_times:
        choice = plan.choice if parent.choice else None
        return replace(plan, status="no_history", reason=explain.missing_history(plan), choice=choice)
    if plan.status == "over_budget" and not (plan.choice and plan.choice.binds in ("unit", "set-up")):
        reason = f"it inherits {parent.step.key}'s count of {parent.count}, which does not fit its own times"
        return replace(plan, reason=reason)
    return plan


def refused_together(head: StepPlan, mirrors: list[StepPlan]) -> list[StepPlan]:
    """The family, where a refusal of one member also holds for those that share its count."""
    refused = [mirror for mirror in mirrors if mirror.status == "refused"]
    if refused and head.status != "refused" and head.count > 1:
        head = head.refused(f"its mirror {refused[0].step.key} would inherit the count, but {refused[0].reason}")
    family = [head]
    for mirror in mirrors:
        if head.status == "refused" and mirror.follows and mirror.status != "refused":
            mirror = mirror.refused(f"it takes its count from {head.step.key}, which is refused")
        family.append(mirror)
    return family


def _goal(mirror: Step, parent: StepPlan, options: Options) -> Goal:
    goal = goal_for(mirror, options)
    only_parent_sets_one = has_own_budget(parent.step, options) and not has_own_budget(mirror, options)
    if goal.budget_s is None or only_parent_sets_one:
        return replace(goal, budget_s=parent.goal.budget_s)
    return goal


def _with_inherited_commands(problems: Problems, goal: Goal, parent: StepPlan) -> StepPlan:
    """It runs its step's guards, so all that is left is to hold them against its own history."""
    mirror = problems.step
    plan = StepPlan(mirror, goal, problems.evidence)
    if obstacle := obstacle_to_planning(mirror, only_to_restore=goal.shards == 1):
        return refused_for(plan, obstacle)
    if parent.assignment is None:
        return replace(plan, status="no_history", reason=f"it runs the guards of {parent.step.key}, which has no plan")
    own_command = dict(zip(parent.step.tests, mirror.tests, strict=True))
    units = [Unit(own_command[unit.command], unit.part) for unit in parent.units]
    problem = problems.build(units, fresh=True, weights=parent.unit_seconds)
    choice = only_choice(evaluate(problem, goal, parent.assignment.shards, parent.assignment.claims))
    return explained(replace(plan, units=units, problem=problem, choice=choice))


def _with_own_commands(problems: Problems, goal: Goal, parent: StepPlan, options: Options) -> StepPlan:
    plan = plan_step(problems, goal, fresh=options.fresh)
    if not plan.choice:
        return plan
    if plan.units and not plan.evidence.has_times and parent.evidence.has_times:
        plan = _balanced_on_parents_times(plan, parent, options)
    if plan.count < parent.count:
        plan = _with_idle_shards(plan, parent.count)
    return plan


def _balanced_on_parents_times(plan: StepPlan, parent: StepPlan, options: Options) -> StepPlan:
    """The step's own times still say which of the mirror's commands are long, though they forecast nothing."""
    assert plan.problem
    borrowed = Problems(plan.step, gather(plan.step, parent.evidence.records))
    problem = borrowed.build(plan.units, fresh=options.fresh, rules=plan.problem.rules)
    balanced = choose(problem, replace(plan.goal, budget_s=None))
    choice = only_choice(Assignment(balanced.assignment.shards, claims=balanced.assignment.claims))
    return replace(plan, choice=replace(choice, moved=balanced.moved))


def _with_idle_shards(plan: StepPlan, count: int) -> StepPlan:
    assert plan.assignment
    idle = count - plan.count
    shards = plan.assignment.shards + [[] for _ in range(idle)]
    assignment = Assignment(shards)
    if plan.problem:
        assignment = evaluate_owners(plan.problem, plan.goal, shards)
    hint = "if the generator accepts mirror.amd.parallelism, set mirror_parallelism: true"
    note = f"{idle} of its {count} inherited shards would run set-up alone; {hint}"
    return replace(plan, choice=only_choice(assignment)).with_notes(note)
