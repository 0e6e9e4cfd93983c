"""Splits units among shards so that the heaviest shard is as light as possible."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardplan.partitioning.solve import solve
from shardplan.partitioning.ticks import to_ticks


@dataclass(frozen=True)
class Partition:
    """A grouping of named units, and how far from the best it can be."""

    shards: list[list[str]]
    """The names on each shard, in input order. Shards are in order of their longest unit."""
    makespan: float
    """Seconds on the heaviest shard."""
    lower_bound: float
    """No grouping has a smaller makespan than this."""
    optimal: bool
    """Whether it is proved that no grouping is better, floating-point rounding aside."""


def partition(seconds: Mapping[str, float], shards: int) -> Partition:
    """Groups the names into `min(shards, len(seconds))` shards, none empty, with the smallest makespan found.

    The grouping does not depend on the order of `seconds`. Raises ValueError if `shards` is under 1, or if a time
    is negative, infinite or NaN.
    """
    names = list(seconds)
    times = np.fromiter(seconds.values(), np.float64, len(names))
    _check(times, shards, names)
    if not names:
        return Partition([], 0.0, 0.0, True)

    order = _longest_then_by_name(times, names)
    ticks = to_ticks(times[order])
    shard_in_order, bound = _place(ticks.counts, shards, quick=False)
    shard_of = np.empty_like(order)
    shard_of[order] = shard_in_order

    members = np.split(np.argsort(shard_of, kind="stable"), np.cumsum(np.bincount(shard_of))[:-1])
    name_array = np.array(names, dtype=object)
    makespan = max(math.fsum(times[units].tolist()) for units in members)
    lower_bound = max(ticks.seconds_at_most(bound), float(times.max()))
    optimal = makespan <= lower_bound or int(np.bincount(shard_in_order, ticks.counts).max()) == bound
    return Partition([name_array[units].tolist() for units in members], makespan, lower_bound, optimal)


def assign(seconds: Sequence[float] | NDArray[np.float64], shards: int, *, quick: bool = False) -> list[int]:
    """The shard of each unit. No shard is empty if there are enough units.

    `quick` stops after longest-first and a few swaps, for callers that try many shard counts.
    """
    times = np.asarray(seconds, dtype=np.float64)
    _check(times, shards, range(len(times)))
    order = np.argsort(-times, kind="stable")
    shard_of = np.empty_like(order)
    shard_of[order], _ = _place(to_ticks(times[order]).counts, shards, quick=quick)
    result: list[int] = shard_of.tolist()
    return result


def _check(times: NDArray[np.float64], shards: int, labels: Sequence[object]) -> None:
    if shards < 1:
        raise ValueError(f"shards must be at least 1, not {shards}")
    valid = np.isfinite(times) & (times >= 0)
    if not valid.all():
        unit = int(valid.argmin())
        raise ValueError(f"the time of unit {labels[unit]!r} must be finite and not negative, not {times[unit]}")
    if len(times) and times.max() > sys.float_info.max / len(times):
        raise ValueError(f"a time of {times.max()} is too large to add up")


def _longest_then_by_name(times: NDArray[np.float64], names: Sequence[str]) -> NDArray[np.intp]:
    """Sorting names is slow, so only those whose times tie are compared."""
    order = np.argsort(-times)
    same = np.diff(times[order]) == 0
    tied = np.append(same, False) | np.append(False, same)
    by_name = np.array(sorted(np.sort(order[tied]).tolist(), key=names.__getitem__), dtype=np.intp)
    order[tied] = by_name[np.argsort(-times[by_name], kind="stable")]
    return order


def _place(sizes: NDArray[np.int64], shards: int, *, quick: bool) -> tuple[NDArray[np.intp], int]:
    """The shard of each unit, and a lower bound. Sizes come largest first, and may end in zeros."""
    shards = min(shards, len(sizes))
    timed = sizes[: np.count_nonzero(sizes)]
    if len(timed) > shards:
        solution, bound = solve(timed, shards, quick=quick)
        shard_of = _renumber(np.array(solution), shards)
    else:
        shard_of, bound = np.arange(len(timed)), int(timed.max(initial=0))
    if len(timed) < len(sizes):
        # A time of zero is seldom quite true, so such units are dealt out evenly, to the lightest shards first.
        lightest_first = np.argsort(np.bincount(shard_of, timed, shards), kind="stable")
        shard_of = np.append(shard_of, np.resize(lightest_first, len(sizes) - len(timed)))
    return shard_of, bound


def _renumber(shard_of: NDArray[np.intp], shards: int) -> NDArray[np.intp]:
    """Numbers the shards by their first unit, and gives any empty shard a unit from one that has several."""
    units = np.arange(len(shard_of))
    first = np.full(shards, len(units))
    np.minimum.at(first, shard_of, units)
    leader = first[shard_of]
    if empty := np.count_nonzero(first == len(units)):
        moved = np.flatnonzero(leader != units)[-empty:]
        leader[moved] = moved
    numbers: NDArray[np.intp] = np.cumsum(leader == units)[leader] - 1
    return numbers
