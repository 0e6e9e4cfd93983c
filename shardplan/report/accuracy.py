"""How a plan's forecast compares with a build that was measured, for `report --actual`."""

from collections.abc import Sequence
from typing import NamedTuple

from shardplan.build import forecast_seconds, typical_wall_s
from shardplan.history import MeasuredBuild
from shardplan.plan import StepPlan
from shardplan.quantities import plural, show_budget, show_time


class ShardWalls(NamedTuple):
    name: str
    forecast_s: float | None
    measured_s: float | None


class Accuracy(NamedTuple):
    summary: str  # It follows the build's name, so it starts in lower case.
    shards: list[ShardWalls]


def accuracy(plan: StepPlan, build: MeasuredBuild) -> Accuracy:
    summary = _summary(plan, build)
    forecast = _forecast_walls(plan)
    measured = [shard.wall_s for shard in build.shards]
    if len(forecast) != len(measured):
        summary += f" It had {plural(len(measured), 'job')}, and the plan has {plan.count}."
        return Accuracy(summary, _paired_by_index([None] * len(measured), measured))
    if build.is_shared and not (plan.assignment and plan.assignment.claims):
        summary += " Its shards shared work, and the plan's do not, so no shard has a forecast."
        return Accuracy(summary, _paired_by_index([None] * len(measured), measured))
    if build.numbered:
        return Accuracy(summary, _paired_by_index(forecast, measured))
    summary += " Its jobs name no shard, so they are paired by rank."
    return Accuracy(summary, _paired_by_rank(forecast, measured))


def _summary(plan: StepPlan, build: MeasuredBuild) -> str:
    measured = f"its slowest shard took {show_time(build.worst_s)}"
    budget_s = plan.goal.budget_s
    verdict = build.verdict(budget_s)
    if budget_s and verdict != "n/a":
        measured += f", {verdict} the {show_budget(budget_s)} budget"

    forecast = "n/a"
    if assignment := plan.assignment:
        forecast = f"{show_time(typical_wall_s(plan))} typically and {show_time(assignment.tail_wall_s)} when slow"
    return f"{measured}; the forecast was {forecast}."


def _forecast_walls(plan: StepPlan) -> list[float]:
    return forecast_seconds(plan) or []


def _paired_by_index(forecast: Sequence[float | None], measured: Sequence[float | None]) -> list[ShardWalls]:
    pairs = zip(forecast, measured, strict=True)
    return [ShardWalls(f"shard {index}", *pair) for index, pair in enumerate(pairs)]


def _paired_by_rank(forecast: Sequence[float | None], measured: Sequence[float | None]) -> list[ShardWalls]:
    pairs = zip(_longest_first(forecast), _longest_first(measured), strict=True)
    return [ShardWalls(f"rank {rank}", *pair) for rank, pair in enumerate(pairs, start=1)]


def _longest_first(walls: Sequence[float | None]) -> list[float | None]:
    return sorted(walls, key=lambda seconds: -(seconds or 0))
