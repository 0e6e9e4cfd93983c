"""The insights as JSON. docs/commands.md lists the fields."""

from dataclasses import asdict
from typing import Any

from shardplan.build import Insights, OutOfReach, Reached, Slowdown
from shardplan.report.insights_target import settings_yaml


def insights_as_json(insights: Insights) -> dict[str, Any]:
    result = {
        "critical_path": [link.step for link in insights.long_pole],
        "slower": [_slowdown(slowdown) for slowdown in insights.slower.slowdowns],
        "savings": [asdict(saving) for saving in insights.savings],
        "curve": [asdict(point) for point in insights.curve],
        "today": asdict(insights.today),
        "floors": [asdict(floor) for floor in insights.floors],
        "retries": [asdict(retries) for retries in insights.retries],
        "untimed": [*insights.gaps.untimed, *insights.gaps.unknown_keys],
    }
    if insights.target:
        result["target"] = _target(insights.target)
    return result


def _slowdown(slowdown: Slowdown) -> dict[str, Any]:
    return {
        "step": slowdown.step,
        "unit": slowdown.unit,
        "build": slowdown.build,
        "before_s": slowdown.before_s,
        "after_s": slowdown.after_s,
        "gpu_minutes": slowdown.gpu_minutes,
        "test": slowdown.test or None,
        "date": slowdown.date or None,
        "commits": slowdown.commit_range or None,
        "version_changes": [change._asdict() for change in slowdown.version_changes],
    }


def _target(target: Reached | OutOfReach) -> dict[str, Any]:
    if isinstance(target, OutOfReach):
        floors = [asdict(floor) for floor in target.floors]
        return {"target_s": target.target_s, "reached": False, "needed_s": target.needed_s, "floors": floors}
    counts = {plan.step.key: plan.count for plan in target.plans}
    return {
        "target_s": target.target_s,
        "reached": True,
        "needed_s": target.needed_s,
        **asdict(target.outcome),
        "steps": [{"step": key, **asdict(budget), "shards": counts[key]} for key, budget in target.budgets.items()],
        "settings": settings_yaml(target),
    }
