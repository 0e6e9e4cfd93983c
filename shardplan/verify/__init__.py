"""Proof that every test runs once: from the pipeline, and from a finished build."""

from shardplan.verify.audit import audit_step
from shardplan.verify.base import Change, Comparison, compare_with
from shardplan.verify.baseline import read_baseline
from shardplan.verify.baseline_match import hold_against
from shardplan.verify.checking import (
    check,
    check_steps,
    exposed_passwords,
    is_stale,
    over_budget,
    partial_dependencies,
    planners_on_gpu_queues,
)
from shardplan.verify.findings import Checked
from shardplan.verify.forecasts import add_forecasts
from shardplan.verify.proofs import Collector, Proofs
from shardplan.verify.results import RanUnit, ShardResult, StepAudit

__all__ = [
    "Change",
    "Checked",
    "Collector",
    "Comparison",
    "Proofs",
    "RanUnit",
    "ShardResult",
    "StepAudit",
    "add_forecasts",
    "audit_step",
    "check",
    "check_steps",
    "compare_with",
    "exposed_passwords",
    "hold_against",
    "is_stale",
    "over_budget",
    "partial_dependencies",
    "planners_on_gpu_queues",
    "read_baseline",
]
