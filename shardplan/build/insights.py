"""Where a build's time goes: its longest path, what to speed up, what retries lose, and what the figures leave out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from shardplan.build.model import Build, DryRun, Outcome
from shardplan.build.placement import Placement
from shardplan.build.series import WHOLE_STEP
from shardplan.build.slowdowns import Slower, find_slowdowns
from shardplan.build.speed import FLOORS_FOUND, FamilyOptions, Floor, extend_all, floors_of, options_of, price_curve
from shardplan.build.target import OutOfReach, Reached, reach
from shardplan.history import Evidence, MeasuredBuild
from shardplan.plan import Halved, Proposal, halvings, proposals_for
from shardplan.progress import track

# Each saving is scored again, so only the likeliest are tried: those of the longest steps on the critical path, and of
# the steps that take the most GPU time.
_MOST_CRITICAL_STEPS = 8
_MOST_COSTLY_STEPS = 12
_UNITS_IN_ALL = 60  # They are divided among those steps, so that a build of one step has all its long units tried.
_FEWEST_UNITS = 3
_LEAST_SAVED_S = 0.5  # Less than this is not worth a line.
_LEAST_SOONER = 0.01  # A smaller fraction of the finish is lost in a build's noise, and does not count in the ranking.


@dataclass(frozen=True)
class Link:
    """One step on the critical path. It waits for an agent from when the link before it ends."""

    step: str  # Its key.
    jobs: int
    wait_s: float
    wall_s: float | None  # None where the step has no history.
    finish_s: float


@dataclass(frozen=True)
class Saving:
    """What halving one unit, or a step's set-up, would save."""

    step: str  # Its key.
    unit: str  # A unit's name, "set-up", or "whole step" where only the step's walls count.
    seconds: float  # Off the step's wall, on as many shards as today.
    build_seconds: float  # Off the build's finish, likewise.
    shards: int  # How many fewer would meet the step's budget, were the gain spent on that instead.
    gpu_minutes: float  # This and the job-minutes are in each build, with those fewer shards.
    job_minutes: float


@dataclass(frozen=True)
class Retries:
    """The time that goes to attempts which a retry replaces."""

    step: str  # Its key.
    attempts: int  # Those that were replaced.
    builds: int  # All that the step's history has.
    seconds: float  # This and the GPU-minutes are the mean for one build.
    gpu_minutes: float


@dataclass(frozen=True)
class Gaps:
    """What the figures leave out, by step key."""

    untimed: Sequence[str]  # They have no history, and count as taking no time.
    unknown_keys: Sequence[str]  # Some step waits for them, but neither a pipeline nor the history has them.
    optional: Sequence[str]
    sharded_elsewhere: Sequence[str]  # They last ran on more shards than they have here.
    outside_the_fleet: Sequence[str]  # No agent of the fleet can hold them, so they never wait for one.


@dataclass(frozen=True)
class Insights:
    today: Outcome
    is_planned: bool  # False means that it is about the steps as they are checked in.
    long_pole: Sequence[Link]
    slower: Slower
    savings: Sequence[Saving]
    floors: Sequence[Floor]
    retries: Sequence[Retries]
    proposals: Sequence[Proposal]
    curve: Sequence[Outcome]
    gaps: Gaps
    gpu_steps: frozenset[str]  # The keys of the steps that are known to run on GPUs.
    max_gpus: int | None = None
    target: Reached | OutOfReach | None = None


def analyse(today: DryRun, target_s: float | None = None) -> Insights:
    build = today.build
    families = [FamilyOptions(build, option) for option in today.options]
    extend_all(build, families, target_s)
    asked_about = set(build.planner.steps) - build.left_out
    return Insights(
        today=today.outcome,
        is_planned=any(plan.planned and plan.assignment for plan in today.plans),
        long_pole=_long_pole(today),
        slower=_slower(build),
        savings=_savings(today),
        floors=floors_of(build, families)[:FLOORS_FOUND],
        retries=_retries(build),
        proposals=proposals_for((plan for plan in today.plans if plan.step in asked_about), build.planner),
        curve=price_curve(today, options_of(families)),
        gaps=_gaps(today),
        gpu_steps=build.gpu_steps,
        max_gpus=build.max_gpus,
        # This comes last, since it changes the families' options.
        target=reach(today, families, target_s) if target_s else None,
    )


def _long_pole(today: DryRun) -> list[Link]:
    """Shards of one step that take turns on an agent are one link."""
    if not today.finish_s:
        return []  # No step has a time, so any path would be a guess.
    untimed = {part for option in today.options for part in option.untimed}
    links = []
    end_s = 0.0
    for part, in_turn in groupby(today.critical_path, key=lambda job: job.part):
        jobs = list(in_turn)
        first, last = jobs[0], jobs[-1]
        wall_s = None if part in untimed else last.finish_s - first.start_s
        links.append(Link(first.key, first.shards, first.start_s - end_s, wall_s, last.finish_s))
        end_s = last.finish_s
    return links


