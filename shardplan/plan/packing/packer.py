"""Finds the best assignment for each shard count, and the fewest shards that pass, with no regard to today's."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from itertools import chain

import numpy as np

from shardplan.errors import InputError
from shardplan.plan.forecast import Floats, Indexes
from shardplan.plan.packing.blocks import Blocks
from shardplan.plan.packing.claims import Claims
from shardplan.plan.packing.combinations import dealt_out, even_out_combinations, unevenness
from shardplan.plan.packing.partitioning import assign
from shardplan.plan.packing.problem import NO_SHARD, Assignment, Goal, Problem
from shardplan.plan.packing.scoring import ROUNDING, Scorer
from shardplan.plan.packing.search import Draft, even_out, raise_chance

NEAR_MISS = 0.03
"""A quick packing is seldom further than this fraction from the best, so a wider miss is not worth a closer look."""
HOPELESS_CHANCE = 0.02
"""At or under this chance, no time is spent on raising it: a few moves are unlikely to reach the gate."""
CERTAIN_CHANCE = 0.998
"""At or over this chance, no time is spent either: only about two sampled builds are left to win."""
SAME_SLOWEST_JOB = 0.01
"""A matrix's slowest job may take this fraction longer, if that evens out its other combinations."""
COUNT_STEP_DIVISOR = 8
"""Each count tried is an eighth above the last, or one above. Large steps then pack few of their many counts."""


