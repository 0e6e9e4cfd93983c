"""Decides whether a step that is already sharded keeps its count, its owners and its order, once it shares work.

`_can_keep` depends only on the history and the assignment, and it is true of whatever `replan_shared` returns.
So planning a second time changes nothing.
"""

from collections.abc import Iterator

from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.present import draft_from_present, present_shards
from shardplan.plan.packing.repair import Aim, heaviest_load, repair
from shardplan.plan.packing.sharing.by_count import SharedByCount
from shardplan.plan.packing.stability import (
    CLEAR_RISK_SHARE,
    CLEAR_ROOM_SHARE,
    KEPT_CHANCE_LOSS,
    KEPT_IMBALANCE,
    KEPT_IMBALANCE_WITHOUT_HISTORY,
    REPAIRED_IMBALANCE,
    SPARE_SHARD_DIVISOR,
    passes_gates,
)

KEPT_OWNER_IMBALANCE = 1.25
"""The heaviest owner may be this many times as heavy as the best. It is loose, as owners count only with no store."""


def replan_shared(by_count: SharedByCount, best_count: int) -> Assignment:
    """The plan that changes least, of those that are good enough. `best_count` is the count from scratch."""
    counts = [best_count]
    if _can_keep_spare_shards(by_count, best_count):
        counts.insert(0, by_count.prepared.problem.present_count)
    for count in counts:
        for candidate in _candidates(by_count, count):
            if _can_keep(by_count, candidate, best_count):
                return candidate
    return by_count.assignment(best_count)


def _candidates(by_count: SharedByCount, count: int) -> Iterator[Assignment]:
    """From the least change to the most."""
    for owners in _owners(by_count, count):
        if by_count.sharing.today and count > 1:
            yield by_count.as_today_for(owners)
        yield by_count.best_for(owners)


def _owners(by_count: SharedByCount, count: int) -> Iterator[Assignment]:
    """Today's owners while they are even enough, and then an even plan that few moves reach."""
    prepared = by_count.prepared
    present = present_shards(prepared)
    best_load = heaviest_load(by_count.with_guards.assignment(count))
    if count == prepared.problem.present_count and (draft := draft_from_present(prepared, present, count)):
        owners = draft.assignment()
        imbalance = KEPT_OWNER_IMBALANCE if prepared.scorer else KEPT_IMBALANCE_WITHOUT_HISTORY
        if heaviest_load(owners) <= best_load * imbalance:
            yield owners
    yield repair(by_count.with_guards, present, count, Aim(heaviest_s=best_load * REPAIRED_IMBALANCE, chance=0))


def _can_keep(by_count: SharedByCount, assignment: Assignment, best_count: int) -> bool:
    """It must be nearly as good as the best at its count, and pass the gates unless no count does."""
    count = len(assignment.shards)
    if not passes_gates(assignment) and (count != best_count or passes_gates(by_count.assignment(best_count))):
        return False
    best = by_count.assignment(count)
    is_fast_enough = (assignment.tail_wall_s or 0) <= (best.tail_wall_s or 0) * KEPT_IMBALANCE
    return is_fast_enough and (assignment.chance or 0) >= (best.chance or 0) - KEPT_CHANCE_LOSS


def _can_keep_spare_shards(by_count: SharedByCount, best_count: int) -> bool:
    """A step that starts to share is rewritten anyway, so it takes the best count at once."""
    prepared = by_count.prepared
    count = prepared.problem.present_count
    if not by_count.sharing.today or prepared.goal.shards or not best_count < count <= prepared.most_shards:
        return False
    if not by_count.passes(best_count):
        return True
    if count - best_count > max(1, count // SPARE_SHARD_DIVISOR):
        return False
    return not any(_passes_clearly(by_count, fewer) for fewer in (best_count, count - 1))


def _passes_clearly(by_count: SharedByCount, count: int) -> bool:
    scorer = by_count.prepared.scorer
    assert scorer
    assignment = by_count.assignment(count)
    has_room = (assignment.tail_wall_s or 0) <= scorer.tail_limit_s * (1 - CLEAR_ROOM_SHARE)
    return has_room and (assignment.chance or 0) >= 1 - CLEAR_RISK_SHARE * (1 - scorer.goal.confidence)
