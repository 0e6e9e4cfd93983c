"""Places a build's jobs as Buildkite would: each goes to the first free agent that fits.

An agent runs one job at a time, and a job starts only after all that its part waits for has finished. Waiting jobs go
by priority, then by the longer wait, and then in pipeline order.
The search for shard counts runs this thousands of times, so measure any change with benchmarks/fleet.py.
"""

from bisect import insort
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

from shardplan.build.parts import Part, cycle_error

# The kinds of event. At one instant, jobs end before parts join their queues.
_JOB_ENDS = 0
_PART_QUEUES = 1

_OUTSIDE = ""  # The queue of the jobs that run outside the fleet. It always has a free agent.

Sizes = Mapping[int, Sequence[int]]  # By a part's position, the GPUs of each of its jobs, if some are smaller.
_Waiting = tuple[int, float, int]  # A part's negated priority, when it queued, and its position. The least goes first.


class PlacedJob(NamedTuple):
    """Where and when one shard runs."""

    part: int
    key: str
    shard: int
    shards: int
    queue: str  # Empty for a job outside the fleet.
    agent: int
    ready_s: float  # When all that it waits for had finished.
    start_s: float
    finish_s: float
    waited_for: int | None  # The position of the job whose end let this one start.
    gpus: int

    @property
    def wait_s(self) -> float:
        return self.start_s - self.ready_s

    @property
    def wall_s(self) -> float:
        return self.finish_s - self.start_s


class Placement:
    def __init__(
        self, parts: Sequence[Part], seconds: Sequence[Sequence[float]], agents: Mapping[str, int], gpus: Sizes
    ) -> None:
        """`seconds` has the time of each job of each part, and `agents` the size of each queue.

        A part with no job is done as soon as all that it waits for is.
        """
        self.parts = parts
        self.seconds = seconds
        self.gpus = gpus
        if not gpus:
            scheduler = _Scheduler(parts, seconds, agents)
            self.finish_s = scheduler.run()
            self.jobs = scheduler.jobs  # In the order that they start.
            return
        of_one_size, shards = _with_a_part_for_each_size(parts, seconds, gpus)
        scheduler = _Scheduler(of_one_size, [[seconds[part][at] for at in own] for part, own in shards], agents)
        self.finish_s = scheduler.run()
        self.jobs = []
        for job in scheduler.jobs:
            part, own = shards[job.part]
            self.jobs.append(job._replace(part=part, shard=own[job.shard], shards=len(seconds[part])))

    def behind_s(self, job: PlacedJob) -> float:
        """How long it waits for this build's other jobs."""
        return job.wait_s - self.parts[job.part].of_size(job.gpus).usual_wait_s

    @cached_property
    def peak_gpus(self) -> int:
        changes = []
        for job in self.jobs:
            changes += [(job.start_s, job.gpus), (job.finish_s, -job.gpus)]
        return max(accumulate(change for _, change in sorted(changes)), default=0)

    @cached_property
    def critical_path(self) -> list[PlacedJob]:
        """The chain of jobs, each waiting for the one before, that ends with the last job to finish."""
        if not self.jobs:
            return []
        job = max(self.jobs, key=lambda job: job.finish_s)
        path = [job]
        while job.waited_for is not None:
            job = self.jobs[job.waited_for]
            path.append(job)
        return path[::-1]


def _with_a_part_for_each_size(
    parts: Sequence[Part], seconds: Sequence[Sequence[float]], gpus: Sizes
) -> tuple[list[Part], list[tuple[int, list[int]]]]:
    """The parts in their order, and for each the position of the one that it is from, with those of its shards."""
    shards: list[tuple[int, list[int]]] = []
    places = defaultdict(list)
    for position, times in enumerate(seconds):
        sizes = gpus.get(position) or [0] * len(times)
        for size in dict.fromkeys(sizes or [0]):
            places[position].append(len(shards))
            shards.append((position, [shard for shard, own in enumerate(sizes) if own == size]))
    found = []
    for position, own in shards:
        part = parts[position]
        after = tuple(place for earlier in part.after for place in places[earlier])
        found.append(replace(part.of_size(gpus[position][own[0]]) if position in gpus else part, after=after))
    return found, shards


