"""What a step should become."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from shardplan.model.command import PlannedCommand
from shardplan.model.names import JobName, RecordedGoal, Style


@dataclass(frozen=True)
class FollowUpWork:
    """What one job does once all of a step's shards have passed."""

    commands: tuple[str, ...]
    plugins: tuple[str, ...]  # Their names.
    combined: tuple[str, ...]  # The ids of the test commands whose coverage it combines.


@dataclass(frozen=True)
class Target:
    """A plan as a dialect needs it for writing, free of forecasts and of where the step is written."""

    count: int
    shards_of: Mapping[str, tuple[int, ...]]  # By command id.
    timeout_minutes: int | None
    frozen: tuple[PlannedCommand, ...] = ()  # What the runtime must know of each command. Empty where guards do it all.
    inline: bool | None = None  # That travels in the step, and not in a file. None keeps the step's present way.
    shared_features: frozenset[str] = frozenset()  # Those of a runtime that it has in common with other inline steps.
    is_audited: bool = False  # An audit step will wait for it, by its key.
    follow_up: FollowUpWork | None = None
    count_only: bool = False  # The step shards itself, so its commands stay as they are.
    inherits_count: bool = False
    takes_over: bool = False  # The step must be opted out of the sharder that owns it.
    dollar: str = "$$"
    style: Style = "guards"
    labels: tuple[str, ...] = ()  # A few words on what each shard runs.
    order: tuple[str, ...] = ()  # Where shards share work, the ids of the tests in the order of claiming.
    goal: RecordedGoal | None = None
    smaller: Mapping[int, int] = field(default_factory=dict)  # The GPUs of each shard that is smaller than the step.
    stays_a_job: bool = False  # Even one shard is written as a named job, since that or its step's is a smaller one.

    @property
    def is_sharded(self) -> bool:
        """False means the step as its author wrote it."""
        return self.count > 1 or self.stays_a_job

    @property
    def is_shared(self) -> bool:
        return bool(self.order)

    @property
    def is_named_jobs(self) -> bool:
        return self.style == "jobs" and self.is_sharded

    @property
    def parallelism(self) -> int:
        """The number of jobs that each of its Buildkite steps makes."""
        return 1 if self.is_named_jobs else self.count

    @cached_property
    def with_the_runtime(self) -> frozenset[str]:
        """The ids of the commands that it is switched on for."""
        return frozenset(command.id for command in self.frozen if command.plugin)

    def keys_for(self, step_key: str) -> list[str]:
        """Those of the Buildkite steps that it is written as."""
        if not self.is_named_jobs:
            return [step_key]
        return [JobName(step_key, shard, self.count).key for shard in range(self.count)]
