"""A page's charts, as SVG. Positions are percentages, so a chart fits any screen and its text stays legible."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from markupsafe import Markup, escape

from shardplan.quantities import plural, show_budget
from shardplan.report.document import Curve, Histogram, Point, Segment, Timeline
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

_TICKS = '<svg class="ticks" height="18" aria-hidden="true">{labels}</svg>'
_BUDGET_LABEL = """<span></span>
<svg height="18"><text class="budget" x="{x}" y="13" text-anchor="{anchor}">{budget} budget</text></svg>
<span></span>"""
_BAR = """<span>{name}</span>
<svg height="28" role="img" aria-label="{name} {total}">{segments}{budget_line}</svg>
<span>{total}</span>"""
# A segment is an SVG of its own, which clips its label.
_SEGMENT = """<svg x="{x}" width="{width}" height="28"><title>{tooltip}</title>
<rect class="{kind}" y="3" width="100%" height="22"/>{label}</svg>"""
_SWATCH = '<span><svg aria-hidden="true"><rect class="{kind}" width="16" height="11"/></svg>{words}</span>'
_TIMELINE = """<div class="timeline">{rows}
<span></span>{ticks}<span></span></div>
<p class="legend">{legend}{caption}</p>"""
_HISTOGRAM = """<svg height="64" role="img" aria-label="Times, by {noun}">{bars}
<line class="rule" x2="100%" y1="100%" y2="100%"/></svg>{ticks}"""
_LEVEL = """<line class="rule" x2="100%" y1="{y}" y2="{y}"/>
<text x="-6" y="{y}" dy="4" text-anchor="end">+{rise}</text>"""
_MARK = """<circle class="marked" cx="{x}" cy="{y}" r="5"><title>{tooltip}</title></circle>
<text class="marked" x="{x}" y="{y}" dy="-10" text-anchor="{anchor}">{words}</text>"""
_CURVE = """<figure><figcaption>{name}: {least} at the least</figcaption>
<svg class="plot" height="150" role="img" aria-label="{name} by {axis_name}">{parts}</svg>
{ticks}<div class="axis">{axis_name}</div></figure>"""
_METER = '<svg class="meter" aria-hidden="true"><rect width="{width}" height="9"/></svg>'


def escaped(value: object) -> Markup:
    """All that reaches the page passes through here. Markup is what has been here already."""
    return value if isinstance(value, Markup) else escape(visible(value))


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An element. `class_` is written as `class`, `text_anchor` as `text-anchor`, and an empty attribute not at all."""
    opening = name
    for key, value in attributes.items():
        if value != "":
            opening += f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"'
    return Markup(f"<{opening}>{''.join(map(escaped, children))}</{name}>")


def lines(parts: Iterable[Markup]) -> Markup:
    return Markup("\n").join(parts)


def _markup(template: str, **values: object) -> Markup:
    shown = {name: escaped(value) for name, value in values.items()}
    return Markup(template).format_map(shown)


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
        last = math.floor(self.end_s * (1 - _RIGHT_MARGIN) / interval_s)
        for number in range(last + 1):
            seconds = interval_s * number
            label = f"{seconds / _MINUTE:g}m" if interval_s >= _MINUTE else f"{seconds:g}s"
            labels.append(tag("text", label, x=self.at(seconds), y=14, text_anchor="middle" if number else "start"))
        return _markup(_TICKS, labels=lines(labels))


def timeline(chart: Timeline) -> Markup:
    """A grid of three columns: each bar's name, its segments and its total."""
    axis = _Axis(chart.end_s)
    rows = []
    budget_line = Markup()
    if chart.budget_s:
        x = axis.at(chart.budget_s)
        anchor = "end" if chart.budget_s > axis.end_s / 2 else "start"
        rows.append(_markup(_BUDGET_LABEL, x=x, anchor=anchor, budget=show_budget(chart.budget_s)))
        budget_line = tag("line", class_="budget", x1=x, x2=x, y2=28)
    for bar in chart.bars:
        segments = lines(_segment(segment, axis) for segment in bar.segments)
        if not segments:
            segments = tag("text", "n/a", y=18)
        rows.append(_markup(_BAR, name=bar.name, total=bar.total, segments=segments, budget_line=budget_line))
    legend = []
    for kind, words in chart.legend.items():
        legend.append(_markup(_SWATCH, kind=kind, words=words))
    return _markup(_TIMELINE, rows=lines(rows), ticks=axis.ticks(), legend=lines(legend), caption=chart.caption)


def _segment(segment: Segment, axis: _Axis) -> Markup:
    width = segment.seconds / axis.end_s
    label = Markup()
    if segment.label and width > _ROOM_FOR_A_LABEL:
        class_ = segment.kind if width >= _ROOM_ON_A_PHONE else f"{segment.kind} wide-only"
        label = tag("text", segment.label, class_=class_, x=5, y=18)
    x = axis.at(segment.start_s)
    return _markup(_SEGMENT, x=x, width=_percent(width), tooltip=segment.tooltip, kind=segment.kind, label=label)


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
    return _markup(_HISTOGRAM, noun=chart.noun, bars=lines(bars), ticks=axis.ticks())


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
        height = (point.value - least) / top
        return axis.at(point.seconds), _percent(1 - height)

    parts = _levels(top, is_a_count=is_a_count)
    for (x1, y1), (x2, y2) in pairwise(map(place, chart.points)):
        parts.append(tag("line", class_="curve", x1=x1, y1=y1, x2=x2, y2=y2))
    for point in chart.points:
        x, y = place(point)
        parts.append(tag("circle", tag("title", point.tooltip), class_="curve", cx=x, cy=y, r=3))
    x, y = place(chart.marked)
    anchor = "end" if chart.marked.seconds > 0.9 * axis.end_s else "middle"
    parts.append(_markup(_MARK, x=x, y=y, anchor=anchor, tooltip=chart.marked.tooltip, words=chart.mark))
    return _markup(
        _CURVE,
        name=chart.name,
        least=f"{least:,}" if is_a_count else show_number(least),
        axis_name=chart.axis_name,
        parts=lines(parts),
        ticks=axis.ticks(),
    )


def _levels(top: float, *, is_a_count: bool) -> list[Markup]:
    """Horizontal rules, at 1, 2 or 5 times a power of ten."""
    closest = max(top / _MOST_LEVELS, 1) if is_a_count else top / _MOST_LEVELS
    power = 10.0 ** math.floor(math.log10(closest))
    candidates = [factor * power for factor in (1, 2, 5, 10)]
    interval = min(candidate for candidate in candidates if candidate >= closest)
    parts = []
    for number in range(math.floor(top / interval) + 1):
        rise = interval * number
        y = _percent(1 - rise / top)
        parts.append(_markup(_LEVEL, y=y, rise=f"{rise:,g}"))
    return parts


def meter(fraction: float) -> Markup:
    return _markup(_METER, width=_percent(fraction))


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
