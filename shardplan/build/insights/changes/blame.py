"""Decides whether a rise is a file's, its command's or the whole step's, so that no second is counted twice."""

import math
from collections.abc import Mapping, Sequence
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from shardplan.build.insights.changes.columns import medians
from shardplan.build.insights.changes.rises import SMALLEST_RISE, Rise
from shardplan.build.insights.changes.series import LEAST_ADDED_S, StepSeries
from shardplan.build.insights.changes.slow_builds import FEWEST_SLOW_BUILDS

LEAST_RISE = math.log(1.15)
"""A smaller rise is not reported. It is about half of the 30% that must be found, which noise may make look smaller."""
SHARE_THAT_MOVES = 0.75
"""Parts rose together if this share of them did. Two of three that rise are then still named."""
SAME_TIME_BUILDS = 4
"""Rises that start within this many builds of each other are taken to have one cause. Noise blurs each start."""


class Blamed(NamedTuple):
    column: int
    rise: Rise
    before_s: float
    after_s: float  # Without what is blamed on its parts.

    @property
    def added_s(self) -> float:
        return self.after_s - self.before_s


def blame(step: StepSeries, rises: Mapping[int, list[Rise]]) -> list[Blamed]:
    """`rises` are by column."""
    if not rises:
        return []
    found = []
    files_by_command = step.files_by_command()
    commands = step.columns_of("command")
    for command in commands:
        files = files_by_command.get(step.series[command].command, [])
        of_files = [blamed for file in files for blamed in _alone(step, file, rises)]
        found += _with_their_whole(step, command, files, of_files, rises)
    for whole in step.columns_of("step"):
        found = _with_their_whole(step, whole, commands, found, rises)
    for setup in step.columns_of("set-up"):
        found += _alone(step, setup, rises)
    return found


def _alone(step: StepSeries, column: int, rises: Mapping[int, list[Rise]]) -> list[Blamed]:
    measured = [_measured(step, column, rise) for rise in rises.get(column, [])]
    return list(filter(_is_worth_reporting, measured))


def _with_their_whole(
    step: StepSeries, column: int, parts: list[int], of_parts: list[Blamed], rises: Mapping[int, list[Rise]]
) -> list[Blamed]:
    """The slowdowns of a command or a step, with those of its parts that stand apart from them."""
    of_whole = []
    for rise in rises.get(column, []):
        common_rise = _common_rise(step, parts, rise)
        if common_rise is None:
            blamed = _less_parts(_measured(step, column, rise), of_parts)
            # A step is only the sum of its commands, but a command also has its start-up and its new files.
            has_time_of_its_own = not parts or step.series[column].kind == "command"
            is_reported = has_time_of_its_own and _is_worth_reporting(blamed)
        else:
            apart = [blamed for blamed in of_parts if not _is_part_of(blamed, rise, common_rise)]
            blamed = _less_parts(_measured(step, column, rise), apart)
            stands_for_parts = len(apart) < len(of_parts) and blamed.added_s >= LEAST_ADDED_S
            has_lasted = rise.samples_since >= FEWEST_SLOW_BUILDS
            is_reported = has_lasted and (stands_for_parts or _is_worth_reporting(blamed))
            of_parts = apart
        if is_reported:
            of_whole.append(blamed)
    return of_parts + of_whole


def _measured(step: StepSeries, column: int, rise: Rise) -> Blamed:
    """The times are those that were recorded, with the slowness of their builds."""
    seconds = step.seconds[:, column]
    before_s = median(seconds[rise.before].tolist())
    after_s = min(median(seconds[rise.after].tolist()), median(seconds[rise.now].tolist()))
    return Blamed(column, rise, before_s, after_s)


def _is_worth_reporting(blamed: Blamed) -> bool:
    """The recorded times must show a rise too. A unit that stood still while its peers got faster has none."""
    is_large = blamed.rise.size >= LEAST_RISE and blamed.added_s >= LEAST_ADDED_S
    return is_large and _recorded_rise(blamed) >= SMALLEST_RISE


def _recorded_rise(blamed: Blamed) -> float:
    if blamed.before_s <= 0:
        return math.inf
    return math.log(blamed.after_s / blamed.before_s)


def _common_rise(step: StepSeries, parts: list[int], rise: Rise) -> float | None:
    """How much the median part rose, if the parts rose together."""
    before = medians(step.seconds[np.ix_(rise.before, parts)])
    after = medians(step.seconds[np.ix_(rise.after, parts)])
    in_both = (before > 0) & (after > 0)
    sizes = np.log(after[in_both] / before[in_both])
    if len(sizes) < 2:
        return None
    common: float = median_low(sizes.tolist())
    if common < SMALLEST_RISE or np.mean(sizes >= common / 2) < SHARE_THAT_MOVES:
        return None
    return common


def _is_part_of(blamed: Blamed, rise: Rise, common_rise: float) -> bool:
    is_at_the_same_time = abs(blamed.rise.start - rise.start) <= SAME_TIME_BUILDS
    return is_at_the_same_time and blamed.rise.size < common_rise + LEAST_RISE


def _less_parts(whole: Blamed, of_parts: Sequence[Blamed]) -> Blamed:
    """Takes off the parts' slowdowns that its medians saw, which are those between the middles of its stretches."""
    rise = whole.rise
    first = rise.before[(len(rise.before) - 1) // 2]
    last = rise.after[len(rise.after) // 2]
    explained_s = sum(part.added_s for part in of_parts if first <= part.rise.start <= last)
    if not explained_s:
        return whole
    rest = whole._replace(after_s=max(whole.after_s - explained_s, whole.before_s))
    return rest._replace(rise=rise._replace(size=_recorded_rise(rest)))
