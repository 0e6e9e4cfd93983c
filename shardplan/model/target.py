"""What a step should become."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from shardplan.model.command import PlannedCommand
from shardplan.model.names import Style


@dataclass(frozen=True)
class FollowUpWork:
    """What one job does once all of a step's shards have passed."""

    commands: tuple[str, ...]
    plugins: tuple[str, ...]  # Their names.
    combined: tuple[str, ...]  # The ids of the test commands whose coverage it combines.


class PlanFile(NamedTuple):
    path: Path
    text: str


@dataclass(frozen=True)
class Runtime:
    """How the runtime and the frozen plan reach a step's jobs."""

    loader: str  # The entry that loads them.
    commands: frozenset[str]  # The ids of the commands that it is switched on for.
    artifacts: tuple[str, ...]  # Paths that the step must upload.
    plan_file: PlanFile | None = None  # To be checked in.
    bundle_in_env: str | None = None


@dataclass(frozen=True)
class Target:
    """A plan as a dialect needs it for writing, free of forecasts and of where the step is written."""

    count: int
    shards_of: Mapping[str, tuple[int, ...]]  # By command id.
    timeout_minutes: int | None
    runtime: Runtime | None = None
    frozen: tuple[PlannedCommand, ...] = ()  # What the runtime must know of each command. Empty where guards do it all.
    inline: bool | None = None  # That travels in the step, and not in a file. None keeps the step's present way.
    is_audited: bool = False  # An audit step will wait for it, by its key.
    follow_up: FollowUpWork | None = None
    count_only: bool = False  # The step shards itself, so its commands stay as they are.
    inherits_count: bool = False
    takes_over: bool = False  # The step must be opted out of the sharder that owns it.
    dollar: str = "$$"
    style: Style = "guards"
    labels: tuple[str, ...] = ()  # A few words on what each shard runs.
    order: tuple[str, ...] = ()  # Where shards share work, the ids of the tests in the order of claiming.
    ranks: Mapping[str, Decimal] = field(default_factory=dict)  # And then, each one's place in its author's order.

    @property
    def is_shared(self) -> bool:
        return bool(self.order)

    @property
    def is_named_jobs(self) -> bool:
        return self.style == "jobs" and self.count > 1
