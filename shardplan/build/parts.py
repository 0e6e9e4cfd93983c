"""Everything that takes a build's time, and what each part waits for.

Parts are referred to by their positions: first the command steps, then the follow-up jobs that they may have, then the
pipelines' other steps, and last the steps that are waited for but are in no file.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from statistics import median
from typing import Literal

from shardplan.build.fleet import Fleet
from shardplan.commands import follow_up_work
from shardplan.errors import InputError
from shardplan.history import Evidence, History
from shardplan.model import Job, OtherStep, Step
from shardplan.pipeline import follow_up_key
from shardplan.plan import Planner

# How many of a step's newest waits are sampled. Older ones say less about the queue as it is now.
_RECENT_WAITS = 200
_STEPS_NAMED = 8  # In the message about a cycle, which must stay one readable line.

Kind = Literal["step", "follow-up", "no command", "no time", "in no file"]
Spans = Mapping[int, float]  # How long each part takes from when it is ready: its wait, and then its slowest job.


@dataclass(frozen=True)
class Part:
    """One step as Buildkite's scheduler sees it."""

    key: str
    queues: tuple[str, ...]  # With none, it runs outside the fleet and never waits for an agent.
    gpus: int = 0  # Of each job.
    after: tuple[int, ...] = ()  # The parts that must finish first.
    priority: int = 0
    group: str = ""  # Its concurrency group.
    limit: int = 0  # How many of the group's jobs may run at once.
    ordered: bool = True  # Whether the group's jobs start in the pipeline's order.
    usual_wait_s: float = 0.0  # What a job waits for an agent, apart from this build's own jobs.
    smaller: Mapping[int, "Part"] = field(default_factory=dict)  # By GPUs, the same for each of its smaller jobs.

    # Where it comes from.
    kind: Kind = "step"
    step: Step | None = None  # For a command step, and for its follow-up job.
    names: tuple[str, ...] = ()  # The keys by which others wait for it.
    waits_for: tuple[str, ...] = ()
    past_waits: list[float] = field(default_factory=list)
    past_jobs: Sequence[Job] = ()  # Only where it has no step, and so no plan.

    def of_size(self, gpus: int) -> "Part":
        return self.smaller.get(gpus, self)


def parts_of(planner: Planner, others: Sequence[OtherStep], fleet: Fleet | None, left_out: Set[Step]) -> list[Part]:
    parts = list(_steps(planner.evidence, fleet))
    parts += list(_follow_ups(parts))
    parts += [_other(other, planner.history, fleet) for other in others]

    known = {name for part in parts for name in part.names}
    wanted = [key for part in parts if part.step not in left_out for key in part.waits_for]
    for key in dict.fromkeys(wanted):
        if key and key not in known:
            part = _other(OtherStep(key, key, takes_time=True), planner.history, fleet)
            parts.append(replace(part, kind="in no file"))
    return _linked(parts)


def _steps(evidence: Mapping[Step, Evidence], fleet: Fleet | None) -> Iterator[Part]:
    """Steps whose history ran on the same queue pool their past waits."""
    pooled: dict[str | Step, list[float]] = defaultdict(list)
    for step, known in evidence.items():
        queue = known.records.name
        pooled[queue or step] += known.waits[-_RECENT_WAITS:] if queue else known.waits
    usual_waits_s = {pool: median(waits or [0.0]) for pool, waits in pooled.items()}

    for step, known in evidence.items():
        pool = known.records.name or step
        scheduling = step.scheduling
        queues = fleet.holding(step, known.records.name) if fleet else []
        # A step that states no number of GPUs is counted as using one only where it may have some.
        may_have_gpus = not fleet or any(queue.gpus_per_agent != 0 for queue in queues)
        part = Part(
            key=step.key,
            queues=tuple(queue.name for queue in queues),
            gpus=step.gpus if step.stated_gpus or may_have_gpus else 0,
            priority=scheduling.priority,
            group=scheduling.concurrency_group if scheduling.concurrency else "",
            limit=scheduling.concurrency or 0,
            ordered=scheduling.starts_in_order,
            usual_wait_s=usual_waits_s[pool],
            step=step,
            names=(step.key, step.generated_key, scheduling.group_key),
            waits_for=scheduling.waits_for,
            past_waits=pooled[pool],
        )
        smaller = {}
        for gpus in {*step.sizes, *step.gpus_by_shard} - {step.gpus}:
            queues = fleet.holding(step.of_size(gpus), known.queue_of(gpus)) if fleet else []
            waits = _waits_of_a_smaller_job(step, known, gpus, pooled) or part.past_waits
            own = replace(part, gpus=gpus, queues=tuple(queue.name for queue in queues))
            smaller[gpus] = replace(own, past_waits=waits, usual_wait_s=median(waits or [0.0]))
        yield replace(part, smaller=smaller)


