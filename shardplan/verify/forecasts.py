"""Holds the checked-in steps against their forecasts."""

from collections.abc import Iterable, Sequence

from shardplan.history import History
from shardplan.model import Job, Step
from shardplan.plan import Options, Planner
from shardplan.verify.audit import StepAudit


def add_forecasts(audits: Iterable[StepAudit], steps: Sequence[Step], jobs: Sequence[Job]) -> None:
    """Gives each audited shard its forecast test time, made from the history without the audited build."""
    if not jobs:
        return
    for audit in audits:
        step = _audited_step(audit, steps)
        if step is None:
            continue
        history = History(job for job in jobs if job.build != audit.build)
        with_mirrors = [other for other in steps if other.head is step.head]
        assignment = Planner(with_mirrors, history, Options()).as_written(step).assignment
        if assignment is None or (audit.is_shared and not assignment.claims):
            continue  # A plan that shares nothing says nothing of what a shard of a shared build would run.
        audit.set_forecasts((assignment.shared_test_s if audit.is_shared else assignment.test_s) or [])


def _audited_step(audit: StepAudit, steps: Sequence[Step]) -> Step | None:
    """A step whose count has changed since the build ran has no forecast for that build's shards."""
    for step in steps:
        if step.key == audit.key and step.count == len(audit.shards):
            return step
    return None
