"""A timeout that fits a plan, and is never too short for it."""

import math
from dataclasses import replace

from shardplan.model import Step
from shardplan.plan.explain import THIN_BELOW_SAMPLES
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.count import evaluate
from shardplan.plan.problems import NO_SHARD, present_shards
from shardplan.plan.step_plan import StepPlan

# The timeout is at least this many times the wall with a slow set-up, so that it stops a hang and not a slow build.
_HEADROOM = 1.4
# Rounding up keeps the pipeline file from changing each time that the forecast moves a little.
_ROUND_TO_MINUTES = 5
# With no new shard, a timeout stays until it is this many times what fits. Two branches then seldom both change it.
_KEPT_UP_TO = 1.5


def needed_minutes(plan: StepPlan) -> int | None:
    """The timeout that the forecast alone calls for."""
    assignment = _as_one_job(plan) if plan.is_shared else plan.assignment
    forecast = plan.forecast
    if not assignment or not assignment.test_s or not forecast:
        return None
    slow_wall_s = max(assignment.test_s) + forecast.slow_setup_s
    seconds = max(_HEADROOM * slow_wall_s, assignment.rare_wall_s or 0)
    return _rounded_up(seconds / 60)


def timeout_minutes(plan: StepPlan) -> int | None:
    """The timeout that the step should have once the plan is written."""
    step = plan.step
    present = step.timeout_minutes
    if plan.count == step.count == 1:
        return present
    if plan.is_shared:
        return _minutes_for_shared_work(plan)
    fitting = _fitting_minutes(plan)
    if fitting is None or fitting == present:
        return fitting
    in_force = step.default_timeout_minutes or present
    if plan.status == "over_budget":
        return max(fitting, in_force) if in_force else None
    if in_force is None or fitting >= in_force:
        return fitting
    if plan.count <= step.count and (_is_thin(plan) or in_force <= _KEPT_UP_TO * fitting):
        return present if present and present >= fitting else in_force
    if _is_thin(plan):
        return max(fitting, _rounded_up(in_force / 2))
    return fitting


def _minutes_for_shared_work(plan: StepPlan) -> int | None:
    """One job may run the whole step: when the others are late, or as a retry that finds no store."""
    step = plan.step
    present = step.timeout_minutes
    in_force = step.default_timeout_minutes or present
    needed = needed_minutes(plan)
    is_fully_timed = needed is not None and _is_fully_timed(plan)
    if in_force is None:
        return needed if is_fully_timed and plan.status != "over_budget" else None
    if needed and in_force * 60 < _least_for_one_job_s(plan):
        return needed if is_fully_timed else max(needed, _for_the_whole_step(step, in_force))
    if needed and is_fully_timed:
        is_wasteful = in_force > _KEPT_UP_TO * needed and not _is_thin(plan) and plan.status != "over_budget"
        return needed if is_wasteful else present
    grown = _for_the_whole_step(step, in_force)
    return present if grown == in_force else grown


def _for_the_whole_step(step: Step, minutes: int) -> int:
    """A timeout that was set for shared work already has room for all of it. One for guards has room for a shard."""
    return minutes if step.shares_today else minutes * step.count


def _least_for_one_job_s(plan: StepPlan) -> float:
    one_job = _as_one_job(plan)
    assert one_job
    return max(one_job.rare_wall_s or 0, one_job.tail_wall_s or 0)


def _as_one_job(plan: StepPlan) -> Assignment | None:
    if plan.problem is None:
        return None
    return evaluate(plan.problem, replace(plan.goal, count_setup=True), [list(range(len(plan.units)))])


def _is_fully_timed(plan: StepPlan) -> bool:
    return bool(plan.evidence.setup) and all(times.whole for times in plan.evidence.times.values())


def _is_thin(plan: StepPlan) -> bool:
    samples = [len(plan.evidence.setup), *(len(times.whole) for times in plan.evidence.times.values())]
    return min(samples) < THIN_BELOW_SAMPLES


def _fitting_minutes(plan: StepPlan) -> int | None:
    present = plan.step.timeout_minutes
    needed = needed_minutes(plan)
    all_are_timed = all(times.whole for times in plan.evidence.times.values())
    if needed and _is_fully_timed(plan):
        return needed
    if not present:
        return present
    if needed and all_are_timed and plan.step.count == 1:
        # Set-up is unknown, but the old timeout had room for it: take off only the tests that leave the job.
        shortened = _rounded_up(present - _seconds_leaving(plan) / 60)
        return max(needed, min(present, shortened))
    return max(needed or 0, present * _growth(plan))


def _seconds_leaving(plan: StepPlan) -> float:
    """The test time that the heaviest shard is spared, against one job that runs everything."""
    assert plan.assignment and plan.assignment.test_s
    return sum(plan.unit_seconds or []) - max(plan.assignment.test_s)


def _growth(plan: StepPlan) -> int:
    """Without times, a new shard may take as long as all the present shards that it takes units from."""
    if plan.count >= plan.step.count or not plan.assignment or plan.step.shares_today:
        return 1
    growth = math.ceil(plan.step.count / plan.count)
    present = present_shards(plan.step, plan.units)
    if present:
        for shard in plan.assignment.shards:
            sources = {present[unit] for unit in shard} - {NO_SHARD}
            growth = max(growth, len(sources))
    return growth


def _rounded_up(minutes: float) -> int:
    return max(1, math.ceil(minutes / _ROUND_TO_MINUTES)) * _ROUND_TO_MINUTES
