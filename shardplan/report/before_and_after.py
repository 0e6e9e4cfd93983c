"""The table that sets a step as it is checked in beside the step as planned."""

from shardplan.build import typical_wall_s
from shardplan.plan import Assignment, StepPlan, timeout_minutes
from shardplan.quantities import show_budget, show_chance, show_time
from shardplan.report.summary import Table, show_number

_NO_ASSIGNMENT = Assignment(shards=[])  # All of its figures are None, which shows as "n/a".


def before_and_after(before: StepPlan, after: StepPlan) -> Table:
    old = before.figures or _NO_ASSIGNMENT
    new = after.figures or _NO_ASSIGNMENT
    old_s = typical_wall_s(before)
    new_s = typical_wall_s(after)
    rows = [
        ["Shards", str(before.count), str(after.count)],
        ["Typical wall", show_time(old_s), show_time(new_s)],
        ["Speed-up", "", f"{old_s / new_s:.1f}x" if old_s and new_s else "n/a"],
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


def _show_timeout(minutes: int | None) -> str:
    return f"{minutes}m" if minutes else "none"
