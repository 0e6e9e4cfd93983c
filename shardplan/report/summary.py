"""The sentences that every rendering of a plan shares."""

from collections import Counter
from collections.abc import Sequence

from shardplan.model.plan import StepPlan
from shardplan.planning import explain
from shardplan.quantities import plural, show_budget, show_chance, show_time

STATUS_WORDS = {"ok": "ok", "over_budget": "over budget", "no_history": "no history", "refused": "refused"}
OVERVIEW_COLUMNS = ["step", "shards", "chance", "slow wall", "GPU-min", "GPUs", "status"]


def headline(plan: StepPlan) -> str:
    assignment, budget = plan.assignment, plan.goal.budget_s
    if assignment is None:
        return STATUS_WORDS[plan.status]
    shards = plural(plan.count, "shard")
    if assignment.tail_wall_s is None:
        return f"{shards}, with no times to forecast from"
    wall = (
        f"{show_time(assignment.tail_wall_s)} with a slow set-up"
        if plan.goal.count_setup
        else f"{show_time(assignment.tail_wall_s)} of tests"
    )
    wall += f" and {show_time(assignment.wait_s)} of waiting" if assignment.wait_s else ""
    if budget is None:
        return f"{shards}, {wall}"
    chance = f"{show_chance(assignment.chance)} chance"
    if assignment.failed:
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
    planned = {unit: index for index, shard in enumerate(plan.choice.assignment.shards) for unit in shard}
    return [(plan.units[unit].name, plan.problem.present[unit], planned[unit]) for unit in plan.choice.moved]


def overview_row(plan: StepPlan) -> list[str]:
    figures = ["-"] * 5
    if assignment := plan.assignment:
        cost = [show_number(plan.gpu_minutes(assignment)), str(plan.peak_gpus(assignment))]
        figures = [str(plan.count), show_chance(assignment.chance), show_time(assignment.tail_wall_s), *cost]
    return [plan.step.key, *figures, STATUS_WORDS[plan.status]]


def sweep_table(plan: StepPlan) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each count that was tried."""
    sweep = plan.choice.sweep if plan.choice else []
    columns = {
        "shards": [str(len(assignment.shards)) for assignment in sweep],
        "chance": [show_chance(assignment.chance) for assignment in sweep],
        "slow wall": [show_time(assignment.tail_wall_s) for assignment in sweep],
        "GPU-min": [show_number(plan.gpu_minutes(assignment)) for assignment in sweep],
        "GPUs": [str(plan.peak_gpus(assignment)) for assignment in sweep],
    }
    if any(plan.queue_wait_s(assignment) for assignment in sweep):
        columns["wait"] = [show_time(plan.queue_wait_s(assignment)) for assignment in sweep]
    if plan.price_per_hour is not None:
        columns["cost"] = [f"{plan.cost(assignment) or 0:,.2f}" for assignment in sweep]
    columns["verdict"] = [explain.verdict(plan, assignment) for assignment in sweep]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def show_number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}"
