"""A step's shards: as planned, as they were measured, and the one against the other."""

from collections.abc import Sequence
from typing import NamedTuple

from shardplan.history import MeasuredBuild
from shardplan.model import ids
from shardplan.plan import StepPlan, forecast_seconds, slow_wall_s, typical_wall_s
from shardplan.quantities import plural, show_budget, show_time
from shardplan.report.document import (
    Bar,
    Block,
    Form,
    Kind,
    Line,
    Row,
    Section,
    Segment,
    Span,
    Style,
    Table,
    Text,
    Timeline,
    code,
)
from shardplan.text import capitalized

_AS_PLANNED = "Shown as planned. In a build, a free shard takes the next unit."
_UNITS_SHOWN: dict[Form, int] = {"text": 4, "markdown": 6}  # For each shard. `--json` has them all.
_MOST_UNITS_UNFOLDED = 16
_NARROWEST = 0.008  # Units with a smaller fraction of the axis would be slivers, so they are drawn as one segment.
_ROUNDING_S = 1e-6  # What is left of a subtraction below this is not a real time.

_MOST_BUILDS_UNFOLDED = 12
# These keep a comment on a pull request short enough to read.
_BUILDS_IN_A_COMMENT = 30
_WALLS_IN_A_COMMENT = 16
_VERDICT_STYLES: dict[str, Style] = {"within": "good", "over": "bad"}


def longest_first(units: Sequence[int], seconds: Sequence[float] | None) -> list[int]:
    """With no times, the units keep their order."""
    if not seconds:
        return list(units)
    return sorted(units, key=lambda unit: -seconds[unit])


def planned(plan: StepPlan, form: Form) -> list[Block]:
    if form == "html":
        return _unit_by_unit(plan)
    timeline = _with_longest_units(plan, _UNITS_SHOWN[form])
    if form == "markdown" and len(plan.units) > _MOST_UNITS_UNFOLDED:
        return [Section(f"The {plural(plan.count, 'shard')}", [timeline], "closed")]
    return [timeline]


def _setups_s(plan: StepPlan) -> list[tuple[float, float]]:
    """Each shard's typical set-up and its slow one, if the budget counts them."""
    if plan.forecast and plan.goal.count_setup:
        return [(forecast.typical_setup_s, forecast.slow_setup_s) for forecast in plan.forecasts]
    return [(0.0, 0.0)] * plan.count


def _name_of(plan: StepPlan, shard: int) -> str:
    size = f", {plural(plan.gpus_by_shard[shard], 'GPU')}" if plan.smaller else ""
    return f"shard {shard}{size}"


def _with_longest_units(plan: StepPlan, most_units: int) -> Timeline:
    """Each shard's tests and then a slow set-up, which is what is held against the budget."""
    assert plan.assignment
    test_s = plan.assignment.test_s
    setups_s = [slow_s for _, slow_s in _setups_s(plan)]
    bars = []
    for index, shard in enumerate(plan.assignment.shards):
        setup_s = setups_s[index]
        total = "n/a"
        segments = []
        if test_s:
            total = show_time(test_s[index])
            if setup_s:
                total += f" + {show_time(setup_s)}"
            segments = [Segment(0, test_s[index], "unit"), Segment(test_s[index], setup_s, "slow")]
        bars.append(Bar(_name_of(plan, index), total, segments, _longest_units(plan, shard, most_units)))

    legend: dict[Kind, str] = {"unit": "tests"}
    if any(setups_s):
        legend["slow"] = "slow set-up"
    header = ["", " + ".join(legend.values()), "units"]
    caption = _AS_PLANNED if plan.is_shared else ""
    if not test_s:
        return Timeline(bars, caption=caption, header=header)
    return Timeline(bars, plan.goal.budget_s, legend, caption, header)


def _longest_units(plan: StepPlan, shard: Sequence[int], most: int) -> list[tuple[Span, str]]:
    seconds = plan.unit_seconds
    shown = longest_first(shard, seconds)
    if len(shard) > most + 1:  # "and 1 more" would take as much room as the unit itself.
        shown = shown[:most]
    contents = []
    for unit in shown:
        time = show_time(seconds[unit]) if seconds else ""
        contents.append((code(plan.units[unit].name), time))
    if len(shown) < len(shard):
        more = Span(f"and {len(shard) - len(shown):,} more", "soft")
        contents.append((more, ""))
    return contents


