"""Shows that every test runs once: `check` before a build, and `Auditor` after one. `compare_with` shows a change."""

from shardplan.verify.auditor import Auditor
from shardplan.verify.base import Change, Comparison, compare_with
from shardplan.verify.checking import check, check_steps, is_stale, with_arguments
from shardplan.verify.results import Checked, RanUnit, ShardResult, StepAudit

__all__ = [
    "Auditor",
    "Change",
    "Checked",
    "Comparison",
    "RanUnit",
    "ShardResult",
    "StepAudit",
    "check",
    "check_steps",
    "compare_with",
    "is_stale",
    "with_arguments",
]
