"""Turns steps into the work that a dry run places."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from shardplan.build.fleet.capacity import Fleet, Queue
from shardplan.build.fleet.placement import Work
from shardplan.history import Evidence
from shardplan.model import Step

# How many of a step's newest jobs are sampled. Older ones say less about the queue and the step as they are now.
_RECENT_JOBS = 200


def usual_waits(evidence: Mapping[Step, Evidence]) -> dict[Step, list[float]]:
    """Each step's past waits for an agent. Steps whose history ran on the same queue pool theirs."""
    by_queue = _waits_by_queue(evidence)
    return {step: by_queue.get(known.records.name, known.waits) for step, known in evidence.items()}


def work_of(steps: Sequence[Step], evidence: Mapping[Step, Evidence], fleet: Fleet | None) -> list[Work]:
    """`BuildGraph` adds what each waits for."""
    median_waits = _median_waits(evidence)
    found = []
    for step in steps:
        queues = fleet.holding(step, evidence[step].records.name) if fleet else []
        work = Work(
            key=step.key,
            queues=tuple(queue.name for queue in queues),
            gpus=_gpus_held(step, queues) if fleet else step.gpus,
            priority=step.scheduling.priority,
            group=step.scheduling.concurrency_group if step.scheduling.concurrency else "",
            limit=step.scheduling.concurrency or 0,
            ordered=step.scheduling.starts_in_order,
            usual_wait_s=median_waits[step],
        )
        found.append(work)
    return found


def _waits_by_queue(evidence: Mapping[Step, Evidence]) -> dict[str, list[float]]:
    by_queue: dict[str, list[float]] = defaultdict(list)
    for known in evidence.values():
        if known.records.name:
            by_queue[known.records.name] += known.waits[-_RECENT_JOBS:]
    return by_queue


def _median_waits(evidence: Mapping[Step, Evidence]) -> dict[Step, float]:
    """The medians of `usual_waits`. A queue's pool is large, so it is sorted once and not for each step."""
    by_queue = {queue: median(waits or [0.0]) for queue, waits in _waits_by_queue(evidence).items()}
    medians = {}
    for step, known in evidence.items():
        if known.records.name:
            medians[step] = by_queue[known.records.name]
        else:
            medians[step] = median(known.waits or [0.0])
    return medians


def _gpus_held(step: Step, queues: Sequence[Queue]) -> int:
    """A step that states no number of GPUs is counted as using one only on a queue that may have some."""
    if step.stated_gpus or any(queue.gpus_per_agent != 0 for queue in queues):
        return step.gpus
    return 0
