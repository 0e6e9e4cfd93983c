"""Replays a history: plans each build from those before it, and holds the plan against what that build took."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np

from shardplan.history.evidence import gather, setup_samples
from shardplan.history.lanes import History, Lane
from shardplan.history.order import in_build_order
from shardplan.model.job import Job
from shardplan.model.plan import Options, StepPlan
from shardplan.model.step import Step
from shardplan.partitioning.greedy import longest_first
from shardplan.planning.planner import Planner
from shardplan.planning.problems import Problems

_SEEN_SHARE = 0.8  # of the work that a build must show to be scored
_RECENT_BUILDS = 10


@dataclass(frozen=True)
class Outcome:
    shards: int
    overrun: float  # a share: each shard may have drawn any of the build's set-ups
    gpu_minutes: float


@dataclass(frozen=True)
class Replay:
    build: str
    stated_overrun: float
    ours: Outcome
    longest_first: Outcome


@dataclass
class StepBacktest:
    key: str
    replays: list[Replay] = field(default_factory=list)


def mean_outcome(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    names = {"actual_overrun": "overrun", "shards": "shards", "gpu_minutes": "gpu_minutes"}
    return {name: fmean(getattr(o, own) for o in outcomes) if outcomes else None for name, own in names.items()}


def backtest(steps: Sequence[Step], jobs: Sequence[Job], options: Options, most_builds: int) -> list[StepBacktest]:
    options = replace(options, fresh=True)
    whole = Planner(steps, History(jobs), options)
    builds = in_build_order(job.build for job in jobs)
    position = {build: at for at, build in enumerate(builds)}
    scored = {step: set(whole.evidence[step].builds[1:][-most_builds:]) for step in whole.steps}
    results = {step: StepBacktest(step.key) for step in whole.steps}
    for build in builds:
        due = [step for step in whole.steps if build in scored[step]]
        if not due:
            continue
        planner = Planner(steps, History(job for job in jobs if position[job.build] < position[build]), options)
        for head in dict.fromkeys(step.parent or step for step in due):
            for plan in (plan for plan in planner.plan_family(head) if plan.step in due):
                lane = whole.evidence[plan.step].lane.jobs
                later = sorted(
                    (job for job in lane if position[job.build] >= position[build]), key=lambda j: position[j.build]
                )
                replay = _replay(plan, build, later)
                results[plan.step].replays += [replay] if replay else []
    return list(results.values())


def _replay(plan: StepPlan, build: str, later: list[Job]) -> Replay | None:
    assignment, problem, budget = plan.assignment, plan.problem, plan.goal.budget_s
    if not (assignment and problem and problem.forecast and budget and assignment.chance is not None):
        return None
    own = [job for job in later if job.build == build]
    observed = Problems(plan.step, gather(plan.step, Lane("", own))).observe(
        plan.units, plan.unit_seconds, with_empty=True
    )
    if observed is None:
        return None
    typical, seconds = problem.forecast.typical, observed.seconds[-1].copy()
    for unit, bound in observed.at_least.items():
        seconds[unit] = np.fmax(seconds[unit], bound)
    unseen = np.isnan(seconds)
    if not observed.at_least and typical[~unseen].sum() < _SEEN_SHARE * typical.sum():
        return None
    seconds[unseen] = typical[unseen]

    def outcome(shards: Sequence[Sequence[int]]) -> Outcome:
        # A build with few jobs shows few set-ups, so later builds lend theirs.
        setups = setup_samples(own, plan.step)
        setups = setups if len(setups) >= len(shards) else setup_samples(later, plan.step)[: len(shards)]
        drawn = np.array(setups or plan.evidence.setup or [0.0])
        startups = [{problem.groups[unit] for unit in shard if problem.groups} - {-1} for shard in shards]
        loads = [
            seconds[list(shard)].sum() + sum(problem.startup_s[g] for g in gs)
            for shard, gs in zip(shards, startups, strict=True)
        ]
        fits = [float(np.mean(load + drawn * plan.goal.count_setup <= budget)) for load in loads]
        return Outcome(
            len(shards), 1 - float(np.prod(fits)), float(sum(loads) + len(shards) * drawn.mean()) * plan.step.gpus / 60
        )

    return Replay(build, 1 - assignment.chance, outcome(assignment.shards), outcome(_longest_first(plan, budget)))


def _longest_first(plan: StepPlan, budget: float) -> list[list[int]]:
    """The usual rule: recent medians, packed longest first into the fewest shards that fit with a median set-up."""
    observed = Problems(plan.step, plan.evidence).observe(plan.units, plan.unit_seconds)
    assert observed and plan.problem and plan.unit_seconds
    columns = (column[~np.isnan(column)][-_RECENT_BUILDS:] for column in observed.seconds.T)
    seconds = [
        float(np.median(seen)) if len(seen) else guess for seen, guess in zip(columns, plan.unit_seconds, strict=True)
    ]
    room = budget - median(plan.evidence.setup or [0.0]) * plan.goal.count_setup - sum(plan.problem.startup_s[:1])
    most = min(plan.goal.shards or plan.goal.max_shards, len(seconds))
    order = sorted(range(len(seconds)), key=lambda unit: -seconds[unit])
    for count in range(most if plan.goal.shards else 1, most + 1):
        shard_of = longest_first([round(seconds[unit] * 1000) + 1 for unit in order], count)
        shards = [[unit for unit, own in zip(order, shard_of, strict=True) if own == shard] for shard in range(count)]
        if max(sum(seconds[unit] for unit in shard) for shard in shards) <= max(room, *seconds):
            break
    return shards
