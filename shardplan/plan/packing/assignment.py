"""An assignment of units to shards, with its figures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    """One unit, or several that a rule keeps together."""

    units: tuple[int, ...]  # Their indexes, ascending.
    owner: int  # The shard that runs them unless another has claimed them.
    takers: tuple[int, ...]  # The shards that may claim them, ascending. The owner is one.


@dataclass(frozen=True)
class Assignment:
    """Which units each shard runs, and how long that is expected to take. Without history, every time is None."""

    shards: list[list[int]]
    """The indexes of each shard's units, ascending."""
    test_s: list[float] | None = None
    """Each shard's typical test time, with the start-up of its commands."""
    chance: float | None = None
    """The chance that every shard meets the budget. None without a budget."""
    tail_wall_s: float | None = None
    """The heaviest shard's typical test time, plus a slow set-up if the budget counts set-up."""
    median_wall_s: float | None = None
    """The median of the slowest shard's wall over the sampled builds. It counts set-up, and only ranks plans."""
    rare_wall_s: float | None = None
    """The 99th percentile of that wall."""
    job_seconds: float | None = None
    """The typical set-up and test time, summed over the shards."""
    wait_s: float | None = None
    """The longest wait for an agent. It is set only where `chance` and `tail_wall_s` count waiting."""
    failed: tuple[str, ...] = ()
    """The gates that the assignment fails: "chance", "slow set-up", both or neither."""
    claims: tuple[Claim, ...] = ()
    """Where shards share work, every unit in the order of claiming. `shards` then gives the planned owners."""
    shared_test_s: list[float] | None = None
    """Where shards share work, each one's test time on a typical build. `test_s` is that of its planned units."""
    without_store: "Assignment | None" = None
    """Where shards share work, the figures if each runs only its planned units."""

    @property
    def order(self) -> list[int]:
        """The units in the order of claiming. It is empty unless the shards share work."""
        return [unit for claim in self.claims for unit in claim.units]

    @property
    def expected_test_s(self) -> list[float] | None:
        """The test time that each shard's job is expected to have, whether or not they share work."""
        return self.shared_test_s or self.test_s
