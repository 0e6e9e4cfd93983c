"""Works out the figures of shards that each run their own units, and holds figures against the two gates."""

import heapq
import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast import Draws, Floats, Indexes, uniform
from shardplan.plan.packing.problem import Assignment, Cost, Goal, Problem

CHANCE_GATE = "chance"
SLOW_SETUP_GATE = "slow set-up"

ROUNDING = 1e-9
"""Limits are widened by this fraction, so that a sum which is exactly at one passes despite floating-point error."""
SETUP_TABLE_SIZE = 1024
"""The entries in the table of set-up chances. One entry spans about a thousandth of the longest set-up."""
SHARDS_WITH_OWN_SETUP_DRAWS = 256
"""For the median and the rare wall, further shards reuse the set-up draws of these. That bounds the memory."""
SMALL_WAIT = 0.02
"""A wait for a long test under this fraction of the work is taken from a quick bound, which errs by less than that."""
SHORT_TEST = 0.1
"""Tests under this fraction of the longest are spread evenly over the workers, which leaves few to play out."""


class _Ending(NamedTuple):
    """A test that may still be running when the other workers are done."""

    place: int  # Of its unit, among those that were given.
    start_s: float
    length_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + self.length_s


class Scorer:
    """Judges assignments of one problem against one goal. The order of the shards changes no figure."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        assert problem.forecast
        self.problem = problem
        self.goal = goal
        self.forecast = problem.forecast
        self.slow_setup_s: float = self.forecast.slow_setup_s if goal.count_setup else 0.0
        self._of_variants: list[Scorer] = []
        if problem.variants:
            alone = replace(goal, at_once=None)
            of_the_step = Scorer(replace(problem, variants=()), alone)
            self._of_variants = [Scorer(each.own, alone) if each.own else of_the_step for each in problem.variants]
            self.slow_setup_s = min(scorer.slow_setup_s for scorer in self._of_variants)
        # The slow set-up gate holds typical tests plus a slow set-up under this limit.
        self.tail_limit_s = math.inf if goal.budget_s is None else goal.budget_s * (1 - goal.margin)
        # This is the most typical test time that passes that gate.
        self.room_s = self.tail_limit_s * (1 + ROUNDING) - self.slow_setup_s
        self._overhang_s = np.array(problem.overhang_s, dtype=np.float64)
        self._gpus: tuple[int, ...] = ()
        self._of_sizes: dict[int, Scorer] = {}

    def on(self, gpus: tuple[int, ...]) -> "Scorer":
        """The scorer for shards of these sizes. With none, they are all the step's own."""
        scorer = copy(self)
        scorer._gpus = gpus
        return scorer

    def of_size(self, gpus: int) -> "Scorer":
        if gpus not in self._of_sizes:
            self._of_sizes[gpus] = Scorer(self.problem.of_size(gpus), self.goal)
        return self._of_sizes[gpus]

    def of_shards(self, count: int) -> list["Scorer"]:
        return list(map(self.of_size, self._gpus)) or [self] * count

    def assignment(self, shards: Sequence[Indexes], delays: Sequence[float] = ()) -> Assignment:
        """Works out every figure. `delays`, if given, says how many seconds late each shard starts."""
        if self.problem.variants:
            return self._of_a_matrix(shards, delays)
        if self._gpus:
            return self._of_several_sizes(shards, delays)
        setup_s = self.forecast.typical_setup_s
        test_s = [self.test_s(units) for units in shards]
        loads = self.loads(shards)
        end_s = np.array(test_s)
        if delays:
            loads += np.array(delays, dtype=np.float32)[:, None]
            end_s += delays
        elif self.goal.at_once:
            for shard, earlier in _turns((end_s + setup_s).tolist(), self.goal.at_once):
                loads[shard] += loads[earlier] + setup_s
                end_s[shard] += end_s[earlier] + setup_s
        # Shards draw their set-ups in the order of their first units, so that renumbering them changes no figure.
        loads = loads[sorted(range(len(shards)), key=lambda shard: shards[shard][:1].tolist())]

        chance = None if self.goal.budget_s is None else self.chance(loads)
        walls = self.sampled_setups(len(shards))
        walls += loads * self.sampled_slowness(len(shards))
        job_seconds = math.fsum(test_s) + len(shards) * setup_s
        assignment = Assignment([units.tolist() for units in shards], test_s, job_seconds)
        return self.judged(assignment, chance, float(end_s.max()) + self.slow_setup_s, walls.max(axis=0))

    def passes_alone(self, unit: int) -> bool:
        """Whether a shard with this one unit passes both gates."""
        shard = np.array([unit])
        return self.test_s(shard) <= self.room_s and not self.assignment([shard]).failed

    def _of_several_sizes(self, shards: Sequence[Indexes], delays: Sequence[float]) -> Assignment:
        """Each job has the times and the set-up of its own size, in the same sampled builds as the others."""
        scorers = self.of_shards(len(shards))
        jobs = list(zip(scorers, shards, strict=True))
        test_s = [scorer.test_s(units) for scorer, units in jobs]
        setup_s = np.array([scorer.forecast.typical_setup_s for scorer in scorers])
        job_s = (setup_s + test_s).tolist()
        start_s = np.array(delays or [0.0] * len(shards))
        loads = np.array([scorer.loads([units])[0] for scorer, units in jobs]) + start_s[:, None].astype(np.float32)
        for shard, earlier in _turns(job_s, None if delays else self.goal.at_once):
            loads[shard] += loads[earlier] + setup_s[earlier]
            start_s[shard] = start_s[earlier] + job_s[earlier]

        chance = None
        if self.goal.budget_s is not None:
            chance = float(np.prod([scorer.fits(load) for scorer, load in zip(scorers, loads, strict=True)], 0).mean())
        walls = self.sampled_setups(len(shards)) + loads * self.sampled_slowness(len(shards))
        tail_wall_s = float((start_s + test_s + [scorer.slow_setup_s for scorer in scorers]).max())
        assignment = Assignment([units.tolist() for units in shards], test_s, math.fsum(job_s))
        assignment = replace(assignment, gpus=self._gpus, job_s=tuple(job_s))
        return self.judged(assignment, chance, tail_wall_s, walls.max(axis=0))

    def _of_a_matrix(self, shards: Sequence[Indexes], delays: Sequence[float]) -> Assignment:
        """Every combination must meet the budget. They count as independent, which errs towards a lower chance."""
        jobs = [[variant.of(units) for units in shards] for variant in self.problem.variants]
        job_s = []
        for scorer, own in zip(self._of_variants, jobs, strict=True):
            job_s += [scorer.test_s(units) + scorer.forecast.typical_setup_s for units in own]
        start_s = list(delays) * len(jobs) or [0.0] * len(job_s)
        for job, earlier in _turns(job_s, None if delays else self.goal.at_once):
            start_s[job] = start_s[earlier] + job_s[earlier]

        each = []
        for at, (scorer, own) in enumerate(zip(self._of_variants, jobs, strict=True)):
            each.append(scorer.assignment(own, start_s[at * len(shards) : (at + 1) * len(shards)]))
        chance = None if self.goal.budget_s is None else math.prod(figures.chance or 0.0 for figures in each)
        test_s = np.max([figures.test_s or [] for figures in each], axis=0).tolist()
        whole = Assignment([units.tolist() for units in shards], test_s, math.fsum(job_s), combinations=tuple(each))
        tail_wall_s = max(figures.tail_wall_s or 0.0 for figures in each)
        median_wall_s = max(figures.median_wall_s or 0.0 for figures in each)
        whole = self.judged(whole, chance, tail_wall_s, np.array([median_wall_s]))
        return replace(whole, rare_wall_s=max(figures.rare_wall_s or 0.0 for figures in each), job_s=tuple(job_s))

    def judged(self, assignment: Assignment, chance: float | None, tail_wall_s: float, walls: Floats) -> Assignment:
        """The assignment with these figures, and the gates that they fail. `walls` has one for each sampled build."""
        failed = []
        if chance is not None:
            chance = round(chance, 4)
            if chance < self.goal.confidence:
                failed.append(CHANCE_GATE)
            if tail_wall_s > self.tail_limit_s * (1 + ROUNDING):
                failed.append(SLOW_SETUP_GATE)
        walls = np.sort(walls)
        return replace(
            assignment,
            chance=chance if self.forecast.knows_the_chance else None,
            tail_wall_s=tail_wall_s,
            median_wall_s=round(float(walls[len(walls) // 2]), 3),
            rare_wall_s=round(float(walls[len(walls) * 99 // 100]), 3),
            failed=tuple(failed),
        )

    def test_s(self, units: Indexes) -> float:
        """One shard's typical test time. In a matrix, it is that of the slowest combination."""
        if self.problem.variants:
            pairs = zip(self._of_variants, self.problem.variants, strict=True)
            return max(scorer.test_s(variant.of(units)) for scorer, variant in pairs)
        typical = self.forecast.typical
        overhead_s = self._startup_s(units) + sum(fixture.typical_s for fixture in self._fixtures(units))
        for own, endings in self._last_tests(units):
            overhead_s += max(max(ending.end_s for ending in endings) - float(typical[own].sum()), 0.0)
        return float(typical[units].sum()) + overhead_s

    def loads(self, shards: Sequence[Indexes]) -> Draws:
        """Each shard's test time in every sampled build."""
        loads = np.array([self.forecast.total(units) + self._startup_s(units) for units in shards])
        for load, units in zip(loads, shards, strict=True):
            for fixture in self._fixtures(units):
                load += fixture.draws
            for own, endings in self._last_tests(units):
                load += self._sampled_wait(own, endings)
        return loads

    def chance(self, loads: Draws) -> float:
        """Shards are in the same sampled build, but their set-ups are independent, so their chances multiply."""
        return float(self.fits(loads).prod(axis=0).sum(dtype=np.float64)) / len(loads[0])

    def fits(self, loads: Draws) -> Draws:
        """For each test time, the chance that the job's agent and set-up let it meet the budget."""
        if not self.forecast.agents:
            return self._fits_with_setup(loads)
        fits = np.zeros_like(loads)
        for slowness, chance in self.forecast.agents:
            fits += chance * self._fits_with_setup(loads * slowness)
        return fits

    def sampled_setups(self, shard_count: int) -> Floats:
        """Each shard's set-up in every sampled build."""
        if self._gpus:
            return sampled_by_shard("shard", [scorer.forecast.setup_draws for scorer in self.of_shards(shard_count)])
        return self.forecast.setup_draws.take(_picks("shard", shard_count, len(self.forecast.setup_draws)))

    def sampled_slowness(self, shard_count: int) -> Draws | float:
        """The factor on each shard's test time that its agent brings, in every sampled build."""
        if not self.forecast.agents:
            return 1.0
        slowness, chances = np.array(self.forecast.agents, dtype=np.float32).T
        sampled: Draws = slowness[np.searchsorted(chances.cumsum()[:-1], _quantiles("agent", shard_count))]
        return sampled

    def _fits_with_setup(self, loads: Draws) -> Draws:
        assert self.goal.budget_s is not None
        tick_s, chances = self._setup_table
        entries = (self.goal.budget_s - loads) / tick_s + 1
        return chances.take(entries.astype(np.intp), mode="clip")

    @cached_property
    def _setup_table(self) -> tuple[float, Draws]:
        """Entry i is the chance that set-up fits in i - 1 to i ticks. Entry 0 is for tests that overrun alone."""
        setups = self.forecast.setup_draws if self.goal.count_setup else np.zeros(1)
        tick_s = max(float(setups[-1]), 0.001) / (SETUP_TABLE_SIZE - 2)
        first_entries = np.ceil(setups / tick_s + 0.5).astype(np.intp)
        fitting = np.bincount(first_entries, minlength=SETUP_TABLE_SIZE).cumsum()
        return tick_s, (fitting / len(setups)).astype(np.float32)

    def _startup_s(self, units: Indexes) -> float:
        if not self.problem.startup_s:
            return 0.0
        commands = set(self.problem.commands[units].tolist())
        return math.fsum(self.problem.startup_s.get(command, 0.0) for command in commands)

    def _fixtures(self, units: Indexes) -> Iterator[Cost]:
        """Those that a shard with these units has to pay."""
        if not self.problem.fixtures:
            return
        is_here = np.zeros(len(self.problem.names), dtype=np.bool_)
        is_here[units] = True
        for fixture in self.problem.fixtures:
            is_paid_already = fixture.held_by is not None and is_here[fixture.held_by]
            if is_here[fixture.units].any() and not is_paid_already:
                yield fixture

    def _last_tests(self, units: Indexes) -> Iterator[tuple[Indexes, list[_Ending]]]:
        """For each command whose workers may wait for a long test, its units and the tests that end last."""
        if not self.problem.overhang_s:
            return
        commands = self.problem.commands[units]
        for command in np.unique(commands[self._overhang_s[units] > 0]).tolist():
            own = np.sort(units[commands == command])
            if endings := _endings(self.forecast.typical[own], self._overhang_s[own], self.problem.workers[command]):
                yield own, endings

    def _sampled_wait(self, own: Indexes, endings: list[_Ending]) -> Draws:
        """A last test starts as late as the shard's work runs over, and then takes its own sampled time."""
        typical = self.forecast.typical
        work = self.forecast.total(own)
        pace = work / np.float32(typical[own].sum())
        last_units = own[[ending.place for ending in endings]]
        end = work
        for ending, unit, draws in zip(endings, last_units, self.forecast.sample(last_units), strict=True):
            length = draws * np.float32(ending.length_s / typical[unit])
            end = np.maximum(end, pace * np.float32(ending.start_s) + length)
        return end - work


def _endings(clock_s: Floats, overhang_s: Floats, workers: int) -> list[_Ending]:
    """`clock_s` is what each unit adds to the clock, in the order that they run. Empty if no test outlasts the rest."""
    work_s = float(clock_s.sum())
    lengths_s = np.where((overhang_s > 0) & (clock_s > 0), clock_s + overhang_s, 0.0)
    # A test starts no later than if all workers had been busy with the units before it.
    latest_starts_s = clock_s.cumsum() - clock_s
    place = int((latest_starts_s + lengths_s).argmax())
    bound = _Ending(place, float(latest_starts_s[place]), float(lengths_s[place]))
    if not bound.length_s or bound.end_s <= work_s:
        return []
    if bound.end_s <= work_s * (1 + SMALL_WAIT):
        return [bound]
    return _played_out(clock_s, lengths_s, latest_starts_s, workers)


def _played_out(clock_s: Floats, lengths_s: Floats, latest_starts_s: Floats, workers: int) -> list[_Ending]:
    """Gives each long test to the worker that is free first. Returns each worker's last one."""
    is_long = lengths_s >= SHORT_TEST * lengths_s.max()
    spread_s = np.maximum(clock_s - is_long * lengths_s / workers, 0)
    spread_before_s = spread_s.cumsum() - spread_s
    busy = [(0.0, worker) for worker in range(workers)]
    last: dict[int, _Ending] = {}
    for place in np.flatnonzero(is_long).tolist():
        busy_s, worker = busy[0]
        length_s = float(lengths_s[place])
        heapq.heapreplace(busy, (busy_s + length_s, worker))
        start_s = min(busy_s + spread_before_s[place], latest_starts_s[place])
        ending = _Ending(place, float(start_s), length_s)
        # Where there are more workers than is known, a test may end before the one that it seems to follow.
        if worker not in last or ending.end_s > last[worker].end_s:
            last[worker] = ending
    return list(last.values())


def _turns(job_s: Sequence[float], at_once: int | None) -> Iterator[tuple[int, int]]:
    """Each shard that `concurrency` holds back, in order, with the shard whose place it takes."""
    running = sorted((seconds, shard) for shard, seconds in enumerate(job_s[:at_once]))
    for shard in range(len(running), len(job_s)):
        free_at_s, earlier = running[0]
        heapq.heapreplace(running, (free_at_s + job_s[shard], shard))
        yield shard, earlier


def last_end_s(job_s: Sequence[float], at_once: int | None) -> float:
    """When the last of a step's jobs ends, counted from the start of the first."""
    end_s = list(job_s)
    for shard, earlier in _turns(job_s, at_once):
        end_s[shard] += end_s[earlier]
    return max(end_s)


def sampled_by_shard(stream: str, ascending: Sequence[Floats]) -> Floats:
    """Each shard draws one of its own equally likely values, in every sampled build."""
    return np.array([own.take(_picks(stream, len(ascending), len(own))[at]) for at, own in enumerate(ascending)])


@lru_cache(maxsize=32)
def _picks(stream: str, shard_count: int, values: int) -> Indexes:
    return (_quantiles(stream, shard_count) * values).astype(np.intp)


def _quantiles(stream: str, shard_count: int) -> Draws:
    table = uniform(stream, min(shard_count, SHARDS_WITH_OWN_SETUP_DRAWS))
    return table[np.arange(shard_count) % SHARDS_WITH_OWN_SETUP_DRAWS]
