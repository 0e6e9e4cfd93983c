"""Splits units among shards so that the heaviest shard is as light as possible."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardplan.plan.partitioning.solve import solve
from shardplan.plan.partitioning.ticks import to_ticks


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
        return Partition(shards=[], makespan=0.0, lower_bound=0.0, optimal=True)

    order = _longest_then_by_name(times, names)
    ticks = to_ticks(times[order])
    shard_in_order, bound_ticks = _assign_ticks(ticks.counts, shards, quick=False)
    units_by_shard = _units_by_shard(_in_input_order(shard_in_order, order))

    makespan = max(math.fsum(times[units].tolist()) for units in units_by_shard)
    makespan_ticks = int(np.bincount(shard_in_order, ticks.counts).max())
    lower_bound = max(ticks.seconds_at_most(bound_ticks), float(times.max()))
    name_array = np.array(names, dtype=object)
    return Partition(
        shards=[name_array[units].tolist() for units in units_by_shard],
        makespan=makespan,
        lower_bound=lower_bound,
        optimal=makespan <= lower_bound or makespan_ticks == bound_ticks,
    )


def assign(seconds: Sequence[float] | NDArray[np.float64], shards: int, *, quick: bool = False) -> list[int]:
    """The shard of each unit. No shard is empty if there are enough units.

    `quick` stops after longest-first and a few swaps, for callers that try many shard counts.
    """
    times = np.asarray(seconds, dtype=np.float64)
    _check(times, shards, range(len(times)))
    order = np.argsort(-times, kind="stable")
    ticks = to_ticks(times[order])
    shard_in_order, _ = _assign_ticks(ticks.counts, shards, quick=quick)
    shard_of: list[int] = _in_input_order(shard_in_order, order).tolist()
    return shard_of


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
    """The units, longest first. Sorting names is slow, so only those whose times tie are compared."""
    order = np.argsort(-times)
    same_as_next = np.diff(times[order]) == 0
    is_tied = np.append(same_as_next, False) | np.append(False, same_as_next)
    tied_units = np.sort(order[is_tied]).tolist()
    by_name = np.array(sorted(tied_units, key=names.__getitem__), dtype=np.intp)
    order[is_tied] = by_name[np.argsort(-times[by_name], kind="stable")]
    return order


def _in_input_order(shard_in_order: NDArray[np.intp], order: NDArray[np.intp]) -> NDArray[np.intp]:
    shard_of = np.empty_like(order)
    shard_of[order] = shard_in_order
    return shard_of


def _units_by_shard(shard_of: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    units = np.argsort(shard_of, kind="stable")
    ends = np.cumsum(np.bincount(shard_of))
    return np.split(units, ends[:-1])


def _assign_ticks(sizes: NDArray[np.int64], shards: int, *, quick: bool) -> tuple[NDArray[np.intp], int]:
    """The shard of each unit, and a lower bound. Sizes come largest first, and may end in zeros."""
    shards = min(shards, len(sizes))
    positive = sizes[: np.count_nonzero(sizes)]
    if len(positive) > shards:
        solution, bound = solve(positive, shards, quick=quick)
        shard_of = _renumber(np.array(solution), shards)
    else:
        shard_of = np.arange(len(positive))
        bound = int(positive.max(initial=0))

    zeros = len(sizes) - len(positive)
    if zeros:
        # A time of zero is seldom quite true, so such units are dealt out evenly, to the lightest shards first.
        loads = np.bincount(shard_of, positive, shards)
        lightest_first = np.argsort(loads, kind="stable")
        shard_of = np.append(shard_of, np.resize(lightest_first, zeros))
    return shard_of, bound


def _renumber(shard_of: NDArray[np.intp], shards: int) -> NDArray[np.intp]:
    """Numbers the shards by their first unit, and gives any empty shard a unit from one that has several."""
    units = np.arange(len(shard_of))
    no_unit = len(units)
    first_unit = np.full(shards, no_unit)
    np.minimum.at(first_unit, shard_of, units)

    # A unit's leader is the first unit of its shard. Making a unit its own leader gives it a new shard.
    leader = first_unit[shard_of]
    empty_shards = np.count_nonzero(first_unit == no_unit)
    if empty_shards:
        followers = np.flatnonzero(leader != units)
        smallest_followers = followers[-empty_shards:]
        leader[smallest_followers] = smallest_followers

    leaders_so_far = np.cumsum(leader == units)
    numbers: NDArray[np.intp] = leaders_so_far[leader] - 1
    return numbers
