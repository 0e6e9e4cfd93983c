"""A page's charts, as SVG. Positions are percentages, so a chart fits any screen and its text stays legible."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from markupsafe import Markup, escape

from shardplan.quantities import plural, show_budget
from shardplan.report.document import Bar, Curve, Histogram, Point, Segment, Timeline
from shardplan.report.figures import show_number
from shardplan.text import visible

_MINUTE = 60
_HOUR = 3600
_ROUND_INTERVALS_S = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 4, 12, 24, 7 * 24)),
)
_MOST_INTERVALS = 6  # More labels than this would overlap on a phone.
_RIGHT_MARGIN = 0.04  # The fraction of an axis that stays free of bars and ticks, so that no label is clipped.
_SHORTEST_AXIS_S = 0.1  # An axis needs a length even if every time is zero.
# The fractions of the axis that a label needs on a wide screen, and on a phone.
_ROOM_FOR_A_LABEL = 0.06
_ROOM_ON_A_PHONE = 0.25

_HISTOGRAM_BINS = 40

_HEADROOM = 1.15  # The top of a curve's chart is this far above its highest point, which leaves room for a label.
_MOST_LEVELS = 4  # Of the horizontal rules above the lowest.
_LEAST_RISE = 0.01  # A figure that rises by less has no chart.

# A sparkline is drawn in a box of 100 by 24. These edges leave room for its dots.
_SPARK_RIGHT = 96
_SPARK_WIDTH = 92
_SPARK_BOTTOM = 21
_SPARK_HEIGHT = 18
_SPARK_SAMPLES = 40  # Only the newest are drawn, since more would blur together at that size.
_SPARK_DOTS = 7  # With more samples, only the newest gets a dot.


def escaped(value: object) -> Markup:
    """All that reaches the page passes through here. Only `tag` makes Markup of anything else."""
    return value if isinstance(value, Markup) else escape(visible(value))


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An element. `class_` is written as `class`, `text_anchor` as `text-anchor`, and an empty attribute not at all."""
    opening = name
    for key, value in attributes.items():
        if value != "":
            opening += f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"'
    return Markup(f"<{opening}>{''.join(map(escaped, children))}</{name}>")


def _percent(fraction: float) -> str:
    return f"{round(100 * fraction, 2):g}%"


class _Axis:
    """A time axis that starts at zero."""

    def __init__(self, longest_s: float) -> None:
        self.end_s = max(longest_s, _SHORTEST_AXIS_S) * (1 + _RIGHT_MARGIN)

    def at(self, seconds: float) -> str:
        return _percent(seconds / self.end_s)

    def ticks(self) -> Markup:
        fitting = [interval for interval in _ROUND_INTERVALS_S if self.end_s / interval <= _MOST_INTERVALS]
        interval_s = min(fitting, default=self.end_s / (_MOST_INTERVALS - 1))
        labels = []
        for number in range(math.floor(self.end_s * (1 - _RIGHT_MARGIN) / interval_s) + 1):
            seconds = interval_s * number
            label = f"{seconds / _MINUTE:g}m" if interval_s >= _MINUTE else f"{seconds:g}s"
            labels.append(tag("text", label, x=self.at(seconds), y=14, text_anchor="middle" if number else "start"))
        return tag("svg", *labels, class_="ticks", height=18, aria_hidden="true")


def timeline(chart: Timeline) -> Markup:
    """A grid of three columns: each bar's name, its segments and its total."""
    axis = _Axis(chart.end_s)
    blank = tag("span")
    cells = []
    budget_line = Markup()
    if chart.budget_s:
        x = axis.at(chart.budget_s)
        anchor = "end" if chart.budget_s > axis.end_s / 2 else "start"
        label = tag("text", f"{show_budget(chart.budget_s)} budget", class_="budget", x=x, y=13, text_anchor=anchor)
        cells += [blank, tag("svg", label, height=18), blank]
        budget_line = tag("line", class_="budget", x1=x, x2=x, y2=28)
    for bar in chart.bars:
        cells += [tag("span", bar.name), _bar(bar, axis, budget_line), tag("span", bar.total)]
    cells += [blank, axis.ticks(), blank]

    legend = []
    for kind, words in chart.legend.items():
        swatch = tag("svg", tag("rect", class_=kind, width=16, height=11), aria_hidden="true")
        legend.append(tag("span", swatch, words))
    grid = tag("div", Markup("\n").join(cells), class_="timeline")
    return grid + tag("p", *legend, chart.caption, class_="legend")


def _bar(bar: Bar, axis: _Axis, budget_line: Markup) -> Markup:
    segments = [_segment(segment, axis) for segment in bar.segments] or [tag("text", "n/a", y=18)]
    return tag("svg", *segments, budget_line, height=28, role="img", aria_label=f"{bar.name} {bar.total}")


