"""Finds the best assignment for a given shard count, without regard to the present one."""

import numpy as np

from shardplan.plan.forecast.observed import Floats, Indexes
from shardplan.plan.packing.apart import separate
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.draft import NO_SHARD, Draft
from shardplan.plan.packing.improve import even_out, raise_chance
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.scoring import ROUNDING, Scorer
from shardplan.plan.partitioning.partition import assign

NEAR_MISS = 0.03
"""A quick packing is seldom further than this share from the best, so a wider miss is not worth the full search."""
HOPELESS_CHANCE = 0.02
"""At or under this chance, no time is spent on raising it: a few moves are unlikely to reach the gate."""
CERTAIN_CHANCE = 0.998
"""At or over this chance, no time is spent either: only about two sampled builds are left to win."""


class BestByCount:
    """Packs each shard count once, when it is first asked for."""

    def __init__(self, prepared: PreparedProblem) -> None:
        self.prepared = prepared
        self._shard_of: dict[int, Indexes] = {}
        self._assignments: dict[int, Assignment] = {}

    @property
    def room_s(self) -> float:
        """No shard with more typical test time than this can pass the slow set-up gate."""
        assert self.prepared.scorer
        return self.prepared.scorer.room_s

    def shard_of(self, count: int) -> Indexes:
        if count not in self._shard_of:
            draft = _pack(self.prepared, count)
            self._shard_of[count] = _numbered_by_first_block(draft.shard_of)
        return self._shard_of[count]

    def assignment(self, count: int) -> Assignment:
        if count not in self._assignments:
            self._assignments[count] = self.prepared.assignment(self.shard_of(count), count)
        return self._assignments[count]

    def passes(self, count: int) -> bool:
        """Whether this many shards pass both gates."""
        return not self.assignment(count).failed


def _pack(prepared: PreparedProblem, count: int) -> Draft:
    block_count = len(prepared.blocks)
    if count == 1:
        return Draft(prepared, np.zeros(block_count, dtype=np.intp), count)
    if count == block_count:
        return Draft(prepared, np.arange(block_count), count)

    is_forced = count == prepared.goal.shards
    draft = _balanced(prepared, count, prepared.seconds, quick=not is_forced)
    scorer = prepared.scorer
    if scorer and prepared.problem.overhang_s:
        return _with_room_for_long_tests(draft, scorer)
    if scorer is None or prepared.goal.budget_s is None:
        return draft
    if _is_near_miss(draft, scorer):
        draft = _balanced(prepared, count, prepared.seconds, quick=False)
    return _with_slack_for_volatile_blocks(draft, scorer)


def _with_room_for_long_tests(draft: Draft, scorer: Scorer) -> Draft:
    """A draft's totals leave out the wait for a long test, so each draft is judged by the scorer."""
    prepared = draft.prepared
    drafts = [draft]
    # A shard waits only for its last test, so of many overhangs only the largest one for each shard may count.
    largest_left_out_s = np.sort(prepared.overhang_s)[-draft.count - 1]
    largest_s = np.where(prepared.overhang_s > largest_left_out_s, prepared.overhang_s, 0.0)
    for overhang_s in (prepared.overhang_s / 2, prepared.overhang_s, largest_s):
        shard_of = draft.shard_of.copy()
        is_free = ~prepared.is_alone
        seconds = (prepared.seconds + overhang_s)[is_free]
        shard_of[is_free] = assign(seconds, draft.count - len(prepared.blocks.alone), quick=True)
        if _keeps_apart_rules(prepared, shard_of):
            drafts.append(Draft(prepared, shard_of, draft.count))
    return min(drafts, key=lambda tried: max(map(scorer.test_s, tried.units_by_shard())))


def _is_near_miss(draft: Draft, scorer: Scorer) -> bool:
    """Whether the draft fails the slow set-up gate so narrowly that a better packing might pass."""
    prepared = draft.prepared
    lightest_possible_s = max(prepared.work_s / draft.count, prepared.longest_block_s)
    if lightest_possible_s > scorer.room_s:
        return False
    heaviest_s = float(draft.test_s.max())
    return scorer.room_s < heaviest_s <= scorer.room_s * (1 + NEAR_MISS)


def _with_slack_for_volatile_blocks(draft: Draft, scorer: Scorer) -> Draft:
    """Gives up some evenness in typical times for a better chance on the sampled builds."""
    chance = scorer.chance(draft.units_by_shard())
    if not HOPELESS_CHANCE < chance < CERTAIN_CHANCE:
        return draft
    # A shard may grow as far as the slow set-up gate. If the heaviest is past it, no shard may get heavier than that.
    ceiling_s = max(scorer.room_s, float(draft.test_s.max()) * (1 + ROUNDING))
    cautious = _balanced(draft.prepared, draft.count, draft.prepared.cautious_seconds, quick=True)
    if cautious.test_s.max() <= ceiling_s and scorer.chance(cautious.units_by_shard()) > chance:
        draft = cautious
    raise_chance(draft, ceiling_s)
    return draft


