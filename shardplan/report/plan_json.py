"""Plans as the JSON of `balance --json`."""

from collections.abc import Sequence
from typing import Any

from shardplan.pack.layout import Layout
from shardplan.planning import explain
from shardplan.planning.plan import StepPlan
from shardplan.planning.timeouts import timeout_minutes
from shardplan.report.summary import moves


def plans_as_json(plans: Sequence[StepPlan]) -> dict[str, Any]:
    return {"steps": [_step(plan) for plan in plans]}


def _step(plan: StepPlan) -> dict[str, Any]:
    layout = plan.layout
    return {
        "key": plan.step.key,
        "file": str(plan.step.document.path),
        "status": plan.status,
        "reason": plan.reason or (plan.held_back if layout else None),
        **_figures(plan, layout),
        "timeout_minutes": timeout_minutes(plan) if layout else None,
        "shards": [
            {
                "index": index,
                "units": [plan.units[unit].name for unit in shard],
                "test_s": layout.test_s[index] if layout.test_s else None,
            }
            for index, shard in enumerate(layout.shards if layout else [])
            if layout
        ],
        "sweep": [
            {"shards": len(option.shards), **_figures(plan, option), "verdict": explain.verdict(plan, option)}
            for option in (plan.choice.sweep if plan.choice else [])
        ],
        "needs_plugin": plan.needs_plugin,
        "moved": [{"unit": name, "from": old, "to": new} for name, old, new in moves(plan)],
        "notes": plan.notes,
    }


def _figures(plan: StepPlan, layout: Layout | None) -> dict[str, float | None]:
    return {
        "chance": layout.chance if layout else None,
        "tail_wall_s": layout.tail_wall_s if layout else None,
        "gpu_minutes": plan.gpu_minutes(layout) if layout else None,
        "peak_gpus": plan.peak_gpus(layout) if layout else None,
        "cost": plan.cost(layout) if layout else None,
        "queue_wait_s": plan.queue_wait_s(layout) if layout else None,
    }