def _waits_of_a_smaller_job(
    step: Step, known: Evidence, gpus: int, pooled: Mapping[str | Step, list[float]]
) -> list[float]:
    """Its own, or else those of the other steps on its queue."""
    own = known.sizes.smaller.get(gpus)
    return own.waits[-_RECENT_WAITS:] if own and own.waits else pooled.get(step.of_size(gpus).scheduling.queue, [])


def _follow_ups(parts: Sequence[Part]) -> Iterator[Part]:
    """One for each step that would have one if sharded. Whatever waits for the step also waits for it."""
    for position, part in enumerate(parts):
        step = part.step
        if step and follow_up_work(step, step.tests):
            key = follow_up_key(step.key)
            names = (*part.names, key) if step.follow_up else part.names
            yield replace(part, key=key, kind="follow-up", names=names, waits_for=(), after=(position,), group="")


def _other(other: OtherStep, history: History, fleet: Fleet | None) -> Part:
    """It is taken to run where it last ran."""
    jobs = history.outlines_of(other.name) if other.takes_time else []
    last_queue = jobs[-1].queue if jobs else None
    jobs = [job for job in jobs if job.queue == last_queue]
    waits = [job.wait_s for job in jobs if job.wait_s is not None]
    queues = fleet.queues if fleet else []
    return Part(
        key=other.name,
        queues=tuple(queue.name for queue in queues if queue.name == last_queue and queue.agents),
        usual_wait_s=median(waits or [0.0]),
        kind="no command" if other.takes_time else "no time",
        names=(other.key, other.group_key),
        waits_for=other.waits_for,
        past_jobs=jobs,
    )


def _linked(parts: Sequence[Part]) -> list[Part]:
    """A step never waits for itself, or for its own follow-up job, though it may name its own group."""
    named = defaultdict(set)
    own = defaultdict(set)
    for position, part in enumerate(parts):
        own[part.step or position].add(position)
        for name in filter(None, part.names):
            named[name].add(position)

    linked = []
    for position, part in enumerate(parts):
        earlier = {other for key in part.waits_for for other in named[key]} - own[part.step or position]
        linked.append(replace(part, after=(*part.after, *sorted(earlier))))
    return linked


def cycle_error(parts: Iterable[Part]) -> InputError:
    keys = [part.key for part in parts]
    return InputError(
        f"these steps wait for one another: {', '.join(keys[:_STEPS_NAMED])}",
        hint="Look for a cycle in `depends_on`, or one through a concurrency group.",
    )


class Paths:
    """The lengths of the paths through a build, were there an agent for every job."""

    def __init__(self, after: Sequence[tuple[int, ...]]) -> None:
        """`after` has the parts that each part waits for. Raises CycleError if some wait for one another."""
        self.after = after
        self._order = list(TopologicalSorter(dict(enumerate(after))).static_order())

    def starts(self, spans: Spans) -> list[float]:
        """When each part is ready."""
        starts = [0.0] * len(self.after)
        for part in self._order:
            ends = [starts[earlier] + spans[earlier] for earlier in self.after[part]]
            starts[part] = max(ends, default=0.0)
        return starts

    def tails(self, spans: Spans) -> list[float]:
        """How long the build must go on after each part has ended."""
        tails = [0.0] * len(self.after)
        for part in reversed(self._order):
            for earlier in self.after[part]:
                tails[earlier] = max(tails[earlier], spans[part] + tails[part])
        return tails

    def longest_through(self, spans: Spans) -> list[float]:
        """For each part, the length of the longest path that it is on."""
        starts = self.starts(spans)
        tails = self.tails(spans)
        return [start + spans[part] + tails[part] for part, start in enumerate(starts)]

    def finish_s(self, spans: Spans) -> float:
        ends = [start + spans[part] for part, start in enumerate(self.starts(spans))]
        return max(ends, default=0.0)
