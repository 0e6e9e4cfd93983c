"""What to speed up: what halving a unit, or a step's set-up, would save."""

from collections.abc import Iterator
from dataclasses import dataclass

from shardplan.build.fleet.graph import Timed
from shardplan.build.fleet.job_times import forecast_seconds
from shardplan.build.insights.build import Build
from shardplan.build.insights.halving import Halved, Halver
from shardplan.build.insights.progress import Track
from shardplan.plan import StepPlan

SETUP = "set-up"
WHOLE_STEP = "whole step"

# Each saving is scored again, so only the likeliest are tried: those of the longest steps on the critical path, and of
# the steps that take the most GPU time.
_MOST_CRITICAL_STEPS = 8
_MOST_COSTLY_STEPS = 12
_UNITS_IN_ALL = 60  # They are shared out among those steps, so that a build of one step has all its long units tried.
_FEWEST_UNITS = 3
_LEAST_SAVED_S = 0.5  # Less than this is not worth a line.
_LEAST_SOONER = 0.01  # A smaller share of the finish is lost in a build's noise, and so does not count in the ranking.


@dataclass(frozen=True)
class Saving:
    step: str  # Its key.
    unit: str  # A unit's name, SETUP, or WHOLE_STEP where only the step's walls count.
    seconds: float  # Off the step's wall, on as many shards as today.
    build_seconds: float  # Off the build's finish, likewise.
    shards: int  # How many fewer would meet the step's budget, were the gain spent on that instead.
    gpu_minutes: float  # In each build, with those fewer shards.


def savings_of(build: Build, track: Track) -> list[Saving]:
    """Those that end the build soonest come first, and then those that save the most GPU-minutes."""
    graph = build.graph
    seconds = dict(graph.others.seconds)
    plans = {}
    for timed in build.today:
        seconds.update(timed.seconds)
        plans.update({graph.position[plan.step]: plan for plan in timed.plans})
    if graph.planner.options.steps:
        seconds = {graph.position[step]: seconds[graph.position[step]] for step in graph.planner.steps}

    parts = _likeliest(build, {part: list(times) for part, times in seconds.items() if any(times)})
    most_units = max(_UNITS_IN_ALL // max(len(parts), 1), _FEWEST_UNITS)
    found = []
    for part in track(parts, "Halving units"):
        job_s = list(seconds[part])
        for name, halved in _halvings(build, plans.get(part), job_s, most_units):
            if halved.job_seconds_saved >= _LEAST_SAVED_S:
                found.append(_saving(build, part, name, job_s, halved))
    least_sooner_s = _LEAST_SOONER * build.placement.finish_s

    def rank(saving: Saving) -> tuple[float, float, float]:
        sooner_s = saving.build_seconds if saving.build_seconds >= least_sooner_s else 0.0
        return round(sooner_s), round(saving.gpu_minutes, 3), saving.seconds

    return sorted(found, key=rank, reverse=True)


def _likeliest(build: Build, seconds: dict[int, list[float]]) -> list[int]:
    critical = {job.step for job in build.placement.critical_path} & seconds.keys()
    longest = sorted(critical, key=lambda part: (-max(seconds[part]), part))
    costliest = sorted(seconds, key=lambda part: -sum(seconds[part]) * build.graph.work[part].gpus)
    return list(dict.fromkeys(longest[:_MOST_CRITICAL_STEPS] + costliest[:_MOST_COSTLY_STEPS]))


def _halvings(build: Build, plan: StepPlan | None, job_s: list[float], most_units: int) -> Iterator[tuple[str, Halved]]:
    if plan is None or not _has_timed_units(plan, len(job_s)):
        yield WHOLE_STEP, Halved([seconds / 2 for seconds in job_s], 0, sum(job_s) / 2)
        return
    halver = Halver(plan, build.graph.planner.problems(plan.step), job_s)
    for unit in halver.longest_units(most_units):
        yield halver.units[unit].name, halver.with_unit_halved(unit)
    yield SETUP, halver.with_setup_halved()


def _has_timed_units(plan: StepPlan, jobs: int) -> bool:
    if plan.count_only or plan.evidence.is_from_walls:
        return False
    return len(forecast_seconds(plan) or []) == jobs


def _saving(build: Build, part: int, name: str, job_s: list[float], halved: Halved) -> Saving:
    work = build.graph.work[part]
    finish_s = build.graph.place([*build.today, Timed({part: halved.job_s})]).finish_s
    return Saving(
        step=work.key,
        unit=name,
        seconds=max(job_s) - max(halved.job_s),
        build_seconds=max(build.placement.finish_s - finish_s, 0.0),
        shards=halved.fewer_shards,
        gpu_minutes=halved.job_seconds_saved * work.gpus / 60,
    )
