"""A step's plan, and the options that shape it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from shardplan.forecast.model import Forecast
from shardplan.history.evidence import Evidence
from shardplan.model.assignment import Assignment
from shardplan.model.step import Command, Step
from shardplan.packing.count import Choice
from shardplan.packing.problem import Goal, Problem

Status = Literal["ok", "over_budget", "no_history", "refused"]


@dataclass(frozen=True)
class Options:
    """What was asked for. None leaves the choice to the settings."""

    budget_s: float | None = None
    confidence: float | None = None
    margin: float | None = None
    max_shards: int | None = None
    shards: int | None = None
    steps: tuple[str, ...] = ()
    take_over: bool = False
    fresh: bool = False


@dataclass(frozen=True, slots=True)
class Unit:
    """What goes to one shard: a whole command, or a file, class, function or case within it."""

    command: Command
    part: str = ""

    @property
    def name(self) -> str:
        return self.part or self.command.text


@dataclass(eq=False)
class StepPlan:
    step: Step
    goal: Goal
    evidence: Evidence
    status: Status = "ok"
    reason: str | None = None
    units: list[Unit] = field(default_factory=list)
    problem: Problem | None = None
    choice: Choice | None = None
    notes: list[str] = field(default_factory=list)
    follows: "StepPlan | None" = None  # the plan whose count this mirror inherits
    held_back: str | None = None  # why a sound plan may not be written
    written: bool = False
    planned: bool = True  # False: it forecasts the step as it is checked in
    verdicts: dict[int, str] = field(default_factory=dict)  # by count, where the fleet decided
    price_per_hour: float | None = None  # of one agent

    @property
    def assignment(self) -> Assignment | None:
        return self.choice.assignment if self.choice else None

    @property
    def count(self) -> int:
        return len(self.choice.assignment.shards) if self.choice else self.step.count

    @property
    def forecast(self) -> Forecast | None:
        return self.problem.forecast if self.problem else None

    @property
    def unit_seconds(self) -> list[float] | None:
        return None if self.forecast is None else [float(seconds) for seconds in self.forecast.typical]

    @property
    def shards_of(self) -> dict[Command, list[int]]:
        """The shards that run each command, or a part of it."""
        found: dict[Command, list[int]] = {}
        for index, shard in enumerate(self.assignment.shards if self.assignment else []):
            for command in {self.units[unit].command for unit in shard}:
                found.setdefault(command, []).append(index)
        return found

    @property
    def needs_plugin(self) -> bool:
        return any(len(shards) > 1 for shards in self.shards_of.values())

    def refuse(self, reason: str) -> None:
        self.status, self.reason = "refused", reason

    def gpu_minutes(self, assignment: Assignment) -> float | None:
        return None if assignment.job_seconds is None else assignment.job_seconds * self.step.gpus / 60

    def cost(self, assignment: Assignment) -> float | None:
        if assignment.job_seconds is None or self.price_per_hour is None:
            return None
        return assignment.job_seconds / 3600 * self.price_per_hour

    def peak_gpus(self, assignment: Assignment) -> int:
        return len(assignment.shards) * self.step.gpus

    def queue_wait_s(self, assignment: Assignment) -> float | None:
        """The median wait of the last shard to get an agent, were each to wait as past jobs did."""
        if assignment.wait_s is not None:
            return assignment.wait_s
        waits = self.evidence.waits
        return float(np.quantile(waits, 0.5 ** (1 / len(assignment.shards)))) if waits else None
