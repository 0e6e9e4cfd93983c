"""Where a build's time goes, what got slower, what to speed up, and what a faster build costs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from shardplan.build import FEWEST_BUILDS, Insights, Link, Outcome, OutOfReach, Reached, Slowdown
from shardplan.config import SETTINGS_PATH
from shardplan.model import UNNUMBERED
from shardplan.plan import Options
from shardplan.quantities import plural, show_budget, show_time
from shardplan.report.document import (
    Bar,
    Block,
    Bullets,
    Code,
    Curve,
    Form,
    Kind,
    Line,
    Point,
    Report,
    Row,
    Section,
    Segment,
    SideBySide,
    Span,
    Table,
    Text,
    Timeline,
    code,
)
from shardplan.report.figures import Minutes, minutes_heading, show_cost, show_number, some_of
from shardplan.report.proposals import proposal_as_json, proposal_blocks
from shardplan.text import capitalized, visible


class _Sizes(NamedTuple):
    """The most rows of each table, and the longest command that is shown with all its words."""

    links: int
    slowdowns: int
    savings: int
    floors: int
    points: int
    proposals: int
    unit: int


_SIZES: dict[Form, _Sizes] = {
    "text": _Sizes(links=4, slowdowns=3, savings=5, floors=3, points=6, proposals=1, unit=32),
    "markdown": _Sizes(links=12, slowdowns=5, savings=6, floors=4, points=7, proposals=5, unit=400),
    "html": _Sizes(links=30, slowdowns=5, savings=6, floors=4, points=7, proposals=5, unit=70),
}
_OBSTACLES_SHOWN = 8
_PATH = re.compile(r"(?!-)[^=]*(/|\.py)[^=]*")  # A word that is neither an option nor a variable.
_PLAIN_KEY = re.compile(r"[a-z][a-z0-9_-]*")
_NOT_TEXT_IN_YAML = frozenset("y n yes no on off true false null".split())


@dataclass
class InsightsReport(Report):
    insights: Insights

    def document(self, form: Form) -> list[Block]:
        insights = self.insights
        sizes = _SIZES[form]
        blocks: list[Block] = [Line(caveat, "warn") for caveat in _caveats(insights)]
        if insights.today.finish_s:
            parts = {
                "The long pole": _long_pole(insights.long_pole, sizes, form),
                "What got slower": _slower(insights, sizes),
                "What to speed up: halving it saves": _savings(insights, sizes) + _retries(insights),
                "What more shards cannot speed up": _floors(insights, sizes),
                "The price of speed": _curves(insights) + _prices(insights, sizes),
            }
            for title, body in parts.items():
                if body:
                    blocks.append(Section(title, body))
        if insights.proposals:
            blocks.append(Section("What needs fewer GPUs", proposal_blocks(insights.proposals, sizes.proposals)))
        if isinstance(insights.target, Reached):
            blocks.append(_reached(insights.target, insights))
        elif insights.target:
            blocks.append(_out_of_reach(insights.target, insights))
        return [Section(_headline(insights), blocks, anchor="insights", fits_the_screen=True)]

    def as_json(self) -> dict[str, Any]:
        insights = self.insights
        result = {
            "critical_path": [link.step for link in insights.long_pole],
            "slower": [_slowdown_as_json(slowdown) for slowdown in insights.slower.slowdowns],
            "savings": [_fields(saving) for saving in insights.savings],
            "curve": [_fields(point) for point in insights.curve],
            "today": _fields(insights.today),
            "floors": [_fields(floor) for floor in insights.floors],
            "retries": [_fields(retries) for retries in insights.retries],
            "proposals": list(map(proposal_as_json, insights.proposals)),
            "untimed": [*insights.gaps.untimed, *insights.gaps.unknown_keys],
        }
        if insights.target:
            result["target"] = _target_as_json(insights.target)
        return result


def _headline(insights: Insights) -> str:
    today = insights.today
    if not today.jobs and insights.gaps.optional:
        return "Every step is optional."
    if not today.finish_s:
        return "No step has a time yet. Run `shardplan fetch`, or `shardplan import`."
    how = "as planned" if insights.is_planned else "as checked in"
    return f"The build takes {show_time(today.finish_s)} {how}, with {_figures(today, insights)}."


def _minutes(outcome: Outcome, insights: Insights) -> Minutes:
    return Minutes.of(outcome, bool(insights.gpu_steps))


def _figures(outcome: Outcome, insights: Insights) -> str:
    words = f"{plural(outcome.jobs, 'job')} and {_minutes(outcome, insights)}"
    if outcome.cost is None:
        return words
    return f"{words}, at a cost of {show_cost(outcome.cost)}"


def _caveats(insights: Insights) -> list[str]:
    gaps = insights.gaps
    keys_by_caveat = {
        "Unknown, and so counted as no time": gaps.untimed,
        "Waited for, but in no pipeline and no history": gaps.unknown_keys,
        "Last ran on more shards than shown. Pass `--budget` to plan": gaps.sharded_elsewhere,
        "Run outside the fleet, since no agent can hold them": gaps.outside_the_fleet,
    }
    lines = []
    for caveat, keys in keys_by_caveat.items():
        if keys:
            lines.append(f"{caveat}: {some_of(keys)}.")
    if insights.max_gpus and insights.today.peak_gpus > insights.max_gpus:
        lines.append(f"It holds {insights.today.peak_gpus:,} GPUs at once, which is over `--max-gpus`.")
    if gaps.optional:
        lines.append(f"Left out: {plural(len(gaps.optional), 'optional step')}. `insights --optional` counts them.")
    return lines


def _long_pole(links: Sequence[Link], sizes: _Sizes, form: Form) -> list[Block]:
    def seconds(link: Link) -> float:
        return link.wait_s + (link.wall_s or 0)

    shorter = sorted(links, key=seconds, reverse=True)[sizes.links :]
    shown = [link for link in links if link not in shorter]
    blocks: list[Block] = []
    if form == "html":
        legend: dict[Kind, str] = {"slow": "waiting for an agent", "unit": "slowest job"}
        caption = "These steps decide when the build ends. On the right is when each is done."
        blocks.append(Timeline([_link_bar(link) for link in shown], legend=legend, caption=caption))
    else:
        blocks.append(Table([_link_row(link) for link in shown], text=["step"]))
    if shorter:
        total = show_time(sum(map(seconds, shorter)))
        blocks.append(Line(f"Not shown: {plural(len(shorter), 'shorter step')} on the path, {total} in all.", "soft"))
    return blocks


def _link_row(link: Link) -> Row:
    cells: dict[str, Text] = {
        "step": code(link.step),
        "jobs": str(link.jobs),
        "wait": show_time(link.wait_s),
        "wall": "unknown" if link.wall_s is None else show_time(link.wall_s),
        "ends at": show_time(link.finish_s),
    }
    return Row(cells)


def _link_bar(link: Link) -> Bar:
    start_s = link.finish_s - (link.wall_s or 0)
    segments = []
    if link.wait_s:
        tooltip = f"waits {show_time(link.wait_s)}"
        segments.append(Segment(start_s - link.wait_s, link.wait_s, "slow", tooltip))
    if link.wall_s:
        label = show_time(link.wall_s)
        if link.jobs != 1:
            label += f", {link.jobs} jobs"
        segments.append(Segment(start_s, link.wall_s, "unit", f"{link.step}: {label}", label))
    return Bar(link.step, "unknown" if link.wall_s is None else show_time(link.finish_s), segments)


def _slower(insights: Insights, sizes: _Sizes) -> list[Block]:
    slowdowns = insights.slower.slowdowns
    judged = len(insights.slower.judged_steps)
    if not judged:
        return [Line(f"Not known: no step has {FEWEST_BUILDS} builds with times.", "soft")]
    if not slowdowns:
        return [Line(f"Nothing, in {plural(judged, 'step')} with enough history.", "soft")]

    added = [Minutes.of(slowdown, slowdown.step in insights.gpu_steps) for slowdown in slowdowns]
    heading = minutes_heading(minutes.on_gpus for minutes in added[: sizes.slowdowns])
    rows = []
    for slowdown, minutes in zip(slowdowns[: sizes.slowdowns], added, strict=False):
        cells: dict[str, Text] = {
            "step": code(slowdown.step),
            "unit": _unit(slowdown.unit, sizes),
            "before": show_time(slowdown.before_s),
            "after": show_time(slowdown.after_s),
            heading: f"+{minutes.under(heading)}",
        }
        rows.append(Row(cells, remark=_since(slowdown)))
    blocks: list[Block] = [Table(rows, text=["step", "unit"])]
    if len(slowdowns) > len(rows):
        blocks.append(Line(f"In all, {len(slowdowns):,} slowdowns add {_total(added)} to a build.", "soft"))
    return blocks


def _total(spent: Sequence[Minutes]) -> str:
    totals = []
    for on_gpus in (True, False):
        if values := [minutes.value or 0 for minutes in spent if minutes.on_gpus == on_gpus]:
            totals.append(str(Minutes(sum(values), on_gpus)))
    return " and ".join(totals)


def _unit(name: str, sizes: _Sizes) -> Span:
    """The paths that a long command names say more than its start and its end."""
    if len(name) > sizes.unit:
        name = " ".join(filter(_PATH.fullmatch, name.split())) or name
    return code(name)


def _since(slowdown: Slowdown) -> Text:
    parts: list[str | Span] = []
    if slowdown.date and slowdown.build.startswith(UNNUMBERED):
        parts.append(f"since {slowdown.date}")  # The build's name was made up on import, and tells the reader nothing.
    else:
        parts += ["since build ", code(slowdown.build)]
        if slowdown.date:
            parts.append(f", {slowdown.date}")
    if slowdown.is_on_the_same_commit:
        parts.append(", with no new commit")
    if slowdown.commit_range:
        parts += [", ", code(slowdown.commit_range)]
    for change in slowdown.version_changes:
        parts += [f", {change.package} ", code(change.old), " to ", code(change.new)]
    if slowdown.test:
        parts += [", mostly ", code(slowdown.test)]
    return parts


def _savings(insights: Insights, sizes: _Sizes) -> list[Block]:
    """A third of the rows are kept for the largest savings in GPU-minutes, which may be off the critical path."""
    kept = sizes.savings // 3
    first = insights.savings[: sizes.savings - kept]
    rest = list(insights.savings[len(first) :])
    rest.sort(key=lambda saving: (saving.gpu_minutes, saving.job_minutes), reverse=True)
    shown = [*first, *rest[:kept]]
    heading = minutes_heading(saving.step in insights.gpu_steps for saving in shown)
    rows = []
    for saving in shown:
        minutes = Minutes.of(saving, saving.step in insights.gpu_steps)
        cells: dict[str, Text | None] = {
            "step": code(saving.step),
            "unit": _unit(saving.unit, sizes),
            "build": _time_saved(saving.build_seconds),
            "wall": _time_saved(saving.seconds),
            heading: minutes.under(heading) if minutes.value else "-",
            "shards": str(saving.shards) if saving.shards else None,
        }
        rows.append(Row(cells))
    return [Table(rows, text=["step", "unit"])] if rows else []


def _time_saved(seconds: float) -> str:
    return show_time(seconds) if round(seconds, 1) > 0 else "-"


def _retries(insights: Insights) -> list[Block]:
    retries = insights.retries
    if not retries:
        return []
    lost = f"{show_time(sum(step.seconds for step in retries))} of jobs"
    if on_gpus := [step.gpu_minutes for step in retries if step.step in insights.gpu_steps]:
        lost += f" and {Minutes(sum(on_gpus), on_gpus=True)}"
    return [Line(f"Retries lose {lost} a build, most in {some_of([retries[0].step])}.", "soft")]


def _floors(insights: Insights, sizes: _Sizes) -> list[Block]:
    rows = []
    for floor in insights.floors[: sizes.floors]:
        cells: dict[str, Text] = {
            "step": code(floor.step),
            "wall": show_time(floor.wall_s),
            "build": show_time(floor.finish_s),
        }
        rows.append(Row(cells, remark=floor.why))
    return [Table(rows, text=["step"])] if rows else []


def _curves(insights: Insights) -> list[Block]:
    def curve(name: str, figure: Callable[[Outcome], float]) -> Curve:
        points = []
        for outcome in [*insights.curve, insights.today]:
            tooltip = f"{show_time(outcome.finish_s)}: {_figures(outcome, insights)}"
            points.append(Point(outcome.finish_s, figure(outcome), tooltip))
        today = points.pop()
        return Curve(name, "the build's finish", points, today, "this build")

    spent = capitalized(_minutes(insights.today, insights).noun)
    curves = [
        curve("Jobs", lambda point: point.jobs),
        curve(spent, lambda point: _minutes(point, insights).value or 0.0),
        curve("Cost", lambda point: point.cost or 0.0),
    ]
    return [SideBySide(curves)]


def _prices(insights: Insights, sizes: _Sizes) -> list[Block]:
    today = insights.today
    today_minutes = _minutes(today, insights).value
    others = [point for point in insights.curve if point != today]
    points = _evenly_picked(others, sizes.points - 1)
    rows = []
    for point in sorted([today, *points], key=lambda point: -point.finish_s):
        finish = show_time(point.finish_s)
        if point is today:
            finish += " (planned)" if insights.is_planned else " (today)"
        minutes = _minutes(point, insights)
        cells = {
            "finish": finish,
            "jobs": f"{point.jobs:,}",
            minutes.heading: show_number(minutes.value),
            "change": _change(minutes.value, today_minutes),
            "cost": show_cost(point.cost),
        }
        rows.append(Row(cells))

    blocks: list[Block] = [Table(rows, text=["finish"])]
    if all(point.finish_s >= today.finish_s for point in points):
        blocks.append(Line("No other counts that are allowed would end the build sooner.", "soft"))
    elif not insights.target:
        blocks.append(Line("`insights --target TIME` gives the budgets for a finish.", "soft"))
    return blocks


def _change(new: float | None, old: float | None) -> str:
    if new is None or not old or new == old:
        return "-"
    return f"{new / old - 1:+.1%}"


def _evenly_picked(points: Sequence[Outcome], most: int) -> list[Outcome]:
    """The first and the last are always among them."""
    if len(points) <= most:
        return list(points)
    stride = (len(points) - 1) / (most - 1)
    return [points[round(position * stride)] for position in range(most)]


def _reached(target: Reached, insights: Insights) -> Section:
    outcome = f"{show_time(target.outcome.finish_s)} in a typical build, with {_figures(target.outcome, insights)}"
    title = f"{show_budget(target.target_s)} is within reach: {outcome}."
    if not target.budgets:
        return Section(title, [Line("No setting needs to change.")])
    blocks: list[Block] = [Line(f"Merge into {SETTINGS_PATH}, then run `shardplan balance --write`.")]
    for plan in target.plans:
        if plan.forecast and not plan.forecast.knows_the_chance:
            blocks.append(Line(f"`{plan.step.key}` never ran on so many shards, so its chance is not known."))
    return Section(title, [*blocks, Code(_settings_yaml(target), "yaml")])


def _out_of_reach(target: OutOfReach, insights: Insights) -> Section:
    wanted = show_budget(target.target_s)
    if not insights.today.finish_s:
        return Section(f"Whether {wanted} is within reach is not known.", [Line("No step has a time.")])
    if target.needed_s is None:
        title = f"{wanted} is out of reach: no counts were found that stay within `--max-gpus`."
        return Section(title, [Line("Raise `--max-gpus`, or make steps take turns with `depends_on`.")])

    title = f"{wanted} is out of reach: the fastest counts need {show_time(target.needed_s)} in a slow build."
    obstacles = []
    for floor in target.floors:
        why = floor.why.removesuffix(".")
        obstacles.append(f"`{floor.step}` is on a path that needs {show_time(floor.finish_s)}: {why}.")
    if not obstacles:
        obstacles = ["No one step is in the way: jobs wait for agents, for a `concurrency` limit, or for `--max-gpus`."]
    return Section(title, [Bullets(obstacles, _OBSTACLES_SHOWN)])


def _settings_yaml(target: Reached) -> str:
    """It also has the flags that were given, since `balance` would plan otherwise without them."""
    if not target.budgets:
        return ""
    flags = _as_settings(target.options)
    counts = {plan.step.key: plan.count for plan in target.plans}
    lines = ["steps:"]
    for key, own in target.budgets.items():
        settings = _as_settings(Options(budget_s=own.budget_s, max_shards=own.max_shards))
        if target.options.steps:
            settings = flags | settings
        text = ", ".join(f"{name}: {value}" for name, value in settings.items())
        lines.append(f"  {_yaml_key(key)}: {{{text}}}  # {plural(counts[key], 'shard')}")
    if not target.options.steps:
        lines += [f"{name}: {value}" for name, value in flags.items()]
    return "\n".join(lines) + "\n"


def _as_settings(options: Options) -> dict[str, object]:
    settings = {
        "budget": options.budget_s and _duration(options.budget_s),
        "confidence": options.confidence,
        "margin": options.margin,
        "max_shards": options.max_shards,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{rest}s"
    return f"{minutes}m{rest}s" if rest else f"{minutes}m"


def _yaml_key(key: str) -> str:
    """YAML's double quotes read the same escapes that `visible` writes."""
    if _PLAIN_KEY.fullmatch(key) and key not in _NOT_TEXT_IN_YAML:
        return key
    escaped = key.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{visible(escaped)}"'


