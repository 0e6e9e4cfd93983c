"""Pools the set-up times of the steps that share a queue, which tell how that queue behaves."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shardplan.history import Gathered, History, Records, gather, newest_builds, setup_samples
from shardplan.model import Step
from shardplan.plan.forecast.observed import Observed, QueuePool, pool


def queue_pools(steps: Sequence[Step], history: History, planned: Gathered) -> dict[str, QueuePool]:
    """A pool for each queue that a planned step runs on. It is the same whichever of the steps are planned."""
    queues = {lane.name for lane in planned.lanes.values()} - {""}
    if not queues:
        return {}
    by_queue: dict[str, list[Observed]] = defaultdict(list)
    for step in steps:
        lane = planned.lanes.get(step) or history.records_of(step)
        if lane.name in queues and (setup := _setup_to_lend(step, lane)):
            by_queue[lane.name].append(Observed(np.empty((0, 0)), setup))
    return {queue: pool(observed) for queue, observed in by_queue.items()}


def _setup_to_lend(step: Step, lane: Records) -> list[float]:
    """Only a step that is known to have run tests lends. Its own records show that without their tests' times."""
    _, jobs = newest_builds(lane.outlines)
    setup = setup_samples(jobs, step)
    if not setup or not step.tests:
        return []
    has_run_tests = any(job.step and job.runs for job in jobs) or gather(step, lane).has_times
    return setup if has_run_tests else []
