"""What a shard takes at one time, where shards share work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    """One unit, or several that a rule keeps together."""

    units: tuple[int, ...]  # Their indexes, ascending.
    owner: int  # The shard that runs them unless another has claimed them.
    takers: tuple[int, ...]  # The shards that may claim them, ascending. The owner is one.
