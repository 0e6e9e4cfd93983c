"""Turns steps and their plans into the work that a dry run places."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from shardplan.fleet.capacity import Fleet
from shardplan.fleet.placement import Work
from shardplan.history.evidence import Evidence
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step

_RECENT_JOBS = 200


def usual_waits(evidence: Mapping[Step, Evidence]) -> dict[Step, list[float]]:
    """Each step's sample of waits for an agent: its queue's, where the history names one."""
    by_lane: dict[str, list[float]] = defaultdict(list)
    for known in evidence.values():
        by_lane[known.lane.name] += known.waits[-_RECENT_JOBS:]
    return {step: by_lane[known.lane.name] if known.lane.name else known.waits for step, known in evidence.items()}


def work_of(steps: Sequence[Step], evidence: Mapping[Step, Evidence], fleet: Fleet | None) -> list[Work]:
    named: dict[str, list[int]] = defaultdict(list)
    for at, step in enumerate(steps):
        for name in {step.key, step.group_key} - {""}:
            named[name].append(at)
    waits = usual_waits(evidence)
    medians = {
        id(sample): median(sample or [0.0]) for sample in {id(sample): sample for sample in waits.values()}.values()
    }
    found = []
    for at, step in enumerate(steps):
        queues = fleet.holding(step, evidence[step].lane.name) if fleet else []
        limit, priority = step.concurrency, step.priority
        has_gpus = step.stated_gpus or not fleet or any(queue.gpus_per_agent != 0 for queue in queues)
        found.append(
            Work(
                step.key,
                tuple(queue.name for queue in queues),
                step.gpus if has_gpus and (queues or step.stated_gpus or not fleet) else 0,
                tuple(sorted({other for name in step.after for other in named[name]} - {at})),
                priority,
                step.concurrency_group if limit else "",
                limit or 0,
                step.starts_in_order,
                medians[id(waits[step])],
            )
        )
    return found


def job_seconds(plan: StepPlan) -> list[float] | None:
    """Each job's typical time, with set-up. A step with no forecast takes as long as its past jobs did."""
    forecast = plan.forecast
    if plan.assignment and plan.assignment.test_s and forecast:
        return [seconds + forecast.typical_setup_s for seconds in plan.assignment.test_s]
    jobs = [job for job in plan.evidence.lane.jobs if job.step and job.state == "passed" and job.wall_s is not None]
    if not jobs:
        return None
    total = median((job.wall_s or 0) * (job.shards or 1) for job in jobs[-_RECENT_JOBS:])
    return [total / plan.count] * plan.count
