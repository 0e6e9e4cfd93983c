"""Turns plans into the targets that a dialect writes."""

from collections.abc import Iterable

from shardplan.emit.freeze import freeze
from shardplan.model.options import WriteOptions
from shardplan.model.plan import StepPlan
from shardplan.model.target import Target
from shardplan.planning.timeouts import timeout_minutes


def targets_of(plans: Iterable[StepPlan], options: WriteOptions) -> dict[str, Target]:
    """The target of each plan that is writable, by step key."""
    plans = list(plans)
    owned = {plan.step.head for plan in plans if plan.step.other_sharder}
    sharded = {plan.step.head for plan in plans if plan.writable and plan.count > 1}
    targets = {}
    for plan in plans:
        if plan.writable:
            takes_over = plan.step.head in owned and plan.step.head in sharded
            targets[plan.step.key] = _target(plan, options, takes_over)
    return targets


def _target(plan: StepPlan, options: WriteOptions, takes_over: bool) -> Target:
    frozen = freeze(plan)
    return Target(
        plan.count,
        {command.id: tuple(shards) for command, shards in plan.shards_of.items()},
        timeout_minutes(plan),
        frozen.references(inline=options.inline_plans) if frozen else {},
        inherits_count=plan.follows is not None,
        takes_over=takes_over,
        dollar=options.dollar,
    )
