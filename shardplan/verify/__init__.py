"""Shows that every test runs once: `check` before a build, and `Auditor` after one. `compare_with` shows a change."""

from shardplan.verify.audit import audit_step
from shardplan.verify.auditor import Auditor, add_forecasts
from shardplan.verify.auditor import Auditor as Collector
from shardplan.verify.base import Change, Comparison, compare_with
from shardplan.verify.checking import check, check_steps, is_stale
from shardplan.verify.results import Checked, RanUnit, ShardResult, StepAudit
from shardplan.verify.step_run import Evidence as Proofs

__all__ = [
    "Auditor",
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
    "is_stale",
]
