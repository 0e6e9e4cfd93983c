"""The geometry of the charts. Positions are percentages, so a chart fits any screen and its text stays legible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_MINUTE = 60
_HOUR = 3600
_ROUND_INTERVALS_S = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 4, 12, 24, 7 * 24)),
)
_MOST_INTERVALS = 6  # More labels than this would overlap on a phone.
_RIGHT_MARGIN = 0.04  # The share of an axis that stays free of bars and ticks, so that no label is clipped.
_SHORTEST_AXIS_S = 0.1  # An axis needs a length even if every time is zero.

_HISTOGRAM_BINS = 40  # parts.html draws each bar 2.5% wide to match.

# A sparkline is drawn in a box of 100 by 24. These edges leave room for its dots.
_SPARK_RIGHT = 96
_SPARK_WIDTH = 92
_SPARK_BOTTOM = 21
_SPARK_HEIGHT = 18
_SPARK_SAMPLES = 40  # Only the newest are drawn, since more would blur together at that size.


class Tick(NamedTuple):
    x: float
    label: str


class Bar(NamedTuple):
    x: float
    height: float
    samples: int


class Histogram(NamedTuple):
    axis: "Axis"
    bars: list[Bar]


class Point(NamedTuple):
    x: float
    y: float


@dataclass(frozen=True)
class Axis:
    """A time axis that starts at zero."""

    end_s: float
    budget_s: float | None = None

    @classmethod
    def over(cls, times: Sequence[float | None], budget_s: float | None = None) -> "Axis":
        """The axis that holds these times and the budget."""
        known = [seconds for seconds in (*times, budget_s, _SHORTEST_AXIS_S) if seconds is not None]
        return cls(max(known) * (1 + _RIGHT_MARGIN), budget_s)

    def percent(self, seconds: float) -> float:
        return round(100 * seconds / self.end_s, 2)

    @property
    def ticks(self) -> list[Tick]:
        interval_s = self._interval_s()
        last = math.floor(self.end_s * (1 - _RIGHT_MARGIN) / interval_s)
        ticks = []
        for number in range(last + 1):
            seconds = interval_s * number
            label = f"{seconds / _MINUTE:g}m" if interval_s >= _MINUTE else f"{seconds:g}s"
            ticks.append(Tick(self.percent(seconds), label))
        return ticks

    def _interval_s(self) -> float:
        for interval_s in _ROUND_INTERVALS_S:
            if self.end_s / interval_s <= _MOST_INTERVALS:
                return interval_s
        return self.end_s / (_MOST_INTERVALS - 1)


def histogram(samples: Sequence[float]) -> Histogram:
    axis = Axis.over(samples)
    counts = [0] * _HISTOGRAM_BINS
    for seconds in samples:
        counts[int(axis.percent(seconds) * _HISTOGRAM_BINS / 100)] += 1
    bars = []
    for position, count in enumerate(counts):
        if count:
            height = round(100 * count / max(counts), 1)
            bars.append(Bar(position * 100 / _HISTOGRAM_BINS, height, count))
    return Histogram(axis, bars)


def sparkline(samples: Sequence[float]) -> list[Point]:
    """The scale starts at zero, so that small changes look small, and steady times run along the middle."""
    recent = samples[-_SPARK_SAMPLES:]
    if not recent:
        return []
    top_s = max(max(recent), 2 * min(recent)) or 1
    gaps = max(len(recent) - 1, 1)
    points = []
    for position, seconds in enumerate(recent):
        builds_ago = len(recent) - 1 - position
        x = _SPARK_RIGHT - _SPARK_WIDTH * builds_ago / gaps
        y = _SPARK_BOTTOM - _SPARK_HEIGHT * seconds / top_s
        points.append(Point(round(x, 1), round(y, 1)))
    return points
