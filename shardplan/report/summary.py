"""The sentences and tables that every form of a plan shares."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shardplan.build import typical_wall_s
from shardplan.plan import Assignment, Status, StepPlan, explain
from shardplan.quantities import chance_words, plural, show_budget, show_chance, show_time

STATUS_WORDS: dict[Status, str] = {
    "ok": "ok",
    "over_budget": "over budget",
    "no_history": "no history",
    "refused": "refused",
}
FIGURE_COLUMNS = ["shards", "chance", "slow wall", "GPU-min", "GPUs"]
OVERVIEW_COLUMNS = ["step", *FIGURE_COLUMNS, "status"]
MOST_STEPS_IN_FULL = 3  # More than this would not fit on a screen or two, so they get a row each.


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Move(NamedTuple):
    unit: str
    old_shard: int
    new_shard: int


def headline(plan: StepPlan) -> str:
    """The verdict on one step, such as "4 shards meet 20m: 99% chance, 17.2m with a slow set-up"."""
    assignment = plan.figures
    if assignment is None or (plan.walls and plan.status not in ("ok", "over_budget")):
        return _status_with_wall(plan)
    shards = plural(plan.count, "shard")
    if plan.is_shared:
        shards += " sharing work"
    if assignment.tail_wall_s is None:
        return f"{shards}, with no times to forecast from"
    wall = _slow_wall(plan, assignment)
    if plan.goal.budget_s is None:
        return f"{shards}, {wall}"

    budget = show_budget(plan.goal.budget_s)
    figures = f"{chance_words(assignment.chance)}, {wall}"
    if assignment.failed:
        return f"over the {budget} budget at {shards}: {figures}"
    verb = "meets" if plan.count == 1 else "meet"
    if assignment.chance is None:
        verb = "may meet"
    return f"{shards} {verb} {budget}: {figures}"


def _status_with_wall(plan: StepPlan) -> str:
    words = STATUS_WORDS[plan.status]
    return f"{words}; {_slow_wall(plan, plan.walls)}" if plan.walls else words


def _slow_wall(plan: StepPlan, assignment: Assignment) -> str:
    if plan.walls:
        return f"walls of {show_time(typical_wall_s(plan))}, and {show_time(assignment.tail_wall_s)} when slow"
    if plan.goal.count_setup:
        wall = f"{show_time(assignment.tail_wall_s)} with a slow set-up"
    else:
        wall = f"{show_time(assignment.tail_wall_s)} of tests"
    if assignment.wait_s:
        wall += f" and {show_time(assignment.wait_s)} of waiting"
    return wall


def tally(plans: Sequence[StepPlan]) -> str:
    """The verdict on many steps, such as "5 steps: 4 ok, 1 refused"."""
    counts = Counter(plan.status for plan in plans)
    parts = [f"{counts[status]} {word}" for status, word in STATUS_WORDS.items() if status in counts]
    return f"{plural(len(plans), 'step')}: {', '.join(parts)}"


def remarks(plan: StepPlan) -> list[str]:
    """The reason for the plan's status, and then its notes, with no repeats."""
    return list(dict.fromkeys(remark for remark in (plan.reason, *plan.notes) if remark))


def shard_of_each_unit(shards: Sequence[Sequence[int]]) -> dict[int, int]:
    shard_of = {}
    for index, shard in enumerate(shards):
        for unit in shard:
            shard_of[unit] = index
    return shard_of


def longest_first(units: Sequence[int], seconds: Sequence[float] | None) -> list[int]:
    """With no times, the units keep their order."""
    if not seconds:
        return list(units)
    return sorted(units, key=lambda unit: -seconds[unit])


def moves(plan: StepPlan) -> list[Move]:
    """The units that the plan puts on another shard than they have today."""
    if not plan.choice or not plan.problem or not plan.problem.present:
        return []
    old = plan.problem.present
    new = shard_of_each_unit(plan.choice.assignment.shards)
    return [Move(plan.units[unit].name, old[unit], new[unit]) for unit in plan.choice.moved]


def overview_row(plan: StepPlan) -> list[str]:
    """One cell for each of OVERVIEW_COLUMNS."""
    figures = _figures(plan, plan.figures) if plan.figures else ["-"] * len(FIGURE_COLUMNS)
    return [plan.step.key, *figures, STATUS_WORDS[plan.status]]


def sweep_table(plan: StepPlan) -> Table:
    """A row for each shard count that was tried."""
    sweep = plan.choice.sweep if plan.choice else []
    has_waits = any(plan.queue_wait_s(assignment) for assignment in sweep)
    has_price = plan.price_per_hour is not None

    header = list(FIGURE_COLUMNS)
    if has_waits:
        header.append("wait")
    if has_price:
        header.append("cost")
    header.append("verdict")

    rows = []
    for assignment in sweep:
        row = _figures(plan, assignment)
        if has_waits:
            row.append(show_time(plan.queue_wait_s(assignment)))
        if has_price:
            row.append(f"{plan.cost(assignment) or 0:,.2f}")
        row.append(explain.verdict(plan, assignment))
        rows.append(row)
    return Table(header, rows)


def _figures(plan: StepPlan, assignment: Assignment) -> list[str]:
    """One cell for each of FIGURE_COLUMNS."""
    return [
        str(len(assignment.shards)),
        show_chance(assignment.chance),
        show_time(assignment.tail_wall_s),
        show_number(plan.gpu_minutes(assignment)),
        str(plan.peak_gpus(assignment)),
    ]


def show_number(value: float | None) -> str:
    """A number gets a decimal place only if it would read as less than 10."""
    if value is None:
        return "n/a"
    if value >= 9.95:
        return f"{value:,.0f}"
    return f"{value:.1f}"
