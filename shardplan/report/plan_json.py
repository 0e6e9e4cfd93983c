"""Plans as the JSON of `balance --json`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardplan.plan import Assignment, StepPlan, explain, timeout_minutes, whole_units, written_shards
from shardplan.report.summary import moves

_NO_FIGURES = dict.fromkeys(["chance", "tail_wall_s", "gpu_minutes", "peak_gpus", "cost", "queue_wait_s"])


def plans_as_json(plans: Sequence[StepPlan]) -> dict[str, Any]:
    result: dict[str, Any] = {"steps": [_step(plan) for plan in plans]}
    if lines := explain.how_to_get_times(plans):
        result["hint"] = "\n".join(lines)
    return result


def _step(plan: StepPlan) -> dict[str, Any]:
    assignment = plan.assignment
    figures = _figures(plan, plan.figures) if plan.figures else _NO_FIGURES
    step = {
        "key": plan.step.key,
        "file": str(plan.step.path),
        "status": plan.status,
        "reason": plan.reason or None,
        **figures,
        "timeout_minutes": timeout_minutes(plan) if assignment else None,
        "shards": _shards(plan, assignment) if assignment else _shards_as_written(plan),
        "walls_s": plan.walls.test_s if plan.walls else None,
        "sweep": _sweep(plan),
        "needs_plugin": plan.needs_plugin,
        "moved": [{"unit": move.unit, "from": move.old_shard, "to": move.new_shard} for move in moves(plan)],
        "notes": list(plan.notes),
    }
    if assignment and assignment.claims:
        step["order"] = [plan.units[unit].name for unit in assignment.order]
        step["guards"] = _with_count(plan, plan.with_guards)
        step["without_store"] = _with_count(plan, assignment.without_store)
    return step


def _with_count(plan: StepPlan, assignment: Assignment | None) -> dict[str, float | None] | None:
    if assignment is None:
        return None
    return {"shards": len(assignment.shards), **_figures(plan, assignment)}


def _shards(plan: StepPlan, assignment: Assignment) -> list[dict[str, Any]]:
    return [
        {
            "index": index,
            "units": [plan.units[unit].name for unit in shard],
            "test_s": assignment.test_s[index] if assignment.test_s else None,
        }
        for index, shard in enumerate(assignment.shards)
    ]


def _shards_as_written(plan: StepPlan) -> list[dict[str, Any]]:
    """A step that its walls alone were enough to judge keeps the shards that it has."""
    if not plan.walls or plan.status not in ("ok", "over_budget"):
        return []
    units = whole_units(plan.step)
    shards = written_shards(plan.step, units) or plan.walls.shards
    return _shards(replace(plan, units=units), Assignment(shards))


def _sweep(plan: StepPlan) -> list[dict[str, Any]]:
    if not plan.choice:
        return []
    return [
        {
            "shards": len(assignment.shards),
            **_figures(plan, assignment),
            "verdict": explain.verdict(plan, assignment),
        }
        for assignment in plan.choice.sweep
    ]


def _figures(plan: StepPlan, assignment: Assignment) -> dict[str, float | None]:
    return {
        "chance": assignment.chance,
        "tail_wall_s": assignment.tail_wall_s,
        "gpu_minutes": plan.gpu_minutes(assignment),
        "peak_gpus": plan.peak_gpus(assignment),
        "cost": plan.cost(assignment),
        "queue_wait_s": plan.queue_wait_s(assignment),
    }
