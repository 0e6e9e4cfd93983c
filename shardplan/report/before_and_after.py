"""The table that sets a step as it is checked in beside the step as planned."""

from shardplan.model.assignment import Assignment
from shardplan.model.plan import StepPlan
from shardplan.planning.timeouts import timeout_minutes
from shardplan.quantities import show_budget, show_chance, show_time
from shardplan.report.summary import Table, show_number

_NO_ASSIGNMENT = Assignment(shards=[])  # All of its figures are None, which shows as "n/a".


def before_and_after(before: StepPlan, after: StepPlan) -> Table:
    old = before.figures or _NO_ASSIGNMENT
    new = after.figures or _NO_ASSIGNMENT
    rows = [
        ["Shards", str(before.count), str(after.count)],
        ["Typical wall", show_time(old.typical_wall_s), show_time(new.typical_wall_s)],
        ["Speed-up", "", _speed_up(old, new)],
        ["Wall with a slow set-up", show_time(old.tail_wall_s), show_time(new.tail_wall_s)],
    ]
    if budget_s := after.goal.budget_s:
        rows.append([f"Chance of meeting {show_budget(budget_s)}", show_chance(old.chance), show_chance(new.chance)])
    rows += [
        ["GPU-minutes", show_number(before.gpu_minutes(old)), show_number(after.gpu_minutes(new))],
        ["Peak GPUs", str(before.count * before.step.gpus), str(after.count * after.step.gpus)],
        ["Timeout", _show_timeout(before.step.timeout_minutes), _show_timeout(timeout_minutes(after))],
    ]
    return Table(["", "Before", "After"], rows)


def _speed_up(old: Assignment, new: Assignment) -> str:
    if not old.typical_wall_s or not new.typical_wall_s:
        return "n/a"
    return f"{old.typical_wall_s / new.typical_wall_s:.1f}x"


def _show_timeout(minutes: int | None) -> str:
    return f"{minutes}m" if minutes else "none"
