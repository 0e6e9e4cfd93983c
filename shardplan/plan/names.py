"""Splits names that belong to no pipeline, for any runner."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

import numpy as np

from shardplan.config import Common, may_part
from shardplan.history import NameTimes, StepHistory
from shardplan.model import Folder, file_of, normal_target
from shardplan.plan.fixtures import MOST_FIXTURES, forecast_costs, units_that_need
from shardplan.plan.forecast import NEW_UNIT_AT_MOST_S, Floats, Observed, forecast, table, without_empty_builds
from shardplan.plan.packing import Cost, Goal, Partition, Problem, Rules, choose, partition

# Typical times are packed in whole microseconds. Each job works out the split for itself, and a logarithm's
# last digits may differ between processors.
_DECIMALS = 6
# Two sums of the same times may differ by this fraction, if they were added in another order.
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
    times, warning = history.times_of(sorted(names))
    if goal.budget_s is None or not any(times.values()):
        split = _split_by_count(times, groups, history, goal.shards or 1)
    else:
        split = _split_by_budget(times, groups, history, goal)
    place = {name: index for index, name in enumerate(names)}
    return replace(split, shards=[sorted(shard, key=place.__getitem__) for shard in split.shards], warning=warning)


def _partition(seconds: Mapping[str, float], groups: Groups, count: int) -> Partition:
    group_of = {group[0]: group for group in groups}
    best = partition({group[0]: math.fsum(seconds[name] for name in group) for group in groups}, count)
    return replace(best, shards=[[name for first in shard for name in group_of[first]] for shard in best.shards])


def _split_by_count(times: NameTimes, groups: Groups, history: StepHistory, count: int) -> BareSplit:
    if not any(times.values()):
        best = _partition(dict.fromkeys(times, 1.0), groups, count)
        return BareSplit(best.shards, None, None, best.optimal, _unknown(times))
    seconds = dict(zip(times, _typical_seconds(times, history), strict=True))
    best = _partition(seconds, groups, count)
    test_s = [sum(seconds[name] for name in shard) for shard in best.shards]
    return BareSplit(best.shards, test_s, best.lower_bound, best.optimal, _unknown(times))


def _split_by_budget(times: NameTimes, groups: Groups, history: StepHistory, goal: Goal) -> BareSplit:
    names = list(times)
    row_of = {build: row for row, build in enumerate(history.builds)}
    samples = ({row_of[build]: seconds for build, seconds in own.items()} for own in times.values())
    predicted = forecast(Observed(without_empty_builds(table(samples, len(row_of), len(names))), history.setup_s))
    startup_s = history.startup_of(times)
    place = {name: index for index, name in enumerate(names)}
    rules = Rules(together=[[place[name] for name in group] for group in groups if len(group) > 1])
    choice = choose(Problem(names, predicted, [0] * len(names), {0: startup_s}, _fixtures(names, history), rules), goal)
    assignment = choice.assignment
    shards = [[names[unit] for unit in shard] for shard in assignment.shards]

    # The chosen assignment seeks the best chance, which need not be the most even typical times.
    most_even = _partition(dict(zip(names, predicted.typical.tolist(), strict=True)), groups, len(shards))
    heaviest_s = max(assignment.test_s or [0]) - startup_s
    optimal = most_even.optimal and heaviest_s <= most_even.makespan * (1 + _ROUNDING_ERROR)
    return BareSplit(
        shards, assignment.test_s, most_even.lower_bound, optimal, _unknown(times), assignment.chance, choice.fits
    )


def _fixtures(names: list[str], history: StepHistory) -> list[Cost]:
    """Manifests keep fixtures out of their tests' times, so each shard is charged for those that it needs."""
    places = {name.removeprefix("./"): index for index, name in enumerate(names)}
    needed = []
    for fixture in history.fixtures_of(places):
        if units := units_that_need(fixture, places):
            needed.append((fixture, units))
    return forecast_costs(needed[:MOST_FIXTURES], len(history.builds))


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
