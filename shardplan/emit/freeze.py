"""Freezes a plan that needs the runtime."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from shardplan.config import matches
from shardplan.emit.claims import shared_fields
from shardplan.model.command import Command
from shardplan.model.frozen_plan import PlannedCommand
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step
from shardplan.safety.reports import uploaded_reports
from shardplan.safety.sessions import harmless_hooks
from shardplan.sharding.frozen_plan import FrozenPlan


def freeze(plan: StepPlan, combined: Collection[str]) -> FrozenPlan | None:
    """None where guards do it all. `combined` are the ids of the commands whose coverage a follow-up combines."""
    step = plan.step
    if not (plan.cut or plan.is_shared or combined) or not plan.assignment or step.inherits_commands:
        return None
    units: dict[Command, dict[str, int]] = defaultdict(dict)
    for index, shard in enumerate(plan.assignment.shards):
        for unit in (plan.units[at] for at in shard):
            if unit.part:
                units[unit.command][unit.part] = index
    for_sharing = shared_fields(plan) if plan.is_shared else {}
    needs_sessions = bool(plan.cut or combined)
    commands = []
    for command in step.tests:
        is_cut = command in plan.cut
        # A plain call gets the runtime even if it is whole, so that it leaves a manifest. A script might drop it.
        is_plain_call = command.can_be_cut and not matches(command.text, step.settings.inside)
        has_runtime = (
            is_cut or (is_plain_call and needs_sessions and not command.route.problem) or command.id in combined
        )
        planned = PlannedCommand(
            id=command.id,
            command=command.text,
            nth=command.nth,
            shards=plan.shards_of[command],
            plugin=has_runtime,
            units=dict(sorted(units[command].items())),
            collect=step.settings.collect,
            coverage=command.id in combined,
            **(safety_fields(step, command, is_cut=is_cut) if has_runtime else {}),
        )
        commands.append(planned.model_copy(update=for_sharing.get(command)))
    return FrozenPlan(step=step.key, count=plan.count, commands=commands)


def safety_fields(step: Step, command: Command, *, is_cut: bool) -> dict[str, Any]:
    """What the plan says of a command that depends on the checkout's scripts and hooks, so that `check` asks again."""
    return {
        "hides": list(command.route.hides),
        "plain_path": command.route.plain_path,
        "reports": uploaded_reports(step, command) if is_cut else [],
        "harmless_hooks": harmless_hooks(step, command) if is_cut else [],
    }
