"""An assignment of units to shards, with its figures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Assignment:
    """Times are None without a forecast."""

    shards: list[list[int]]
    """Ascending unit indexes per shard."""
    test_s: list[float] | None = None
    """Typical test time per shard, with the start-up of its commands."""
    chance: float | None = None
    """That every shard meets the budget. None without a budget."""
    tail_wall_s: float | None = None
    """The heaviest shard's typical test time plus a slow set-up, if the budget counts set-up."""
    typical_wall_s: float | None = None
    """Median of the slowest shard's wall, always with set-up."""
    rare_wall_s: float | None = None
    """99th percentile of the same."""
    job_seconds: float | None = None
    """Typical set-up and tests, summed over the shards."""
    wait_s: float | None = None
    """The longest wait for an agent, where the chance and the slow set-up wall count waiting."""
    failed: tuple[str, ...] = ()
    """The gates missed, of "chance" and "slow set-up"."""
