"""What every search over one problem shares: the blocks, their times, and the scorer."""

from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from shardplan.errors import InputError
from shardplan.plan.forecast.observed import Draws, Floats, Indexes
from shardplan.plan.packing.apart import separate_on_fewest_shards
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.blocks import blocks_of, list_names
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.packing.scoring import Scorer

CAUTIOUS_DEVIATIONS = 0.5
"""A cautious time is the mean plus this many standard deviations. More gives volatile blocks more of the slack."""


class PreparedProblem:
    """A problem and its goal, restated over blocks. Raises InputError if the rules contradict each other."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        if not len(problem.names):
            raise ValueError("there is nothing to pack")
        self.problem = problem
        self.goal = goal
        self.blocks = blocks_of(problem)

        self.scorer: Scorer | None = None
        if problem.forecast:
            self.scorer = Scorer(problem, goal, problem.forecast)
            unit_seconds = problem.forecast.typical
            # To a search, a shared cost is one more group with a start-up.
            shared_s = [cost.typical_s for cost in problem.shared]
            self.startup_s = np.array([*problem.startup_s, *shared_s], dtype=np.float64)
        else:
            unit_seconds = np.ones(len(problem.names))
            self.startup_s = np.empty(0)

        # These three have one entry for each block.
        self.seconds = self._sum_by_block(unit_seconds)
        self.unit_counts = np.bincount(self.blocks.of_unit)
        self.is_alone = np.zeros(len(self.blocks), dtype=np.bool_)
        self.is_alone[self.blocks.alone] = True

        self.tightest_separation = separate_on_fewest_shards(self.blocks.apart_from, self.seconds)
        self.fewest_shards = self._fewest_shards()
        self.most_shards = min(goal.shards or goal.max_shards, len(self.blocks))
        if goal.at_once and not goal.shards:
            # Further shards would only wait for these, and pay set-up again.
            self.most_shards = min(self.most_shards, max(goal.at_once, self.fewest_shards))

        # Block `startup_blocks[i]` needs the start-up of group `startup_groups[i]`.
        self.startup_blocks, self.startup_groups = self._startup_pairs()
        self.has_startup = len(self.startup_blocks) > 0

    @cached_property
    def cautious_seconds(self) -> Floats:
        """Each block's time, with more added the more that it varies."""
        if self.problem.forecast is None:
            return self.seconds
        return self._sum_by_block(self.problem.forecast.cautious(CAUTIOUS_DEVIATIONS))

    @cached_property
    def seconds_with_startup(self) -> Floats:
        """For each block, the test time of a shard that holds nothing else."""
        startup_s = np.bincount(self.startup_blocks, self.startup_s[self.startup_groups], len(self.blocks))
        return self.seconds + startup_s

    @cached_property
    def longest_block_s(self) -> float:
        """No number of shards brings the heaviest one's test time under this."""
        return float((self.seconds_with_startup + self.overhang_s).max())

    @cached_property
    def overhang_s(self) -> Floats:
        """For each block, how far its longest test outlasts its time on a shard that holds nothing else."""
        overhang_s = np.zeros(len(self.blocks))
        if self.problem.overhang_s:
            overhang_s[self.blocks.of_unit] = self.problem.overhang_s
            overhang_s[self.unit_counts > 1] = 0
        return overhang_s

    @cached_property
    def work_s(self) -> float:
        """The test time of one shard that holds everything."""
        startup_s = self.startup_s[np.unique(self.startup_groups)].sum()
        return float(self.seconds.sum() + startup_s)

    def groups_of(self, block: int) -> Indexes:
        """The groups whose start-up the block needs."""
        start, end = self.startup_blocks.searchsorted([block, block + 1])
        groups: Indexes = self.startup_groups[start:end]
        return groups

    def sample(self, blocks: Indexes) -> Draws:
        """Each block's time in every sampled build."""
        assert self.scorer
        forecast = self.scorer.forecast
        draws = forecast.sample(self.blocks.first_unit[blocks])
        for row in np.flatnonzero(self.unit_counts[blocks] > 1):
            draws[row] = forecast.total(self.blocks.joined[int(blocks[row])])
        return draws

    def units_by_shard(self, shard_of: Indexes, count: int) -> list[Indexes]:
        shard_of_unit = shard_of[self.blocks.of_unit]
        units = np.argsort(shard_of_unit, kind="stable")
        ends = np.cumsum(np.bincount(shard_of_unit, minlength=count)).tolist()
        return [units[start:end] for start, end in pairwise([0, *ends])]

    def assignment(self, shard_of: Indexes, count: int) -> Assignment:
        shards = self.units_by_shard(shard_of, count)
        if self.scorer is None:
            return Assignment([units.tolist() for units in shards])
        return self.scorer.assignment(shards)

    def check_rules_fit(self) -> None:
        """Raises InputError if the rules need more shards than the goal allows."""
        if self.fewest_shards <= self.most_shards:
            return
        rules = self.problem.rules
        units_by_rule = {"alone": set(rules.alone), "apart": set(chain.from_iterable(rules.apart))}
        causes = []
        for rule, units in units_by_rule.items():
            if units:
                causes.append(f"`{rule}` ({list_names(self.problem.names, sorted(units))})")
        limit = "the shard count" if self.goal.shards else "max-shards"
        raise InputError(
            f"the rules need at least {self.fewest_shards} shards, "
            f"but {limit} is {self.most_shards}: {' and '.join(causes)}",
            hint="Allow more shards, or drop a rule",
        )

    def _fewest_shards(self) -> int:
        if self.is_alone.all():
            return len(self.blocks.alone)
        shared_shards = max(self.tightest_separation.values(), default=0) + 1
        return len(self.blocks.alone) + shared_shards

    def _startup_pairs(self) -> tuple[Indexes, Indexes]:
        """Each distinct pair of a block and a group whose start-up it needs, ordered by block."""
        if not self.startup_s.any():
            return np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp)
        group_of = np.array(self.problem.groups, dtype=np.intp)
        units = [np.flatnonzero(group_of >= 0)]
        groups = [group_of[units[0]]]
        for group, cost in enumerate(self.problem.shared, start=len(self.problem.startup_s)):
            units.append(cost.units)
            groups.append(np.full(len(cost.units), group))
        all_units = np.concatenate(units)
        all_groups = np.concatenate(groups)
        pays = self.startup_s[all_groups] > 0
        # Each pair becomes one number, so that `unique` can sort the pairs and drop the repeats.
        group_count = len(self.startup_s)
        pairs = np.unique(self.blocks.of_unit[all_units[pays]] * group_count + all_groups[pays])
        return pairs // group_count, pairs % group_count

    def _sum_by_block(self, unit_seconds: Floats) -> Floats:
        return np.bincount(self.blocks.of_unit, unit_seconds).astype(np.float64)