def _balanced(prepared: PreparedProblem, count: int, seconds: Floats, *, quick: bool) -> Draft:
    """Spreads the blocks as evenly as the rules allow, taking `seconds` for their times."""
    blocks = prepared.blocks
    shared_shards = count - len(blocks.alone)
    alone_placed = np.full(len(blocks), NO_SHARD)
    alone_placed[blocks.alone] = np.arange(shared_shards, count)
    others = np.flatnonzero(alone_placed == NO_SHARD)

    # `assign` knows nothing of `apart` rules or start-up, so its answer stands only where neither matters.
    even = alone_placed.copy()
    even[others] = assign(seconds[others], shared_shards, quick=quick)
    starts = []
    if _keeps_apart_rules(prepared, even):
        if not prepared.has_startup:
            return Draft(prepared, even, count)
        starts.append(even)

    start = alone_placed.copy()
    if blocks.apart_from:
        separated = separate(blocks.apart_from, seconds, shared_shards) or prepared.tightest_separation
        start[list(separated)] = list(separated.values())
    else:
        start[others] = _group_by_group(prepared, others, seconds, shared_shards)
    starts.append(start)
    if prepared.problem.shared and not blocks.apart_from:
        unparted = alone_placed.copy()
        unparted[others] = _whole_groups(prepared, others, seconds, shared_shards)
        starts.append(unparted)

    drafts = [Draft(prepared, shard_of, count) for shard_of in starts]
    for draft in drafts:
        draft.complete()
        even_out(draft)
    return min(drafts, key=lambda draft: (draft.test_s.max(), draft.test_s.sum()))


def _keeps_apart_rules(prepared: PreparedProblem, shard_of: Indexes) -> bool:
    return all(shard_of[block] not in shard_of[others] for block, others in prepared.blocks.apart_from.items())


def _group_by_group(prepared: PreparedProblem, blocks: Indexes, seconds: Floats, shards: int) -> Indexes:
    """Lays the groups end to end and cuts the row into equal parts, so that few groups pay their start-up twice."""
    # Blocks that need no start-up form one more group, which costs nothing.
    startup_s = np.append(prepared.startup_s, 0)
    group_of = _main_groups(prepared)

    order = np.lexsort((-seconds[blocks], group_of[blocks]))
    row = blocks[order]
    opens_group = np.diff(group_of[row], prepend=-1) != 0
    # The tiny extra length spreads blocks of 0 s along the row too.
    length_s = seconds[row] + opens_group * startup_s[group_of[row]] + 1e-9
    middle_s = np.cumsum(length_s) - length_s / 2

    shard_of = np.empty_like(order)
    shard_of[order] = np.minimum(middle_s / length_s.sum() * shards, shards - 1).astype(np.intp)
    return shard_of


def _whole_groups(prepared: PreparedProblem, blocks: Indexes, seconds: Floats, shards: int) -> Indexes:
    """Places each shared cost's blocks as one, and the other blocks one by one."""
    group_of = _main_groups(prepared)[blocks]
    group_count = len(prepared.startup_s)
    shares_a_cost = (group_of >= len(prepared.problem.startup_s)) & (group_of < group_count)
    bundles, bundle_of = np.unique(np.where(shares_a_cost, group_of, group_count + blocks), return_inverse=True)
    bundle_s = np.bincount(bundle_of, seconds[blocks]) + np.append(prepared.startup_s, 0)[bundles.clip(max=group_count)]
    return np.asarray(assign(bundle_s, min(shards, len(bundles)), quick=True), dtype=np.intp)[bundle_of]


def _main_groups(prepared: PreparedProblem) -> Indexes:
    """For each block, the group that it gains most by staying with. One that all blocks need gains nothing."""
    block_count = len(prepared.blocks)
    group_of = np.full(block_count, len(prepared.startup_s))
    order = np.arange(len(prepared.startup_groups))
    if prepared.problem.shared:
        users = np.bincount(prepared.startup_groups, minlength=len(prepared.startup_s))
        gain_s = prepared.startup_s * (1 - users / block_count)
        order = np.argsort(gain_s[prepared.startup_groups], kind="stable")
    group_of[prepared.startup_blocks[order]] = prepared.startup_groups[order]
    return group_of


def _numbered_by_first_block(shard_of: Indexes) -> Indexes:
    """Renumbers the shards so that they follow the order of the step's commands."""
    _, first_block = np.unique(shard_of, return_index=True)
    new_number = np.argsort(np.argsort(first_block))
    return new_number[shard_of]
