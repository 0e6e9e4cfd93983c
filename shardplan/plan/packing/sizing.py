"""Chooses each job's size along with the count and the assignment, for the fewest GPU-minutes.

A *way* says on which size each block runs, which may be larger than it needs. With a number of jobs for each size, that
all but settles the cost. So these are tried from the cheapest up, each size's blocks packed as a step of their own.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast import Floats, Indexes
from shardplan.plan.packing.packer import Packer
from shardplan.plan.packing.problem import Assignment
from shardplan.plan.packing.scoring import ROUNDING, Scorer

MOST_WAYS = 2048
"""Up to this many ways, all are tried. Beyond that, this many stand for them."""
MOST_UNITS_PACKED = 20_000
"""A search ends once its packings have held this many units, and keeps the cheapest plan so far."""
LEAST_UNITS_A_PACKING = 25
"""A packing of fewer units takes about as long as one of this many."""
PACKED_EXACTLY = 10
"""The best packing of up to this many units is found about as fast as a good one."""
WAYS_FOR_SHARED_WORK = 3
"""Shards that share work even themselves out, so only this many ways are played out for the same jobs."""
ORDERS = 8
"""A sample of the ways sends the first blocks of some order to larger jobs. It takes this many orders."""
AS_FAST = 1.02
"""Where no budget is met, a plan counts as fast as the full-size one if its wall is within this factor."""
AS_LIKELY = 0.02
"""Its chance must be within this too. A plan that misses the bar's chance by less is packed again for its chance."""
_COST_OF_A_JOB = 1e-6  # Of two plans that cost the same, the one with fewer jobs wins.

Counts = tuple[int, ...]  # The jobs of each size, the largest first.


class Bar(NamedTuple):
    """What a plan must reach."""

    tail_wall_s: float
    chance: float

    def is_met_by(self, assignment: Assignment) -> bool:
        is_likely = assignment.chance is None or assignment.chance >= self.chance
        return is_likely and (assignment.tail_wall_s or 0) <= self.tail_wall_s * (1 + ROUNDING)


