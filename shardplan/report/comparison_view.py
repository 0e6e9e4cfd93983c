"""The words and figures for `report --base`: what changed in each step since a commit."""

from typing import NamedTuple

from shardplan.plan import StepPlan
from shardplan.quantities import plural, show_chance, show_time
from shardplan.verify import Change, Comparison

CHANGE_COLUMNS = ["Step", "Shards", "Chance", "Slow wall", "What changed"]
_MOST_KEYS_NAMED = 5  # The verdict is a heading, and the table under it names every step.


class ChangeRow(NamedTuple):
    """One cell for each of CHANGE_COLUMNS."""

    key: str
    shards: str
    chance: str
    slow_wall: str
    edits: str


class _Figures(NamedTuple):
    shards: str = "n/a"
    chance: str = "n/a"
    slow_wall: str = "n/a"


def comparison_verdict(comparison: Comparison) -> str:
    since = f"Since {comparison.ref}"
    if keys := [change.key for change in comparison.changes if change.pushed_over]:
        named = ", ".join(keys[:_MOST_KEYS_NAMED])
        if len(keys) > _MOST_KEYS_NAMED:
            named += " and more"
        return f"{since}, this pushes {named} over budget"
    if not comparison.changes:
        return f"{since}, no step's tests or shards changed"
    return f"{since}, {plural(len(comparison.changes), 'step')} changed, and none went over budget"


def change_row(change: Change) -> ChangeRow:
    old = _figures(change.before)
    new = _figures(change.after)
    edits = change.edits
    if change.pushed_over:
        edits = ["NOW OVER BUDGET", *edits]
    return ChangeRow(
        key=change.key,
        shards=_old_to_new(old.shards, new.shards),
        chance=_old_to_new(old.chance, new.chance),
        slow_wall=_old_to_new(old.slow_wall, new.slow_wall),
        edits="; ".join(edits),
    )


def _figures(plan: StepPlan | None) -> _Figures:
    if not plan:
        return _Figures()
    if not plan.assignment:
        return _Figures(shards=str(plan.count))
    return _Figures(str(plan.count), show_chance(plan.assignment.chance), show_time(plan.assignment.tail_wall_s))


def _old_to_new(old: str, new: str) -> str:
    return old if old == new else f"{old} to {new}"
