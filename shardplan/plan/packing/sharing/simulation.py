"""Plays out shared work as the runtime does it, for many builds at once.

Each shard walks the claims in order, and takes each free one of which it is a taker. When a shard reaches a claim
depends only on the claims before it. So claims can be dealt out one by one, each to the taker that is free first.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast.observed import Draws, Floats, Indexes
from shardplan.plan.packing.assignment import Claim
from shardplan.plan.packing.problem import Problem
from shardplan.plan.packing.sharing.batches import Batch, Batcher


class Times(NamedTuple):
    """What the work takes: in each build, or as one number for all builds."""

    of_units: Callable[[Indexes], Draws | float]
    of_costs: Sequence[Draws | float]  # One for each of the problem's shared costs.


def fixed_times(problem: Problem, seconds: Floats) -> Times:
    return Times(lambda units: float(seconds[units].sum()), [cost.typical_s for cost in problem.shared])


class Simulation:
    def __init__(self, batcher: Batcher, claims: Sequence[Claim], count: int, at_once: int | None = None) -> None:
        self._at_once = min(at_once or count, count)
        self._runs = batcher.runs(claims, count, self._at_once)

    def ends(self, times: Times, starts: Floats, slowness: Draws | None = None) -> Floats:
        """When each shard ends, given when its set-up does. The arrays have a row for each build."""
        return self._after_their_turns(self.job_ends(times, starts, slowness))

    def job_ends(self, times: Times, starts: Floats, slowness: Draws | None = None) -> Floats:
        """As `ends`, but without the time for which `concurrency` holds a shard back."""
        shards = _Shards(starts, slowness, times)
        for run in self._runs:
            if run.startup_s is None:
                for batch in run.batches:
                    shards.deal(batch)
            else:
                shards.run_cut(run.batches, run.startup_s)
        return shards.free_at

    def _after_their_turns(self, ends: Floats) -> Floats:
        """A shard that `concurrency` holds back starts when a running one ends."""
        builds = np.arange(len(ends))
        running = ends[:, : self._at_once].copy()
        for shard in range(self._at_once, ends.shape[1]):
            first_to_end = running.argmin(axis=1)
            ends[:, shard] += running[builds, first_to_end]
            running[builds, first_to_end] = ends[:, shard]
        return ends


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

    def deal(self, batch: Batch) -> Floats:
        """Gives the batch to the taker that is free first. Returns when it was claimed."""
        cells = self._row_starts + self._first_free(batch.needs.takers)
        slowness = 1.0 if self._slowness is None else self._slowness.take(cells)
        tests_s = self._times.of_units(batch.units)
        claimed_at: Floats = self.free_at.take(cells)
        done_at = claimed_at + (tests_s + batch.fixed_s + self._fixtures_s(batch, cells)) * slowness
        self.free_at.put(cells, done_at)
        if batch.overhang_s and batch.typical_s:
            last_test_end = done_at + batch.overhang_s * tests_s / batch.typical_s * slowness
            self._last_test_ends.put(cells, np.maximum(self._last_test_ends.take(cells), last_test_end))
        return claimed_at

    def run_cut(self, batches: list[Batch], startup_s: float) -> None:
        """A shard starts the command if anything is left for it on arrival, even if all is gone once it has started."""
        arrived_at = self.free_at
        self.free_at = arrived_at + startup_s * (1.0 if self._slowness is None else self._slowness.astype(np.float64))
        last_claimed_at = {batch.needs.takers: self.deal(batch) for batch in batches}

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

    def _fixtures_s(self, batch: Batch, cells: Indexes) -> Floats | float:
        """What the batch's shard has still to pay. A cost that a unit holds is given back if it was paid before."""
        seconds: Floats | float = 0.0
        for cost in sorted(batch.needs.costs):
            has_paid = self._has_paid[cost].take(cells)
            if cost in batch.needs.held_costs:
                seconds = seconds - np.where(has_paid, self._times.of_costs[cost], 0.0)
            else:
                seconds = seconds + np.where(has_paid, 0.0, self._times.of_costs[cost])
            self._has_paid[cost].put(cells, True)
        return seconds
