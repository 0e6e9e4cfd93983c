"""Restates a problem over blocks. A block is one unit, or several that the rules keep on one shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, combinations, pairwise

import numpy as np

from shardplan.errors import InputError
from shardplan.plan.forecast import Draws, Floats, Indexes
from shardplan.plan.packing.problem import NOT_RUN, Problem, Variant

CAUTIOUS_DEVIATIONS = 0.5
"""A cautious time is the mean plus this many standard deviations. More gives volatile blocks more of the slack."""
SAME_VOLATILITY = 0.015
"""Cautious times within this fraction of one multiple of the typical times differ by sampling noise alone."""
MOST_BACKTRACKS = 5000
"""The search for shards under `apart` rules gives up after this many. More would take longer to refuse."""
NAMES_SHOWN = 6
"""An error message lists this many units and counts the rest, so that it stays readable."""


class Blocks:
    """They are numbered in the order of their first units. Raises InputError if two rules contradict each other."""

    def __init__(self, problem: Problem) -> None:
        if not len(problem.names):
            raise ValueError("there is nothing to pack")
        self.problem = problem
        self.first_unit = self.of_unit = np.arange(len(problem.names))
        if problem.rules.together:
            leaders = _leaders(len(problem.names), problem.rules.together)
            self.first_unit, self.of_unit = np.unique(leaders, return_inverse=True)
        self.unit_counts = np.bincount(self.of_unit)
        self.seconds = self._summed(_typical(problem))
        # A row for each block, and a column for each combination of a matrix.
        self.by_combination = self.seconds[:, None]
        if problem.variants:
            self.by_combination = np.column_stack([self._seconds_in(each) for each in problem.variants])
            self.seconds = self.by_combination.max(axis=1)

        self.joined = self._joined()  # The units of each block that has several.
        self.alone = self._alone()
        self.is_alone = np.zeros(len(self), dtype=np.bool_)
        self.is_alone[self.alone] = True
        self.apart_from = self._apart_from()
        self.tightest_separation = self._tightest_separation()

        # Blocks that need the same costs are of one kind. The table has a row for each kind, and a 1 for each need.
        self.cost_s = np.array([cost.typical_s for cost in problem.costs], dtype=np.float64)
        self.has_costs = bool(self.cost_s.any())
        self.kind_of, self.needs = self._kinds()

    def __len__(self) -> int:
        return len(self.first_unit)

    @cached_property
    def cautious_seconds(self) -> Floats:
        """Each block's time, with more added the more that it varies."""
        assert self.problem.forecast
        return self._summed(self.problem.forecast.cautious(CAUTIOUS_DEVIATIONS))

    @cached_property
    def are_equally_volatile(self) -> bool:
        """Then shards that are even in typical times are also even in risk, as with a history of one build."""
        cautious = self.cautious_seconds
        in_proportion = self.seconds * cautious.sum() / max(self.seconds.sum(), 1e-9)
        return bool(np.abs(cautious - in_proportion).sum() <= SAME_VOLATILITY * cautious.sum())

    @cached_property
    def seconds_with_costs(self) -> Floats:
        """For each block, the test time of a shard that holds nothing else."""
        seconds: Floats = self.seconds + (self.needs @ self.cost_s)[self.kind_of]
        return seconds

    @cached_property
    def overhang_s(self) -> Floats:
        """For each block, how far its longest test outlasts that time."""
        overhang_s = np.zeros(len(self))
        if self.problem.overhang_s:
            overhang_s[self.of_unit] = self.problem.overhang_s
            overhang_s[self.unit_counts > 1] = 0
        return overhang_s

    @cached_property
    def longest_s(self) -> float:
        """No number of shards brings the heaviest one's test time under this."""
        return float((self.seconds_with_costs + self.overhang_s).max())

    @cached_property
    def work_s(self) -> float:
        """The test time of one shard that holds everything. A matrix's heaviest combination takes no less."""
        if self.problem.variants:
            return float(self.by_combination.sum(axis=0).max())
        return float(self.seconds.sum() + self.cost_s.sum())

    @property
    def fewest_shards(self) -> int:
        """That the rules allow."""
        if self.is_alone.all():
            return len(self.alone)
        return len(self.alone) + max(self.tightest_separation.values(), default=0) + 1

    def sample(self, blocks: Indexes) -> Draws:
        """Each block's time in every sampled build."""
        forecast = self.problem.forecast
        assert forecast
        draws = forecast.sample(self.first_unit[blocks])
        for row in np.flatnonzero(self.unit_counts[blocks] > 1):
            draws[row] = forecast.total(np.array(self.joined[int(blocks[row])]))
        return draws

    def units_by_shard(self, shard_of: Indexes, count: int) -> list[Indexes]:
        shard_of_unit = shard_of[self.of_unit]
        units = np.argsort(shard_of_unit, kind="stable")
        ends = np.cumsum(np.bincount(shard_of_unit, minlength=count)).tolist()
        return [units[start:end] for start, end in pairwise([0, *ends])]

    def keeps_apart(self, shard_of: Indexes) -> bool:
        return all(shard_of[block] not in shard_of[others] for block, others in self.apart_from.items())

    def separated(self, shards: int) -> dict[int, int] | None:
        """A shard for each block under an `apart` rule, the lightest where there is a choice. None if none is found.

        This is graph colouring, by backtracking with a limit.
        """
        apart_from = self.apart_from
        seconds = self.seconds
        shard_of: dict[int, int] = {}
        loads = [0.0] * shards
        # Each placed block, in order, with the shards that have not been tried for it yet.
        trail: list[tuple[int, list[int]]] = []
        backtracks = 0

        def barred_shards(block: int) -> set[int]:
            return {shard_of[other] for other in apart_from[block] if other in shard_of}

        def difficulty(block: int) -> tuple[int, float]:
            return len(barred_shards(block)), seconds[block]

        while len(shard_of) < len(apart_from):
            unplaced = [block for block in apart_from if block not in shard_of]
            block = max(unplaced, key=difficulty)

            # Unused shards are all alike, so only one of them is worth trying.
            shards_in_use = max(shard_of.values(), default=-1) + 1
            open_shards = set(range(min(shards, shards_in_use + 1))) - barred_shards(block)
            lightest_last = sorted(open_shards, key=lambda shard: (-loads[shard], -shard))

            while not lightest_last:
                backtracks += 1
                if not trail or backtracks > MOST_BACKTRACKS:
                    return None
                block, lightest_last = trail.pop()
                shard = shard_of.pop(block)
                loads[shard] -= seconds[block]

            shard = lightest_last.pop()
            shard_of[block] = shard
            loads[shard] += seconds[block]
            trail.append((block, lightest_last))
        return shard_of

    def names_of(self, units: Iterable[int]) -> str:
        """For an error message."""
        names = [self.problem.names[unit] for unit in units]
        text = ", ".join(names[:NAMES_SHOWN])
        if len(names) > NAMES_SHOWN:
            text += f" and {len(names) - NAMES_SHOWN} more"
        return text

    def _summed(self, unit_seconds: Floats) -> Floats:
        return np.bincount(self.of_unit, unit_seconds).astype(np.float64)

    def _seconds_in(self, variant: Variant) -> Floats:
        return self._summed(_typical(variant.own or self.problem)[variant.places] * (variant.places != NOT_RUN))

    def _joined(self) -> dict[int, list[int]]:
        members = defaultdict(list)
        for unit in sorted(set(chain.from_iterable(self.problem.rules.together))):
            members[int(self.of_unit[unit])].append(unit)
        return {block: units for block, units in members.items() if len(units) > 1}

    def _alone(self) -> list[int]:
        alone = set()
        for unit in self.problem.rules.alone:
            block = int(self.of_unit[unit])
            if block in self.joined:
                others = self.names_of(other for other in self.joined[block] if other != unit)
                raise _conflict(f"`alone` gives {self.names_of([unit])} a shard to itself", f"it to {others}")
            alone.add(block)
        return sorted(alone)

    def _apart_from(self) -> dict[int, list[int]]:
        """For each block under an `apart` rule, the blocks that it must not meet on a shard."""
        names = self.problem.names
        apart_from = defaultdict(set)
        for entry in self.problem.rules.apart:
            for unit, other_unit in combinations(sorted(set(entry)), 2):
                block, other = self.of_unit[[unit, other_unit]].tolist()
                if block == other:
                    joined = self.names_of(self.joined[block])
                    raise _conflict(f"`apart` separates {names[unit]} and {names[other_unit]}", joined)
                # A block with a shard to itself is already apart from all others.
                if not self.is_alone[block] and not self.is_alone[other]:
                    apart_from[block].add(other)
                    apart_from[other].add(block)
        return {block: sorted(apart_from[block]) for block in sorted(apart_from)}

    def _tightest_separation(self) -> dict[int, int]:
        best = self.separated(len(self.apart_from)) or {}
        # Shards count from 0, so each try has one fewer than the last success used.
        while best and (tighter := self.separated(max(best.values()))):
            best = tighter
        return best

    def _kinds(self) -> tuple[Indexes, Floats]:
        costs_of = defaultdict(list)
        for number in np.flatnonzero(self.cost_s).tolist():
            for block in np.unique(self.of_unit[self.problem.costs[number].units]).tolist():
                costs_of[block].append(number)
        kinds: dict[tuple[int, ...], int] = {(): 0}
        kind_of = np.zeros(len(self), dtype=np.intp)
        kind_of[list(costs_of)] = [kinds.setdefault(tuple(numbers), len(kinds)) for numbers in costs_of.values()]
        needs = np.zeros((len(kinds), len(self.cost_s)))
        for costs, kind in kinds.items():
            needs[kind, list(costs)] = 1
        return kind_of, needs


def _typical(problem: Problem) -> Floats:
    return problem.forecast.typical if problem.forecast else np.ones(len(problem.names))


def _conflict(rule: str, joined: str) -> InputError:
    message = f"the rules conflict: {rule}, but `together` or a mark joins {joined}"
    return InputError(message, hint="Drop one of the two rules")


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
