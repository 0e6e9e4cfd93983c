"""Packs long CI test steps into the fewest shards that meet a wall-time budget."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardplan.plan import Partition, partition

__version__ = "0.1.0"
__all__ = ["Partition", "partition"]


def __getattr__(name: str) -> Any:
    # These names load on first use, because pytest imports this package on GPU agents and must not pay for numpy.
    if name in __all__:
        import importlib

        module = importlib.import_module("shardplan.plan.packing")
        return getattr(module, name)
    raise AttributeError(f"module 'shardplan' has no attribute {name!r}")