def _slower(build: Build) -> Slower:
    """Every step that runs is looked at, even with `--step`, since a slow day shows across steps."""
    planner = build.planner
    evidence = {step: known for step, known in planner.evidence.items() if step not in build.left_out}
    slower = find_slowdowns(evidence, {part.key: part.past_jobs for part in build.parts if part.past_jobs})
    if not planner.options.steps:
        return slower
    keys = {step.key for step in planner.steps}
    return replace(
        slower,
        slowdowns=tuple(slowdown for slowdown in slower.slowdowns if slowdown.step in keys),
        judged_steps=tuple(key for key in slower.judged_steps if key in keys),
        thin_steps=tuple(key for key in slower.thin_steps if key in keys),
    )


def _savings(today: DryRun) -> list[Saving]:
    """Those that end the build soonest come first, then those that save the most GPU time, and then job time."""
    build = today.build
    plans = {build.position[plan.step]: plan for plan in today.plans}
    parts = _likeliest_to_save(today)
    most_units = max(_UNITS_IN_ALL // max(len(parts), 1), _FEWEST_UNITS)
    found = []
    for part in track(parts, "Halving units"):
        job_s = list(today.seconds[part])
        of_units = halvings(build.planner, plans[part], job_s, most_units) if part in plans else []
        of_whole = Halved([seconds / 2 for seconds in job_s], 0, sum(job_s) / 2)
        for name, halved in of_units or [(WHOLE_STEP, of_whole)]:
            if halved.job_seconds_saved >= _LEAST_SAVED_S:
                found.append(_saving(today, part, name, halved))

    def rank(saving: Saving) -> tuple[float, ...]:
        sooner_s = saving.build_seconds if saving.build_seconds >= _LEAST_SOONER * today.finish_s else 0.0
        return round(sooner_s), round(saving.gpu_minutes, 3), round(saving.job_minutes, 3), saving.seconds

    return sorted(found, key=rank, reverse=True)


def _likeliest_to_save(today: DryRun) -> list[int]:
    build = today.build
    seconds = today.seconds
    timed = [part for part, times in enumerate(seconds) if any(times)]
    if build.planner.options.steps:
        named = {build.position[step] for step in build.planner.steps}
        timed = [part for part in timed if part in named]
    critical = {job.part for job in today.critical_path}.intersection(timed)
    longest = sorted(critical, key=lambda part: (-max(seconds[part]), part))

    def gpu_and_job_time(part: int) -> tuple[float, float]:
        job_s = sum(seconds[part])
        return job_s * today.mean_gpus(part), job_s

    costliest = sorted(timed, key=gpu_and_job_time, reverse=True)
    return list(dict.fromkeys(longest[:_MOST_CRITICAL_STEPS] + costliest[:_MOST_COSTLY_STEPS]))


def _saving(today: DryRun, part: int, name: str, halved: Halved) -> Saving:
    seconds = list(today.seconds)
    seconds[part] = halved.job_s
    finish_s = Placement(today.parts, seconds, today.agents, today.gpus).finish_s
    return Saving(
        step=today.parts[part].key,
        unit=name,
        seconds=max(today.seconds[part]) - max(halved.job_s),
        build_seconds=max(today.finish_s - finish_s, 0.0),
        shards=halved.fewer_shards,
        gpu_minutes=_gpu_seconds_saved(today, part, halved) / 60,
        job_minutes=halved.job_seconds_saved / 60,
    )


def _gpu_seconds_saved(today: DryRun, part: int, halved: Halved) -> float:
    """Where its jobs differ in size, the saving is on those that got shorter."""
    gains_s = [max(before - after, 0) for before, after in zip(today.seconds[part], halved.job_s, strict=False)]
    if part not in today.gpus or not any(gains_s):
        return halved.job_seconds_saved * today.mean_gpus(part)
    return halved.job_seconds_saved * float(np.average(today.gpus[part], weights=gains_s))


def _retries(build: Build) -> list[Retries]:
    """The steps that lose the most GPU time come first, and then job time."""
    found = []
    for step in build.planner.steps:
        builds = _builds_with_walls(build.planner.evidence[step])
        retried_s = [wall_s for measured in builds for wall_s in measured.retried_s]
        if retried_s and step not in build.left_out:
            seconds = sum(retried_s) / len(builds)
            gpu_minutes = seconds * build.part_of(step).gpus / 60
            found.append(Retries(step.key, len(retried_s), len(builds), seconds, gpu_minutes))
    return sorted(found, key=lambda retries: (-retries.gpu_minutes, -retries.seconds))


def _gaps(today: DryRun) -> Gaps:
    build = today.build
    untimed = today.untimed
    unknown_keys = [part.key for part in build.parts if part.kind == "in no file" and part.key in untimed]
    sharded_elsewhere = []
    outside_the_fleet = []
    for plan in today.plans:
        jobs = len(today.seconds[build.position[plan.step]])
        builds = _builds_with_walls(plan.evidence)
        if not plan.planned and builds and 0 < jobs < builds[-1].count:
            sharded_elsewhere.append(plan.step.key)
        if jobs and build.fleet and not build.part_of(plan.step).queues:
            outside_the_fleet.append(plan.step.key)
    return Gaps(
        untimed=[key for key in untimed if key not in unknown_keys],
        unknown_keys=unknown_keys,
        optional=[step.key for step in build.position if step in build.left_out],
        sharded_elsewhere=sharded_elsewhere,
        outside_the_fleet=outside_the_fleet,
    )


def _builds_with_walls(evidence: Evidence) -> list[MeasuredBuild]:
    return [measured for measured in evidence.measured if measured.has_wall]
