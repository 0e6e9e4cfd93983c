"""Plays out shared work as the runtime does it, for many builds at once.

Each shard walks the claims in order, and takes each free one of which it is a taker. When a shard reaches a claim
depends only on the claims before it. So claims can be dealt out one by one, each to the taker that is free first.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardplan.forecast.observed import Draws, Floats, Indexes
from shardplan.model.claim import Claim
from shardplan.packing.problem import Problem

COMMAND_CLAIM_S = 2.0
"""What a shard pays to claim a command, which starts a Python twice. It allows for a slow agent and a distant store."""
PART_CLAIM_S = 0.01
"""What it pays to claim a file or a test from inside pytest, which takes a few calls on an open connection."""
BATCH_SHARE = 0.005
"""Short claims are dealt out together, up to this share of one shard's work. A wall errs by about that much at most."""

_WHOLE = -1  # The group of a unit that is not a part of a cut command.


class Times(NamedTuple):
    """What the work takes: in each build, or as one number for all builds."""

    of_units: Callable[[Indexes], Draws | float]
    of_costs: Sequence[Draws | float]  # One for each of the problem's shared costs.


def fixed_times(problem: Problem, seconds: Floats) -> Times:
    return Times(lambda units: float(seconds[units].sum()), [cost.typical_s for cost in problem.shared])


@dataclass
class _Batch:
    """One claim, or several short ones in a row that have the same takers and need the same fixtures."""

    units: list[int]
    takers: tuple[int, ...]
    costs: frozenset[int]
    held_costs: frozenset[int]  # Those that one of the units has in its own time.
    typical_s: float
    fixed_s: float  # For claiming, and for the start-up of a command that is not cut.
    overhang_s: float


@dataclass
class _Command:
    """A cut command, or else a run of whole ones."""

    group: int
    batches: list[_Batch] = field(default_factory=list)


class Simulation:
    def __init__(self, problem: Problem, claims: Sequence[Claim], count: int, at_once: int | None = None) -> None:
        assert problem.forecast
        self._problem = problem
        self._count = count
        self._at_once = min(at_once or count, count)
        self._typical = problem.forecast.typical.tolist()
        self._group_sizes = Counter(problem.groups)
        self._costs_of: dict[int, set[int]] = defaultdict(set)
        self._held_by: dict[int, set[int]] = defaultdict(set)
        for number, cost in enumerate(problem.shared):
            for unit in cost.units.tolist():
                self._costs_of[unit].add(number)
            if cost.held_by is not None:
                self._costs_of[cost.held_by].add(number)
                self._held_by[cost.held_by].add(number)
        self._commands = self._in_batches(claims)

    def ends(self, times: Times, starts: Floats, slowness: Draws | None = None) -> Floats:
        """When each shard ends, given when its set-up does. The arrays have a row for each build."""
        return self._after_their_turns(self.job_ends(times, starts, slowness))

    def job_ends(self, times: Times, starts: Floats, slowness: Draws | None = None) -> Floats:
        """As `ends`, but without the time for which `concurrency` holds a shard back."""
        shards = _Shards(starts, slowness, times)
        for command in self._commands:
            if command.group == _WHOLE:
                for batch in command.batches:
                    shards.deal(batch)
            else:
                shards.run_cut(command.batches, COMMAND_CLAIM_S + self._problem.startup_s[command.group])
        return shards.free_at

    def _after_their_turns(self, ends: Floats) -> Floats:
        """A shard that `concurrency` holds back starts when a running one ends."""
        builds = np.arange(len(ends))
        running = ends[:, : self._at_once].copy()
        for shard in range(self._at_once, self._count):
            first_to_end = running.argmin(axis=1)
            ends[:, shard] += running[builds, first_to_end]
            running[builds, first_to_end] = ends[:, shard]
        return ends

    def _in_batches(self, claims: Sequence[Claim]) -> list[_Command]:
        longest_batch_s = BATCH_SHARE * sum(self._typical) / self._count
        commands: list[_Command] = []
        for claim in claims:
            group = self._cut_group(claim.units[0])
            if not commands or commands[-1].group != group:
                commands.append(_Command(group))
            batches = commands[-1].batches
            batch = self._as_batch(claim, group)
            if batches and _can_join(batches[-1], batch, longest_batch_s):
                _join(batches[-1], batch)
            else:
                batches.append(batch)
        return commands

    def _cut_group(self, unit: int) -> int:
        if not self._problem.groups:
            return _WHOLE
        group = self._problem.groups[unit]
        return group if self._group_sizes[group] > 1 else _WHOLE

    def _as_batch(self, claim: Claim, group: int) -> _Batch:
        problem = self._problem
        costs: set[int] = set()
        held_costs: set[int] = set()
        typical_s = 0.0
        overhang_s = 0.0
        for unit in claim.units:
            costs.update(self._costs_of.get(unit, ()))
            held_costs.update(self._held_by.get(unit, ()))
            typical_s += self._typical[unit]
            if problem.overhang_s:
                overhang_s = max(overhang_s, problem.overhang_s[unit])
        fixed_s = PART_CLAIM_S
        if group == _WHOLE:
            fixed_s = sum(COMMAND_CLAIM_S + self._startup_s(unit) for unit in claim.units)
        takers = self._first_to_come(claim.takers)
        return _Batch(
            list(claim.units), takers, frozenset(costs), frozenset(held_costs), typical_s, fixed_s, overhang_s
        )

    def _startup_s(self, unit: int) -> float:
        groups = self._problem.groups
        if not groups or groups[unit] < 0:
            return 0.0
        return self._problem.startup_s[groups[unit]]

    def _first_to_come(self, takers: tuple[int, ...]) -> tuple[int, ...]:
        """A shard that waits for its turn finds only the claims that no running shard may take."""
        if takers[-1] < self._at_once:
            return takers
        return tuple(shard for shard in takers if shard < self._at_once) or takers


