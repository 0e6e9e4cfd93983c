"""Joins a step, its history and a goal into a plan. Start at `Planner`.

A plan is made going forwards: `suite` forecasts any way of cutting a step, `cutting` finds the units, `packing`
the count and the assignment, `explain` words the result, and `targets` says what to write.
"""

from shardplan.plan.backtest import Outcome, Replay, StepBacktest, backtest
from shardplan.plan.explain import how_to_get_times
from shardplan.plan.families import Family
from shardplan.plan.faster import CannotGoFaster, ever_faster, why_count_is_fixed, why_no_faster
from shardplan.plan.goals import (
    Options,
    OwnBudget,
    WriteOptions,
    as_recorded,
    goal_for,
    goal_for_names,
    is_named,
    select,
)
from shardplan.plan.job_times import (
    follow_up_seconds,
    forecast_seconds,
    job_seconds,
    past_walls,
    slow_wall_s,
    typical_wall_s,
)
from shardplan.plan.names import BareSplit, in_whole_files, split_names
from shardplan.plan.packing import Assignment, Choice, Goal, Partition, partition
from shardplan.plan.parts import Parts
from shardplan.plan.planner import Planner
from shardplan.plan.proposals import Proposal, proposals_for
from shardplan.plan.sizes import Needs
from shardplan.plan.step_plan import Status, StepPlan, Unit, whole_units
from shardplan.plan.targets import safety_fields, settle, targets_of
from shardplan.plan.timeouts import needed_minutes, timeout_minutes
from shardplan.plan.what_if import (
    Halved,
    affordable_waits,
    budget_extra_s,
    counts_to_try,
    figures_with_waits,
    halvings,
    least_budget_s,
    plans_that_run,
    with_waits,
)
from shardplan.plan.written import written_shards

__all__ = [
    "Assignment",
    "BareSplit",
    "CannotGoFaster",
    "Choice",
    "Family",
    "Goal",
    "Halved",
    "Needs",
    "Options",
    "Outcome",
    "OwnBudget",
    "Partition",
    "Parts",
    "Planner",
    "Proposal",
    "Replay",
    "Status",
    "StepBacktest",
    "StepPlan",
    "Unit",
    "WriteOptions",
    "affordable_waits",
    "as_recorded",
    "backtest",
    "budget_extra_s",
    "counts_to_try",
    "ever_faster",
    "figures_with_waits",
    "follow_up_seconds",
    "forecast_seconds",
    "goal_for",
    "goal_for_names",
    "halvings",
    "how_to_get_times",
    "in_whole_files",
    "is_named",
    "job_seconds",
    "least_budget_s",
    "needed_minutes",
    "partition",
    "past_walls",
    "plans_that_run",
    "proposals_for",
    "safety_fields",
    "select",
    "settle",
    "slow_wall_s",
    "split_names",
    "targets_of",
    "timeout_minutes",
    "typical_wall_s",
    "whole_units",
    "why_count_is_fixed",
    "why_no_faster",
    "with_waits",
    "written_shards",
]
