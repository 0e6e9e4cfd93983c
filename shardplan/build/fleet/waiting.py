"""Which waiting job goes next in a dry run: by priority, then by the longer wait, then in pipeline order."""

from collections import deque
from collections.abc import Sequence
from heapq import heapify, heappop
from typing import NamedTuple

from shardplan.build.fleet.placement import Work


class WaitingJob(NamedTuple):
    """The fields are in this order so that the job to start first sorts first."""

    negated_priority: int
    queued_s: float
    step: int
    shard: int


class ConcurrencyGroup:
    """Limits how many jobs run at once. Unless their step is eager, it also starts them in pipeline order."""

    def __init__(self, steps: Sequence[Work]) -> None:
        self._steps = steps
        self._running = 0
        self._turns: deque[tuple[int, int]] = deque()  # The step and shard of each ordered job that has not started.
        self.lists: set[WaitingList] = set()  # Where its jobs wait.

    def add_step(self, step: int, job_count: int) -> None:
        if self._steps[step].ordered:
            self._turns.extend((step, shard) for shard in range(job_count))

    def allows(self, job: WaitingJob) -> bool:
        step = self._steps[job.step]
        if self._running >= step.limit:
            return False
        return not step.ordered or self._turns[0] == (job.step, job.shard)

    def start_job(self, job: WaitingJob) -> None:
        self._running += 1
        if self._steps[job.step].ordered:
            self._turns.popleft()

    def end_job(self) -> None:
        self._running -= 1


class WaitingList:
    """The jobs that wait for the same queues and the same concurrency group."""

    def __init__(self, queues: tuple[str, ...], group: ConcurrencyGroup | None) -> None:
        self.queues = queues
        self.group = group
        self.jobs: list[WaitingJob] = []  # A heap.

    def front(self) -> WaitingJob | None:
        """The job that would take a free agent now. The list must not be empty."""
        if self.group is None:
            return self.jobs[0]
        return min(filter(self.group.allows, self.jobs), default=None)

    def remove(self, job: WaitingJob) -> None:
        if job is self.jobs[0]:
            heappop(self.jobs)
        else:
            self.jobs.remove(job)
            heapify(self.jobs)


def waiting_lists(steps: Sequence[Work], job_counts: Sequence[int]) -> list[WaitingList]:
    """For each step, the list that its jobs will wait in. Steps that wait for the same things share one."""
    groups: dict[str, ConcurrencyGroup] = {}
    shared: dict[tuple[tuple[str, ...], str], WaitingList] = {}
    by_step = []
    for position, step in enumerate(steps):
        if step.group and step.group not in groups:
            groups[step.group] = ConcurrencyGroup(steps)
        group = groups.get(step.group)
        waiting = shared.get((step.queues, step.group))
        if waiting is None:
            waiting = shared[step.queues, step.group] = WaitingList(step.queues, group)
        if group:
            group.add_step(position, job_counts[position])
            group.lists.add(waiting)
        by_step.append(waiting)
    return by_step
