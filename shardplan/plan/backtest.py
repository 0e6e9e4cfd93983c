"""Plans each past build from those before it, and holds that plan and the usual rule against what the build took."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from shardplan.history import History, Records, gather, in_build_order, setup_samples
from shardplan.model import Job, Step
from shardplan.plan.forecast import Floats, certain
from shardplan.plan.goals import Options, goal_for
from shardplan.plan.packing import NOT_RUN, Claim, Problem, Variant, evaluate, longest_first
from shardplan.plan.planner import Planner
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.suite import Suite
from shardplan.progress import track

# A build is scored only if it timed this fraction of the work. The rest is filled in from the forecast,
# so with less the forecast would mostly be held against itself.
_SEEN_FRACTION = 0.8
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


@dataclass(frozen=True)
class StepBacktest:
    key: str
    replays: list[Replay] = field(default_factory=list)


def backtest(steps: Sequence[Step], jobs: Sequence[Job], options: Options, most_builds: int) -> list[StepBacktest]:
    options = replace(options, fresh=True)
    hindsight = Planner(steps, History(jobs), options)
    position = {build: at for at, build in enumerate(in_build_order(dict.fromkeys(job.build for job in jobs)))}
    # A step's first build has none before it to plan from.
    scored = {step: set(hindsight.evidence[step].builds[1:][-most_builds:]) for step in hindsight.steps}
    results = {step: StepBacktest(step.key) for step in hindsight.steps}

    for build, now in track(position.items(), "Replaying builds"):
        heads = dict.fromkeys(step.head for step in hindsight.steps if build in scored[step])
        if not heads:
            continue
        planner = Planner(steps, History(job for job in jobs if position[job.build] < now), options)
        for head in heads:
            for plan in planner.plan_family(head, goal_for(head, options)):
                from_now = [job for job in hindsight.evidence[plan.step].records.jobs if position[job.build] >= now]
                from_now.sort(key=lambda job: position[job.build])
                if build in scored[plan.step] and (replayed := _replay(plan, build, from_now)):
                    results[plan.step].replays.append(replayed)
    return list(results.values())


def _replay(plan: StepPlan, build: str, from_now: list[Job]) -> Replay | None:
    """`from_now` is the step's jobs in this build and later ones, oldest first. None if nothing can be scored."""
    assignment = plan.assignment
    if plan.count_only:
        return None  # The build ran at its own count, and shows nothing of another.
    if not assignment or assignment.chance is None or not plan.problem or not plan.goal.budget_s:
        return None
    own = [job for job in from_now if job.build == build]
    seconds = _actual_seconds(plan, own)
    if seconds is None:
        return None
    problem = plan.problem
    if problem.fixtures or any(times.shared for times in plan.evidence.times.values()):
        seconds, problem = _with_fixtures_apart(plan, build, own, seconds)

    def outcome(shards: list[list[int]], claims: tuple[Claim, ...] = (), gpus: tuple[int, ...] = ()) -> Outcome:
        setups = setup_samples(own, plan.step)
        if len(setups) < len(shards):
            # A build with few jobs shows few set-ups, so later builds lend theirs.
            setups = setup_samples(from_now, plan.step)[: len(shards)]
        as_it_ran = replace(problem, forecast=certain(seconds, np.array(setups or plan.evidence.setup or [0.0])))
        # Each combination of a matrix is taken to be as slow as the slowest.
        places = [np.where(each.places == NOT_RUN, NOT_RUN, np.arange(len(each.places))) for each in problem.variants]
        as_it_ran = replace(as_it_ran, variants=list(map(Variant, places)), sizes=dict.fromkeys(problem.sizes))
        figures = evaluate(as_it_ran, plan.goal, shards, claims, gpus)
        job_minutes = (figures.job_seconds or 0) / 60
        return Outcome(len(shards), 1 - (figures.chance or 0), plan.gpu_minutes(figures) or 0, job_minutes)

    ours = outcome(assignment.shards, assignment.claims, assignment.gpus)
    return Replay(build, 1 - assignment.chance, ours, outcome(_longest_first(plan, plan.goal.budget_s)))


def _actual_seconds(plan: StepPlan, jobs: list[Job]) -> Floats | None:
    """What each unit took in the build, or None if the build shows too little."""
    assert plan.forecast
    typical = plan.forecast.typical
    suite = Suite(plan.step, gather(plan.step, Records("", jobs), as_they_ran=True))
    observed = suite.observe(plan.units, plan.unit_seconds)
    if not observed.seconds.size:
        return None
    seconds: Floats = observed.seconds[-1].copy()
    for unit, bound in observed.at_least.items():
        seconds[unit] = np.fmax(seconds[unit], bound)
    unseen = np.isnan(seconds)
    # A build that timed out is scored however little it shows, or the worst overruns would be left out.
    if not observed.at_least and typical[~unseen].sum() < _SEEN_FRACTION * typical.sum():
        return None
    return np.where(unseen, typical, seconds)


def _with_fixtures_apart(plan: StepPlan, build: str, jobs: list[Job], seconds: Floats) -> tuple[Floats, Problem]:
    """One build cannot show which of its time was a fixture or warm-up, so it is read beside the builds before it."""
    assert plan.problem
    suite = Suite(plan.step, gather(plan.step, Records("", [*plan.evidence.records.jobs, *jobs]), as_they_ran=True))
    fixtures = suite.fixtures(plan.units)
    observed = suite.observe(plan.units, plan.unit_seconds, fixtures)
    row = suite.evidence.builds.index(build)
    apart = observed.seconds[row].copy()
    for unit, bound in observed.at_least.items():
        apart[unit] = np.maximum(apart[unit], bound)
    return np.where(np.isnan(apart), seconds, apart), replace(plan.problem, fixtures=fixtures.costs_in(row))


def _longest_first(plan: StepPlan, budget_s: float) -> list[list[int]]:
    """The usual rule: recent medians, packed longest first into the fewest shards that fit with a median set-up."""
    assert plan.problem
    seconds = _recent_medians(plan)
    room_s = budget_s
    if plan.goal.count_setup and plan.evidence.setup:
        room_s -= median(plan.evidence.setup)
    room_s -= next(iter(plan.problem.startup_s.values()), 0.0)
    # The units' times leave out what they all need, which the rule would otherwise not see at all.
    room_s -= sum(cost.typical_s for cost in plan.problem.fixtures if len(cost.units) == len(seconds))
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
    observed = Suite(plan.step, plan.evidence).observe(plan.units, guesses)
    assert guesses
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
