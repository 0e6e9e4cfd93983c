"""A build, the options that its steps have, and a dry run with one option for each.

A *family* is the steps that share a count. An *option* is one way to run a family.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError
from statistics import fmean

from shardplan.build.fleet import Fleet
from shardplan.build.parts import Part, Paths, Spans, cycle_error, parts_of
from shardplan.build.placement import Placement, Sizes
from shardplan.model import OtherStep, Step
from shardplan.plan import (
    OwnBudget,
    Planner,
    StepPlan,
    budget_extra_s,
    follow_up_seconds,
    is_named,
    job_seconds,
    past_walls,
    plans_that_run,
)

# Each job costs this much more than its time, so that of two counts that cost the same the lower wins.
_TIE_BREAK_S = 1e-3
ROUNDING_S = 1e-6  # Sums of the same times in another order may differ by less than this.


@dataclass(frozen=True, eq=False)
class Option:
    """The keys are the positions of the family's parts, and are the same in all of its options."""

    seconds: Mapping[int, Sequence[float]]  # How long each job takes.
    spans: Spans
    price: float  # What "cheapest" goes by. Only its order has a meaning.
    plans: Sequence[StepPlan] = ()  # Those that the times come from.
    gpus: Sizes = field(default_factory=dict)
    untimed: Sequence[int] = ()  # The parts of which no time is known. Their jobs count as taking none.
    extra_s: Spans = field(default_factory=dict)  # What holding a part to a budget has added to its span.
    # The settings, by step key, from which the planner makes these very plans. None where they are not known.
    budgets: Mapping[str, OwnBudget] | None = None

    @property
    def count(self) -> int:
        return self.plans[0].count

    @cached_property
    def longest_job_s(self) -> float:
        return max(max(times, default=0.0) for times in self.seconds.values())


@dataclass(eq=False)
class Build:
    """It reads no history until its parts are asked for, so each step can first be planned right as it is read."""

    planner: Planner  # It has the evidence of every step.
    others: Sequence[OtherStep]
    fleet: Fleet | None = None
    max_gpus: int | None = None
    with_optional: bool = True

    @property
    def is_limited(self) -> bool:
        """Whether its steps compete for agents or GPUs."""
        return bool(self.fleet or self.max_gpus)

    @cached_property
    def left_out(self) -> set[Step]:
        """The optional steps that do not run. One that `--step` names has been asked for."""
        if self.with_optional:
            return set()
        names = self.planner.options.steps
        return {step for step in self.planner.evidence if step.scheduling.is_optional and not is_named(step, names)}

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.planner, self.others, self.fleet, self.left_out)

    @cached_property
    def position(self) -> dict[Step, int]:
        return {step: position for position, step in enumerate(self.planner.evidence)}

    def part_of(self, step: Step) -> Part:
        return self.parts[self.position[step]]

    @cached_property
    def paths(self) -> Paths:
        try:
            return Paths([part.after for part in self.parts])
        except CycleError as error:
            raise cycle_error(self.parts[position] for position in sorted(set(error.args[1]))) from error

    @cached_property
    def prices(self) -> dict[str, float]:
        """What an agent costs an hour, on each queue that says."""
        queues = self.fleet.queues if self.fleet else []
        return {queue.name: queue.cost_per_hour for queue in queues if queue.cost_per_hour is not None}

    def price_per_hour(self, part: Part) -> float | None:
        return self.prices.get(part.queues[0]) if part.queues else None

    @cached_property
    def gpu_steps(self) -> frozenset[str]:
        """The keys of the steps that are known to run on GPUs, from their text or from their queues."""
        queues = self.fleet.queues if self.fleet else []
        gpu_queues = {queue.name for queue in queues if queue.gpus_per_agent}
        keys = set()
        for step in self.position:
            if step.has_gpus or (step.gpus and gpu_queues.intersection(self.part_of(step).queues)):
                keys.add(step.key)
        return frozenset(keys)

    @cached_property
    def unplanned(self) -> Option:
        """The only option of the parts that no plan changes."""
        jobs: dict[int, list[float] | None] = {}
        for position, part in enumerate(self.parts):
            if not part.step:
                jobs[position] = [] if part.kind == "no time" else past_walls(part.past_jobs)
        return self._option(jobs)

    def option(self, family: Sequence[StepPlan]) -> Option:
        jobs: dict[int, list[float] | None] = {}
        plans = plans_that_run(self.planner, family)
        for plan in plans:
            runs = plan.step not in self.left_out
            jobs[self.position[plan.step]] = job_seconds(plan) if runs else []
            if follow_up := self._follow_ups.get(plan.step):
                past_jobs = self.planner.history.outlines_of(self.parts[follow_up].key)
                jobs[follow_up] = follow_up_seconds(plan, past_jobs) if runs else []
        return self._option(jobs, plans)

    def held_to_budgets(self, option: Option) -> Option:
        """Each step's span becomes the least budget that its plan would pass. Its jobs keep their typical times."""
        extra_s = {}
        for plan in option.plans:
            part = self.position[plan.step]
            if any(option.seconds[part]):
                extra_s[part] = budget_extra_s(plan, option.seconds[part])
        spans = {part: span + extra_s.get(part, 0.0) for part, span in option.spans.items()}
        return replace(option, spans=spans, extra_s=extra_s)

    def with_plans(self, plans: Iterable[StepPlan]) -> "DryRun":
        """There is a plan for each step."""
        plan_of = {plan.step: plan for plan in plans}
        families = self.planner.families.values()
        return DryRun(self, [self.option([plan_of[step] for step in family]) for family in families])

    def trying(self, budgets: Mapping[str, OwnBudget]) -> "Build":
        """The same build, planned as if the settings had these budgets."""
        build = copy(self)
        build.planner = self.planner.trying(budgets)
        return build

    def _option(self, jobs: Mapping[int, list[float] | None], plans: Sequence[StepPlan] = ()) -> Option:
        """None means that no time is known. Jobs of these plans then take none, and other parts get no job."""
        counts = {self.position[plan.step]: plan.job_count for plan in plans}
        smaller = {self.position[plan.step]: plan.gpus_by_shard for plan in plans if plan.smaller}
        seconds = {}
        spans = {}
        gpus = {}
        price = 0.0
        for position, times in jobs.items():
            if times is None:
                times = [0.0] * counts.get(position, 1) if plans else []
            seconds[position] = times
            part = self.parts[position]
            if position in smaller and len(smaller[position]) == len(times):
                gpus[position] = smaller[position]
            own = list(zip(map(part.of_size, gpus.get(position, [part.gpus] * len(times))), times, strict=True))
            spans[position] = max((job.usual_wait_s + job_s for job, job_s in own), default=0.0)
            price += sum((job_s + _TIE_BREAK_S) * self._rate(job) for job, job_s in own)
        untimed = [position for position, times in jobs.items() if times is None]
        return Option(seconds, spans, price, plans, gpus, untimed)

    @cached_property
    def _follow_ups(self) -> dict[Step | None, int]:
        return {part.step: position for position, part in enumerate(self.parts) if part.kind == "follow-up"}

    def _rate(self, part: Part) -> float:
        """The price of a second of its jobs: money where that is known, or else GPUs, where none count as one."""
        return (self.price_per_hour(part) or 0.0) if self._has_prices else max(part.gpus, 1)

    @cached_property
    def _has_prices(self) -> bool:
        """Whether every queue that tests may run on has one."""
        parts = [self.part_of(step) for step in self.position if step.tests and step not in self.left_out]
        sizes = [each for part in parts for each in (part, *part.smaller.values())]
        return bool(sizes) and all(map(self.price_per_hour, sizes))


