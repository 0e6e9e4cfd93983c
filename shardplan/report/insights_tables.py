"""The sentences and tables that every form of the insights shares. Backticks in a sentence mark users' text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from shardplan.build import FEWEST_BUILDS, Insights, Slowdown
from shardplan.model import UNNUMBERED
from shardplan.quantities import plural, show_time
from shardplan.report.insights_target import figures
from shardplan.report.summary import show_number
from shardplan.text import shortened

Item = TypeVar("Item")

_MOST_KEYS_NAMED = 3  # Further steps are only counted, so that a sentence stays short.
_LONGEST_KEY = 48  # A longer key is shortened in a sentence, for the same reason.


class Sizes(NamedTuple):
    """The most rows of each table."""

    links: int
    slowdowns: int
    savings: int
    floors: int
    points: int


ONE_SCREEN = Sizes(links=4, slowdowns=3, savings=5, floors=3, points=6)
A_PAGE = Sizes(links=12, slowdowns=5, savings=6, floors=4, points=7)


class Row(NamedTuple):
    step: str
    figures: list[str]
    unit: str = ""
    remark: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    columns: list[str]  # Of the figures.
    rows: list[Row]
    footer: str = ""  # With no rows, it says why there are none.
    names_steps: bool = True  # False where a row's name is our own word.
    remark_lines: int = 1  # The most that a terminal gives to a remark.


def headline(insights: Insights) -> str:
    if not insights.today.jobs and insights.gaps.optional:
        return "Every step is optional."
    if not insights.today.finish_s:
        return "No step has a time yet. Run `shardplan fetch`, or `shardplan import`."
    how = "as planned" if insights.is_planned else "as checked in"
    return f"The build takes {show_time(insights.today.finish_s)} {how}, with {figures(insights.today)}."


def caveats(insights: Insights) -> list[str]:
    gaps = insights.gaps
    lines = []
    if gaps.untimed:
        lines.append(f"Unknown, and so counted as no time: {some_of(gaps.untimed)}.")
    if gaps.unknown_keys:
        lines.append(f"Waited for, but in no pipeline and no history: {some_of(gaps.unknown_keys)}.")
    if gaps.sharded_elsewhere:
        lines.append(f"Last ran on more shards than shown. Pass `--budget` to plan: {some_of(gaps.sharded_elsewhere)}.")
    if gaps.outside_the_fleet:
        lines.append(f"Run outside the fleet, since no agent can hold them: {some_of(gaps.outside_the_fleet)}.")
    if insights.max_gpus and insights.today.peak_gpus > insights.max_gpus:
        lines.append(f"It holds {insights.today.peak_gpus:,} GPUs at once, which is over `--max-gpus`.")
    if gaps.optional:
        lines.append(f"Left out: {plural(len(gaps.optional), 'optional step')}. `insights --optional` counts them.")
    return lines


def long_pole_section(insights: Insights, sizes: Sizes) -> Section:
    links = insights.long_pole
    longest = sorted(links, key=lambda link: -link.wait_s - (link.wall_s or 0))[: sizes.links]
    rows = []
    for link in links:
        if link in longest:
            wall = "unknown" if link.wall_s is None else show_time(link.wall_s)
            rows.append(Row(link.step, [str(link.jobs), show_time(link.wait_s), wall, show_time(link.finish_s)]))
    footer = ""
    if shorter := [link for link in links if link not in longest]:
        seconds = sum(link.wait_s + (link.wall_s or 0) for link in shorter)
        footer = f"Not shown: {plural(len(shorter), 'shorter step')} on the path, {show_time(seconds)} in all."
    return Section("The long pole", ["jobs", "wait", "wall", "ends at"], rows, footer)


def slower_section(insights: Insights, sizes: Sizes) -> Section:
    slower = insights.slower
    rows = []
    for slowdown in slower.slowdowns[: sizes.slowdowns]:
        times = [show_time(slowdown.before_s), show_time(slowdown.after_s), f"+{show_number(slowdown.gpu_minutes)}"]
        rows.append(Row(slowdown.step, times, slowdown.unit, _since(slowdown)))
    footer = ""
    if not slower.judged_steps:
        footer = f"Not known: no step has {FEWEST_BUILDS} builds with times."
    elif not rows:
        footer = f"Nothing, in {plural(len(slower.judged_steps), 'step')} with enough history."
    elif len(slower.slowdowns) > len(rows):
        total = show_number(sum(slowdown.gpu_minutes for slowdown in slower.slowdowns))
        footer = f"In all, {len(slower.slowdowns):,} slowdowns add {total} GPU-minutes to a build."
    return Section("What got slower", ["before", "after", "GPU-min"], rows, footer, remark_lines=2)


def savings_section(insights: Insights, sizes: Sizes) -> Section:
    """Some rows are kept for the largest savings in GPU-minutes, which may be off the critical path."""
    savings = insights.savings
    first = list(savings[: sizes.savings - sizes.savings // 3])
    costliest = sorted(savings[len(first) :], key=lambda saving: -saving.gpu_minutes)
    shown = first + costliest[: sizes.savings - len(first)]
    has_shards = any(saving.shards for saving in shown)
    rows = []
    for saving in shown:
        cells = [_time_saved(saving.build_seconds), _time_saved(saving.seconds), _gpu_minutes_saved(saving.gpu_minutes)]
        if has_shards:
            cells.append(str(saving.shards or "-"))
        rows.append(Row(saving.step, cells, saving.unit))
    columns = ["build", "wall", "GPU-min"]
    if has_shards:
        columns.append("shards")
    return Section("What to speed up: halving it saves", columns, rows, _retries(insights))


def floors_section(insights: Insights, sizes: Sizes) -> Section:
    rows = []
    for floor in insights.floors[: sizes.floors]:
        rows.append(Row(floor.step, [show_time(floor.wall_s), show_time(floor.finish_s)], remark=floor.why))
    return Section("Floors that no count gets past", ["wall", "build"], rows)


def curve_section(insights: Insights, sizes: Sizes) -> Section:
    today = insights.today
    points = _evenly_picked([point for point in insights.curve if point != today], sizes.points - 1)
    has_cost = today.cost is not None
    rows = []
    for point in sorted([today, *points], key=lambda point: -point.finish_s):
        cells = [f"{point.jobs:,}", show_number(point.gpu_minutes), _change(point.gpu_minutes, today.gpu_minutes)]
        if has_cost:
            cells.append(f"{point.cost or 0:,.2f}")
        name = show_time(point.finish_s)
        if point is today:
            name += " (planned)" if insights.is_planned else " (today)"
        rows.append(Row(name, cells))
    columns = ["jobs", "GPU-min", "change"]
    if has_cost:
        columns.append("cost")
    footer = ""
    if all(point.finish_s >= today.finish_s for point in points):
        footer = "No other counts that are allowed would end the build sooner."
    elif not insights.target:
        footer = "`insights --target TIME` gives the budgets for a finish."
    return Section("The price of speed", columns, rows, footer, names_steps=False)


def sections(insights: Insights, sizes: Sizes) -> list[Section]:
    if not insights.today.finish_s:
        return []
    makers = (long_pole_section, slower_section, savings_section, floors_section, curve_section)
    found = [make(insights, sizes) for make in makers]
    return [section for section in found if section.rows or section.footer]


def short_unit(unit: str, width: int) -> str:
    """The paths that a long command names say more than its start and its end."""
    if len(unit) > width:
        paths = [word for word in unit.split() if not word.startswith("-") and ("/" in word or ".py" in word)]
        unit = " ".join(path for path in paths if "=" not in path) or unit
    return shortened(unit, width)


def some_of(keys: Sequence[str]) -> str:
    names = ", ".join(f"`{shortened(key, _LONGEST_KEY)}`" for key in keys[:_MOST_KEYS_NAMED])
    if len(keys) > _MOST_KEYS_NAMED:
        return f"{names} and {len(keys) - _MOST_KEYS_NAMED:,} more"
    return names


def _since(slowdown: Slowdown) -> str:
    if slowdown.date and slowdown.build.startswith(UNNUMBERED):
        facts = [f"since {slowdown.date}"]  # The build's name was made up on import, and tells the reader nothing.
    else:
        facts = [f"since build `{slowdown.build}`"]
        if slowdown.date:
            facts.append(slowdown.date)
    if slowdown.is_on_the_same_commit:
        facts.append("with no new commit")
    if slowdown.commit_range:
        facts.append(f"`{slowdown.commit_range}`")
    for change in slowdown.version_changes:
        facts.append(f"{change.package} `{change.old}` to `{change.new}`")
    if slowdown.test:
        facts.append(f"mostly `{slowdown.test}`")
    return ", ".join(facts)


def _retries(insights: Insights) -> str:
    retries = insights.retries
    if not retries:
        return ""
    gpu_minutes = show_number(sum(step.gpu_minutes for step in retries))
    job_time = show_time(sum(step.seconds for step in retries))
    worst = shortened(retries[0].step, _LONGEST_KEY)
    return f"Retries lose {job_time} of jobs and {gpu_minutes} GPU-minutes a build, most in `{worst}`."


def _time_saved(seconds: float) -> str:
    return show_time(seconds) if round(seconds, 1) > 0 else "-"


def _gpu_minutes_saved(gpu_minutes: float) -> str:
    return show_number(gpu_minutes) if gpu_minutes else "-"


def _change(new: float, old: float) -> str:
    if not old or new == old:
        return "-"
    return f"{new / old - 1:+.1%}"


def _evenly_picked(items: Sequence[Item], most: int) -> list[Item]:
    """The first and the last are always among them."""
    if len(items) <= most:
        return list(items)
    return [items[round(at * (len(items) - 1) / (most - 1))] for at in range(most)]
