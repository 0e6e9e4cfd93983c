"""Plays out shared work as the runtime does it, for many builds at once.

Each shard walks the claims in order, and takes each free one that it may run. When a shard reaches a claim depends
only on the claims before it. So claims can be dealt out one by one, each to the allowed shard that is free first.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast import Draws, Flags, Floats, Indexes
from shardplan.plan.packing.problem import Assignment, Claim, Problem
from shardplan.plan.packing.scoring import Scorer, sampled_by_shard

COMMAND_CLAIM_S = 2.0
"""What a shard pays to claim a command, which starts a Python twice. It allows for a slow agent and a distant store."""
PART_CLAIM_S = 0.01
"""What it pays to claim a file or a test from inside pytest, which takes a few calls on an open connection."""
BATCH_FRACTION = 0.005
"""Short claims are dealt out together, up to this fraction of one shard's work. A wall errs by no more."""
BATCHES_LEFT = 4
"""A batch may be longer while each shard has this many like it still to come, since those even the shards out again."""
LONG_CLAIM_FRACTION = 0.03
"""A claim over this fraction of one shard's work is dealt out alone, so a step of few claims is played exactly."""


class Waits(NamedTuple):
    """How long the shards wait for agents."""

    usual: Sequence[Floats]  # Each shard draws one of its own, which are ascending.
    own: Sequence[float]  # It then waits this long behind other jobs of the same build.


class _Needs(NamedTuple):
    """Claims in a row that agree in all of this may be dealt out together."""

    allowed: tuple[int, ...]
    fixtures: tuple[int, ...] = ()
    held: tuple[int, ...] = ()  # The fixtures that one of the units has in its own time.


class _Batch(NamedTuple):
    """One claim, or several short ones in a row, so that thousands of claims take few steps."""

    units: Indexes
    needs: _Needs
    typical_s: float
    fixed_s: float  # For claiming, and for the start-up of a command that is not cut.
    overhang_s: float


def with_claims(
    scorer: Scorer, owners: Assignment, claims: tuple[Claim, ...], waits: Waits | None = None
) -> Assignment:
    """The figures of shared work. `owners` has those of the planned units, as they would run with no store."""
    goal = scorer.goal
    forecast = scorer.forecast
    count = len(owners.shards)
    scorer = scorer.on(owners.gpus)
    typical_setups_s = [each.forecast.typical_setup_s for each in scorer.of_shards(count)]
    # A fleet's waits already hold the turns that `concurrency` makes shards take.
    simulation = Simulation(scorer.problem, claims, count, None if waits else goal.at_once)
    typical_waits = np.zeros((1, count))
    starts = setups = scorer.sampled_setups(count).T
    if waits:
        typical_waits += np.array([np.median(usual) for usual in waits.usual]) + waits.own
        starts = setups + sampled_by_shard("wait", waits.usual).T + np.array(waits.own)

    fixture_draws = [fixture.draws for fixture in scorer.problem.fixtures]
    slowness = np.transpose(scorer.sampled_slowness(count)) if forecast.agents else None
    ends = simulation.in_turns(simulation.ends(starts, forecast.total, fixture_draws, slowness))
    chance = None
    if goal.budget_s is not None:
        counted = ends if goal.count_setup else ends - setups
        chance = float(np.mean(counted.max(axis=1) <= goal.budget_s))

    # On typical times, each shard has a turn as the one that meets a slow set-up.
    one_is_slow = np.tile(np.array(typical_setups_s, dtype=np.float64), (count, 1))
    if goal.count_setup:
        np.fill_diagonal(one_is_slow, [each.forecast.slow_setup_s for each in scorer.of_shards(count)])
    tail_ends = simulation.in_turns(simulation.typical_ends(one_is_slow + typical_waits))
    if not goal.count_setup:
        tail_ends -= one_is_slow

    busy_s = simulation.typical_ends(typical_waits) - typical_waits
    test_s = [round(float(seconds), 3) for seconds in busy_s[0]]
    job_seconds = sum(test_s) + math.fsum(typical_setups_s)
    shared = replace(owners, claims=claims, shared_test_s=test_s, job_seconds=job_seconds, without_store=owners)
    if owners.gpus:
        shared = replace(shared, job_s=tuple(np.add(test_s, typical_setups_s).tolist()))
    return scorer.judged(shared, chance, round(float(tail_ends.max()), 3), ends.max(axis=1))


