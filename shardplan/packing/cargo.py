"""The blocks to pack, with their sizes: what every search over one problem shares."""

from functools import cached_property

import numpy as np

from shardplan.errors import InputError
from shardplan.forecast.observed import Draws, Floats, Indexes
from shardplan.model.assignment import Assignment
from shardplan.packing.problem import Goal, Problem
from shardplan.packing.rules import blocks_of, listed
from shardplan.packing.scoring import Scorer
from shardplan.packing.seating import fewest_seats

CAUTION = 0.5
"""Standard deviations that a block is charged, where volatile blocks are to get slack."""


class Cargo:
    """A `place` is an array that gives each block's shard, or -1 while it has none."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        if not len(problem.names):
            raise ValueError("there is nothing to pack")
        self.problem, self.goal = problem, goal
        self.blocks = blocks_of(problem)
        forecast = problem.forecast
        self.scorer = Scorer(problem, goal, forecast) if forecast else None
        self.seconds = self._per_block(forecast.typical if forecast else np.ones(len(problem.names)))
        self.units = np.bincount(self.blocks.of_unit)
        self.is_alone = np.zeros(len(self.blocks), dtype=np.bool_)
        self.is_alone[self.blocks.alone] = True
        self.tightest_seats = fewest_seats(self.blocks.rivals, self.seconds)
        shared = max(self.tightest_seats.values(), default=0) + 1
        self.fewest_shards = len(self.blocks.alone) + (0 if self.is_alone.all() else shared)

        # Each pair of a block and a group whose start-up it needs, ordered by block.
        self.startup_s = np.array(problem.startup_s if forecast else (), dtype=np.float64)
        groups = np.array(problem.groups if self.startup_s.any() else (), dtype=np.intp)
        paying = np.flatnonzero((groups >= 0) & (self.startup_s[groups] > 0))
        width = max(len(self.startup_s), 1)
        self.needy_block, self.needed_group = np.divmod(
            np.unique(self.blocks.of_unit[paying] * width + groups[paying]), width
        )

    @cached_property
    def cautious_seconds(self) -> Floats:
        forecast = self.problem.forecast
        return self._per_block(forecast.cautious(CAUTION)) if forecast else self.seconds

    @cached_property
    def seconds_by_itself(self) -> Floats:
        """Per block, the test time of a shard that holds nothing else."""
        return self.seconds + np.bincount(self.needy_block, self.startup_s[self.needed_group], len(self.blocks))

    @cached_property
    def work_s(self) -> float:
        """The test time of a single shard."""
        return float(self.seconds.sum() + self.startup_s[np.unique(self.needed_group)].sum())

    def groups_of(self, block: int) -> Indexes:
        first, last = self.needy_block.searchsorted([block, block + 1])
        groups: Indexes = self.needed_group[first:last]
        return groups

    def sample(self, blocks: Indexes) -> Draws:
        assert self.scorer
        draws = self.scorer.forecast.sample(self.blocks.first_unit[blocks])
        for row in np.flatnonzero(self.units[blocks] > 1):
            draws[row] = self.scorer.forecast.total(self.blocks.joined[int(blocks[row])])
        return draws

    def shards(self, place: Indexes, count: int) -> list[Indexes]:
        """The units of each shard."""
        of_unit = place[self.blocks.of_unit]
        order = np.argsort(of_unit, kind="stable")
        ends = np.cumsum(np.bincount(of_unit, minlength=count)).tolist()
        return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def assignment(self, place: Indexes, count: int) -> Assignment:
        shards = self.shards(place, count)
        return self.scorer.assignment(shards) if self.scorer else Assignment([units.tolist() for units in shards])

    def check_count(self, count: int, limit: str) -> None:
        if count >= self.fewest_shards:
            return
        rules = {"alone": self.problem.rules.alone, "apart": [u for entry in self.problem.rules.apart for u in entry]}
        named = [f"`{rule}` ({listed(self.problem.names, sorted(set(of)))})" for rule, of in rules.items() if of]
        raise InputError(
            f"the rules need at least {self.fewest_shards} shards, but {limit} is {count}: {' and '.join(named)}",
            hint="Allow more shards, or drop a rule",
        )

    def _per_block(self, seconds: Floats) -> Floats:
        return np.bincount(self.blocks.of_unit, seconds).astype(np.float64)
