"""Plans as the JSON of `balance --json`."""

from collections.abc import Sequence
from typing import Any

from shardplan.model.assignment import Assignment
from shardplan.model.plan import StepPlan
from shardplan.planning import explain
from shardplan.planning.timeouts import timeout_minutes
from shardplan.report.summary import moves


def plans_as_json(plans: Sequence[StepPlan]) -> dict[str, Any]:
    return {"steps": [_step(plan) for plan in plans]}


def _step(plan: StepPlan) -> dict[str, Any]:
    assignment = plan.assignment
    return {
        "key": plan.step.key,
        "file": str(plan.step.path),
        "status": plan.status,
        "reason": plan.reason or (plan.held_back if assignment else None),
        **_figures(plan, assignment),
        "timeout_minutes": timeout_minutes(plan) if assignment else None,
        "shards": [
            {
                "index": index,
                "units": [plan.units[unit].name for unit in shard],
                "test_s": assignment.test_s[index] if assignment.test_s else None,
            }
            for index, shard in enumerate(assignment.shards if assignment else [])
            if assignment
        ],
        "sweep": [
            {"shards": len(option.shards), **_figures(plan, option), "verdict": explain.verdict(plan, option)}
            for option in (plan.choice.sweep if plan.choice else [])
        ],
        "needs_plugin": plan.needs_plugin,
        "moved": [{"unit": name, "from": old, "to": new} for name, old, new in moves(plan)],
        "notes": plan.notes,
    }


def _figures(plan: StepPlan, assignment: Assignment | None) -> dict[str, float | None]:
    return {
        "chance": assignment.chance if assignment else None,
        "tail_wall_s": assignment.tail_wall_s if assignment else None,
        "gpu_minutes": plan.gpu_minutes(assignment) if assignment else None,
        "peak_gpus": plan.peak_gpus(assignment) if assignment else None,
        "cost": plan.cost(assignment) if assignment else None,
        "queue_wait_s": plan.queue_wait_s(assignment) if assignment else None,
    }
