"""Holds the checked-in steps against their forecasts."""

from collections.abc import Iterable, Iterator, Sequence

from shardplan.history.lanes import History
from shardplan.model.job import Job
from shardplan.model.plan import Options
from shardplan.model.step import Step
from shardplan.planning.planner import Planner
from shardplan.quantities import plural, show_budget, show_chance, show_time
from shardplan.verify.audit import StepAudit
from shardplan.verify.check import REBALANCE, Finding


def over_budget(planner: Planner) -> Iterator[Finding]:
    for step in planner.steps:
        plan = planner.as_written(step)
        if plan.assignment and plan.assignment.failed and plan.goal.budget_s:
            figures = f"{show_chance(plan.assignment.chance)} chance, {show_time(plan.assignment.tail_wall_s)} with a slow set-up"
            message = (
                f"{step.key}: at {plural(step.count, 'shard')} it misses {show_budget(plan.goal.budget_s)}: {figures}"
            )
            yield Finding(str(step.path), step.line_of("parallelism"), "over-budget", message, REBALANCE)


def add_forecasts(audits: Iterable[StepAudit], steps: Sequence[Step], jobs: Sequence[Job]) -> None:
    """From the history without the audited build."""
    for audit in audits:
        step = next((step for step in steps if step.key == audit.key and step.count == len(audit.shards)), None)
        if step and jobs:
            history = History(job for job in jobs if job.build != audit.build)
            assignment = (
                Planner([step.parent or step, *(step.parent or step).mirrors], history, Options())
                .as_written(step)
                .assignment
            )
            for shard, seconds in zip(audit.shards, assignment.test_s or [] if assignment else [], strict=False):
                shard.forecast_s = seconds
