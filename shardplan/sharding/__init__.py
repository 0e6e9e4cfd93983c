"""Ways of sharding a step. Guards are the only one so far, so `SHARDING` is not chosen for each step yet."""

from shardplan.sharding.base import Sharding
from shardplan.sharding.guards import Guards

SHARDING: Sharding = Guards()

__all__ = ["SHARDING", "Sharding"]
