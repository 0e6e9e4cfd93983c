"""What every form of a plan says about shards that share work."""

from typing import NamedTuple

from shardplan.plan import Assignment, StepPlan
from shardplan.quantities import plural, show_chance, show_time

PLANNED_UNITS = "Each shard is shown with its planned units, as with no store."


class Fact(NamedTuple):
    name: str
    text: str


def sharing_facts(plan: StepPlan) -> list[Fact]:
    """There are none for a plan that is not shared."""
    if plan.assignment is None or not plan.is_shared:
        return []
    facts = [Fact("Sharing", _who_takes_what(plan.assignment))]
    if plan.with_guards:
        facts.append(Fact("Guards", _with_guards(plan.assignment, plan.with_guards)))
    facts.append(Fact("Store", _without_store(plan.assignment)))
    return facts


def needs_a_store(step_count: int) -> str:
    """The one sentence that an overview has room for."""
    return f"The figures of {plural(step_count, 'step')} that would share work need SHARDPLAN_SHARE in the job."


def _who_takes_what(assignment: Assignment) -> str:
    text = f"a free shard takes the next of {plural(len(assignment.claims), 'claim')}"
    limited = sum(len(claim.takers) < len(assignment.shards) for claim in assignment.claims)
    if limited:
        text += f"; rules or costs keep {limited:,} to some shards"
    return text


def _with_guards(shared: Assignment, guards: Assignment) -> str:
    shards = plural(len(guards.shards), "shard")
    if guards.failed and not shared.failed:
        return f"would miss the budget, at {shards}: {_figures(guards)}"
    more = len(guards.shards) - len(shared.shards)
    if more > 0:
        return f"would take {shards}, {more} more: {_figures(guards)}"
    if more < 0 and not guards.failed:
        return f"would do better, with {shards}: {_figures(guards)}"
    return f"would give, at {shards}: {_figures(guards)}"


def _without_store(assignment: Assignment) -> str:
    if assignment.without_store is None:
        return "sharing needs `SHARDPLAN_SHARE` in the job; without it, each shard runs its planned units"
    stated = "wall" if assignment.chance is None else "chance"
    fall_back = f"without it, each shard runs its planned units: {_figures(assignment.without_store)}"
    return f"the stated {stated} needs `SHARDPLAN_SHARE` in the job; {fall_back}"


def _figures(assignment: Assignment) -> str:
    wall = f"a slow wall of {show_time(assignment.tail_wall_s)}"
    if assignment.chance is None:
        return wall
    return f"{show_chance(assignment.chance)} chance, {wall}"
