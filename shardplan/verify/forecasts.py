"""Holds the checked-in steps against their forecasts."""

from collections.abc import Iterable, Iterator, Sequence

from shardplan.history import History
from shardplan.model import Job, Step
from shardplan.plan import Options, Planner
from shardplan.quantities import chance_words, plural, show_budget, show_time
from shardplan.verify.audit import StepAudit
from shardplan.verify.check import REBALANCE
from shardplan.verify.findings import Finding


def over_budget(planner: Planner) -> Iterator[Finding]:
    """A finding for each step that misses its budget with the shards that it has today."""
    for step in planner.steps:
        plan = planner.as_written(step)
        assignment = plan.assignment
        if not assignment or not assignment.failed or not plan.goal.budget_s:
            continue
        message = (
            f"{step.key}: at {plural(step.count, 'shard')} it misses {show_budget(plan.goal.budget_s)}: "
            f"{chance_words(assignment.chance)}, {show_time(assignment.tail_wall_s)} with a slow set-up"
        )
        yield Finding(str(step.path), step.line_of("parallelism"), "over-budget", message, REBALANCE)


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
