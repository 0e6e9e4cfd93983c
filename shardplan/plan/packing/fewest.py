"""Finds the fewest shards that pass both gates or, where no count does, the fewest that still help."""

import math

from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.scoring import ROUNDING

DOMINANT_SETUP_SHARE = 0.75
"""A typical set-up of this share of the budget leaves so little time that more shards mostly buy more set-up."""
SAME_CHANCE = 0.03
"""Of counts that all fail, those within this of the best chance are as good. More saves shards and costs chance."""
SAME_WALL = 0.01
"""Walls within this share of the shortest are as good, likewise. More saves shards and costs time."""
COUNT_STEP_DIVISOR = 8
"""Each count tried is an eighth above the last, or one above. Large steps then pack few of their many counts."""


def fewest_passing(by_count: BestByCount) -> int | None:
    """None if no count that the goal allows passes."""
    prepared = by_count.prepared
    room_s = by_count.room_s
    if prepared.longest_block_s > room_s:
        return None
    first = prepared.fewest_shards
    if room_s:
        first = max(first, math.ceil(prepared.work_s / room_s))

    failing = first - 1
    for count in _counts_to_try(first, prepared.most_shards):
        if by_count.passes(count):
            return _bisect(by_count, failing, passing=count)
        failing = count
    return None


def fewest_helping(by_count: BestByCount) -> int:
    """For a step that no count gets through the gates, the fewest shards that do about as well as any."""
    prepared = by_count.prepared
    # With fewer shards than this, one shard's tests outlast both the budget and the longest block.
    useful_shard_s = max(prepared.goal.budget_s or 0, prepared.longest_block_s, 1e-9)
    fewest_useful = int(prepared.work_s / useful_shard_s) - 1
    first = max(prepared.fewest_shards, min(fewest_useful, prepared.most_shards - 2))
    tried = [by_count.assignment(count) for count in _counts_to_try(first, prepared.most_shards)]

    best_chance = max(assignment.chance or 0 for assignment in tried)
    likeliest = [assignment for assignment in tried if (assignment.chance or 0) >= best_chance - SAME_CHANCE]
    good_wall_s = _good_enough_wall_s(prepared, likeliest)
    fast_enough = [assignment for assignment in likeliest if (assignment.tail_wall_s or 0) <= good_wall_s]
    return len(fast_enough[0].shards)


def setup_dominates(prepared: PreparedProblem) -> bool:
    """Whether a typical set-up takes so much of the budget that sharding is of little use."""
    scorer = prepared.scorer
    assert scorer
    if not prepared.goal.count_setup:
        return False
    return scorer.forecast.typical_setup_s >= DOMINANT_SETUP_SHARE * scorer.tail_limit_s


def _good_enough_wall_s(prepared: PreparedProblem, assignments: list[Assignment]) -> float:
    scorer = prepared.scorer
    assert scorer
    shortest_s = min(assignment.tail_wall_s or 0 for assignment in assignments)
    # While there is too much work for the shards allowed, every shard that shortens the wall at all is wanted.
    too_few_shards = prepared.work_s > prepared.most_shards * max(scorer.room_s, prepared.longest_block_s)
    tolerance = ROUNDING if too_few_shards else SAME_WALL
    return max(scorer.tail_limit_s, shortest_s * (1 + tolerance))


def _bisect(by_count: BestByCount, failing: int, passing: int) -> int:
    """The fewest shards that pass, between a count that fails and a larger one that passes."""
    while passing - failing > 1:
        middle = (failing + passing) // 2
        if by_count.passes(middle):
            passing = middle
        else:
            failing = middle
    return passing


def _counts_to_try(first: int, last: int) -> list[int]:
    """Every count up to 16, then steps of an eighth, and always the last."""
    if first > last:
        return []
    counts = []
    count = first
    while count < last:
        counts.append(count)
        count += max(1, count // COUNT_STEP_DIVISOR)
    counts.append(last)
    return counts
