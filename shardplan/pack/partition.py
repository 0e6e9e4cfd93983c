"""Splits units among shards so that the heaviest shard is as light as possible."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Partition:
    """A grouping of named units, and how far from the best it can be."""

    shards: list[list[str]]
    makespan: float
    lower_bound: float
    optimal: bool


def partition(seconds: Mapping[str, float], shards: int) -> Partition:
    """Groups the names into `min(shards, len(seconds))` non-empty shards."""
    names = sorted(seconds)
    shard_of = dict(zip(names, assign([seconds[name] for name in names], shards), strict=True))
    groups: list[list[str]] = [[] for _ in range(min(shards, len(names)))]
    for name in seconds:
        groups[shard_of[name]].append(name)
    makespan = max((math.fsum(seconds[name] for name in group) for group in groups), default=0.0)
    bound = float(max(seconds.values(), default=0.0))
    return Partition(groups, makespan, bound, makespan <= bound)


def assign(seconds: Sequence[float] | NDArray[np.float64], shards: int, *, quick: bool = False) -> list[int]:
    """The shard of each unit. No shard is empty if there are enough units."""
    if shards < 1:
        raise ValueError(f"shards must be at least 1, not {shards}")
    times = [float(time) for time in seconds]
    if not all(0 <= time < math.inf for time in times):
        raise ValueError("times must be finite and not negative")
    shard_of = [0] * len(times)
    heap = [(0.0, 0, shard) for shard in range(min(shards, len(times)))]
    for unit in sorted(range(len(times)), key=lambda unit: -times[unit]):
        load, count, shard = heap[0]
        shard_of[unit] = shard
        heapq.heapreplace(heap, (load + times[unit], count + 1, shard))
    return shard_of
