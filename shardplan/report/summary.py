"""The sentences that every rendering of a plan shares."""

from collections import Counter
from collections.abc import Sequence

from shardplan.planning.plan import StepPlan
from shardplan.quantities import plural, show_budget, show_chance, show_time

STATUS_WORDS = {"ok": "ok", "over_budget": "over budget", "no_history": "no history", "refused": "refused"}


def headline(plan: StepPlan) -> str:
    layout, budget = plan.layout, plan.goal.budget_s
    if layout is None:
        return STATUS_WORDS[plan.status]
    shards = plural(plan.count, "shard")
    if layout.tail_wall_s is None:
        return f"{shards}, with no times to forecast from"
    wall = (
        f"{show_time(layout.tail_wall_s)} with a slow set-up"
        if plan.goal.count_setup
        else f"{show_time(layout.tail_wall_s)} of tests"
    )
    if budget is None:
        return f"{shards}, {wall}"
    chance = f"{show_chance(layout.chance)} chance"
    if layout.failed:
        return f"over the {show_budget(budget)} budget at {shards}: {chance}, {wall}"
    return f"{shards} {'meets' if plan.count == 1 else 'meet'} {show_budget(budget)}: {chance}, {wall}"


def tally(plans: Sequence[StepPlan]) -> str:
    counts = Counter(plan.status for plan in plans)
    parts = [f"{counts[status]} {word}" for status, word in STATUS_WORDS.items() if status in counts]  # type: ignore[index]
    return f"{plural(len(plans), 'step')}: {', '.join(parts)}"


def moves(plan: StepPlan) -> list[tuple[str, int, int]]:
    """Each unit that changes shard, with its shard today and in the plan."""
    if not plan.choice or not plan.problem or not plan.problem.present:
        return []
    planned = {unit: index for index, shard in enumerate(plan.choice.layout.shards) for unit in shard}
    return [(plan.units[unit].name, plan.problem.present[unit], planned[unit]) for unit in plan.choice.moved]


def show_number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}"