class Sizer:
    def __init__(self, packer: Packer, full_size: Assignment) -> None:
        """`full_size` is the best plan with no smaller job. The problem has sizes and a forecast."""
        assert packer.scorer
        self.packer = packer
        self.scorer = packer.scorer
        self._full_size = full_size
        self._sizes = sorted(packer.problem.sizes, reverse=True)
        self._scorers = list(map(self.scorer.of_size, self._sizes))
        self.needs = np.zeros(len(packer.blocks), dtype=np.intp)  # The GPUs of each block.
        np.maximum.at(self.needs, packer.blocks.of_unit, packer.problem.needs)
        self._seconds = [np.bincount(packer.blocks.of_unit, each.forecast.typical) for each in self._scorers]
        self._packers: dict[tuple[int, bytes], Packer] = {}
        self._units_packed = 0

    @cached_property
    def best(self) -> Assignment:
        """The cheapest plan that passes the gates. If none does, the cheapest that is as good as the full-size one."""
        forced = len(self._full_size.shards) if self.packer.goal.shards else None
        return self._best(self._full_size, forced, shares=bool(self.packer.claims))

    @property
    def with_guards(self) -> Assignment:
        """The same, were the shards not to share work."""
        packer = self.packer.with_guards()
        count = len(self._full_size.shards)
        if packer.goal.shards:
            return self._best(packer.best(count), count, shares=False)
        return self._best(packer.best(packer.fewest_passing() or count), None, shares=False)

    def at_count(self, count: int) -> Assignment:
        return self._best(self.packer.best(count), count, shares=bool(self.packer.claims))

    def gpu_seconds(self, assignment: Assignment) -> float:
        full_size = self._sizes[0] * (assignment.job_seconds or 0.0)
        seconds = float(np.dot(assignment.gpus, assignment.job_s)) if assignment.gpus else full_size
        return seconds + _COST_OF_A_JOB * len(assignment.shards)

    def scored(self, shards: list[Indexes], gpus: list[int]) -> Assignment:
        """With each shard running only its own units."""
        return self.scorer.on(self.packer.problem.unless_all_full_size(gpus)).assignment(shards)

    def _best(self, full_size: Assignment, count: int | None, *, shares: bool) -> Assignment:
        goal = self.packer.goal
        as_good = Bar((full_size.tail_wall_s or 0) * AS_FAST, (full_size.chance or 0) - AS_LIKELY)
        bars = [Bar(self.scorer.tail_limit_s, goal.confidence), as_good] if goal.budget_s else [as_good]
        for bar in bars:
            best = full_size if bar.is_met_by(full_size) else None
            # The first way has a search of its own, so that one which is cut short still has that plan.
            for ways in (self._ways[:1], self._ways[1:]):
                best = self._cheapest(ways, bar, count, best, shares=shares)
            if best:
                return best
        return full_size

    @cached_property
    def _ways(self) -> Indexes:
        """A row for each, with each block's size as a place in `_sizes`. In the first, each has the least that fits."""
        smallest = (self.needs[:, None] <= np.array(self._sizes)).sum(axis=1) - 1
        if math.prod((smallest + 1).tolist()) <= MOST_WAYS:
            return np.array(list(product(*(range(place, -1, -1) for place in smallest.tolist()))), dtype=np.int8)
        random = np.random.PCG64(0)  # numpy keeps its raw bits the same across versions.
        seconds = self._seconds[0]
        orders = [-seconds, seconds, *(random.random_raw(len(seconds)) for _ in range(ORDERS - 2))]
        steps = max(int((MOST_WAYS / ORDERS) ** (1 / (len(self._sizes) - 1))), 2)
        ways = {}
        for order in orders:
            line = np.lexsort((order, smallest))
            # Each size takes the line up to some point, which is at or past the last block that needs it.
            firsts = [int((smallest <= place).sum()) for place in range(len(self._sizes) - 1)]
            for ends in product(*(np.unique(np.linspace(first, len(line), steps).astype(int)) for first in firsts)):
                way = np.empty(len(line), dtype=np.int8)
                way[line] = np.searchsorted(np.maximum.accumulate(ends), np.arange(len(line)), side="right")
                ways[way.tobytes()] = way
        return np.array(list(ways.values()))

    def _cheapest(
        self, ways: Indexes, bar: Bar, count: int | None, best: Assignment | None, *, shares: bool
    ) -> Assignment | None:
        """The cheapest plan of these ways that meets the bar, unless `best` is cheaper."""
        most_jobs = count or self.packer.most_shards
        job_costs = np.multiply(self._sizes, [each.forecast.typical_setup_s for each in self._scorers]) + _COST_OF_A_JOB
        pending = []
        for at, way in enumerate(ways):
            work_s = [float(seconds[way == place].sum()) for place, seconds in enumerate(self._seconds)]
            if counts := self._fewest_jobs(way, work_s, bar, shares=shares):
                pending.append((float(np.dot(self._sizes, work_s) + job_costs @ counts), at, counts))
        heapq.heapify(pending)

        seen = set()
        played: dict[Counts, int] = {}
        last_unit = self._units_packed + MOST_UNITS_PACKED * (1 if len(ways) > 1 else len(self._sizes) * most_jobs)
        while pending and self._units_packed < last_unit:
            least_cost, at, counts = heapq.heappop(pending)
            if best and least_cost >= self.gpu_seconds(best) - _COST_OF_A_JOB / 2:
                break
            if sum(counts) > most_jobs or (at, counts) in seen:
                continue
            seen.add((at, counts))
            short = [place for place, jobs in enumerate(counts) if jobs]
            if sum(counts) >= (count or 0) and played.get(counts, 0) < WAYS_FOR_SHARED_WORK:
                found, short = self._tried(ways[at], counts, bar, shares=shares)
                played[counts] = played.get(counts, 0) + shares
                if found and (not best or self.gpu_seconds(found) < self.gpu_seconds(best)):
                    best = found
            for place in short:
                if counts[place] < np.count_nonzero(ways[at] == place):
                    more = (*counts[:place], counts[place] + 1, *counts[place + 1 :])
                    heapq.heappush(pending, (least_cost + job_costs[place], at, more))
        return best

    def _fewest_jobs(self, way: Indexes, work_s: list[float], bar: Bar, *, shares: bool) -> Counts | None:
        """Those that the typical times call for. None if some block is too long for its size."""
        counts = []
        for place, scorer in enumerate(self._scorers):
            own_s: Floats = self._seconds[place][way == place]
            # Other shards make up for one slow set-up, if they share work.
            setup_s = min(scorer.slow_setup_s, scorer.forecast.typical_setup_s) if shares else scorer.slow_setup_s
            room_s = bar.tail_wall_s * (1 + ROUNDING) - setup_s
            if len(own_s) and own_s.max() > room_s:
                return None
            counts.append(max(math.ceil(work_s[place] / max(room_s, ROUNDING)), 1) if len(own_s) else 0)
        return tuple(counts)

    def _tried(self, way: Indexes, counts: Counts, bar: Bar, *, shares: bool) -> tuple[Assignment | None, list[int]]:
        """The plan if it meets the bar, or else the sizes of which one more job might help."""
        in_use = [place for place, jobs in enumerate(counts) if jobs]
        units_of = {place: np.flatnonzero(way[self.packer.blocks.of_unit] == place) for place in in_use}
        for place, units in units_of.items():
            if not shares and _best_chance(self._scorers[place], units, counts[place]) < bar.chance - AS_LIKELY:
                return None, [place]
        nearly = bar._replace(chance=bar.chance - AS_LIKELY)
        packers = {}
        for place, units in units_of.items():
            packer = packers[place] = self._packer_of(place, units)
            if counts[place] < packer.fewest_shards or not (shares or nearly.is_met_by(packer.owners(counts[place]))):
                return None, [place]

        def joined(pack: Callable[[Packer, int], list[Indexes]]) -> Assignment:
            shards = [units_of[place][shard] for place in in_use for shard in pack(packers[place], counts[place])]
            return self.scored(shards, np.repeat(self._sizes, counts).tolist())

        assignment = joined(Packer.shards)
        if shares and self.packer.claims:
            assignment = self.packer.claims.best_for(assignment)
        elif nearly.is_met_by(assignment) and not bar.is_met_by(assignment):
            assignment = joined(Packer.likeliest_shards)
        return (assignment, []) if bar.is_met_by(assignment) else (None, in_use)

    def _packer_of(self, place: int, units: Indexes) -> Packer:
        self._units_packed += max(len(units), LEAST_UNITS_A_PACKING)
        key = (place, units.tobytes())
        if key not in self._packers:
            problem = self._scorers[place].problem.only(units)
            goal = replace(self.packer.goal, shards=None, at_once=None)
            self._packers[key] = Packer(problem, goal, thorough=len(units) <= PACKED_EXACTLY)
        return self._packers[key]


def _best_chance(scorer: Scorer, units: Indexes, count: int) -> float:
    """That of shards which are even in every sampled build. It spares most packings that would fail."""
    if scorer.goal.budget_s is None:
        return 1.0
    return float((scorer.fits(scorer.forecast.total(units) / np.float32(count)) ** count).mean())
