"""Splits names that belong to no pipeline, for any runner."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

import numpy as np

from shardplan.config import Common, may_part
from shardplan.history import RECENT_STARTUPS, NameTimes, RunPart, StepHistory, as_one_lane, fixtures_in, times_of_names
from shardplan.model import Folder, Job, file_of, normal_target
from shardplan.plan.forecast.model import NEW_UNIT_AT_MOST_S, forecast
from shardplan.plan.forecast.observed import Floats, Observed
from shardplan.plan.packing.count import choose
from shardplan.plan.packing.problem import Goal, Problem, Rules, SharedCost
from shardplan.plan.partitioning.partition import Partition, partition
from shardplan.plan.shared_costs import MOST_COSTS, forecast_costs, units_that_need

# Typical times are packed in whole microseconds. Each job works out the split for itself, and a logarithm's
# last digits may differ between processors.
_DECIMALS = 6
# Two sums of the same times may differ by this share, if they were added in another order.
_ROUNDING_ERROR = 1e-9
# Other runners put `::` in their names too, where what comes before it is no file.
_PYTEST_FILES = (".py", ".ipynb")

Groups = Sequence[list[str]]  # The names of one group go to one shard.


@dataclass(frozen=True)
class BareSplit:
    shards: list[list[str]]
    test_s: list[float] | None  # None if no name has a time.
    lower_bound_s: float | None
    optimal: bool
    unknown: list[str]  # The names with no time.
    chance: float | None = None
    fits: bool = True
    warning: str = ""


def one_lane(jobs: Sequence[Job], step: str | None = None) -> StepHistory:
    """The records of every step and queue as one lane. With `step`, only its own and those that name no step."""
    if step is not None:
        jobs = [job for job in jobs if job.step in (step, "")]
    return as_one_lane(jobs)


def in_whole_files(groups: Iterable[list[str]], settings: Common) -> list[list[str]]:
    """Joins the groups that hold tests of one pytest file, unless that file is under `split_within`."""
    by_file = defaultdict(list)
    for group in groups:
        by_file[file_of(normal_target(group[0]))].append(group)
    joined = []
    for file, own in by_file.items():
        if len(own) > 1 and file.endswith(_PYTEST_FILES) and not may_part(settings, Folder(), file):
            joined.append(list(chain.from_iterable(own)))
        else:
            joined += own
    return joined


def split_names(groups: Groups, history: StepHistory, goal: Goal) -> BareSplit:
    """The order of the names changes no name's shard, so jobs that list them differently still agree."""
    names = list(chain.from_iterable(groups))
    groups = sorted(map(sorted, groups))
    # A name that was recorded with no time of its own, as by `exec`, must not hide the sum of its tests.
    timed = replace(history, units=[unit for unit in history.units if unit.by_build])
    times, warning = times_of_names(sorted(names), timed)
    if not any(times.values()):
        split = _split_evenly(times, groups, goal.shards or 1)
    elif goal.budget_s is None:
        split = _split_by_count(times, groups, history, goal.shards or 1)
    else:
        split = _split_by_budget(times, groups, history, goal)
    place = {name: index for index, name in enumerate(names)}
    return replace(split, shards=[sorted(shard, key=place.__getitem__) for shard in split.shards], warning=warning)


def _partition(seconds: Mapping[str, float], groups: Groups, count: int) -> Partition:
    group_of = {group[0]: group for group in groups}
    best = partition({group[0]: math.fsum(seconds[name] for name in group) for group in groups}, count)
    return replace(best, shards=[[name for first in shard for name in group_of[first]] for shard in best.shards])


def _split_evenly(times: NameTimes, groups: Groups, count: int) -> BareSplit:
    best = _partition(dict.fromkeys(times, 1.0), groups, count)
    return BareSplit(best.shards, None, None, best.optimal, _unknown(times))


def _split_by_count(times: NameTimes, groups: Groups, history: StepHistory, count: int) -> BareSplit:
    seconds = dict(zip(times, _typical_seconds(times, history), strict=True))
    best = _partition(seconds, groups, count)
    test_s = [sum(seconds[name] for name in shard) for shard in best.shards]
    return BareSplit(best.shards, test_s, best.lower_bound, best.optimal, _unknown(times))


