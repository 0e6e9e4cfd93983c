"""Proof that every test runs once: from the pipeline, and from a finished build."""

from shardplan.verify.audit import audit_step
from shardplan.verify.base import Change, Comparison, compare_with
from shardplan.verify.baseline import read_baseline
from shardplan.verify.baseline_match import hold_against
from shardplan.verify.check import Checked, check_steps
from shardplan.verify.check.coordination import planners_on_gpu_queues
from shardplan.verify.check.named_jobs import partial_dependencies
from shardplan.verify.check.passwords import exposed_passwords
from shardplan.verify.forecasts import add_forecasts, over_budget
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
    "check_steps",
    "compare_with",
    "exposed_passwords",
    "hold_against",
    "over_budget",
    "partial_dependencies",
    "planners_on_gpu_queues",
    "read_baseline",
]
