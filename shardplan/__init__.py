"""Packs long CI test steps into the fewest shards that meet a wall-time budget."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardplan.partitioning.partition import Partition, partition

__version__ = "0.1.0"
__all__ = ["Partition", "partition"]


def __getattr__(name: str) -> Any:
    # Lazy, because pytest imports this package on GPU agents and must not pay for numpy.
    if name in __all__:
        import importlib

        return getattr(importlib.import_module("shardplan.partitioning.partition"), name)
    raise AttributeError(f"module 'shardplan' has no attribute {name!r}")
