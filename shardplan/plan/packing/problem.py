"""What is to be packed, and what the result must meet. All times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.plan.forecast.model import Forecast
from shardplan.plan.forecast.observed import Draws, Indexes
from shardplan.plan.packing.assignment import Claim


@dataclass(frozen=True)
class Rules:
    """The user's rules on which units may share a shard. Units are given by their indexes."""

    together: Sequence[Sequence[int]] = ()
    """The units of each entry share a shard."""
    apart: Sequence[Sequence[int]] = ()
    """No two units of an entry share a shard."""
    alone: Sequence[int] = ()
    """Each of these units has a shard to itself."""


@dataclass(frozen=True, eq=False)
class SharedCost:
    """A fixture or a warm-up, which a shard pays once if it holds any of the units."""

    units: Indexes
    typical_s: float
    draws: Draws
    """Its time in every sampled build."""
    held_by: int | None = None
    """A unit whose own time holds the cost, so that its shard does not pay again."""


@dataclass(frozen=True)
class Sharing:
    """What limits the claims, where shards share work. Commands are numbered in the order that their author wrote."""

    command_of: Sequence[int]
    """For each unit, its command."""
    stretch_of: Sequence[int]
    """For each command, its stretch: a run of test commands with no set-up command between them."""
    owners_only: frozenset[int] = frozenset()
    """The commands that a shard may run only if it owns some of them."""
    static: frozenset[int] = frozenset()
    """The commands whose units stay with their owners."""
    file_of: Sequence[str] = ()
    """For each unit, the file that it is in, or "" for a whole command."""
    today: Sequence[Claim] = ()
    """The claims as the step is written, if it shares work today. New units are in none."""


@dataclass(frozen=True)
class Problem:
    """The units of one step, and all that is known about them."""

    names: Sequence[str]
    forecast: Forecast | None
    """None without history. Units then count as equal, and the goal must force the shard count."""
    groups: Sequence[int] = ()
    """For each unit, an index into `startup_s`, or -1. The units of a group are parts of one command."""
    startup_s: Sequence[float] = ()
    """For each group, the start-up that a shard pays once if it holds any of the group's units."""
    rules: Rules = Rules()
    present: Sequence[int] = ()
    """For each unit, its shard today, or -1 if it is new. Leave it empty to plan from scratch."""
    present_count: int = 0
    """The number of shards today."""
    shared: Sequence[SharedCost] = ()
    overhang_s: Sequence[float] = ()
    """Where tests run side by side, how far each unit outlasts its time when no work of its group comes after it."""
    workers: Sequence[int] = ()
    """For each group, how many of its tests run at once. It is needed only with `overhang_s`."""
    sharing: Sharing | None = None
    """None where each shard runs only its own units."""


@dataclass(frozen=True)
class Goal:
    """The budget, and the two gates that an assignment must pass to meet it."""

    budget_s: float | None
    confidence: float = 0.9
    """The chance gate: the least chance that every shard meets the budget."""
    margin: float = 0.05
    """The slow set-up gate: the share of the budget that typical tests and a slow set-up must leave unused."""
    max_shards: int = 16
    shards: int | None = None
    """Forces the count, whatever the gates and `max_shards` say."""
    count_setup: bool = True
    """False if the budget leaves out set-up."""
    at_once: int | None = None
    """The most shards that may run at the same time."""
