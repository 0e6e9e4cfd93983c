"""Assigns units to shards and chooses their number. It works on plain numbers, and does no I/O.

Start at `choose`. Shared work adds only two things: `claims` orders the units, and `simulation` scores that order.
An array named `shard_of` gives the shard of each block, which is one unit or several that a rule keeps together.
"""

from shardplan.plan.packing.choosing import choose, evaluate, evaluate_with_waits, with_owners
from shardplan.plan.packing.packer import Packer
from shardplan.plan.packing.partitioning import Partition, assign, longest_first, partition
from shardplan.plan.packing.problem import (
    NO_SHARD,
    NOT_RUN,
    Assignment,
    Binds,
    Choice,
    Claim,
    Cost,
    Goal,
    Problem,
    Rules,
    Sharing,
    Variant,
)
from shardplan.plan.packing.scoring import Scorer, last_end_s
from shardplan.plan.packing.simulation import Simulation

__all__ = [
    "NOT_RUN",
    "NO_SHARD",
    "Assignment",
    "Binds",
    "Choice",
    "Claim",
    "Cost",
    "Goal",
    "Packer",
    "Partition",
    "Problem",
    "Rules",
    "Scorer",
    "Sharing",
    "Simulation",
    "Variant",
    "assign",
    "choose",
    "evaluate",
    "evaluate_with_waits",
    "last_end_s",
    "longest_first",
    "partition",
    "with_owners",
]
