"""A dry run of one build: each job goes to the first free agent that fits.

Invariants: an agent runs one job at a time; a job starts only after all that its step depends on has finished.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardplan.errors import InputError


@dataclass(frozen=True)
class Work:
    """One step."""

    key: str
    queues: tuple[str, ...]  # empty: it runs outside the fleet, and never waits for an agent
    gpus: int = 0
    after: tuple[int, ...] = ()  # positions of other steps
    priority: int = 0
    group: str = ""  # its concurrency group
    limit: int = 0
    ordered: bool = True  # the group's jobs start in the pipeline's order
    usual_wait_s: float = 0.0


class Placed(NamedTuple):
    step: int
    shard: int
    queue: str
    agent: int
    ready_s: float  # its dependencies are done
    start_s: float
    finish_s: float
    behind: int  # the position of the job whose end let it start, or -1


@dataclass(frozen=True)
class Placement:
    jobs: list[Placed]  # in the order that they start
    finish_s: float
    peak_gpus: int

    @property
    def critical_path(self) -> list[Placed]:
        at = max(range(len(self.jobs)), key=lambda at: self.jobs[at].finish_s, default=-1)
        path = []
        while at >= 0:
            path.append(self.jobs[at])
            at = self.jobs[at].behind
        return path[::-1]


_Line = tuple[tuple[str, ...], str]  # jobs that wait for the same queues and group


def place(steps: Sequence[Work], seconds: Sequence[Sequence[float]], agents: Mapping[str, int]) -> Placement:
    """`seconds` holds each step's job times. Higher priority goes first, then the longer wait, then pipeline order."""
    return _Build(steps, seconds, agents).run()


class _Build:
    def __init__(self, steps: Sequence[Work], seconds: Sequence[Sequence[float]], agents: Mapping[str, int]) -> None:
        self.steps, self.seconds = steps, seconds
        self.total = sum(map(len, seconds))
        self.free = {queue: list(range(min(count, self.total))) for queue, count in agents.items()}
        self.jobs: list[Placed] = []
        self.events: list[tuple[float, int, int]] = []  # time, then 0 and a job that ends, or 1 and a step that queues
        self.lines: dict[_Line, list[tuple[int, float, int, int]]] = {}
        self.may_move: set[_Line] = set()  # the lines that are worth a look
        self.lines_for: dict[str, set[_Line]] = defaultdict(set)  # by queue or group
        self.unfinished = [len(times) for times in seconds]
        self.blockers = [len(step.after) for step in steps]
        self.ready = [(0.0, -1)] * len(steps)
        self.running: Counter[str] = Counter()
        self.dependents: dict[int, list[int]] = defaultdict(list)
        self.turns: dict[str, list[tuple[int, int]]] = defaultdict(list)  # of each ordered group, the next one last
        for at, step in reversed(list(enumerate(steps))):
            for other in step.after:
                self.dependents[other].append(at)
            if step.group and step.ordered:
                self.turns[step.group] += [(at, shard) for shard in reversed(range(len(seconds[at])))]
        self.gpus = self.peak = 0

    def run(self) -> Placement:
        self.events = sorted((step.usual_wait_s, 1, at) for at, step in enumerate(self.steps) if not step.after)
        now = 0.0
        while self.events:
            now, ended = self.events[0][0], []
            while self.events and self.events[0][0] == now:
                _, kind, at = heapq.heappop(self.events)
                if kind:
                    self._enqueue(at, now)
                else:
                    self._finish(at, now)
                    ended.append(at)
            self._start_all(now, ended)
        if len(self.jobs) < self.total:
            stuck = [step.key for step, left in zip(self.steps, self.unfinished, strict=True) if left]
            hint = "Look for a cycle in `depends_on`, or one through a concurrency group."
            raise InputError(f"these steps wait for one another: {', '.join(stuck[:8])}", hint=hint)
        return Placement(self.jobs, now, self.peak)

    def _enqueue(self, at: int, now: float) -> None:
        step = self.steps[at]
        line = self.lines.setdefault(name := (step.queues, step.group), [])
        self.may_move.add(name)
        for shared in filter(None, (*step.queues, step.group)):
            self.lines_for[shared].add(name)
        for shard in range(len(self.seconds[at])):
            heapq.heappush(line, (-step.priority, now, at, shard))

    def _finish(self, position: int, now: float) -> None:
        job = self.jobs[position]
        step = self.steps[job.step]
        if job.queue:
            heapq.heappush(self.free[job.queue], job.agent)
        self.running[step.group] -= 1
        self.may_move |= self.lines_for[job.queue] | self.lines_for[step.group]
        self.gpus -= step.gpus if job.finish_s > job.start_s else 0
        self.unfinished[job.step] -= 1
        for other in self.dependents[job.step] if not self.unfinished[job.step] else ():
            self.blockers[other] -= 1
            if not self.blockers[other]:
                self.ready[other] = now, position
                heapq.heappush(self.events, (now + self.steps[other].usual_wait_s, 1, other))

    def _start_all(self, now: float, ended: list[int]) -> None:
        heads: list[tuple[tuple[int, float, int, int], _Line]] = []
        while self.may_move or heads:
            while self.may_move:
                name = self.may_move.pop()
                if self.lines[name] and (first := self._head(self.lines[name], name[1])):
                    heapq.heappush(heads, (first, name))
            if not heads:
                return
            head, name = heapq.heappop(heads)
            line = self.lines[name]
            queue = next((queue for queue in name[0] if self.free[queue]), None) if name[0] else ""
            if queue is None or not line:
                continue
            self.may_move.add(name)
            if head != self._head(line, name[1]):
                continue  # a job that started since has changed its group's turn or room
            if head is line[0]:
                heapq.heappop(line)
            else:
                line.remove(head)
                heapq.heapify(line)
            self._start(head, queue, now, ended)

    def _head(self, line: list[tuple[int, float, int, int]], group: str) -> tuple[int, float, int, int] | None:
        if not group:
            return line[0]
        turn = self.turns[group][-1:]
        allowed = (job for job in line if not self.steps[job[2]].ordered or [job[2:]] == turn)
        return min((job for job in allowed if self.running[group] < self.steps[job[2]].limit), default=None)

    def _start(self, waiting: tuple[int, float, int, int], queue: str, now: float, ended: list[int]) -> None:
        _, queued_at, at, shard = waiting
        step, (ready_s, behind) = self.steps[at], self.ready[at]
        agent = heapq.heappop(self.free[queue]) if queue else 0
        if now > queued_at and ended:
            behind = next((job for job in ended if self.jobs[job][2:4] == (queue, agent)), ended[0])
        if step.group and step.ordered:
            self.turns[step.group].pop()
            self.may_move |= self.lines_for[step.group]
        self.running[step.group] += 1
        self.gpus += step.gpus if now + self.seconds[at][shard] > now else 0
        self.peak = max(self.peak, self.gpus)
        heapq.heappush(self.events, (now + self.seconds[at][shard], 0, len(self.jobs)))
        self.jobs.append(Placed(at, shard, queue, agent, ready_s, now, now + self.seconds[at][shard], behind))
