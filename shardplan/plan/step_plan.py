"""A step's plan, and its units."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from shardplan.commands import worded
from shardplan.history import Evidence
from shardplan.model import Command, Obstacle, Step
from shardplan.plan.forecast import Forecast
from shardplan.plan.packing import Assignment, Choice, Goal, Problem

Status = Literal["ok", "over_budget", "no_history", "refused"]

# With fewer samples of a command, or of set-up, the history is called thin: it says little about how times vary.
THIN_BELOW_SAMPLES = 5


class Unit(NamedTuple):
    """A whole command, or a file, class, function or case within it."""

    command: Command
    part: str = ""

    @property
    def name(self) -> str:
        return self.part or self.command.text


def whole_units(step: Step) -> list[Unit]:
    return [Unit(command) for command in step.tests]


def status_of(choice: Choice) -> Status:
    return "ok" if choice.fits else "over_budget"


@dataclass(frozen=True, eq=False)
class StepPlan:
    """It is never edited. Planning tries many, and `explain` words only the one that is kept."""

    step: Step
    goal: Goal
    evidence: Evidence

    # What was decided.
    status: Status = "ok"
    units: Sequence[Unit] = ()
    problem: Problem | None = None
    choice: Choice | None = None
    planned: bool = True  # False means that it forecasts the step as it is checked in.
    count_only: bool = False  # The step shards itself. Each unit then stands for one shard's whole part.
    follows: Step | None = None  # The step whose count it takes.
    mirrors_a_smaller_job: bool = False
    walls: Assignment | None = None  # The forecast of its present jobs, where nothing but their walls is known.
    baseline: Assignment | None = None  # The figures if it were left to the sharder that owns it, or its mirror.

    # Why.
    reason: str | None = None
    doubts: tuple[Obstacle, ...] = ()  # What keeps it from its goal. A refusal's reason is one of them.
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()  # Those of its notes that say what a setting would gain.
    verdicts: Mapping[int, str] = field(default_factory=dict)  # Where another step or the fleet ruled a count out.
    gain: str = ""  # How it and the plans that share its count beat their baselines, if that is why it is written.

    writable: bool = False  # `--write` would write it.
    prices_per_hour: Mapping[int, float | None] = field(default_factory=dict)  # Of one agent, by a job's GPUs.

    @property
    def assignment(self) -> Assignment | None:
        return self.choice.assignment if self.choice else None

    @property
    def figures(self) -> Assignment | None:
        """What a report shows of it. Only `assignment` can be written."""
        return self.walls or self.assignment

    @property
    def count(self) -> int:
        return len(self.assignment.shards) if self.assignment else self.step.count

    @property
    def smaller(self) -> dict[int, int]:
        """The GPUs of each shard that is smaller than the step."""
        gpus = self.assignment.gpus if self.assignment else self.step.gpus_by_shard
        return {shard: own for shard, own in enumerate(gpus) if own < self.step.gpus}

    @property
    def is_sharded(self) -> bool:
        """As for a step, one smaller job counts."""
        return self.count > 1 or bool(self.smaller) or self.mirrors_a_smaller_job

    @property
    def gpus_by_shard(self) -> list[int]:
        smaller = self.smaller
        return [smaller.get(shard, self.step.gpus) for shard in range(self.count)]

    @property
    def job_count(self) -> int:
        return self.count * self.step.jobs_per_shard

    @property
    def borrowing(self) -> list[Step]:
        """The combinations of its matrix that have no times of their own."""
        variants = self.problem.variants if self.problem else ()
        return [each for each, variant in zip(self.step.combinations, variants, strict=False) if not variant.own]

    @property
    def is_shared(self) -> bool:
        """Whether its shards share work as they run."""
        return bool(self.assignment and self.assignment.claims)

    @property
    def with_guards(self) -> Assignment | None:
        """For a shared plan with a forecast, the best plan with guards, or else its own owners behind guards."""
        if self.choice is None:
            return None
        return self.choice.with_guards or self.choice.assignment.without_store

    @property
    def forecast(self) -> Forecast | None:
        return self.problem.forecast if self.problem else None

    @property
    def forecasts(self) -> list[Forecast]:
        """That of each shard's size. It is empty with no forecast."""
        if not self.problem or not self.problem.forecast:
            return []
        return [self.problem.sizes.get(gpus) or self.problem.forecast for gpus in self.gpus_by_shard]

    @cached_property
    def unit_seconds(self) -> list[float] | None:
        """Each on the size that it is planned for."""
        if not self.forecast:
            return None
        seconds = self.forecast.typical.copy()
        if self.assignment and self.assignment.gpus:
            for units, forecast in zip(self.assignment.shards, self.forecasts, strict=True):
                seconds[units] = forecast.typical[units]
        return [*seconds.tolist()]

    @property
    def is_thin(self) -> bool:
        samples = [len(self.evidence.setup), *(len(times.whole) for times in self.evidence.times.values())]
        return min(samples) < THIN_BELOW_SAMPLES

    @cached_property
    def shards_of(self) -> dict[Command, list[int]]:
        """The shards that run each command, or a part of it. Where shards share work, these are its owners."""
        found: dict[Command, list[int]] = {}
        if self.assignment is None:
            return found
        for index, shard in enumerate(self.assignment.shards):
            for command in {self.units[unit].command for unit in shard}:
                found.setdefault(command, []).append(index)
        return found

    @cached_property
    def cut(self) -> list[Command]:
        """The commands that may run on several shards, in the step's order."""
        if self.is_shared:
            unit_counts = Counter(unit.command for unit in self.units)
            return [command for command in self.step.tests if unit_counts[command] > 1]
        return [command for command in self.step.tests if len(self.shards_of.get(command, ())) > 1]

    def units_on_smaller_jobs(self) -> list[Unit]:
        """Where shards share work, all that such a job may claim."""
        if not self.assignment or not self.smaller:
            return []
        found = {unit for shard in self.smaller for unit in self.assignment.shards[shard]}
        for claim in self.assignment.claims:
            if not self.smaller.keys().isdisjoint(claim.allowed):
                found.update(claim.units)
        return [self.units[unit] for unit in sorted(found)]

    @property
    def needs_plugin(self) -> bool:
        return bool(self.cut or self.smaller)

    def refused(self, reason: str) -> "StepPlan":
        """The plan of a step that must not be sharded. It has no assignment."""
        return replace(self, status="refused", reason=reason, choice=None, writable=False)

    def refused_for(self, obstacle: Obstacle) -> "StepPlan":
        return replace(self.refused(self.in_words(obstacle)), doubts=(obstacle,))

    def in_words(self, obstacle: Obstacle) -> str:
        return f"{self.step.path}:{obstacle.line}: {worded(self.step, obstacle)}"

    def unwritable(self, reason: str) -> "StepPlan":
        """A sound plan that cannot be written. It keeps its assignment, to show what is at stake."""
        return replace(self, status="refused", reason=reason, writable=False)

    def with_notes(self, *notes: str) -> "StepPlan":
        return replace(self, notes=(*self.notes, *notes))

    def with_advice(self, advice: str) -> "StepPlan":
        return replace(self, advice=(*self.advice, advice)).with_notes(advice)

    def gpu_minutes(self, assignment: Assignment) -> float | None:
        if assignment.job_seconds is None:
            return None
        if assignment.gpus:
            return float(np.dot(assignment.gpus, assignment.job_s)) / 60
        return assignment.job_seconds * self.step.gpus / 60

    def cost(self, assignment: Assignment) -> float | None:
        prices = [self.prices_per_hour.get(gpus) for gpus in assignment.gpus or [self.step.gpus]]
        if assignment.job_seconds is None or None in prices:
            return None
        job_s = assignment.job_s if assignment.gpus else [assignment.job_seconds]
        return sum(seconds / 3600 * (price or 0) for seconds, price in zip(job_s, prices, strict=True))

    def peak_gpus(self, assignment: Assignment) -> int:
        return sum(assignment.gpus) or len(assignment.shards) * self.step.jobs_per_shard * self.step.gpus

    def queue_wait_s(self, assignment: Assignment) -> float | None:
        """The median wait of the last shard to get an agent, were each to wait as past jobs did."""
        if assignment.wait_s is not None:
            return assignment.wait_s
        medians = []
        for gpus, jobs in Counter(assignment.gpus or [self.step.gpus] * len(assignment.shards)).items():
            if waits := self.evidence.waits_of(gpus):
                medians.append(float(np.quantile(waits, 0.5 ** (1 / jobs / self.step.jobs_per_shard))))
        return max(medians, default=None)
