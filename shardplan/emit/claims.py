"""What the frozen plan of a shared step says about who may take each command, and in what order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shardplan.config import matches
from shardplan.model.claim import Claim
from shardplan.model.command import Command
from shardplan.model.plan import StepPlan


def claims_by_command(plan: StepPlan) -> dict[Command, list[Claim]]:
    """The claims that hold each command or a part of it. Both are in the order of claiming."""
    assert plan.assignment
    found = defaultdict(list)
    for claim in plan.assignment.claims:
        for command in dict.fromkeys(plan.units[at].command for at in claim.units):
            found[command].append(claim)
    return dict(found)


def shared_fields(plan: StepPlan) -> dict[Command, dict[str, Any]]:
    """The fields that each command of the frozen plan has for sharing."""
    step = plan.step
    stretch_of = {test: number for number, stretch in enumerate(step.stretches) for test in stretch}
    cut = set(plan.cut)
    found = {}
    for command, claims in claims_by_command(plan).items():
        takers = sorted({shard for claim in claims for shard in claim.takers})
        fields = {
            "takers": takers,
            "stretch": stretch_of[command],
            "script": matches(command.text, step.settings.inside),
            "collect": "all",
        }
        if command in cut:
            fields |= _fields_of_a_cut_command(plan, claims, takers)
        else:
            fields |= _fields_of_a_whole_command(plan, claims[0])
        found[command] = fields
    return found


def _fields_of_a_cut_command(plan: StepPlan, claims: Sequence[Claim], takers: list[int]) -> dict[str, Any]:
    order = []
    only: dict[str, list[int]] = {}
    together = []
    for claim in claims:
        parts = [plan.units[at].part for at in claim.units]
        order += parts
        if list(claim.takers) != takers:
            only |= {part: list(claim.takers) for part in parts}
        if len(parts) > 1:
            together.append(parts)
    return {"order": order, "only": dict(sorted(only.items())), "together": together}


def _fields_of_a_whole_command(plan: StepPlan, claim: Claim) -> dict[str, Any]:
    first = plan.units[claim.units[0]].command
    return {"units": {}, "claim": first.id if len(claim.units) > 1 else ""}
