"""Choose the shard count."""

from dataclasses import dataclass

import numpy as np

from shardplan.pack.layout import Layout
from shardplan.pack.partition import assign
from shardplan.pack.problem import Goal, Problem


@dataclass(frozen=True)
class Choice:
    layout: Layout
    sweep: list[Layout]
    fits: bool
    binds: str | None
    floor_unit: int | None
    moved: list[int]
    kept: bool


def evaluate(problem: Problem, goal: Goal, shards: list[list[int]]) -> Layout:
    forecast = problem.forecast
    if forecast is None:
        return Layout(shards)
    test_s = [float(forecast.typical[shard].sum()) for shard in shards]
    loads = np.array([forecast.draws[shard].sum(axis=0) for shard in shards])
    tail = max(test_s) + forecast.slow_setup_s
    chance, failed = None, []
    if goal.budget_s is not None:
        fits = np.searchsorted(forecast.setup, goal.budget_s - loads) / len(forecast.setup)
        chance = float(fits.prod(axis=0).mean())
        failed += ["chance"] * (chance < goal.confidence)
        failed += ["slow set-up"] * (tail > goal.budget_s * (1 - goal.margin))
    setup = forecast.typical_setup_s
    job_seconds = sum(test_s) + setup * len(shards)
    return Layout(shards, test_s, chance, tail, max(test_s) + setup, tail * 1.2, job_seconds, tuple(failed))


def layout_for(problem: Problem, goal: Goal, count: int) -> Layout:
    units = range(len(problem.names))
    count = min(count, len(units))
    place = assign(problem.forecast.typical.tolist() if problem.forecast else [1.0] * len(units), count, quick=True)
    return evaluate(problem, goal, [[unit for unit in units if place[unit] == shard] for shard in range(count)])


def choose(problem: Problem, goal: Goal) -> Choice:
    most = min((goal.shards or goal.max_shards) + 1, len(problem.names))
    sweep = [layout_for(problem, goal, count) for count in range(1, most + 1)]
    allowed = sweep[: goal.max_shards]
    best = min(allowed, key=lambda layout: layout.tail_wall_s or 0)
    chosen = sweep[min(goal.shards, most) - 1] if goal.shards else next((x for x in allowed if not x.failed), best)
    floor = int(problem.forecast.typical.argmax()) if problem.forecast else None
    place = {unit: index for index, shard in enumerate(chosen.shards) for unit in shard}
    moved = [unit for unit, shard in enumerate(problem.present) if shard not in (-1, place[unit])]
    fits = not chosen.failed
    kept = bool(problem.present) and not moved and -1 not in problem.present
    return Choice(chosen, sweep[: len(chosen.shards) + 1], fits, None if fits else "unit", floor, moved, kept)
