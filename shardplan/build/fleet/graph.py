"""Everything that takes a build's time, and what each part waits for.

The parts are numbered: first the command steps, then the follow-up jobs that they may have, then the pipelines' other
steps, and last the steps that are waited for but are in no file. A part with no job only passes on what it waits for.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from statistics import median

from shardplan.build.fleet.capacity import Fleet
from shardplan.build.fleet.dry_run import place
from shardplan.build.fleet.job_times import follow_up_seconds, job_seconds, past_walls
from shardplan.build.fleet.placement import Placement, Work
from shardplan.build.fleet.workload import work_of
from shardplan.commands import follow_up_work
from shardplan.errors import InputError
from shardplan.model import Job, OtherStep, Step
from shardplan.pipeline import follow_up_key
from shardplan.plan import OwnBudget, Planner, StepPlan, is_named

Seconds = Mapping[int, Sequence[float]]  # The time of each job, by the position of its part.

_STEPS_NAMED = 8  # In the message about a cycle, which must stay one readable line.


@dataclass(frozen=True)
class Timed:
    """The jobs of some parts of a build."""

    seconds: Seconds
    untimed: tuple[int, ...] = ()  # The parts of which no time is known. Their jobs count as taking none.
    plans: tuple[StepPlan, ...] = ()  # Those that the times come from.


class BuildGraph:
    def __init__(
        self, planner: Planner, others: Sequence[OtherStep], fleet: Fleet | None, *, with_optional: bool = True
    ) -> None:
        """Raises InputError if steps wait for one another."""
        self.planner = planner
        self.fleet = fleet
        self.steps = list(planner.evidence)
        self.position = {step: at for at, step in enumerate(self.steps)}
        self.left_out = set() if with_optional else optional_steps(planner)

        self.work = work_of(self.steps, planner.evidence, fleet)
        self.follow_up_of: dict[Step, int] = {}
        self._waits_for = [step.scheduling.waits_for for step in self.steps]
        self._named: dict[str, set[int]] = defaultdict(set)  # The parts that each key stands for.
        for step in self.steps:
            self._add_step(step)

        self._other_seconds: dict[int, list[float] | None] = {}
        self.jobs_of_others: dict[str, list[Job]] = {}  # The past jobs of the other steps that have any, by name.
        for other in others:
            self._add_other(other)
        self.in_no_file = self._keys_in_no_file(others)
        for key in self.in_no_file:
            self._add_other(OtherStep(key, key, takes_time=True))

        self._link()
        self.order = self._in_order()  # Each part comes after all that it waits for.

    @property
    def agents(self) -> dict[str, int]:
        return {queue.name: queue.agents for queue in self.fleet.queues} if self.fleet else {}

    @property
    def prices(self) -> dict[str, float]:
        """What an agent costs an hour, on each queue that says."""
        queues = self.fleet.queues if self.fleet else []
        return {queue.name: queue.cost_per_hour for queue in queues if queue.cost_per_hour is not None}

    @property
    def others(self) -> Timed:
        """The jobs that no plan changes."""
        seconds = {at: times or [] for at, times in self._other_seconds.items()}
        return Timed(seconds, tuple(at for at, times in self._other_seconds.items() if times is None))

    def trying(self, budgets: Mapping[str, OwnBudget]) -> "BuildGraph":
        """The same build, planned as if the settings had these budgets."""
        graph = copy(self)
        graph.planner = self.planner.trying(budgets)
        return graph

    def timed(self, family: Iterable[StepPlan]) -> Timed:
        """The jobs of a step and its mirrors."""
        seconds = {}
        untimed = []
        plans = plans_that_run(self.planner, family)
        for plan in plans:
            for at, times in self._jobs_of(plan).items():
                if times is None:
                    untimed.append(at)
                    times = [0.0] * (plan.count if at < len(self.steps) else 1)
                seconds[at] = times
        return Timed(seconds, tuple(untimed), tuple(plans))

    def place(self, parts: Iterable[Timed]) -> Placement:
        """A dry run. `parts` has the jobs of every command step."""
        seconds = dict(self.others.seconds)
        for part in parts:
            seconds.update(part.seconds)
        return place(self.work, [seconds[at] for at in range(len(self.work))], self.agents)

    def untimed(self, parts: Iterable[Timed]) -> list[str]:
        """The keys of the steps of which no time is known."""
        return [self.work[at].key for part in (*parts, self.others) for at in part.untimed]

    def gpu_minutes(self, placement: Placement) -> float:
        return sum((job.finish_s - job.start_s) * self.work[job.step].gpus for job in placement.jobs) / 60

    def cost(self, placement: Placement) -> float | None:
        """What the jobs on queues that have a price would cost."""
        prices = self.prices
        costs = [
            (job.finish_s - job.start_s) / 3600 * prices[job.queue] for job in placement.jobs if job.queue in prices
        ]
        return sum(costs) if costs else None

    def _jobs_of(self, plan: StepPlan) -> dict[int, list[float] | None]:
        step = plan.step
        runs = step not in self.left_out
        jobs = {self.position[step]: job_seconds(plan) if runs else []}
        if step in self.follow_up_of:
            past_jobs = self.planner.history.outlines_of(follow_up_key(step.key))
            jobs[self.follow_up_of[step]] = follow_up_seconds(plan, past_jobs) if runs else []
        return jobs

    def _add_step(self, step: Step) -> None:
        """Whatever waits for a step also waits for its follow-up job."""
        at = self.position[step]
        parts = {at}
        if follow_up_work(step, step.tests):
            key = follow_up_key(step.key)
            self.follow_up_of[step] = self._add(replace(self.work[at], key=key, after=(at,), group="", limit=0), ())
            parts.add(self.follow_up_of[step])
            if step.follow_up:
                self._named[key].add(self.follow_up_of[step])
        for key in (step.key, step.generated_key, step.scheduling.group_key):
            self._named[key] |= parts

    def _add_other(self, other: OtherStep) -> None:
        jobs = _on_the_latest_queue(self.planner.history.outlines_of(other.name)) if other.takes_time else []
        if jobs:
            self.jobs_of_others[other.name] = jobs
        waits = [job.wait_s for job in jobs if job.wait_s is not None]
        at = self._add(Work(other.name, self._queues_of(jobs), usual_wait_s=median(waits or [0.0])), other.waits_for)
        self._other_seconds[at] = past_walls(jobs) if other.takes_time else []
        for key in (other.key, other.group_key):
            self._named[key].add(at)

    def _add(self, work: Work, waits_for: tuple[str, ...]) -> int:
        self.work.append(work)
        self._waits_for.append(waits_for)
        return len(self.work) - 1

    def _queues_of(self, jobs: Sequence[Job]) -> tuple[str, ...]:
        if jobs and self.agents.get(jobs[-1].queue):
            return (jobs[-1].queue,)
        return ()

    def _keys_in_no_file(self, others: Sequence[OtherStep]) -> list[str]:
        """Those that a step which runs waits for."""
        wanted: list[str] = []
        for step in self.steps:
            if step not in self.left_out:
                wanted += step.scheduling.waits_for
        for other in others:
            wanted += other.waits_for
        return [key for key in dict.fromkeys(wanted) if key and key not in self._named]

    def _link(self) -> None:
        own_parts = {self.position[step]: at for step, at in self.follow_up_of.items()}
        for at, keys in enumerate(self._waits_for):
            after = set(self.work[at].after)
            for key in filter(None, keys):
                after |= self._named.get(key, set())
            after -= {at, own_parts.get(at)}
            self.work[at] = replace(self.work[at], after=tuple(sorted(after)))

    def _in_order(self) -> list[int]:
        try:
            return list(TopologicalSorter({at: work.after for at, work in enumerate(self.work)}).static_order())
        except CycleError as error:
            keys = [self.work[at].key for at in sorted(set(error.args[1]))]
            message = f"these steps wait for one another: {', '.join(keys[:_STEPS_NAMED])}"
            raise InputError(message, hint="Remove one of their `depends_on`.") from error


def plans_that_run(planner: Planner, family: Iterable[StepPlan]) -> list[StepPlan]:
    """A step whose plan has no assignment runs as it is checked in, and so do the mirrors that take its count."""
    plans = []
    without_a_plan = set()
    for plan in family:
        if plan.planned and (not plan.assignment or plan.follows in without_a_plan):
            without_a_plan.add(plan.step)
            plan = planner.as_written(plan.step)
        plans.append(plan)
    return plans


def optional_steps(planner: Planner) -> set[Step]:
    """One that `--step` names has been asked for, and so is not among them."""
    return {
        step for step in planner.evidence if step.scheduling.is_optional and not is_named(step, planner.options.steps)
    }


def _on_the_latest_queue(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.queue == jobs[-1].queue]
