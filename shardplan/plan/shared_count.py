"""Raises the count that a step shares with its mirrors, where only more shards let a mirror meet its budget."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from shardplan.model import Step
from shardplan.plan.packing.count import evaluate
from shardplan.plan.problems import Problems
from shardplan.plan.rules import StepRules
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.steps import explained, only_choice, plan_step
from shardplan.quantities import plural

Family = list[StepPlan]  # A step's plan, and then its mirrors'.

# A mirror that runs its step's guards may need a few more shards than it would alone, since they are not its own best.
_MOST_EXTRA_SHARDS = 2


def with_enough_shards(
    family: Family,
    problems_of: Callable[[Step], Problems],
    with_mirrors: Callable[[StepPlan], Family],
    *,
    fresh: bool,
) -> Family:
    """The family at the fewest shards that meet every budget, or else as it is, with what binds each mirror."""
    head = family[0]
    missing = [mirror for mirror in family[1:] if mirror.follows and mirror.status == "over_budget"]
    if not missing or not head.choice or head.goal.shards:
        return family
    alone = {
        plan.step: plan_step(problems_of(plan.step), replace(plan.goal, shards=None), fresh=fresh) for plan in missing
    }
    could_fit = [plan for plan in alone.values() if plan.status == "ok"]
    if could_fit and head.status == "ok":
        neediest = max(could_fit, key=lambda plan: plan.count)
        for candidate in _candidates(head, neediest, problems_of(head.step), fresh):
            raised = with_mirrors(candidate)
            statuses = {plan.step: plan.status for plan in raised}
            if all(statuses[plan.step] == "ok" for plan in (head, *could_fit)):
                family = [_explained_by(raised[0], head, neediest.step), *raised[1:]]
                break
    return [_with_what_binds(plan, alone.get(plan.step), family[0]) for plan in family]


def _candidates(head: StepPlan, mirror: StepPlan, problems: Problems, fresh: bool) -> Iterator[StepPlan]:
    """Plans for the step, by ascending count. `mirror` is the mirror's plan, were it alone."""
    fewest = max(head.count, mirror.count)
    for count in range(fewest, min(fewest + _MOST_EXTRA_SHARDS, head.goal.max_shards) + 1):
        if count > head.count:
            forced = plan_step(problems, replace(head.goal, shards=count), fresh=fresh)
            if forced.count == count:
                yield replace(forced, goal=head.goal)
        if count == mirror.count and mirror.step.inherits_commands:
            own_command = dict(zip(mirror.step.tests, head.step.tests, strict=True))
            units = [Unit(own_command[unit.command], unit.part) for unit in mirror.units]
            if not StepRules(problems).not_allowed(units):
                yield _with_the_mirrors_guards(head, mirror, units, problems)


def _with_the_mirrors_guards(head: StepPlan, mirror: StepPlan, units: list[Unit], problems: Problems) -> StepPlan:
    assert mirror.assignment
    problem = problems.build(units, fresh=True, weights=mirror.unit_seconds)
    choice = only_choice(evaluate(problem, head.goal, mirror.assignment.shards, mirror.assignment.claims))
    return explained(StepPlan(head.step, head.goal, head.evidence, units=units, problem=problem, choice=choice))


def _explained_by(raised: StepPlan, alone: StepPlan, mirror: Step) -> StepPlan:
    if raised.count == alone.count:
        return raised.with_notes(f"its shards are balanced so that its mirror {mirror.key} meets its budget too")
    verdicts = dict.fromkeys(range(alone.count, raised.count), "its mirror would miss the budget")
    note = f"{plural(alone.count, 'shard')} would suit it, but its mirror {mirror.key} shares the count and needs more"
    return replace(raised, verdicts=verdicts).with_notes(note)


def _with_what_binds(plan: StepPlan, alone: StepPlan | None, head: StepPlan) -> StepPlan:
    if alone is None or plan.status != "over_budget":
        return plan
    if alone.status != "ok":
        return replace(plan, reason=alone.reason)
    why = f"it needs {plural(alone.count, 'shard')}, but it shares the count of {head.step.key}, "
    if head.status != "ok":
        return replace(plan, reason=why + "which misses its own budget")
    if plan.step.inherits_commands:
        return replace(plan, reason=why + "and no one set of guards meets both budgets")
    hint = "if the generator accepts mirror.amd.parallelism, set mirror_parallelism: true"
    return replace(plan, reason=why + f"which cannot be split into that many; {hint}")