@dataclass(frozen=True)
class Outcome:
    """The figures of one dry run."""

    finish_s: float
    jobs: int
    gpu_minutes: float
    peak_gpus: int
    cost: float | None
    job_minutes: float


class DryRun(Placement):
    def __init__(self, build: Build, options: Sequence[Option]) -> None:
        """`options` has one for each family. Raises InputError if steps wait for one another."""
        self.build = build
        self.options = options
        self.paths = build.paths
        self.price = sum(option.price for option in options)
        self.agents = {queue.name: queue.agents for queue in build.fleet.queues} if build.fleet else {}
        seconds = dict(build.unplanned.seconds)
        gpus: dict[int, Sequence[int]] = {}
        for option in options:
            seconds.update(option.seconds)
            gpus.update(option.gpus)
        super().__init__(build.parts, [seconds[part] for part in range(len(seconds))], self.agents, gpus)

    def mean_gpus(self, part: int) -> float:
        return fmean(self.gpus.get(part) or [self.parts[part].gpus])

    def options_with(self, changes: Mapping[int, Option]) -> tuple[Option, ...]:
        """`changes` is by the position of the family."""
        return tuple(changes.get(family, option) for family, option in enumerate(self.options))

    @property
    def plans(self) -> list[StepPlan]:
        return [plan for option in self.options for plan in option.plans]

    @property
    def untimed(self) -> list[str]:
        """The keys of the steps of which no time is known."""
        keys = []
        for option in (*self.options, self.build.unplanned):
            keys += [self.parts[part].key for part in option.untimed]
        return keys

    @property
    def excess_gpus(self) -> int:
        """How far the peak is over the cap."""
        max_gpus = self.build.max_gpus
        return 0 if max_gpus is None else max(self.peak_gpus - max_gpus, 0)

    @property
    def over_cap(self) -> bool:
        return self.excess_gpus > 0

    @property
    def job_minutes(self) -> float:
        return sum(job.wall_s for job in self.jobs) / 60

    @property
    def gpu_minutes(self) -> float:
        return sum(job.wall_s * job.gpus for job in self.jobs) / 60

    @property
    def cost(self) -> float | None:
        """That of the jobs on queues that have a price."""
        prices = self.build.prices
        costs = [job.wall_s / 3600 * prices[job.queue] for job in self.jobs if job.queue in prices]
        return sum(costs) if costs else None

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.finish_s, len(self.jobs), self.gpu_minutes, self.peak_gpus, self.cost, self.job_minutes)

    @property
    def spans(self) -> dict[int, float]:
        """As in the options, but with the waits for agents that this run shows."""
        spans = dict.fromkeys(range(len(self.parts)), 0.0)
        for job in self.jobs:
            spans[job.part] = max(spans[job.part], job.finish_s - job.ready_s)
        for option in self.options:
            for part, extra_s in option.extra_s.items():
                spans[part] += extra_s
        return spans

    @cached_property
    def needed_s(self) -> float:
        """The least target that it meets. That is its finish, unless its options are held to budgets."""
        if any(option.extra_s for option in self.options):
            return round(self.paths.finish_s(self.spans), 3)
        return self.finish_s
