"""Restates claims as the batches that a simulation deals out, so that thousands of claims take few steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast.observed import Indexes
from shardplan.plan.packing.assignment import Claim
from shardplan.plan.packing.problem import Problem

COMMAND_CLAIM_S = 2.0
"""What a shard pays to claim a command, which starts a Python twice. It allows for a slow agent and a distant store."""
PART_CLAIM_S = 0.01
"""What it pays to claim a file or a test from inside pytest, which takes a few calls on an open connection."""
BATCH_SHARE = 0.005
"""Short claims are dealt out together, up to this share of one shard's work. A wall errs by about that much at most."""
BATCHES_LEFT = 4
"""A batch may be longer while each taker has this many like it still to come, since those even the shards out again."""
LONG_CLAIM_SHARE = 0.03
"""A claim over this share of one shard's work is always dealt out alone, so a step of few claims is played exactly."""

_WHOLE = -1  # The group of a unit that is not a part of a cut command.


class Needs(NamedTuple):
    """Claims in a row that agree in all of this may be dealt out together."""

    takers: tuple[int, ...]
    costs: frozenset[int]
    held_costs: frozenset[int]  # Those that one of the units has in its own time.


class Batch(NamedTuple):
    """One claim, or several short ones in a row."""

    units: Indexes
    needs: Needs
    typical_s: float
    fixed_s: float  # For claiming, and for the start-up of a command that is not cut.
    overhang_s: float


class Run(NamedTuple):
    """A cut command, or else several whole ones in a row."""

    batches: list[Batch]
    startup_s: float | None  # What a shard pays to start the cut command. It is None for whole ones.


class _Units:
    """What the simulation needs to know of each unit."""

    def __init__(self, problem: Problem) -> None:
        assert problem.forecast
        self.typical_s = problem.forecast.typical
        self.overhang_s = np.array(problem.overhang_s) if problem.overhang_s else np.zeros(len(self.typical_s))
        self.cut_group = [_WHOLE] * len(self.typical_s)
        self.fixed_s = np.full(len(self.typical_s), COMMAND_CLAIM_S)
        group_sizes = Counter(problem.groups)
        for unit, group in enumerate(problem.groups):
            if group >= 0 and group_sizes[group] > 1:
                self.cut_group[unit] = group
                self.fixed_s[unit] = PART_CLAIM_S
            elif group >= 0:
                self.fixed_s[unit] += problem.startup_s[group]

        self.costs: list[frozenset[int]] = [frozenset()] * len(self.typical_s)
        self.held_costs = list(self.costs)
        for number, cost in enumerate(problem.shared):
            for unit in cost.units.tolist():
                self.costs[unit] |= {number}
            if cost.held_by is not None:
                self.costs[cost.held_by] |= {number}
                self.held_costs[cost.held_by] |= {number}
        self.length_s = (self.typical_s + self.fixed_s).tolist()

    def needs_of(self, claim: Claim) -> Needs:
        first, *others = claim.units
        costs = self.costs[first]
        held_costs = self.held_costs[first]
        for unit in others:
            costs |= self.costs[unit]
            held_costs |= self.held_costs[unit]
        return Needs(claim.takers, costs, held_costs)

    def as_batch(self, units: list[int], needs: Needs) -> Batch:
        indexes = np.array(units)
        typical_s = float(self.typical_s[indexes].sum())
        fixed_s = float(self.fixed_s[indexes].sum())
        return Batch(indexes, needs, typical_s, fixed_s, float(self.overhang_s[indexes].max()))


class Batcher:
    """Holds what all the simulations of one problem share."""

    def __init__(self, problem: Problem) -> None:
        self._startup_s = problem.startup_s
        self._units = _Units(problem)

    def runs(self, claims: Sequence[Claim], count: int, at_once: int) -> list[Run]:
        share_s = float(self._units.typical_s.sum()) / count
        runs = []
        for group, in_command in groupby(claims, key=lambda claim: self._units.cut_group[claim.units[0]]):
            batches: list[Batch] = []
            for needs, alike in groupby(in_command, key=self._units.needs_of):
                takers = _first_to_come(needs.takers, at_once)
                batches += self._in_batches(list(alike), needs._replace(takers=takers), share_s)
            startup_s = None if group == _WHOLE else COMMAND_CLAIM_S + self._startup_s[group]
            runs.append(Run(batches, startup_s))
        return runs

    def _in_batches(self, claims: list[Claim], needs: Needs, share_s: float) -> Iterator[Batch]:
        lengths_s = [sum(map(self._units.length_s.__getitem__, claim.units)) for claim in claims]
        left_s = sum(lengths_s)
        units: list[int] = []
        batch_s = 0.0
        follows_a_long_claim = False
        for claim, length_s in zip(claims, lengths_s, strict=True):
            longest_s = max(BATCH_SHARE * share_s, left_s / len(needs.takers) / BATCHES_LEFT)
            is_long = length_s + self._units.overhang_s[claim.units[0]] > LONG_CLAIM_SHARE * share_s
            if units and (is_long or follows_a_long_claim or batch_s + length_s > longest_s):
                yield self._units.as_batch(units, needs)
                units = []
                batch_s = 0.0
            units += claim.units
            follows_a_long_claim = is_long
            batch_s += length_s
            left_s -= length_s
        yield self._units.as_batch(units, needs)


def _first_to_come(takers: tuple[int, ...], at_once: int) -> tuple[int, ...]:
    """A shard that waits for its turn finds only the claims that no running shard may take."""
    if takers[-1] < at_once:
        return takers
    return tuple(shard for shard in takers if shard < at_once) or takers
