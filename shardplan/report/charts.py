"""The geometry of the page's charts. Widths are percentages, so that a chart fits any screen with legible text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.fleet.joint import BuildPlan
from shardplan.model.plan import StepPlan
from shardplan.quantities import plural, show_time
from shardplan.report.fleet_view import agent_name, job_name

_NARROWEST_PERCENT = 0.8
_TICKS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400, 604800)
_SPARK_SAMPLES = 40
_BINS = 40


@dataclass(frozen=True)
class Axis:
    end_s: float
    budget_s: float | None = None

    @classmethod
    def over(cls, times: Sequence[float | None], budget_s: float | None = None) -> "Axis":
        return cls(max(budget_s or 0, *(seconds or 0 for seconds in times), 0.1) * 1.04, budget_s)

    def at(self, seconds: float) -> float:
        return round(100 * seconds / self.end_s, 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = next((step for step in _TICKS_S if self.end_s / step <= 6), self.end_s / 5)
        marks = [step * count for count in range(math.floor(self.end_s * 0.96 / step) + 1)]
        return [(self.at(mark), f"{mark / 60:g}m" if step >= 60 else f"{mark:g}s") for mark in marks]


@dataclass(frozen=True)
class Segment:
    start_s: float
    seconds: float
    kind: str  # a class in the style sheet
    title: str
    label: str = ""


@dataclass(frozen=True)
class Lane:
    name: str
    figure: str
    segments: list[Segment]


@dataclass(frozen=True)
class Timeline:
    axis: Axis
    lanes: list[Lane]


def shard_timeline(plan: StepPlan) -> Timeline | None:
    """Set-up, then the units in the order that they run, then what a slow set-up would add."""
    assignment, seconds = plan.assignment, plan.unit_seconds
    if not (assignment and assignment.test_s and seconds and plan.problem and plan.problem.forecast):
        return None
    usual_s, slow_s = (
        getattr(plan.problem.forecast, name) * plan.goal.count_setup for name in ("typical_setup_s", "slow_setup_s")
    )
    axis, lanes = Axis.over([max(assignment.test_s) + slow_s], plan.goal.budget_s), []
    for index, (shard, test_s) in enumerate(zip(assignment.shards, assignment.test_s, strict=True)):
        wide = [unit for unit in shard if axis.at(seconds[unit]) >= _NARROWEST_PERCENT]
        parts = [
            (usual_s, "setup", "set-up"),
            (test_s - sum(seconds[unit] for unit in shard), "setup", "pytest's start-up"),
        ]
        parts += [(seconds[unit], "unit", plan.units[unit].name) for unit in wide]
        rest_s = sum(seconds[unit] for unit in shard) - sum(seconds[unit] for unit in wide)
        parts += [
            (rest_s, "unit", plural(len(shard) - len(wide), "short unit")),
            (slow_s - usual_s, "slow", "more if set-up is slow"),
        ]
        segments, clock = [], 0.0
        for taken, kind, name in (part for part in parts if part[0] > 1e-6):
            segments.append(
                Segment(clock, taken, kind, f"{name}: {show_time(taken)}", _short(name) if kind == "unit" else "")
            )
            clock += taken
        lanes.append(Lane(f"shard {index}", show_time(test_s + usual_s), segments))
    return Timeline(axis, lanes)


def comparison_timeline(shards: Sequence[tuple[str, float | None, float | None]], budget_s: float | None) -> Timeline:
    lanes = []
    for name, forecast, measured in shards:
        for kind, word, seconds in (("slow", "forecast", forecast), ("unit", "measured", measured)):
            bar = [] if seconds is None else [Segment(0, seconds, kind, f"{word}: {show_time(seconds)}", word)]
            lanes.append(Lane(name if kind == "slow" else "", show_time(seconds), bar))
    return Timeline(Axis.over([seconds for _, *pair in shards for seconds in pair], budget_s), lanes)


def build_timeline(build: BuildPlan) -> Timeline:
    path, by_agent = set(build.placement.critical_path), dict[str, list[Segment]]()
    for job in sorted(build.placement.jobs, key=lambda job: (job.queue, job.agent, job.start_s)):
        if job.finish_s == job.start_s:
            continue  # its time is unknown, which the sentence above the chart says
        name, is_critical = job_name(build, job), job in path
        title = f"{name}: {show_time(job.start_s)} to {show_time(job.finish_s)}"
        segment = Segment(
            job.start_s,
            job.finish_s - job.start_s,
            "critical" if is_critical else "unit",
            title,
            "* " * is_critical + name,
        )
        by_agent.setdefault(agent_name(job) or name, []).append(segment)
    lanes = [Lane(agent, show_time(jobs[-1].start_s + jobs[-1].seconds), jobs) for agent, jobs in by_agent.items()]
    return Timeline(Axis.over([build.placement.finish_s]), lanes)


def histogram(samples: Sequence[float]) -> tuple[Axis, list[tuple[float, float, int]]]:
    """Each bar's left edge and height in percent, and its number of samples."""
    axis, counts = Axis.over(samples), [0] * _BINS
    for seconds in samples:
        counts[int(axis.at(seconds) * _BINS / 100)] += 1
    return axis, [
        (at * 100 / _BINS, round(100 * count / max(counts), 1), count) for at, count in enumerate(counts) if count
    ]


def sparkline(samples: Sequence[float]) -> list[tuple[float, float]]:
    """Points in a box of 100 by 24, on a scale from zero, so that small changes look small."""
    recent = samples[-_SPARK_SAMPLES:]
    top, gaps = max(max(recent, default=0), 2 * min(recent, default=0)) or 1, max(len(recent) - 1, 1)
    return [
        (round(96 - 92 * (len(recent) - 1 - at) / gaps, 1), round(21 - 18 * s / top, 1)) for at, s in enumerate(recent)
    ]


def _short(name: str) -> str:
    word = next((word for word in reversed(name.split()) if "/" in word or ".py" in word), name)
    return (
        word.rpartition("::")[2]
        if "::" in word
        else word.rstrip("/").rpartition("/")[2].removeprefix("test_").removesuffix(".py")
    )