def _split_by_budget(times: NameTimes, groups: Groups, history: StepHistory, goal: Goal) -> BareSplit:
    names = list(times)
    predicted = forecast(Observed(_table_by_build(times, history), history.setup_s))
    startup_s = _startup_s(times, history)
    place = {name: index for index, name in enumerate(names)}
    rules = Rules(together=[[place[name] for name in group] for group in groups if len(group) > 1])
    problem = Problem(names, predicted, rules=rules, shared=_fixtures_of(names, history))
    if startup_s:
        problem = replace(problem, groups=[0] * len(names), startup_s=[startup_s])
    choice = choose(problem, goal)
    assignment = choice.assignment
    shards = []
    for shard in assignment.shards:
        shards.append([names[unit] for unit in shard])

    # The chosen assignment seeks the best chance, which need not be the most even typical times.
    most_even = _partition(dict(zip(names, predicted.typical.tolist(), strict=True)), groups, len(shards))
    heaviest_s = max(assignment.test_s or [0]) - startup_s
    optimal = most_even.optimal and heaviest_s <= most_even.makespan * (1 + _ROUNDING_ERROR)
    return BareSplit(
        shards, assignment.test_s, most_even.lower_bound, optimal, _unknown(times), assignment.chance, choice.fits
    )


def _startup_s(times: NameTimes, history: StepHistory) -> float:
    """What each shard pays to start the runner. A name that is a command has that in its own time."""
    startups = []
    for job in history.jobs:
        startups += [run.startup_s for run in job.runs if run.startup_s and run.tests and run.command not in times]
    return median(startups[-RECENT_STARTUPS:] or [0.0])


def _fixtures_of(names: list[str], history: StepHistory) -> list[SharedCost]:
    """Manifests keep shared fixtures out of their tests' times, so each shard is charged for those that it needs."""
    position = {build: index for index, build in enumerate(history.builds)}
    place_of = {name.removeprefix("./"): index for index, name in enumerate(names)}
    files = set(map(file_of, place_of))
    parts = []
    for job in history.jobs:
        for run in job.runs:
            if run.fixtures and not files.isdisjoint(map(file_of, run.tests)):
                parts.append(RunPart(position[job.build], run, list(run.tests), {}))
    needed = []
    for fixture in fixtures_in(parts):
        if units := units_that_need(fixture, place_of):
            needed.append((fixture, units))
    return forecast_costs(needed[:MOST_COSTS], len(position))


def _unknown(times: NameTimes) -> list[str]:
    return [name for name, samples in times.items() if not samples]


def _typical_seconds(times: NameTimes, history: StepHistory) -> list[float]:
    """Each name's level in the forecast. A name with no time takes the median."""
    timed = {name: samples for name, samples in times.items() if samples}
    levels = _levels(timed, history)
    # The median comes after rounding. Halfway between two microseconds, it could round either way.
    guess = min(median(levels.values()), NEW_UNIT_AT_MOST_S)
    return [levels.get(name, guess) for name in times]


def _levels(timed: NameTimes, history: StepHistory) -> dict[str, float]:
    if all(len(samples) == 1 for samples in timed.values()):
        # A lone sample is its own level. Taking it as it is keeps one report's times exact.
        return {name: next(iter(samples.values())) for name, samples in timed.items()}
    # A level is often one of the samples, so those are rounded first, away from any halfway point.
    samples = _table_without_gaps(timed, history).round(_DECIMALS)
    typical = forecast(Observed(samples)).typical.round(_DECIMALS)
    return dict(zip(timed, typical.tolist(), strict=True))


def _table_by_build(times: NameTimes, history: StepHistory) -> Floats:
    """A column for each name, and a row for each build that timed any of them."""
    row_of = {build: row for row, build in enumerate(history.builds)}
    table = np.full((len(row_of), len(times)), np.nan)
    for column, samples in enumerate(times.values()):
        for build, seconds in samples.items():
            table[row_of[build], column] = seconds
    timed: Floats = table[~np.isnan(table).all(axis=1)]
    return timed


def _table_without_gaps(times: NameTimes, history: StepHistory) -> Floats:
    """A column for each name, with its newest sample in the last row.

    A level depends only on the order of a name's samples. This table stays small where each of many
    reports holds a few of the names.
    """
    position = {build: index for index, build in enumerate(history.builds)}
    depth = max(map(len, times.values()))
    columns = []
    for samples in times.values():
        oldest_first = [samples[build] for build in sorted(samples, key=position.__getitem__)]
        columns.append([np.nan] * (depth - len(samples)) + oldest_first)
    return np.array(columns).T