def _segment(segment: Segment, axis: _Axis) -> Markup:
    """It is an SVG of its own, which clips its label."""
    parts = [tag("title", segment.tooltip), tag("rect", class_=segment.kind, y=3, width="100%", height=22)]
    width = segment.seconds / axis.end_s
    if segment.label and width > _ROOM_FOR_A_LABEL:
        class_ = segment.kind if width >= _ROOM_ON_A_PHONE else f"{segment.kind} wide-only"
        parts.append(tag("text", segment.label, class_=class_, x=5, y=18))
    return tag("svg", *parts, x=axis.at(segment.start_s), width=_percent(width), height=28)


def histogram(chart: Histogram) -> Markup:
    if not chart.samples_s:
        return Markup()
    axis = _Axis(max(chart.samples_s))
    counts = Counter(int(seconds / axis.end_s * _HISTOGRAM_BINS) for seconds in chart.samples_s)
    width = _percent(1 / _HISTOGRAM_BINS)
    bars = []
    for position, count in counts.items():
        height = count / max(counts.values())
        place = {"x": _percent(position / _HISTOGRAM_BINS), "y": _percent(1 - height)}
        title = tag("title", plural(count, chart.noun))
        bars.append(tag("rect", title, class_="setup", width=width, height=_percent(height), **place))
    rule = tag("line", class_="rule", x2="100%", y1="100%", y2="100%")
    return tag("svg", *bars, rule, height=64, role="img", aria_label=f"Times, by {chart.noun}") + axis.ticks()


def curve(chart: Curve) -> Markup:
    """It is drawn above its least value, since it seldom rises by much."""
    points = [*chart.points, chart.marked]
    least = min(point.value for point in points)
    top = _HEADROOM * (max(point.value for point in points) - least)
    if top < _LEAST_RISE:
        return Markup()
    axis = _Axis(max(point.seconds for point in points))
    is_a_count = isinstance(least, int)

    def place(point: Point) -> tuple[str, str]:
        return axis.at(point.seconds), _percent(1 - (point.value - least) / top)

    parts = _levels(top, is_a_count=is_a_count)
    for (x1, y1), (x2, y2) in pairwise(map(place, chart.points)):
        parts.append(tag("line", class_="curve", x1=x1, y1=y1, x2=x2, y2=y2))
    for point in chart.points:
        x, y = place(point)
        parts.append(tag("circle", tag("title", point.tooltip), class_="curve", cx=x, cy=y, r=3))
    x, y = place(chart.marked)
    anchor = "end" if chart.marked.seconds > 0.9 * axis.end_s else "middle"
    parts.append(tag("circle", tag("title", chart.marked.tooltip), class_="marked", cx=x, cy=y, r=5))
    parts.append(tag("text", chart.mark, class_="marked", x=x, y=y, dy=-10, text_anchor=anchor))

    base = f"{least:,}" if is_a_count else show_number(least)
    caption = tag("figcaption", f"{chart.name}: {base} at the least")
    plot = tag("svg", *parts, class_="plot", height=150, role="img", aria_label=f"{chart.name} by {chart.axis_name}")
    return tag("figure", caption, plot, axis.ticks(), tag("div", chart.axis_name, class_="axis"))


def _levels(top: float, *, is_a_count: bool) -> list[Markup]:
    """Horizontal rules, at 1, 2 or 5 times a power of ten."""
    closest = max(top / _MOST_LEVELS, 1) if is_a_count else top / _MOST_LEVELS
    power = 10.0 ** math.floor(math.log10(closest))
    interval = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= closest)
    parts = []
    for number in range(math.floor(top / interval) + 1):
        y = _percent(1 - interval * number / top)
        parts.append(tag("line", class_="rule", x2="100%", y1=y, y2=y))
        parts.append(tag("text", f"+{interval * number:,g}", x=-6, y=y, dy=4, text_anchor="end"))
    return parts


def meter(fraction: float) -> Markup:
    return tag("svg", tag("rect", width=_percent(fraction), height=9), class_="meter", aria_hidden="true")


def sparkline(samples: Sequence[float]) -> Markup:
    """The scale starts at zero, so that small changes look small, and steady times run along the middle."""
    recent = samples[-_SPARK_SAMPLES:]
    top_s = max(max(recent), 2 * min(recent)) or 1
    gaps = max(len(recent) - 1, 1)
    points = []
    for builds_ago, seconds in enumerate(reversed(recent)):
        x = _SPARK_RIGHT - _SPARK_WIDTH * builds_ago / gaps
        y = _SPARK_BOTTOM - _SPARK_HEIGHT * seconds / top_s
        points.append((f"{x:.1f}", f"{y:.1f}"))
    dotted = points if len(points) <= _SPARK_DOTS else points[:1]
    # A page may have thousands of these, and they hold only numbers, so they are not built tag by tag.
    line = " ".join(f"{x},{y}" for x, y in points)
    dots = "".join(f'<circle cx="{x}" cy="{y}" r="2.2"/>' for x, y in dotted)
    opening = '<svg class="spark" viewBox="0 0 100 24" role="img" aria-label="Times by build">'
    return Markup(f'{opening}<polyline points="{line}"/>{dots}</svg>')
