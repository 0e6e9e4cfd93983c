"""A timeout that fits a plan, and is never too short for it."""

import math
from dataclasses import replace

from shardplan.model import OriginalTimeout
from shardplan.plan.packing import NO_SHARD, Assignment, evaluate
from shardplan.plan.step_plan import StepPlan
from shardplan.plan.written import present_shards

# The timeout is at least this many times the wall with a slow set-up, so that it stops a hang and not a slow build.
_HEADROOM = 1.4
# Rounding up keeps the pipeline file from changing each time that the forecast moves a little.
_ROUND_TO_MINUTES = 5
# With no new shard, a timeout stays until it is this many times what fits. Two branches then seldom both change it.
_KEPT_UP_TO = 1.5
# While a generated step keeps its shards, a timeout also stays down to this many times the wall with a slow set-up.
_KEPT_HEADROOM = 1.2


def needed_minutes(plan: StepPlan) -> int | None:
    """The timeout that the forecast alone calls for."""
    return _minutes_for(plan, _longest_job(plan))


def timeout_minutes(plan: StepPlan) -> int | None:
    """The timeout that the step should have once the plan is written."""
    step = plan.step
    present = step.timeout_minutes
    in_force = step.default_timeout_minutes or present
    if not plan.is_sharded and not step.is_sharded:
        return present
    if not plan.is_sharded and step.original_timeout:
        return _minutes_for_the_plain_step(plan, step.original_timeout)
    if plan.is_shared:
        return _minutes_for_shared_work(plan, in_force)
    if present and _outlasts_an_edit(plan, present):
        return present
    fitting = _fitting_minutes(plan)
    if fitting is None or fitting == present:
        return fitting
    if plan.status == "over_budget" or plan.goal.is_upkeep:
        return max(fitting, in_force) if in_force else None
    if in_force is None or fitting >= in_force:
        return fitting
    if plan.count <= step.count and (plan.is_thin or in_force <= _KEPT_UP_TO * fitting):
        return present if present and present >= fitting else in_force
    return max(fitting, _rounded_up(in_force / 2)) if plan.is_thin else fitting


def _outlasts_an_edit(plan: StepPlan, minutes: int) -> bool:
    """Whether the timeout stays, where today's shards do and only some tests came or went."""
    jobs = plan.assignment
    if not (plan.step.standing_goal and plan.count == plan.step.count and plan.choice and not plan.choice.moved):
        return False
    if not jobs or not jobs.test_s or not plan.forecast or not plan.problem:
        return False
    slow_wall_s = max(jobs.test_s) + max(forecast.slow_setup_s for forecast in plan.forecasts)
    is_long_enough = minutes * 60 >= max(_KEPT_HEADROOM * slow_wall_s, jobs.rare_wall_s or 0)
    # One that is longer than need be is lowered by the usual rules, but not for a test that has just gone.
    return is_long_enough and (plan.problem.leeway_s > 0 or minutes <= (needed_minutes(plan) or 0))


def _minutes_for_the_plain_step(plan: StepPlan, original: OriginalTimeout) -> int | None:
    """The one that it had, unless the tests have outgrown that."""
    in_force = original.default_minutes or original.minutes
    if in_force is None:
        return None
    one_job = plan.assignment
    needed = None if original.is_for_a_shard else needed_minutes(plan)
    if needed and one_job and in_force * 60 < (one_job.tail_wall_s or 0):
        return needed
    present = plan.step.timeout_minutes or 0
    is_known = needed is not None and _all_are_timed(plan)
    # Where the times do not show it, whoever gave a shard more than that may have known better.
    return present if original.was_raised_by_hand(present) and not is_known else original.minutes


def _longest_job(plan: StepPlan) -> Assignment | None:
    """With shared work one job may run the whole step: when the others are late, or as a retry that finds no store."""
    if plan.is_shared and plan.problem:
        return evaluate(plan.problem, replace(plan.goal, count_setup=True), [list(range(len(plan.units)))])
    return plan.assignment


def _minutes_for(plan: StepPlan, jobs: Assignment | None) -> int | None:
    if not jobs or not jobs.test_s or not plan.forecast:
        return None
    slow_wall_s = max(jobs.test_s) + max(forecast.slow_setup_s for forecast in plan.forecasts)
    # One combination of a matrix may have a far slower set-up than the others.
    slow_wall_s = max([slow_wall_s, *jobs.job_s])
    return _rounded_up(max(_HEADROOM * slow_wall_s, jobs.rare_wall_s or 0) / 60)


def _minutes_for_shared_work(plan: StepPlan, in_force: int | None) -> int | None:
    step = plan.step
    one_job = _longest_job(plan)
    needed = _minutes_for(plan, one_job)
    is_known = needed is not None and bool(plan.evidence.setup) and _all_are_timed(plan)
    if in_force is None:
        return needed if is_known and plan.status != "over_budget" else None
    # A timeout that was set for shared work already has room for all of it. One for guards has room for a shard.
    grown = in_force if step.shares_today else in_force * step.count
    if needed and one_job and in_force * 60 < max(one_job.rare_wall_s or 0, one_job.tail_wall_s or 0):
        return needed if is_known else max(needed, grown)
    if needed and is_known:
        is_wasteful = in_force > _KEPT_UP_TO * needed and not plan.is_thin and plan.status != "over_budget"
        return needed if is_wasteful else step.timeout_minutes
    return step.timeout_minutes if grown == in_force else grown


def _fitting_minutes(plan: StepPlan) -> int | None:
    present = plan.step.timeout_minutes
    needed = needed_minutes(plan)
    if needed and _all_are_timed(plan) and plan.evidence.setup:
        return needed
    if not present:
        return present
    if needed and _all_are_timed(plan) and plan.step.count == 1:
        # Set-up is unknown, but the old timeout had room for it: take off only the tests that leave the job.
        assert plan.assignment and plan.assignment.test_s
        leaving_s = sum(plan.unit_seconds or []) - max(plan.assignment.test_s)
        return max(needed, min(present, _rounded_up(present - leaving_s / 60)))
    return max(needed or 0, present * _growth(plan))


def _all_are_timed(plan: StepPlan) -> bool:
    evidence = [plan.evidence, *plan.evidence.combinations.values()]
    return not plan.borrowing and all(times.whole for each in evidence for times in each.times.values())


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