class _Scheduler:
    def __init__(self, parts: Sequence[Part], seconds: Sequence[Sequence[float]], agents: Mapping[str, int]) -> None:
        self.parts = parts
        self.seconds = seconds
        self.jobs: list[PlacedJob] = []
        self.now = 0.0
        self.just_ended: list[int] = []  # The jobs that ended at this instant.
        self.events: list[tuple[float, int, int]] = []  # A heap of each event's time, kind, and job or part.

        # These have one item for each part.
        self.queues_of = [part.queues or (_OUTSIDE,) for part in parts]
        self.started = [0] * len(parts)
        self.jobs_left = [len(times) for times in seconds]
        self.dependencies_left = [len(part.after) for part in parts]
        self.ready_s = [0.0] * len(parts)
        self.made_ready_by: list[int | None] = [None] * len(parts)
        self.dependents: list[list[int]] = [[] for _ in parts]

        # Each is a heap, so the agent with the lowest number goes first. A build needs at most one for each job.
        job_count = sum(self.jobs_left)
        self.free_agents = {queue: list(range(min(count, job_count))) for queue, count in agents.items()}
        self.free_agents[_OUTSIDE] = [0]
        self.waiting: dict[str, list[_Waiting]] = defaultdict(list)  # Each is sorted.
        self.to_check: set[str] = set()  # The queues on which a job may have become able to start.

        # These are by concurrency group.
        self.running: Counter[str] = Counter()
        self.turns: dict[str, deque[int]] = defaultdict(deque)  # The ordered parts that have jobs yet to start.
        self.queues_of_group: dict[str, set[str]] = defaultdict(set)

        for position, part in enumerate(parts):
            for earlier in part.after:
                self.dependents[earlier].append(position)
            if not part.after:
                self._make_ready(position, by=None)
            if part.group and seconds[position]:
                self.queues_of_group[part.group].update(self.queues_of[position])
                if part.ordered:
                    self.turns[part.group].append(position)

    def run(self) -> float:
        """Returns when the last job ends."""
        events = self.events
        while events:
            self.now = now = events[0][0]
            self.just_ended = []
            while events and events[0][0] == now:
                _, kind, position = heappop(events)
                if kind == _JOB_ENDS:
                    self._end_job(position)
                else:
                    self._queue(position)
            if self.to_check:
                self._start_what_can_start()

        if any(self.jobs_left):
            raise cycle_error(part for part, left in zip(self.parts, self.jobs_left, strict=True) if left)
        return self.now

    def _make_ready(self, position: int, by: int | None) -> None:
        self.ready_s[position] = self.now
        self.made_ready_by[position] = by
        wait_s = self.parts[position].usual_wait_s if self.seconds[position] else 0.0
        heappush(self.events, (self.now + wait_s, _PART_QUEUES, position))

    def _queue(self, position: int) -> None:
        if not self.seconds[position]:
            self._end_part(position, last_job=self.made_ready_by[position])
            return
        for queue in self.queues_of[position]:
            insort(self.waiting[queue], (-self.parts[position].priority, self.now, position))
            self.to_check.add(queue)

    def _end_job(self, position: int) -> None:
        job = self.jobs[position]
        self.just_ended.append(position)
        if job.queue != _OUTSIDE:
            heappush(self.free_agents[job.queue], job.agent)
            if self.waiting[job.queue]:
                self.to_check.add(job.queue)
        if group := self.parts[job.part].group:
            self.running[group] -= 1
            self.to_check |= self.queues_of_group[group]
        self.jobs_left[job.part] -= 1
        if not self.jobs_left[job.part]:
            self._end_part(job.part, last_job=position)

    def _end_part(self, position: int, last_job: int | None) -> None:
        for dependent in self.dependents[position]:
            self.dependencies_left[dependent] -= 1
            if not self.dependencies_left[dependent]:
                self._make_ready(dependent, by=last_job)

    def _start_what_can_start(self) -> None:
        """A part may wait on several queues, and a group may span them, so the queues' fronts compete in one heap."""
        fronts: list[tuple[_Waiting, str]] = []
        while True:
            for queue in self.to_check:
                if front := self._front(queue):
                    heappush(fronts, (front, queue))
            self.to_check.clear()
            if not fronts:
                return
            front, queue = heappop(fronts)
            self.to_check.add(queue)
            # Jobs that have started since may have taken the agent, or filled the concurrency group.
            if front == self._front(queue):
                self._start_jobs(front)

    def _front(self, queue: str) -> _Waiting | None:
        """The part that would take one of its agents now."""
        if self.free_agents[queue]:
            for waiting in self.waiting[queue]:
                if self._group_allows(waiting):
                    return waiting
        return None

    def _group_allows(self, waiting: _Waiting) -> bool:
        position = waiting[-1]
        part = self.parts[position]
        if not part.group:
            return True
        has_its_turn = not part.ordered or self.turns[part.group][0] == position
        return has_its_turn and self.running[part.group] < part.limit

    def _start_jobs(self, waiting: _Waiting) -> None:
        """Starts as many of the part's jobs as its queues and its group allow."""
        _, queued_s, position = waiting
        for queue in self.queues_of[position]:
            while self.free_agents[queue] and self._group_allows(waiting):
                self._start_job(position, queue, queued_s)
                if self.started[position] == len(self.seconds[position]):
                    self._stop_waiting(waiting)
                    return

    def _stop_waiting(self, waiting: _Waiting) -> None:
        position = waiting[-1]
        part = self.parts[position]
        for queue in self.queues_of[position]:
            self.waiting[queue].remove(waiting)
        if part.group and part.ordered:
            self.turns[part.group].popleft()
            self.to_check |= self.queues_of_group[part.group]

    def _start_job(self, position: int, queue: str, queued_s: float) -> None:
        part = self.parts[position]
        seconds = self.seconds[position]
        shard = self.started[position]
        self.started[position] += 1
        if part.group:
            self.running[part.group] += 1

        now = self.now
        finish_s = now + seconds[shard]
        agent = 0 if queue == _OUTSIDE else heappop(self.free_agents[queue])
        waited_for = self.made_ready_by[position]
        if now > queued_s and self.just_ended:
            waited_for = self._job_that_freed(queue, agent)
        heappush(self.events, (finish_s, _JOB_ENDS, len(self.jobs)))
        ready_s = self.ready_s[position]
        times = (ready_s, now, finish_s)
        self.jobs.append(
            PlacedJob(position, part.key, shard, len(seconds), queue, agent, *times, waited_for, part.gpus)
        )

    def _job_that_freed(self, queue: str, agent: int) -> int:
        for position in self.just_ended:
            job = self.jobs[position]
            if job.agent == agent and job.queue == queue:
                return position
        return self.just_ended[0]  # The agent was free already, so the wait was for a concurrency group.
