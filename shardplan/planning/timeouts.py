"""A timeout that fits a plan, and is never too short for it."""

import math

from shardplan.model.plan import StepPlan
from shardplan.planning.problems import present_shards

_HEADROOM = 1.4  # over the slow-set-up wall
_ROUND_TO_MINUTES = 5


def needed_minutes(plan: StepPlan) -> int | None:
    """From the forecast alone."""
    assignment, forecast = plan.assignment, plan.forecast
    if not assignment or not assignment.test_s or not forecast:
        return None
    seconds = max(_HEADROOM * (max(assignment.test_s) + forecast.slow_setup_s), assignment.rare_wall_s or 0)
    return _rounded_up(seconds / 60)


def timeout_minutes(plan: StepPlan) -> int | None:
    """What the step should have once the plan is written."""
    present, needed = plan.step.timeout_minutes, needed_minutes(plan)
    if plan.count == plan.step.count == 1:
        return present
    every_unit_timed = all(times.whole for times in plan.evidence.times.values())
    if needed and every_unit_timed and plan.evidence.setup:
        return needed
    if not present:
        return present
    if needed and every_unit_timed and plan.step.count == 1 and plan.assignment and plan.assignment.test_s:
        # Set-up is unknown, but the old timeout had room for it: take off only the tests that leave the job.
        leaving = sum(plan.unit_seconds or []) - max(plan.assignment.test_s)
        return max(needed, min(present, _rounded_up(present - leaving / 60)))
    return max(needed or 0, present * _growth(plan))


def _growth(plan: StepPlan) -> int:
    """Without times, a shard may take as long as all the shards that it draws from."""
    if plan.count >= plan.step.count or not plan.assignment:
        return 1
    even = math.ceil(plan.step.count / plan.count)
    present = present_shards(plan.step, plan.units)
    if not present:
        return even
    return max(even, *(len({present[unit] for unit in shard} - {-1}) for shard in plan.assignment.shards))


def _rounded_up(minutes: float) -> int:
    return max(1, math.ceil(minutes / _ROUND_TO_MINUTES)) * _ROUND_TO_MINUTES
