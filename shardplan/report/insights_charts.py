"""The geometry of the insights' charts. As in charts.py, positions are percentages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardplan.build import Insights, Outcome
from shardplan.quantities import show_time
from shardplan.report.charts import Axis
from shardplan.report.insights_target import figures
from shardplan.report.summary import show_number
from shardplan.report.timelines import Row, Segment, Timeline

_MOST_LINKS = 30  # A longer path has only its longest steps drawn.
_HEADROOM = 1.15  # The top of a chart is at least this far above its highest point, which leaves room for a label.
_MOST_LEVELS = 4  # Of the horizontal rules above the lowest.
_LEAST_RISE = 0.01  # A figure that rises by less has no chart.


class Dot(NamedTuple):
    x: float
    y: float  # From the top.
    tooltip: str


class Level(NamedTuple):
    y: float
    label: str


@dataclass(frozen=True)
class Curve:
    """One figure against the build's finish. It is drawn above its least value, since it seldom rises by much."""

    title: str
    axis: Axis
    levels: list[Level]
    dots: list[Dot]
    today: Dot


def long_pole_timeline(insights: Insights) -> Timeline:
    links = insights.long_pole
    drawn = sorted(links, key=lambda link: -link.wait_s - (link.wall_s or 0))[:_MOST_LINKS]
    rows = []
    for link in links:
        if link not in drawn:
            continue
        wall_s = link.wall_s or 0.0
        start_s = link.finish_s - wall_s
        segments = []
        if link.wait_s:
            segments.append(Segment(start_s - link.wait_s, link.wait_s, "slow", f"waits {show_time(link.wait_s)}"))
        if wall_s:
            label = show_time(wall_s) if link.jobs == 1 else f"{show_time(wall_s)}, {link.jobs} jobs"
            segments.append(Segment(start_s, wall_s, "unit", f"{link.step}: {label}", label))
        rows.append(Row(link.step, show_time(link.finish_s) if link.wall_s is not None else "unknown", segments))
    return Timeline(Axis.over([insights.today.finish_s]), rows)


def curves(insights: Insights) -> list[Curve]:
    """There are none where today's build is the only point."""
    if all(point == insights.today for point in insights.curve):
        return []
    found = [_curve("Jobs", insights, lambda point: point.jobs)]
    found.append(_curve("GPU-minutes", insights, lambda point: point.gpu_minutes))
    found.append(_curve("Cost", insights, lambda point: point.cost or 0.0))
    return [curve for curve in found if curve]


def _curve(name: str, insights: Insights, figure: Callable[[Outcome], float]) -> Curve | None:
    """None if the figure is the same at every point."""
    points: Sequence[Outcome] = [*insights.curve, insights.today]
    least = min(map(figure, points))
    top = _HEADROOM * (max(map(figure, points)) - least)
    if top < _LEAST_RISE:
        return None
    axis = Axis.over([point.finish_s for point in points])

    def dot(point: Outcome) -> Dot:
        tooltip = f"{show_time(point.finish_s)}: {figures(point)}"
        return Dot(axis.percent(point.finish_s), _from_the_top(figure(point) - least, top), tooltip)

    is_a_count = isinstance(least, int)
    interval = _round_interval(top, whole=is_a_count)
    values = [interval * number for number in range(math.floor(top / interval) + 1)]
    levels = [Level(_from_the_top(value, top), f"+{value:,g}") for value in values]
    base = f"{least:,}" if is_a_count else show_number(least)
    return Curve(
        f"{name}: {base} at the least", axis, levels, [dot(point) for point in insights.curve], dot(insights.today)
    )


def _from_the_top(value: float, top: float) -> float:
    return round(100 * (1 - value / top), 2)


def _round_interval(top: float, *, whole: bool) -> float:
    """1, 2 or 5 times a power of ten."""
    least = max(top / _MOST_LEVELS, 1) if whole else top / _MOST_LEVELS
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
