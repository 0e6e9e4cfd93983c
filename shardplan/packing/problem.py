"""What is to be packed, and what the result must meet. All times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.forecast.model import Forecast


@dataclass(frozen=True)
class Rules:
    """Constraints on the assignment, over unit indexes."""

    together: Sequence[Sequence[int]] = ()
    """The units of each entry share a shard."""
    apart: Sequence[Sequence[int]] = ()
    """No two units of an entry share a shard."""
    alone: Sequence[int] = ()
    """Each has a shard to itself."""


@dataclass(frozen=True)
class Problem:
    names: Sequence[str]
    forecast: Forecast | None
    """None without history: units then count as equal, and the count must be forced."""
    groups: Sequence[int] = ()
    """Per unit, an index into `startup_s`, or -1. The units of a group are parts of one command."""
    startup_s: Sequence[float] = ()
    """Per group, the time paid once by each shard that holds any of its units."""
    rules: Rules = Rules()
    present: Sequence[int] = ()
    """Per unit, its shard today, or -1 if it is new. Empty to plan afresh."""
    present_count: int = 0


@dataclass(frozen=True)
class Goal:
    budget_s: float | None
    confidence: float = 0.9
    margin: float = 0.05
    max_shards: int = 16
    shards: int | None = None
    """Forces the count, whatever the gates and `max_shards` say."""
    count_setup: bool = True
    """False if the budget leaves out set-up."""