def _unit_by_unit(plan: StepPlan) -> list[Block]:
    """Set-up, then the units in the order that they run, then what a slow set-up would add."""
    assert plan.assignment
    test_s = plan.assignment.test_s
    seconds = plan.unit_seconds
    walls_s = forecast_seconds(plan)
    if not test_s or not seconds or not walls_s:
        return []
    setups_s = _setups_s(plan)
    axis_s = max(max(test_s) + max(slow_s for _, slow_s in setups_s), plan.goal.budget_s or 0)
    narrowest_s = _NARROWEST * axis_s

    bars = []
    for index, shard in enumerate(plan.assignment.shards):
        usual_setup_s, slow_setup_s = setups_s[index]
        segments: list[Segment] = []
        short = [seconds[unit] for unit in shard if seconds[unit] < narrowest_s]
        _extend(segments, "set-up", usual_setup_s, "setup")
        units_s = sum(seconds[unit] for unit in shard)
        _extend(segments, "pytest's start-up", test_s[index] - units_s, "setup")
        for unit in shard:
            if seconds[unit] >= narrowest_s:
                _extend(segments, plan.units[unit].name, seconds[unit], "unit")
        _extend(segments, plural(len(short), "short unit"), sum(short), "unit")
        _extend(segments, "more if set-up is slow", slow_setup_s - usual_setup_s, "slow")
        bars.append(Bar(_name_of(plan, index), show_time(walls_s[index]), segments))

    legend: dict[Kind, str] = {"setup": "set-up", "unit": "tests", "slow": "more if set-up is slow"}
    caption = "The figure is a shard's typical wall."
    if plan.is_shared:
        caption += f" {_AS_PLANNED}"
    return [Timeline(bars, plan.goal.budget_s, legend, caption)]


def _extend(segments: list[Segment], name: str, seconds: float, kind: Kind) -> None:
    if seconds > _ROUNDING_S:
        start_s = segments[-1].end_s if segments else 0.0
        label = _short_name(name) if kind == "unit" else ""
        segments.append(Segment(start_s, seconds, kind, f"{name}: {show_time(seconds)}", label))


def _short_name(unit: str) -> str:
    """The most telling part of a unit's name, such as "llama" for `pytest -v lora/test_llama.py`."""
    paths = [word for word in unit.split() if "/" in word or ".py" in word]
    name = paths[-1] if paths else unit
    if ids.is_within_a_file(name):
        return name.rpartition(ids.SEPARATOR)[2]
    file_name = name.rstrip("/").rpartition("/")[2]
    return file_name.removeprefix("test_").removesuffix(".py")


def measured(
    past: Sequence[MeasuredBuild], held_out: Sequence[MeasuredBuild], budget_s: float | None, form: Form
) -> list[Section]:
    builds = [*past, *held_out] if form == "html" else past[-_BUILDS_IN_A_COMMENT:]
    if not builds:
        return []
    most_shards = max(len(build.shards) for build in builds)
    if form != "html":
        most_shards = min(most_shards, _WALLS_IN_A_COMMENT)

    rows = []
    for build in reversed(builds):
        verdict = build.verdict(budget_s)
        cells: dict[str, Text] = {
            "build": [_link_to(build), " (held out)" if build in held_out else ""],
            "budget": Span(verdict, _VERDICT_STYLES.get(verdict, "")),
        }
        for index in range(most_shards):
            cells[f"shard {index}"] = _wall(build, index, budget_s)
        cells["set-ups"] = ", ".join(map(show_time, build.setups[:_WALLS_IN_A_COMMENT])) or "n/a"
        rows.append(Row(cells))
    table = Table(rows, text=["build", "set-ups"], wide_only=["set-ups"])
    note = Line("A build is judged on its slowest shard, at the count that it ran with.", "soft")
    is_open = form == "html" and len(builds) <= _MOST_BUILDS_UNFOLDED
    title = f"Measured walls of {plural(len(builds), 'build')}, newest first"
    return [Section(title, [table, note], "open" if is_open else "closed")]


