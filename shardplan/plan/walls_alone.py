"""What can be said of a step whose history has its jobs' walls, and no time for any of its commands."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

import numpy as np

from shardplan.history import CommandTimes, Evidence
from shardplan.model import Job, Step
from shardplan.plan.forecast.model import forecast
from shardplan.plan.forecast.observed import Observed
from shardplan.plan.forecast.setup import SLOW_PERCENTILE
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.count import evaluate
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.step_plan import StepPlan
from shardplan.quantities import plural, show_time

_THIN_BELOW_BUILDS = 5  # Fewer builds seldom show a slow agent or a slow download.
_GET_TIMES = "to shard it, get times per test: `shardplan fetch` its logs, or `shardplan import` a log or a report"


def with_wall_as_time(step: Step, evidence: Evidence, goal: Goal) -> Evidence:
    """A job with one test command spends its wall on that. Walls that meet the budget need no such guess."""
    if len(step.tests) != 1 or step.count != 1 or step.settings.shards_itself:
        return evidence
    walls = _forecast_of_walls(step, evidence, goal)
    if walls is None or (goal.budget_s and not goal.shards and not walls.failed):
        return evidence
    usual_setup_s = median(evidence.setup or [0.0])
    times = CommandTimes()
    for build, job in _jobs_at_count(evidence, 1):
        if job.state == "passed" and job.wall_s is not None:
            times.measured[build] = max(job.wall_s - (job.setup_s or usual_setup_s), 0)
    return replace(evidence, times={step.tests[0]: times}, is_from_walls=True)


def judged_by_walls(plan: StepPlan) -> StepPlan:
    """A plan that has no times, and that leaves its step as it is, gets its figures and its status from the walls."""
    step = plan.step
    if plan.count_only:
        return plan
    if plan.evidence.is_from_walls and plan.choice:
        return plan.with_notes("its command's time is taken from its jobs' walls, which may include set-up")
    is_left_as_it_is = plan.choice is None or plan.count == step.count == 1
    walls = _forecast_of_walls(step, plan.evidence, plan.goal) if is_left_as_it_is else None
    if walls is None:
        return plan
    plan = replace(plan, walls=walls)
    if plan.status != "no_history" or not step.tests or not plan.goal.budget_s:
        return plan
    if not walls.failed:
        return replace(plan, status="ok", reason=_why_ok(plan))
    if not plan.goal.count_setup:
        return plan  # The walls hold set-up, which this budget leaves out.
    return replace(plan, status="over_budget", reason=f"{_describe_walls(plan)}; {_GET_TIMES}")


def _forecast_of_walls(step: Step, evidence: Evidence, goal: Goal) -> Assignment | None:
    """Each of the step's present jobs is forecast as if it were one unit. No unit is assigned."""
    if evidence.has_times or any(job.runs for job in evidence.records.jobs if job.step):
        return None  # Times of other commands show that the step has changed since these walls.
    observed = _observed_walls(evidence, step.count)
    if observed is None:
        return None
    shards = range(step.count)
    figures = evaluate(Problem(list(map(str, shards)), forecast(observed)), goal, [[shard] for shard in shards])
    slow_wall_s = float(np.percentile(np.nanmax(observed.seconds, axis=1), SLOW_PERCENTILE))
    return replace(figures, shards=[[] for _ in shards], tail_wall_s=max(slow_wall_s, figures.tail_wall_s or 0))


def _observed_walls(evidence: Evidence, count: int) -> Observed | None:
    """One row for each build, and one column for each shard. It is None unless every shard has passed once."""
    seconds = np.full((len(evidence.builds), count), np.nan)
    at_least: dict[int, float] = {}
    for build, job in _jobs_at_count(evidence, count):
        shard = job.shard or 0
        if job.wall_s is None or shard >= count:
            continue
        if job.state == "passed":
            seconds[build, shard] = np.fmax(seconds[build, shard], job.wall_s)
            at_least.pop(shard, None)
        elif job.state == "timed_out":
            at_least[shard] = job.wall_s
    is_missing = np.isnan(seconds)
    if is_missing.all(axis=0).any():
        return None
    seconds = seconds[~is_missing.all(axis=1)]
    # A wall has its set-up in it. Samples of none add only the cold start that few builds may not have shown.
    return Observed(seconds, setup=[0.0] * len(seconds), at_least=at_least)


def _jobs_at_count(evidence: Evidence, count: int) -> list[tuple[int, Job]]:
    """The jobs of the builds that ran the step at this count, oldest first, each after its build's position."""
    jobs_of = defaultdict(list)
    for job in evidence.records.jobs:
        if job.step and not job.retried and not job.is_shared_retry:
            jobs_of[job.build].append(job)
    found = []
    for position, build in enumerate(evidence.builds):
        counts = [job.shards or (job.shard or 0) + 1 for job in jobs_of[build]]
        if max(counts, default=0) == count:
            found += [(position, job) for job in jobs_of[build]]
    return found


def _why_ok(plan: StepPlan) -> str:
    observed = _observed_walls(plan.evidence, plan.step.count)
    assert observed
    if len(observed.seconds) < _THIN_BELOW_BUILDS:
        return f"its walls meet the budget, but under {_THIN_BELOW_BUILDS} builds show them, so the chance may be lower"
    return "its walls meet the budget, so it needs no times per test"


def _describe_walls(plan: StepPlan) -> str:
    observed = _observed_walls(plan.evidence, plan.step.count)
    assert observed
    slowest = np.nanmax(observed.seconds, axis=1)
    if len(slowest) == 1:
        return f"its wall was {show_time(slowest[0])} in 1 build"
    return f"its walls were {show_time(slowest.min())} to {show_time(slowest.max())} in {plural(len(slowest), 'build')}"