class Packer:
    """Packs each count once, when it is first asked for. Raises InputError if the rules contradict each other."""

    def __init__(self, problem: Problem, goal: Goal, *, thorough: bool = False) -> None:
        """With `thorough` it searches long at every count, and not only at a forced one or after a near miss."""
        self._thorough = thorough
        self.problem = problem
        self.goal = goal
        self.blocks = Blocks(problem)
        self.scorer = Scorer(problem, goal) if problem.forecast else None
        self.claims = Claims(self.blocks, self.scorer) if problem.sharing else None
        self.fewest_shards = self.blocks.fewest_shards
        self.most_shards = min(goal.shards or goal.max_shards, len(self.blocks))
        if goal.at_once and not goal.shards:
            # Further shards would only wait for these, and pay set-up again.
            self.most_shards = min(
                self.most_shards, max(goal.at_once // (len(problem.variants) or 1), self.fewest_shards)
            )
        self._shard_of: dict[int, Indexes] = {}
        self._owners: dict[int, Assignment] = {}
        self._best: dict[int, Assignment] = {}

    def with_guards(self) -> "Packer":
        """The same packings, where each shard runs only its own units."""
        packer = copy(self)
        packer.claims = None
        packer._best = self._owners
        return packer

    @property
    def room_s(self) -> float:
        """No shard with more typical test time than this can pass the slow set-up gate."""
        scorer = self.scorer
        assert scorer
        if self.claims and self.goal.count_setup:
            # The other shards make up for one that has a slow set-up, so only a typical one is sure to be paid.
            return scorer.room_s + scorer.slow_setup_s - scorer.forecast.typical_setup_s
        return scorer.room_s

    def shard_of(self, count: int) -> Indexes:
        """The shards are numbered in the order of the step's commands. It samples no builds without a budget."""
        if count not in self._shard_of:
            shard_of = self._pack(count)
            in_order = list(dict.fromkeys(shard_of.tolist()))
            numbers = np.zeros(count, dtype=np.intp)
            numbers[in_order] = range(len(in_order))
            self._shard_of[count] = numbers[shard_of]
        return self._shard_of[count]

    def shards(self, count: int) -> list[Indexes]:
        return self.blocks.units_by_shard(self.shard_of(count), count)

    def likeliest_shards(self, count: int) -> list[Indexes]:
        """As `shards`, but it seeks a better chance even where all blocks are about as volatile."""
        assert self.scorer
        draft = Draft(self.blocks, self.shard_of(count).copy(), count)
        raise_chance(draft, self.scorer, self.scorer.room_s)
        return draft.units_by_shard()

    def scored(self, shards: list[Indexes]) -> Assignment:
        if self.scorer is None:
            return Assignment([units.tolist() for units in shards])
        return self.scorer.assignment(shards)

    def owners(self, count: int) -> Assignment:
        """The best assignment if each shard runs only its own units."""
        if count not in self._owners:
            self._owners[count] = self.scored(self.shards(count))
        return self._owners[count]

    def best(self, count: int) -> Assignment:
        if count not in self._best:
            owners = self.owners(count)
            self._best[count] = self.claims.best_for(owners) if self.claims else owners
        return self._best[count]

    def passes(self, count: int) -> bool:
        return not self.best(count).failed

    def fewest_passing(self) -> int | None:
        """None if no count that the goal allows passes both gates."""
        room_s = self.room_s
        if self.blocks.longest_s > room_s:
            return None
        first = max(self.fewest_shards, math.ceil(self.blocks.work_s / room_s) if room_s else 0)
        for count in self.counts_from(first):
            if self.passes(count):
                return first + bisect_left(range(first, count), True, key=self.passes)
            first = count + 1
        return None

    def counts_from(self, count: int) -> Iterator[int]:
        """Every count up to 16, then steps of an eighth, and always the most that the goal allows."""
        if count > self.most_shards:
            return
        while count < self.most_shards:
            yield count
            count += max(1, count // COUNT_STEP_DIVISOR)
        yield self.most_shards

    def check_rules_fit(self) -> None:
        """Raises InputError if the rules need more shards than the goal allows."""
        if self.fewest_shards <= self.most_shards:
            return
        rules = self.problem.rules
        units_by_rule = {"alone": set(rules.alone), "apart": set(chain.from_iterable(rules.apart))}
        causes = []
        for rule, units in units_by_rule.items():
            if units:
                causes.append(f"`{rule}` ({self.blocks.names_of(sorted(units))})")
        limit = "the shard count" if self.goal.shards else "max-shards"
        raise InputError(
            f"the rules need at least {self.fewest_shards} shards, "
            f"but {limit} is {self.most_shards}: {' and '.join(causes)}",
            hint="Allow more shards, or drop a rule",
        )

    def _pack(self, count: int) -> Indexes:
        blocks = self.blocks
        if count in (1, len(blocks)):
            return np.arange(len(blocks)) % count
        draft = self._balanced(count, blocks.seconds, thorough=self._thorough or count == self.goal.shards)
        if self.problem.variants and np.ptp(blocks.by_combination, axis=1).any():
            return self._even_in_each_combination(draft)
        scorer = self.scorer
        if scorer and self.problem.overhang_s:
            return self._with_room_for_long_tests(draft, scorer)
        if scorer is None or self.goal.budget_s is None:
            return draft.shard_of
        could_pass = max(blocks.work_s / count, blocks.longest_s) <= scorer.room_s
        if could_pass and scorer.room_s < draft.test_s.max() <= scorer.room_s * (1 + NEAR_MISS):
            draft = self._balanced(count, blocks.seconds, thorough=True)
        return self._with_slack_for_volatile_blocks(draft, scorer)

    def _even_in_each_combination(self, first: Draft) -> Indexes:
        """Of the packings whose slowest job is about the shortest, the most even. The first alone knows of costs."""
        others = [Draft(self.blocks, first.shard_of, first.count), dealt_out(self.blocks, first.count)]
        drafts = [first]
        for draft in filter(None, others):
            even_out_combinations(draft)
            drafts.append(draft)
        if scorer := self.scorer:
            slowest_s = [max(map(scorer.test_s, draft.units_by_shard())) for draft in drafts]
            limit_s = min(slowest_s) * (1 + SAME_SLOWEST_JOB)
            drafts = [draft for draft, seconds in zip(drafts, slowest_s, strict=True) if seconds <= limit_s]
        return min(drafts, key=unevenness).shard_of

    def _with_room_for_long_tests(self, draft: Draft, scorer: Scorer) -> Indexes:
        """A draft's totals leave out the wait for a long test, so each packing is judged by the scorer."""
        blocks = self.blocks
        # A shard waits only for its last test, so of many overhangs only the largest one for each shard may count.
        largest_left_out_s = np.sort(blocks.overhang_s)[-draft.count - 1]
        largest_s = np.where(blocks.overhang_s > largest_left_out_s, blocks.overhang_s, 0.0)
        tried = [draft.shard_of]
        for overhang_s in (blocks.overhang_s / 2, blocks.overhang_s, largest_s):
            seconds = (blocks.seconds + overhang_s)[~blocks.is_alone]
            tried.append(self._with_alone_blocks(assign(seconds, draft.count - len(blocks.alone)), draft.count))

        def heaviest_s(shard_of: Indexes) -> float:
            return max(map(scorer.test_s, blocks.units_by_shard(shard_of, draft.count)))

        return min(filter(blocks.keeps_apart, tried), key=heaviest_s)

    def _with_slack_for_volatile_blocks(self, draft: Draft, scorer: Scorer) -> Indexes:
        """Gives up some evenness in typical times for a better chance on the sampled builds."""
        if self.blocks.are_equally_volatile:
            return draft.shard_of
        chance = scorer.chance(scorer.loads(draft.units_by_shard()))
        if not HOPELESS_CHANCE < chance < CERTAIN_CHANCE:
            return draft.shard_of
        # A shard may grow as far as the slow set-up gate. If the heaviest is past it, none may get heavier than that.
        ceiling_s = max(scorer.room_s, float(draft.test_s.max()) * (1 + ROUNDING))
        cautious = self._balanced(draft.count, self.blocks.cautious_seconds)
        if cautious.test_s.max() <= ceiling_s and scorer.chance(scorer.loads(cautious.units_by_shard())) > chance:
            draft = cautious
        raise_chance(draft, scorer, ceiling_s)
        return draft.shard_of

    def _balanced(self, count: int, seconds: Floats, *, thorough: bool = False) -> Draft:
        """Spreads the blocks as evenly as the rules allow, taking `seconds` for their times."""
        blocks = self.blocks
        is_free = ~blocks.is_alone
        shards = count - len(blocks.alone)

        # `assign` knows nothing of `apart` rules or costs, so its answer stands only where neither matters.
        even = self._with_alone_blocks(assign(seconds[is_free], shards, thorough=thorough), count)
        starts = [even] if blocks.keeps_apart(even) else []
        if starts and not blocks.has_costs:
            return Draft(blocks, even, count)
        if blocks.apart_from:
            separated = blocks.separated(shards) or blocks.tightest_separation
            starts.append(self._with_alone_blocks(NO_SHARD, count))
            starts[-1][list(separated)] = list(separated.values())
        else:
            for shard_of in self._by_main_cost(seconds[is_free], shards):
                starts.append(self._with_alone_blocks(shard_of, count))

        drafts = [Draft(blocks, shard_of, count) for shard_of in starts]
        for draft in drafts:
            draft.complete()
            even_out(draft)
        return min(drafts, key=lambda draft: (draft.test_s.max(), draft.test_s.sum()))

    def _with_alone_blocks(self, shard_of_others: Indexes | int, count: int) -> Indexes:
        """The blocks that need a shard to themselves get the last ones."""
        shard_of = np.empty(len(self.blocks), dtype=np.intp)
        shard_of[~self.blocks.is_alone] = shard_of_others
        shard_of[self.blocks.alone] = np.arange(count - len(self.blocks.alone), count)
        return shard_of

    def _by_main_cost(self, seconds: Floats, shards: int) -> Iterator[Indexes]:
        """Packings in which few costs are paid twice. A block's main cost is the one that it gains most by."""
        blocks = self.blocks
        # A cost that all blocks need gains nothing. The last column is for the blocks that need none.
        users = np.bincount(blocks.kind_of, minlength=len(blocks.needs)) @ blocks.needs
        gain_s = np.where(blocks.needs, blocks.cost_s * (1 - users / len(blocks)), -2.0)
        main_of_kind = np.column_stack([gain_s, np.full(len(gain_s), -1.0)]).argmax(axis=1)
        main = main_of_kind[blocks.kind_of[~blocks.is_alone]]
        cost_s = np.append(blocks.cost_s, 0)

        # The costs are laid end to end, and the row is cut into equal parts.
        order = np.lexsort((-seconds, main))
        opens_a_cost = np.diff(main[order], prepend=-1) != 0
        # The tiny extra length spreads blocks of 0 s along the row too.
        length_s = seconds[order] + opens_a_cost * cost_s[main[order]] + 1e-9
        middle_s = np.cumsum(length_s) - length_s / 2
        shard_of = np.empty_like(order)
        shard_of[order] = np.minimum(middle_s / length_s.sum() * shards, shards - 1).astype(np.intp)
        yield shard_of

        if self.problem.fixtures:
            # Each fixture's blocks are placed as one, and the others one by one.
            labels = np.where(main < len(self.problem.fixtures), main, len(cost_s) + np.arange(len(main)))
            bundles, bundle_of = np.unique(labels, return_inverse=True)
            yield assign(np.bincount(bundle_of, seconds) + cost_s.take(bundles, mode="clip"), shards)[bundle_of]