def _link_to(build: MeasuredBuild) -> Span:
    return Span(build.name, url=build.url)


def _wall(build: MeasuredBuild, index: int, budget_s: float | None) -> Span:
    if index >= len(build.shards):
        return Span("")
    wall_s = build.shards[index].wall_s
    state = build.shards[index].state
    ending = "" if state in ("passed", "missing") else f" ({state.replace('_', ' ')})"
    if wall_s is None:
        return Span(f"n/a{ending}", "soft")
    if budget_s and wall_s > budget_s:
        return Span(f"{show_time(wall_s)} (over){ending}", "bad")  # The word is for readers who cannot see the colour.
    return Span(show_time(wall_s) + ending)


class _Pair(NamedTuple):
    name: str
    forecast_s: float | None
    measured_s: float | None


def against(plan: StepPlan, build: MeasuredBuild, form: Form) -> Section:
    """The forecast beside a build that it was not made from."""
    pairs, _ = _paired(plan, build)
    block: Block
    if form == "html":
        bars = []
        for pair in pairs:
            bars.append(_one_bar(pair.name, "forecast", pair.forecast_s, "slow"))
            bars.append(_one_bar("", "measured", pair.measured_s, "unit"))
        block = Timeline(bars, plan.goal.budget_s)
    else:
        rows = []
        for name, forecast_s, measured_s in pairs:
            rows.append(Row({"": name, "forecast": show_time(forecast_s), "measured": show_time(measured_s)}))
        block = Table(rows, text=[""], most=_BUILDS_IN_A_COMMENT)
    summary = Line(capitalized(accuracy(plan, build)))
    return Section(["Forecast against build ", _link_to(build)], [summary, block])


def _one_bar(name: str, label: str, seconds: float | None, kind: Kind) -> Bar:
    if seconds is None:
        return Bar(name, "n/a", [])
    time = show_time(seconds)
    return Bar(name, time, [Segment(0, seconds, kind, f"{label}: {time}", label)])


def accuracy(plan: StepPlan, build: MeasuredBuild) -> str:
    """It may follow the build's name, so it starts in lower case."""
    took = f"its slowest shard took {show_time(build.worst_s)}"
    budget_s = plan.goal.budget_s
    verdict = build.verdict(budget_s)
    if budget_s and verdict != "n/a":
        took += f", {verdict} the {show_budget(budget_s)} budget"
    forecast = "n/a"
    if plan.assignment:
        typical = show_time(typical_wall_s(plan))
        slow = show_time(slow_wall_s(plan))
        forecast = f"{typical} typically and {slow} when slow"
    _, caveat = _paired(plan, build)
    return f"{took}; the forecast was {forecast}. {caveat}".rstrip()


def _paired(plan: StepPlan, build: MeasuredBuild) -> tuple[list[_Pair], str]:
    """Each measured wall with its forecast, and what a reader has to know of how they were paired."""
    forecast = forecast_seconds(plan) or []
    walls = [shard.wall_s for shard in build.shards]
    unpaired = [_Pair(f"shard {index}", None, wall_s) for index, wall_s in enumerate(walls)]
    if len(forecast) != len(walls):
        return unpaired, f"It had {plural(len(walls), 'job')}, and the plan has {plan.count}."
    if build.is_shared and not plan.is_shared:
        return unpaired, "Its shards shared work, and the plan's do not, so no shard has a forecast."
    if build.numbered:
        names = [pair.name for pair in unpaired]
        return list(map(_Pair, names, forecast, walls)), ""
    forecast = sorted(forecast, reverse=True)
    walls.sort(key=lambda wall_s: wall_s or 0, reverse=True)
    names = [f"rank {position + 1}" for position in range(len(walls))]
    pairs = list(map(_Pair, names, forecast, walls))
    return pairs, "Its jobs name no shard, so the slowest is paired with the slowest planned, and so on."