class Simulation:
    """The arrays that it takes and gives have a row for each build, and a column for each shard."""

    def __init__(self, problem: Problem, claims: Sequence[Claim], count: int, at_once: int | None = None) -> None:
        assert problem.forecast
        self._problem = problem
        self._at_once = min(at_once or count, count)
        self._typical = problem.forecast.typical
        self._shard_s = float(self._typical.sum()) / count
        self._overhang_s = np.array(problem.overhang_s) if problem.overhang_s else np.zeros(len(self._typical))
        startup_s = np.zeros(problem.commands.max() + 1)
        startup_s[list(problem.startup_s)] = list(problem.startup_s.values())
        self._fixed_s = np.where(problem.is_cut, PART_CLAIM_S, COMMAND_CLAIM_S + startup_s[problem.commands])
        self._length_s = (self._typical + self._fixed_s).tolist()

        # Each run is a cut command with what a shard pays to start it, or else several whole ones in a row.
        self._runs: list[tuple[list[_Batch], float | None]] = []
        cut_command = np.where(problem.is_cut, problem.commands, -1).tolist()
        for command, own in groupby(claims, key=lambda claim: cut_command[claim.units[0]]):
            batches: list[_Batch] = []
            for needs, alike in groupby(own, key=self._needs):
                batches += self._in_batches(list(alike), needs)
            self._runs.append((batches, None if command < 0 else COMMAND_CLAIM_S + float(startup_s[command])))

    def ends(
        self,
        starts: Floats,
        seconds_of: Callable[[Indexes], Draws | float],
        fixture_s: Sequence[Draws | float],
        slowness: Draws | None = None,
    ) -> Floats:
        """When each job ends, given when its set-up does. Times are for each build, or one number for all."""
        shards = _Shards(starts, seconds_of, fixture_s, slowness)
        for batches, startup_s in self._runs:
            if startup_s is None:
                for batch in batches:
                    shards.deal(batch)
            else:
                shards.run_cut(batches, startup_s)
        return shards.free_at

    def typical_ends(self, starts: Floats) -> Floats:
        fixture_s = [fixture.typical_s for fixture in self._problem.fixtures]
        return self.ends(starts, lambda units: float(self._typical[units].sum()), fixture_s)

    def in_turns(self, ends: Floats) -> Floats:
        """A shard that `concurrency` holds back starts when a running one ends."""
        builds = np.arange(len(ends))
        running = ends[:, : self._at_once].copy()
        for shard in range(self._at_once, ends.shape[1]):
            first_to_end = running.argmin(axis=1)
            ends[:, shard] += running[builds, first_to_end]
            running[builds, first_to_end] = ends[:, shard]
        return ends

    def _needs(self, claim: Claim) -> _Needs:
        problem = self._problem
        if not problem.fixtures:
            return _Needs(claim.allowed)
        fixtures = sorted({number for unit in claim.units for number in problem.fixtures_of.get(unit, ())})
        held = [number for number in fixtures if problem.fixtures[number].held_by in claim.units]
        return _Needs(claim.allowed, tuple(fixtures), tuple(held))

    def _in_batches(self, claims: list[Claim], needs: _Needs) -> Iterator[_Batch]:
        # A shard that waits for its turn finds only the claims that no running shard may take.
        if running := tuple(shard for shard in needs.allowed if shard < self._at_once):
            needs = needs._replace(allowed=running)
        lengths_s = [sum(map(self._length_s.__getitem__, claim.units)) for claim in claims]
        left_s = sum(lengths_s)
        units: list[int] = []
        batch_s = 0.0
        follows_a_long_claim = False
        for claim, length_s in zip(claims, lengths_s, strict=True):
            longest_s = max(BATCH_FRACTION * self._shard_s, left_s / len(needs.allowed) / BATCHES_LEFT)
            is_long = length_s + self._overhang_s[claim.units[0]] > LONG_CLAIM_FRACTION * self._shard_s
            if units and (is_long or follows_a_long_claim or batch_s + length_s > longest_s):
                yield self._batch(np.array(units), needs)
                units = []
                batch_s = 0.0
            units += claim.units
            follows_a_long_claim = is_long
            batch_s += length_s
            left_s -= length_s
        yield self._batch(np.array(units), needs)

    def _batch(self, units: Indexes, needs: _Needs) -> _Batch:
        typical_s = float(self._typical[units].sum())
        fixed_s = float(self._fixed_s[units].sum())
        return _Batch(units, needs, typical_s, fixed_s, float(self._overhang_s[units].max()))


