"""Simulates one build as Buildkite would schedule it: each job goes to the first free agent that fits.

An agent runs one job at a time, and a job starts only after all that its step depends on has finished.
The search for shard counts runs this thousands of times, so measure any change with benchmarks/fleet.py.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush

from shardplan.build.fleet.placement import PlacedJob, Placement, Work
from shardplan.build.fleet.waiting import ConcurrencyGroup, WaitingJob, WaitingList, waiting_lists
from shardplan.errors import InputError

# The kinds of event. At one instant, jobs end before steps join their queues.
_JOB_ENDS = 0
_STEP_QUEUES = 1

_STEPS_NAMED = 8  # In the message about a cycle, which must stay one readable line.


def place(steps: Sequence[Work], seconds: Sequence[Sequence[float]], agents: Mapping[str, int]) -> Placement:
    """`seconds` holds the time of each job of each step, and `agents` the size of each queue.

    A step with no job is done as soon as all that it depends on is.
    """
    return _DryRun(steps, seconds, agents).run()


class _DryRun:
    def __init__(self, steps: Sequence[Work], seconds: Sequence[Sequence[float]], agents: Mapping[str, int]) -> None:
        self.steps = steps
        self.seconds = seconds
        self.jobs: list[PlacedJob] = []
        self.gpus_in_use = 0
        self.peak_gpus = 0
        self.now = 0.0
        self.just_ended: list[int] = []  # The jobs that ended at this instant.
        self.events: list[tuple[float, int, int]] = []  # A heap of each event's time, kind, and job or step.

        # These have one item for each step.
        self.jobs_left = [len(times) for times in seconds]
        self.dependencies_left = [len(step.after) for step in steps]
        self.ready_s = [0.0] * len(steps)
        self.made_ready_by: list[int | None] = [None] * len(steps)
        self.waits_in = waiting_lists(steps, self.jobs_left)

        self.dependents: dict[int, list[int]] = defaultdict(list)
        for position, step in enumerate(steps):
            for dependency in step.after:
                self.dependents[dependency].append(position)

        # Each is a heap, so the agent with the lowest number goes first. A build needs at most one for each job.
        self.job_count = sum(self.jobs_left)
        self.free_agents = {queue: list(range(min(count, self.job_count))) for queue, count in agents.items()}

        self.lists_of_queue: dict[str, set[WaitingList]] = defaultdict(set)
        self.to_check: set[WaitingList] = set()  # The lists in which a job may have become able to start.

    def run(self) -> Placement:
        events = self.events
        for position, step in enumerate(self.steps):
            if not step.after:
                heappush(events, (self._usual_wait_s(position), _STEP_QUEUES, position))

        while events:
            self.now = now = events[0][0]
            self.just_ended = []
            while events and events[0][0] == now:
                _, kind, position = heappop(events)
                if kind == _JOB_ENDS:
                    self._end_job(position)
                else:
                    self._queue_step(position)
            self._start_what_can_start()

        if len(self.jobs) < self.job_count:
            raise self._cycle_error()
        return Placement(self.jobs, self.now, self.peak_gpus)

    def _usual_wait_s(self, position: int) -> float:
        return self.steps[position].usual_wait_s if self.seconds[position] else 0.0

    def _queue_step(self, position: int) -> None:
        if not self.seconds[position]:
            self._release_dependents(position, last_job=self.made_ready_by[position])
            return
        step = self.steps[position]
        waiting = self.waits_in[position]
        for shard in range(len(self.seconds[position])):
            heappush(waiting.jobs, WaitingJob(-step.priority, self.now, position, shard))
        for queue in step.queues:
            self.lists_of_queue[queue].add(waiting)
        self.to_check.add(waiting)

    def _end_job(self, position: int) -> None:
        job = self.jobs[position]
        self.just_ended.append(position)
        if job.queue:
            heappush(self.free_agents[job.queue], job.agent)
            self.to_check |= self.lists_of_queue[job.queue]
        if group := self.waits_in[job.step].group:
            group.end_job()
            self.to_check.update(group.lists)
        if job.finish_s > job.start_s:
            self.gpus_in_use -= self.steps[job.step].gpus
        self.jobs_left[job.step] -= 1
        if not self.jobs_left[job.step]:
            self._release_dependents(job.step, last_job=position)

    def _release_dependents(self, step: int, last_job: int | None) -> None:
        for dependent in self.dependents.get(step, ()):
            self.dependencies_left[dependent] -= 1
            if not self.dependencies_left[dependent]:
                self.ready_s[dependent] = self.now
                self.made_ready_by[dependent] = last_job
                heappush(self.events, (self.now + self._usual_wait_s(dependent), _STEP_QUEUES, dependent))

    def _start_what_can_start(self) -> None:
        """Lists may share agents, so the jobs at their fronts compete in one heap."""
        fronts: list[tuple[WaitingJob, WaitingList]] = []
        while True:
            while self.to_check:
                waiting = self.to_check.pop()
                if waiting.jobs and (front := waiting.front()):
                    heappush(fronts, (front, waiting))
            if not fronts:
                return
            job, waiting = heappop(fronts)
            queue = self._queue_with_free_agent(waiting.queues)
            if queue is None or not waiting.jobs:
                continue
            self.to_check.add(waiting)
            # A job that has started since may have filled the concurrency group, or taken its turn.
            if job is waiting.front():
                waiting.remove(job)
                self._start_job(job, queue, waiting.group)

    def _queue_with_free_agent(self, queues: tuple[str, ...]) -> str | None:
        """A job outside the fleet needs no agent, and gets the empty name."""
        if not queues:
            return ""
        for queue in queues:
            if self.free_agents[queue]:
                return queue
        return None

    def _start_job(self, job: WaitingJob, queue: str, group: ConcurrencyGroup | None) -> None:
        _, queued_s, step, shard = job
        now = self.now
        finish_s = now + self.seconds[step][shard]
        agent = heappop(self.free_agents[queue]) if queue else 0
        if now > queued_s and self.just_ended:
            waited_for: int | None = self._job_that_freed(queue, agent)
        else:
            waited_for = self.made_ready_by[step]
        if group:
            group.start_job(job)
            self.to_check.update(group.lists)
        if finish_s > now:
            self.gpus_in_use += self.steps[step].gpus
            if self.gpus_in_use > self.peak_gpus:
                self.peak_gpus = self.gpus_in_use
        heappush(self.events, (finish_s, _JOB_ENDS, len(self.jobs)))
        self.jobs.append(PlacedJob(step, shard, queue, agent, self.ready_s[step], now, finish_s, waited_for))

    def _job_that_freed(self, queue: str, agent: int) -> int:
        for position in self.just_ended:
            job = self.jobs[position]
            if job.agent == agent and job.queue == queue:
                return position
        return self.just_ended[0]  # The agent was free already, so the wait was for a concurrency group.

    def _cycle_error(self) -> InputError:
        stuck = [step.key for step, left in zip(self.steps, self.jobs_left, strict=True) if left]
        return InputError(
            f"these steps wait for one another: {', '.join(stuck[:_STEPS_NAMED])}",
            hint="Look for a cycle in `depends_on`, or one through a concurrency group.",
        )
