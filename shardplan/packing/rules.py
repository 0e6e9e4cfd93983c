"""Reduce the rules to blocks of units that move as one, and the pairs of blocks that must not meet."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from shardplan.errors import InputError
from shardplan.forecast.observed import Indexes
from shardplan.packing.problem import Problem

NAMES_SHOWN = 6


@dataclass(frozen=True)
class Blocks:
    """Blocks are numbered in the order of their first units."""

    of_unit: Indexes
    first_unit: Indexes
    joined: dict[int, Indexes]
    """The units of each block that has several."""
    rivals: dict[int, list[int]]
    """For each block under an `apart` rule, the blocks that it must not share a shard with."""
    alone: list[int]

    def __len__(self) -> int:
        return len(self.first_unit)


def blocks_of(problem: Problem) -> Blocks:
    """Raises InputError if two rules contradict each other."""
    rules, names = problem.rules, problem.names
    leader = _leaders(len(names), rules.together)
    first_unit, of_unit = np.unique(leader, return_inverse=True)
    members = defaultdict(list)
    for unit in sorted({unit for entry in rules.together for unit in entry}):
        members[int(of_unit[unit])].append(unit)
    joined = {block: np.array(units) for block, units in members.items() if len(units) > 1}

    for unit in rules.alone:
        if (block := int(of_unit[unit])) in joined:
            others = listed(names, (other for other in members[block] if other != unit))
            raise InputError(
                f"the rules conflict: `alone` gives {names[unit]} a shard to itself, "
                f"but `together` joins it to {others}",
                hint="Drop one of the two rules",
            )
    alone = {int(of_unit[unit]) for unit in rules.alone}

    rivals = defaultdict(set)
    for entry in rules.apart:
        for one, other in combinations(sorted(set(entry)), 2):
            block, rival = int(of_unit[one]), int(of_unit[other])
            if block == rival:
                raise InputError(
                    f"the rules conflict: `apart` separates {names[one]} and {names[other]}, "
                    f"but `together` joins {listed(names, members[block])}",
                    hint="Drop one of the two rules",
                )
            if block not in alone and rival not in alone:
                rivals[block].add(rival)
                rivals[rival].add(block)
    return Blocks(
        of_unit, first_unit, joined, {block: sorted(rivals[block]) for block in sorted(rivals)}, sorted(alone)
    )


def listed(names: Sequence[str], units: Iterable[int]) -> str:
    chosen = [names[unit] for unit in units]
    more = f" and {len(chosen) - NAMES_SHOWN} more" if len(chosen) > NAMES_SHOWN else ""
    return ", ".join(chosen[:NAMES_SHOWN]) + more


def _leaders(units: int, together: Sequence[Sequence[int]]) -> Indexes:
    """Per unit, the first unit that a chain of `together` rules joins it to."""
    parent: dict[int, int] = {}

    def root(unit: int) -> int:
        while (above := parent.setdefault(unit, unit)) != unit:
            parent[unit] = parent[above]
            unit = above
        return unit

    for entry in together:
        for unit in entry[1:]:
            low, high = sorted((root(entry[0]), root(unit)))
            parent[high] = low
    leader = np.arange(units)
    for unit in list(parent):
        leader[unit] = root(unit)
    return leader
