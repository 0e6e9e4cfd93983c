"""Holds one plan, and the usual longest-first rule, against the times of a build that neither has seen."""

from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from shardplan.history import Records, gather, setup_samples
from shardplan.model import Job
from shardplan.plan.forecast.observed import Floats
from shardplan.plan.packing.overheads import Overheads
from shardplan.plan.packing.problem import Problem
from shardplan.plan.packing.scoring import sampled_for_shards
from shardplan.plan.packing.sharing.batches import Batcher
from shardplan.plan.packing.sharing.simulation import Simulation, fixed_times
from shardplan.plan.packing.turns import shards_waited_for
from shardplan.plan.partitioning.greedy import longest_first
from shardplan.plan.problems import Problems
from shardplan.plan.step_plan import StepPlan

# A build is scored only if it timed this share of the work. The rest is filled in from the forecast,
# so with less the forecast would mostly be held against itself.
_SEEN_SHARE = 0.8
# The longest-first rule takes each unit's median over this many of its newest samples, so that it follows changes too.
_RULE_SAMPLES = 10


@dataclass(frozen=True)
class Outcome:
    shards: int
    overrun: float  # This is a chance, since each shard may have drawn any of the build's set-ups.
    gpu_minutes: float
    job_minutes: float


@dataclass(frozen=True)
class Replay:
    build: str
    stated_overrun: float
    ours: Outcome
    longest_first: Outcome


def replay(plan: StepPlan, build: str, from_now: list[Job]) -> Replay | None:
    """`from_now` is the step's jobs in this build and later ones, oldest first. None if nothing can be scored."""
    assignment = plan.assignment
    budget_s = plan.goal.budget_s
    if plan.count_only:
        return None  # The build ran at its own count, and shows nothing of another.
    if not assignment or assignment.chance is None or not plan.forecast or not budget_s:
        return None
    own = [job for job in from_now if job.build == build]
    seconds = _actual_seconds(plan, own, plan.forecast.typical)
    if seconds is None:
        return None
    assert plan.problem
    problem = plan.problem
    if problem.shared or any(times.shared for times in plan.evidence.times.values()):
        seconds, problem = _with_shared_costs_apart(plan, build, own, seconds)
    overheads = Overheads(problem, plan.forecast)

    outcomes = []
    for shards in (assignment.shards, _longest_first(plan, budget_s)):
        setups = _actual_setups(plan, own, from_now, len(shards))
        test_s = [seconds[shard].sum() + overheads.typical_s(np.array(shard, dtype=np.intp)) for shard in shards]
        outcomes.append(_outcome(plan, test_s, setups, budget_s))
    ours, usual_rule = outcomes
    if plan.is_shared:
        ours = _shared_outcome(plan, problem, seconds, _actual_setups(plan, own, from_now, plan.count), budget_s)
    return Replay(build, 1 - assignment.chance, ours, usual_rule)


def _actual_seconds(plan: StepPlan, jobs: list[Job], typical: Floats) -> Floats | None:
    """What each unit took in the build, or None if the build shows too little."""
    problems = Problems(plan.step, gather(plan.step, Records("", jobs), as_they_ran=True))
    observed = problems.observe(plan.units, plan.unit_seconds, with_empty=True)
    if observed is None:
        return None
    seconds: Floats = observed.seconds[-1].copy()
    for unit, bound in observed.at_least.items():
        seconds[unit] = np.fmax(seconds[unit], bound)
    unseen = np.isnan(seconds)
    # A build that timed out is scored however little it shows, or the worst overruns would be left out.
    if not observed.at_least and typical[~unseen].sum() < _SEEN_SHARE * typical.sum():
        return None
    seconds[unseen] = typical[unseen]
    return seconds


def _with_shared_costs_apart(plan: StepPlan, build: str, jobs: list[Job], seconds: Floats) -> tuple[Floats, Problem]:
    """One build cannot show which of its time was a fixture or warm-up, so it is read beside the builds before it."""
    assert plan.problem
    evidence = gather(plan.step, Records("", [*plan.evidence.records.jobs, *jobs]), as_they_ran=True)
    problems = Problems(plan.step, evidence)
    observed = problems.observe(plan.units, plan.unit_seconds, with_empty=True)
    assert observed
    row = evidence.builds.index(build)
    apart = observed.seconds[row].copy()
    for unit, bound in observed.at_least.items():
        apart[unit] = np.maximum(apart[unit], bound)
    apart = np.where(np.isnan(apart), seconds, apart)
    return apart, replace(plan.problem, shared=problems.shared_costs(plan.units).paid_in(row))


