"""Turns the user's rules into blocks of units that move as one, and pairs of blocks that must not share a shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from shardplan.errors import InputError
from shardplan.plan.forecast.observed import Indexes
from shardplan.plan.packing.problem import Problem

NAMES_SHOWN = 6
"""An error message lists this many units and counts the rest, so that it stays readable."""


@dataclass(frozen=True)
class Blocks:
    """A unit under no `together` rule is a block by itself. Blocks are numbered in the order of their first units."""

    of_unit: Indexes
    """The block of each unit."""
    first_unit: Indexes
    """The first unit of each block."""
    joined: dict[int, Indexes]
    """The units of each block that has several."""
    apart_from: dict[int, list[int]]
    """For each block under an `apart` rule, the blocks that it must not share a shard with."""
    alone: list[int]
    """The blocks that need a shard to themselves."""

    def __len__(self) -> int:
        return len(self.first_unit)


def blocks_of(problem: Problem) -> Blocks:
    """Raises InputError if two rules contradict each other."""
    leaders = _leaders(len(problem.names), problem.rules.together)
    first_unit, of_unit = np.unique(leaders, return_inverse=True)
    joined = _joined_blocks(problem, of_unit)
    alone = _alone_blocks(problem, of_unit, joined)
    apart_from = _blocks_kept_apart(problem, of_unit, joined, alone)
    return Blocks(of_unit, first_unit, joined, apart_from, sorted(alone))


def list_names(names: Sequence[str], units: Iterable[int]) -> str:
    """Lists the units' names for an error message."""
    chosen = [names[unit] for unit in units]
    text = ", ".join(chosen[:NAMES_SHOWN])
    if len(chosen) > NAMES_SHOWN:
        text += f" and {len(chosen) - NAMES_SHOWN} more"
    return text


def _joined_blocks(problem: Problem, of_unit: Indexes) -> dict[int, Indexes]:
    members = defaultdict(list)
    for unit in sorted(set(chain.from_iterable(problem.rules.together))):
        members[int(of_unit[unit])].append(unit)
    return {block: np.array(units) for block, units in members.items() if len(units) > 1}


def _alone_blocks(problem: Problem, of_unit: Indexes, joined: dict[int, Indexes]) -> set[int]:
    names = problem.names
    alone = set()
    for unit in problem.rules.alone:
        block = int(of_unit[unit])
        if block in joined:
            others = [other for other in joined[block] if other != unit]
            raise InputError(
                f"the rules conflict: `alone` gives {names[unit]} a shard to itself, "
                f"but `together` or a mark joins it to {list_names(names, others)}",
                hint="Drop one of the two rules",
            )
        alone.add(block)
    return alone


def _blocks_kept_apart(
    problem: Problem, of_unit: Indexes, joined: dict[int, Indexes], alone: set[int]
) -> dict[int, list[int]]:
    names = problem.names
    apart_from = defaultdict(set)
    for entry in problem.rules.apart:
        for unit, other_unit in combinations(sorted(set(entry)), 2):
            block = int(of_unit[unit])
            other_block = int(of_unit[other_unit])
            if block == other_block:
                raise InputError(
                    f"the rules conflict: `apart` separates {names[unit]} and {names[other_unit]}, "
                    f"but `together` or a mark joins {list_names(names, joined[block])}",
                    hint="Drop one of the two rules",
                )
            # A block with a shard to itself is already apart from all others.
            if block not in alone and other_block not in alone:
                apart_from[block].add(other_block)
                apart_from[other_block].add(block)
    return {block: sorted(apart_from[block]) for block in sorted(apart_from)}


def _leaders(unit_count: int, together: Sequence[Sequence[int]]) -> Indexes:
    """For each unit, the first unit that a chain of `together` rules joins it to. This is a union-find."""
    parent: dict[int, int] = {}

    def root(unit: int) -> int:
        parent.setdefault(unit, unit)
        while parent[unit] != unit:
            above = parent[unit]
            parent[unit] = parent[above]
            unit = above
        return unit

    for entry in together:
        for unit in entry[1:]:
            low, high = sorted((root(entry[0]), root(unit)))
            parent[high] = low
    leaders = np.arange(unit_count)
    for unit in list(parent):
        leaders[unit] = root(unit)
    return leaders
