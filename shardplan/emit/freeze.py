"""Freezes a plan that cuts a command, for the pytest plugin."""

from collections import defaultdict

from shardplan.model.command import Command
from shardplan.model.frozen_plan import PlannedCommand
from shardplan.model.plan import StepPlan
from shardplan.planning.units import takes_plugin
from shardplan.sharding.frozen_plan import FrozenPlan


def freeze(plan: StepPlan) -> FrozenPlan | None:
    """None where guards do it all. Otherwise each pytest command gets the plugin, so that each leaves a manifest."""
    if not plan.needs_plugin or not plan.assignment or plan.step.inherits_commands:
        return None
    units: dict[Command, dict[str, int]] = defaultdict(dict)
    for index, shard in enumerate(plan.assignment.shards):
        for at in shard:
            units[plan.units[at].command][plan.units[at].part] = index
    shards_of = plan.shards_of
    commands = [
        PlannedCommand(
            id=command.id,
            command=command.text,
            nth=command.nth,
            shards=shards_of[command],
            plugin=takes_plugin(command),
            units={part: index for part, index in sorted(units[command].items()) if part},
        )
        for command in plan.step.tests
    ]
    return FrozenPlan(plan.step.key, plan.count, commands)
