"""Joins a step, its history and the settings into a plan."""

from shardplan.plan.backtest import StepBacktest, backtest
from shardplan.plan.bare_names import BareSplit, in_whole_files, one_lane, split_names
from shardplan.plan.count_only import plan_count
from shardplan.plan.cutting import Cutter
from shardplan.plan.explain import how_to_get_times
from shardplan.plan.forecast.observed import Floats, Indexes
from shardplan.plan.goals import goal_for, goal_for_names, is_named, select
from shardplan.plan.job_times import follow_up_seconds, forecast_seconds, job_seconds, past_walls, typical_wall_s
from shardplan.plan.options import Options, OwnBudget, WriteOptions
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.count import evaluate, evaluate_with_waits
from shardplan.plan.packing.fewest import fewest_passing
from shardplan.plan.packing.overheads import Overheads
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.packing.turns import last_end_s
from shardplan.plan.partitioning.partition import Partition, partition
from shardplan.plan.planner import Planner, refused_if_unsafe
from shardplan.plan.problems import Problems, whole_units, written_shards
from shardplan.plan.replay import Outcome, Replay
from shardplan.plan.step_plan import Status, StepPlan, Unit
from shardplan.plan.steps import irreplaceable_sharding, only_choice
from shardplan.plan.targets import safety_fields, targets_of
from shardplan.plan.timeouts import needed_minutes, timeout_minutes
from shardplan.plan.what_if import (
    CannotGoFaster,
    Family,
    Halved,
    affordable_waits,
    budget_extra_s,
    counts_to_try,
    ever_faster,
    figures_with_waits,
    halvings,
    least_budget_s,
    plans_that_run,
    why_count_is_fixed,
    why_no_faster,
    with_waits,
)
from shardplan.plan.writable import settle

__all__ = [
    "Assignment",
    "BareSplit",
    "BestByCount",
    "CannotGoFaster",
    "Cutter",
    "Family",
    "Floats",
    "Goal",
    "Halved",
    "Indexes",
    "Options",
    "Outcome",
    "Overheads",
    "OwnBudget",
    "Partition",
    "Planner",
    "PreparedProblem",
    "Problem",
    "Problems",
    "Replay",
    "Status",
    "StepBacktest",
    "StepPlan",
    "Unit",
    "WriteOptions",
    "affordable_waits",
    "backtest",
    "budget_extra_s",
    "counts_to_try",
    "evaluate",
    "evaluate_with_waits",
    "ever_faster",
    "explain",
    "fewest_passing",
    "figures_with_waits",
    "follow_up_seconds",
    "forecast_seconds",
    "goal_for",
    "goal_for_names",
    "halvings",
    "how_to_get_times",
    "in_whole_files",
    "irreplaceable_sharding",
    "is_named",
    "job_seconds",
    "last_end_s",
    "least_budget_s",
    "needed_minutes",
    "one_lane",
    "only_choice",
    "partition",
    "past_walls",
    "plan_count",
    "plans_that_run",
    "refused_if_unsafe",
    "safety_fields",
    "select",
    "settle",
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
