"""The page's timelines: rows of coloured segments along one time axis."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shardplan.build import BuildPlan, forecast_seconds
from shardplan.model import ids
from shardplan.plan import StepPlan
from shardplan.quantities import plural, show_time
from shardplan.report.accuracy import ShardWalls
from shardplan.report.charts import Axis
from shardplan.report.fleet_view import agent_name, job_name

Kind = Literal["setup", "unit", "slow", "critical"]  # Each is a class in page.css.

_NARROWEST_PERCENT = 0.8  # Narrower units would be slivers, so they are drawn together as one segment.
_ROUNDING_S = 1e-6  # What is left of a subtraction below this is not a real time.


@dataclass(frozen=True)
class Segment:
    start_s: float
    seconds: float
    kind: Kind
    tooltip: str
    label: str = ""


@dataclass(frozen=True)
class Row:
    name: str
    total: str  # The time that is written at the row's end.
    segments: list[Segment]


@dataclass(frozen=True)
class Timeline:
    axis: Axis
    rows: list[Row]


class _Phase(NamedTuple):
    """Something that a shard spends time on."""

    name: str
    seconds: float
    kind: Kind


def shard_timeline(plan: StepPlan) -> Timeline | None:
    """A row for each shard: set-up, then the units in the order that they run, then what a slow set-up would add."""
    assignment = plan.assignment
    seconds = plan.unit_seconds
    if not assignment or not assignment.test_s or not seconds or not plan.forecast:
        return None
    usual_setup_s = slow_setup_s = 0.0
    if plan.goal.count_setup:
        usual_setup_s = plan.forecast.typical_setup_s
        slow_setup_s = plan.forecast.slow_setup_s

    axis = Axis.over([max(assignment.test_s) + slow_setup_s], plan.goal.budget_s)
    rows = []
    for index, (shard, wall_s) in enumerate(zip(assignment.shards, forecast_seconds(plan) or [], strict=True)):
        test_s = assignment.test_s[index]
        units = [_Phase(plan.units[unit].name, seconds[unit], "unit") for unit in shard]
        phases = [
            _Phase("set-up", usual_setup_s, "setup"),
            _Phase("pytest's start-up", test_s - _total_s(units), "setup"),
            *_with_short_units_merged(units, axis),
            _Phase("more if set-up is slow", slow_setup_s - usual_setup_s, "slow"),
        ]
        # Where shards share work, a build's shards need not run the units that they own.
        name = f"owner {index}" if assignment.claims else f"shard {index}"
        rows.append(Row(name, show_time(wall_s), _end_to_end(phases)))
    return Timeline(axis, rows)


def _total_s(phases: Sequence[_Phase]) -> float:
    return sum(phase.seconds for phase in phases)


def _with_short_units_merged(units: Sequence[_Phase], axis: Axis) -> list[_Phase]:
    wide = [unit for unit in units if axis.percent(unit.seconds) >= _NARROWEST_PERCENT]
    name = plural(len(units) - len(wide), "short unit")
    return [*wide, _Phase(name, _total_s(units) - _total_s(wide), "unit")]


def _end_to_end(phases: Sequence[_Phase]) -> list[Segment]:
    segments = []
    start_s = 0.0
    for name, seconds, kind in phases:
        if seconds > _ROUNDING_S:
            label = _short_name(name) if kind == "unit" else ""
            segments.append(Segment(start_s, seconds, kind, f"{name}: {show_time(seconds)}", label))
            start_s += seconds
    return segments


def _short_name(unit: str) -> str:
    """The most telling part of a unit's name, such as "llama" for `pytest -v lora/test_llama.py`."""
    paths = [word for word in unit.split() if "/" in word or ".py" in word]
    name = paths[-1] if paths else unit
    if not ids.is_within_a_file(name):
        file_name = name.rstrip("/").rpartition("/")[2]
        return file_name.removeprefix("test_").removesuffix(".py")
    while ids.is_within_a_file(name):
        name = ids.parse(name).inside
    return name


def accuracy_timeline(shards: Sequence[ShardWalls], budget_s: float | None) -> Timeline:
    """Two rows for each shard: its forecast wall, and its measured one."""
    rows = []
    times = []
    for shard in shards:
        rows.append(_one_bar(shard.name, "forecast", shard.forecast_s, "slow"))
        rows.append(_one_bar("", "measured", shard.measured_s, "unit"))
        times += [shard.forecast_s, shard.measured_s]
    return Timeline(Axis.over(times, budget_s), rows)


def _one_bar(name: str, label: str, seconds: float | None, kind: Kind) -> Row:
    segments = []
    if seconds is not None:
        segments.append(Segment(0, seconds, kind, f"{label}: {show_time(seconds)}", label))
    return Row(name, show_time(seconds), segments)


def build_timeline(build: BuildPlan) -> Timeline:
    """A row for each agent, and one for each job that runs outside the fleet."""
    critical = set(build.placement.critical_path)
    by_agent = defaultdict(list)
    for job in sorted(build.placement.jobs, key=lambda job: (job.queue, job.agent, job.start_s)):
        seconds = job.finish_s - job.start_s
        if not seconds:
            continue  # Its time is unknown, which the sentence above the chart says.
        name = job_name(build, job)
        tooltip = f"{name}: {show_time(job.start_s)} to {show_time(job.finish_s)}"
        if job in critical:
            segment = Segment(job.start_s, seconds, "critical", tooltip, f"* {name}")
        else:
            segment = Segment(job.start_s, seconds, "unit", tooltip, name)
        by_agent[agent_name(job) or name].append(segment)

    rows = []
    for agent, segments in by_agent.items():
        last = segments[-1]
        rows.append(Row(agent, show_time(last.start_s + last.seconds), segments))
    return Timeline(Axis.over([build.placement.finish_s]), rows)
