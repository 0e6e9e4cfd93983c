"""Splits names that belong to no pipeline, for any runner."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from shardplan.forecast.model import NEW_UNIT_AT_MOST_S, forecast
from shardplan.forecast.observed import Observed
from shardplan.history.inventory import StepHistory
from shardplan.packing.count import choose
from shardplan.packing.problem import Goal, Problem
from shardplan.partitioning.partition import partition
from shardplan.runners.ids import enclosing
from shardplan.runners.paths import same_path

_RECENT_SAMPLES = 5

ByBuild = dict[str, float]


@dataclass(frozen=True)
class BareSplit:
    shards: list[list[str]]
    test_s: list[float] | None
    lower_bound_s: float | None
    optimal: bool
    unknown: list[str]
    chance: float | None = None
    fits: bool = True


def recorded_names(history: StepHistory) -> list[str]:
    """The finest that were recorded, so that none holds another."""
    commands = {unit.command for unit in history.units}
    holders = {scope for unit in history.units for scope in enclosing(unit.name)[:-1]}
    return list(
        dict.fromkeys(unit.name for unit in history.units if unit.name not in commands and unit.name not in holders)
    )


def split_names(names: Sequence[str], history: StepHistory, goal: Goal) -> BareSplit:
    """The order of `names` changes no name's shard, so jobs that list them differently still agree."""
    ordered = sorted(names)
    samples = _samples(ordered, history)
    unknown = [name for name in ordered if not samples[name]]
    typical = {name: median(list(known.values())[-_RECENT_SAMPLES:]) for name, known in samples.items() if known}
    guess = min(median(typical.values()), NEW_UNIT_AT_MOST_S) if typical else 1.0
    seconds = {name: typical.get(name, guess) for name in ordered}
    place = {name: at for at, name in enumerate(names)}
    if goal.budget_s is None or not typical:
        best = partition(seconds, goal.shards or 1)
        shards = [sorted(shard, key=place.__getitem__) for shard in best.shards if shard]
        test_s = [sum(seconds[name] for name in shard) for shard in shards]
        return BareSplit(
            shards, test_s if typical else None, best.lower_bound if typical else None, best.optimal, unknown
        )
    row = {build: at for at, build in enumerate(history.builds)}
    table = np.full((len(row), len(ordered)), np.nan)
    for column, name in enumerate(ordered):
        for build, value in samples[name].items():
            table[row[build], column] = value
    predicted = forecast(Observed(table[~np.isnan(table).all(axis=1)], history.setup_s))
    choice = choose(Problem(ordered, predicted), goal)
    assignment = choice.assignment
    best = partition(dict(zip(ordered, map(float, predicted.typical), strict=True)), len(assignment.shards))
    optimal = best.optimal and max(assignment.test_s or [0]) <= best.makespan * (1 + 1e-9)
    shards = [sorted((ordered[at] for at in shard), key=place.__getitem__) for shard in assignment.shards]
    return BareSplit(shards, assignment.test_s, best.lower_bound, optimal, unknown, assignment.chance, choice.fits)


def _samples(names: Sequence[str], history: StepHistory) -> dict[str, ByBuild]:
    """A file or a class takes its tests' sum. A path may have been recorded from another directory."""
    recorded: dict[str, ByBuild] = {}
    for unit in history.units:
        recorded[unit.name] = recorded.get(unit.name, {}) | unit.by_build
    if all(name in recorded for name in names):
        return {name: recorded[name] for name in names}
    summed: dict[str, ByBuild] = defaultdict(dict)
    for name, by_build in recorded.items():
        for scope in enclosing(name)[:-1]:
            for build, value in by_build.items():
                summed[scope][build] = summed[scope].get(build, 0.0) + value
    known = summed | recorded
    by_ending: dict[str, list[str]] = defaultdict(list)
    for name in known:
        by_ending[_ending(name)].append(name)

    def find(name: str) -> ByBuild:
        path = name.removeprefix("./")
        alike = [path] if path in known else [other for other in by_ending[_ending(path)] if same_path(path, other)]
        return known[alike[0]] if len(alike) == 1 else {}

    return {name: known.get(name) or find(name) for name in names}


def _ending(name: str) -> str:
    file, separator, inside = name.partition("::")
    return file.rpartition("/")[2] + separator + inside