class _Shards:
    """The state of every shard in every build."""

    def __init__(
        self,
        starts: Floats,
        seconds_of: Callable[[Indexes], Draws | float],
        fixture_s: Sequence[Draws | float],
        slowness: Draws | None,
    ) -> None:
        self.free_at = np.array(starts, dtype=np.float64, order="C")
        self._slowness = None if slowness is None else np.ascontiguousarray(slowness)
        self._seconds_of = seconds_of
        self._fixture_s = fixture_s
        build_count, self._count = starts.shape
        self._row_starts = np.arange(build_count) * self._count
        self._has_paid: dict[int, Flags] = defaultdict(lambda: np.zeros(starts.shape, dtype=np.bool_))
        # Where tests run side by side, a shard claims more while a long test still holds one of its workers.
        self._last_test_ends = np.zeros(starts.shape)

    def deal(self, batch: _Batch) -> Floats:
        """Gives the batch to the allowed shard that is free first. Returns when it was claimed."""
        cells = self._row_starts + self._first_free(batch.needs.allowed)
        slowness = 1.0 if self._slowness is None else self._slowness.take(cells)
        tests_s = self._seconds_of(batch.units)
        claimed_at: Floats = self.free_at.take(cells)
        done_at = claimed_at + (tests_s + batch.fixed_s + self._unpaid_s(batch, cells)) * slowness
        self.free_at.put(cells, done_at)
        if batch.overhang_s and batch.typical_s:
            last_test_end = done_at + batch.overhang_s * tests_s / batch.typical_s * slowness
            self._last_test_ends.put(cells, np.maximum(self._last_test_ends.take(cells), last_test_end))
        return claimed_at

    def run_cut(self, batches: list[_Batch], startup_s: float) -> None:
        """A shard starts the command if anything is left for it on arrival, even if all is gone once it has started."""
        arrived_at = self.free_at
        self.free_at = arrived_at + startup_s * (1.0 if self._slowness is None else self._slowness.astype(np.float64))
        last_claimed_at = {batch.needs.allowed: self.deal(batch) for batch in batches}

        found_work = np.zeros(arrived_at.shape, dtype=np.bool_)
        for allowed, claimed_at in last_claimed_at.items():
            columns = list(allowed)
            found_work[:, columns] |= arrived_at[:, columns] < claimed_at[:, None]
        self.free_at = np.where(found_work, np.maximum(self.free_at, self._last_test_ends), arrived_at)

    def _first_free(self, allowed: tuple[int, ...]) -> Indexes:
        if len(allowed) == self._count:
            return np.asarray(self.free_at.argmin(axis=1))
        columns = np.array(allowed)
        return np.asarray(columns[self.free_at[:, columns].argmin(axis=1)])

    def _unpaid_s(self, batch: _Batch, cells: Indexes) -> Floats | float:
        """What the batch's shard has still to pay. A fixture that a unit holds is given back if it was paid before."""
        seconds: Floats | float = 0.0
        for fixture in batch.needs.fixtures:
            has_paid = self._has_paid[fixture].take(cells)
            if fixture in batch.needs.held:
                seconds = seconds - np.where(has_paid, self._fixture_s[fixture], 0.0)
            else:
                seconds = seconds + np.where(has_paid, 0.0, self._fixture_s[fixture])
            self._has_paid[fixture].put(cells, True)
        return seconds