def _actual_setups(plan: StepPlan, own: list[Job], from_now: list[Job], count: int) -> Floats:
    setups = setup_samples(own, plan.step)
    if len(setups) < count:
        # A build with few jobs shows few set-ups, so later builds lend theirs.
        setups = setup_samples(from_now, plan.step)[:count]
    return np.array(setups or plan.evidence.setup or [0.0])


def _outcome(plan: StepPlan, test_s: list[float], setups: Floats, budget_s: float) -> Outcome:
    setup_s = float(setups.mean())
    end_s = list(test_s)
    if plan.goal.at_once:
        for shard, earlier in shards_waited_for([seconds + setup_s for seconds in test_s], plan.goal.at_once).items():
            end_s[shard] += end_s[earlier] + setup_s
    counted_setups = setups if plan.goal.count_setup else np.zeros(1)
    chances = [float(np.mean(seconds + counted_setups <= budget_s)) for seconds in end_s]
    job_seconds = float(sum(test_s) + len(test_s) * setup_s)
    return Outcome(len(test_s), 1 - float(np.prod(chances)), job_seconds * plan.step.gpus / 60, job_seconds / 60)


def _shared_outcome(plan: StepPlan, problem: Problem, seconds: Floats, setups: Floats, budget_s: float) -> Outcome:
    """Who takes what depends on every shard's set-up, so the claims are played out over many draws of them."""
    assert plan.assignment
    simulation = Simulation(Batcher(problem), plan.assignment.claims, plan.count, plan.goal.at_once)
    times = fixed_times(problem, seconds)
    starts = sampled_for_shards("shard", np.sort(setups), plan.count).T
    ends = simulation.ends(times, starts)
    counted = ends if plan.goal.count_setup else ends - starts
    job_seconds = float(simulation.job_ends(times, starts).sum(axis=1).mean())
    return Outcome(
        plan.count, float(np.mean(counted.max(axis=1) > budget_s)), job_seconds * plan.step.gpus / 60, job_seconds / 60
    )


def _longest_first(plan: StepPlan, budget_s: float) -> list[list[int]]:
    """The usual rule: recent medians, packed longest first into the fewest shards that fit with a median set-up."""
    assert plan.problem
    seconds = _recent_medians(plan)
    room_s = budget_s
    if plan.goal.count_setup and plan.evidence.setup:
        room_s -= median(plan.evidence.setup)
    if plan.problem.startup_s:
        room_s -= plan.problem.startup_s[0]
    # The units' times leave out what they all share, which the rule would otherwise not see at all.
    room_s -= sum(cost.typical_s for cost in plan.problem.shared if len(cost.units) == len(seconds))
    # More shards cannot beat the longest unit.
    room_s = max(room_s, *seconds)

    most = min(plan.goal.shards or plan.goal.max_shards, len(seconds))
    if not plan.goal.shards:
        for count in range(1, most):
            shards = _pack_longest_first(seconds, count)
            if all(sum(seconds[unit] for unit in shard) <= room_s for shard in shards):
                return shards
    return _pack_longest_first(seconds, most)


def _recent_medians(plan: StepPlan) -> list[float]:
    """A unit with no sample takes the forecast's guess."""
    guesses = plan.unit_seconds
    observed = Problems(plan.step, plan.evidence).observe(plan.units, guesses)
    assert observed and guesses
    medians = []
    for column, guess in zip(observed.seconds.T, guesses, strict=True):
        recent = column[~np.isnan(column)][-_RULE_SAMPLES:]
        medians.append(float(np.median(recent)) if len(recent) else guess)
    return medians


def _pack_longest_first(seconds: list[float], count: int) -> list[list[int]]:
    order = sorted(range(len(seconds)), key=lambda unit: -seconds[unit])
    # The packer takes whole numbers above zero.
    milliseconds = [round(seconds[unit] * 1000) + 1 for unit in order]
    shards: list[list[int]] = [[] for _ in range(count)]
    for unit, shard in zip(order, longest_first(milliseconds, count), strict=True):
        shards[shard].append(unit)
    return shards