def _fields(record: Any) -> dict[str, Any]:
    """The JSON has GPU-minutes for every step, so that a script reads one field."""
    return {name: value for name, value in asdict(record).items() if name != "job_minutes"}


def _slowdown_as_json(slowdown: Slowdown) -> dict[str, Any]:
    return {
        "step": slowdown.step,
        "unit": slowdown.unit,
        "build": slowdown.build,
        "before_s": slowdown.before_s,
        "after_s": slowdown.after_s,
        "gpu_minutes": slowdown.gpu_minutes,
        "test": slowdown.test or None,
        "date": slowdown.date or None,
        "commits": slowdown.commit_range or None,
        "version_changes": [change._asdict() for change in slowdown.version_changes],
    }


def _target_as_json(target: Reached | OutOfReach) -> dict[str, Any]:
    result = {"target_s": target.target_s, "reached": isinstance(target, Reached), "needed_s": target.needed_s}
    if isinstance(target, OutOfReach):
        return {**result, "floors": [_fields(floor) for floor in target.floors]}
    counts = {plan.step.key: plan.count for plan in target.plans}
    steps = []
    for key, budget in target.budgets.items():
        steps.append({"step": key, **asdict(budget), "shards": counts[key]})
    return {**result, **_fields(target.outcome), "steps": steps, "settings": _settings_yaml(target)}