def _can_join(batch: _Batch, other: _Batch, longest_s: float) -> bool:
    if (batch.takers, batch.costs, batch.held_costs) != (other.takers, other.costs, other.held_costs):
        return False
    work_s = batch.typical_s + batch.fixed_s + other.typical_s + other.fixed_s
    return work_s + max(batch.overhang_s, other.overhang_s) <= longest_s


def _join(batch: _Batch, other: _Batch) -> None:
    batch.units += other.units
    batch.typical_s += other.typical_s
    batch.fixed_s += other.fixed_s
    batch.overhang_s = max(batch.overhang_s, other.overhang_s)


class _Shards:
    """The state of every shard in every build. Each array has a row for each build, and a column for each shard."""

    def __init__(self, starts: Floats, slowness: Draws | None, times: Times) -> None:
        self.free_at = np.array(starts, dtype=np.float64, order="C")
        self._slowness = slowness
        self._times = times
        build_count, self._count = starts.shape
        self._row_starts = np.arange(build_count) * self._count
        self._has_paid: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(starts.shape, dtype=np.bool_))
        # Where tests run side by side, a shard claims more while a long test still holds one of its workers.
        self._last_test_ends = np.zeros(starts.shape)

    def deal(self, batch: _Batch) -> Floats:
        """Gives the batch to the taker that is free first. Returns when it was claimed."""
        cells = self._row_starts + self._first_free(batch.takers)
        slowness = 1.0 if self._slowness is None else self._slowness.take(cells)
        tests_s = self._times.of_units(np.array(batch.units))
        claimed_at: Floats = self.free_at.take(cells)
        done_at = claimed_at + (tests_s + batch.fixed_s + self._fixtures_s(batch, cells)) * slowness
        self.free_at.put(cells, done_at)
        if batch.overhang_s and batch.typical_s:
            last_test_end = done_at + batch.overhang_s * tests_s / batch.typical_s * slowness
            self._last_test_ends.put(cells, np.maximum(self._last_test_ends.take(cells), last_test_end))
        return claimed_at

    def run_cut(self, batches: list[_Batch], startup_s: float) -> None:
        """A shard starts the command if anything is left for it on arrival, even if all is gone once it has started."""
        arrived_at = self.free_at
        self.free_at = arrived_at + startup_s * (1.0 if self._slowness is None else self._slowness.astype(np.float64))
        last_claimed_at = {batch.takers: self.deal(batch) for batch in batches}

        found_work = np.zeros(arrived_at.shape, dtype=np.bool_)
        for takers, claimed_at in last_claimed_at.items():
            columns = list(takers)
            found_work[:, columns] |= arrived_at[:, columns] < claimed_at[:, None]
        self.free_at = np.where(found_work, np.maximum(self.free_at, self._last_test_ends), arrived_at)

    def _first_free(self, takers: tuple[int, ...]) -> Indexes:
        if len(takers) == self._count:
            return np.asarray(self.free_at.argmin(axis=1))
        columns = np.array(takers)
        return np.asarray(columns[self.free_at[:, columns].argmin(axis=1)])

    def _fixtures_s(self, batch: _Batch, cells: Indexes) -> Floats | float:
        """What the batch's shard has still to pay. A cost that a unit holds is given back if it was paid before."""
        seconds: Floats | float = 0.0
        for cost in sorted(batch.costs):
            has_paid = self._has_paid[cost].take(cells)
            if cost in batch.held_costs:
                seconds = seconds - np.where(has_paid, self._times.of_costs[cost], 0.0)
            else:
                seconds = seconds + np.where(has_paid, 0.0, self._times.of_costs[cost])
            self._has_paid[cost].put(cells, True)
        return seconds
