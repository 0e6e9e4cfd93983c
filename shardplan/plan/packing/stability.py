"""Decides whether a step that is already sharded keeps its present assignment.

`_can_keep` depends only on the history and the assignment, and it is true of whatever `replan` returns.
So planning a second time changes nothing.
"""

from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.present import draft_from_present, present_shards
from shardplan.plan.packing.repair import Aim, heaviest_load, repair

# Without these margins, a step near a gate would gain and lose a shard from one build to the next.
# Stricter ones change the count less often, and keep more spare shards.
CLEAR_RISK_SHARE = 0.5
"""To pass clearly, fewer shards may use at most this share of the risk that the confidence allows."""
CLEAR_ROOM_SHARE = 0.02
"""They must also leave this share of the slow set-up gate's limit unused."""
SPARE_SHARD_DIVISOR = 8
"""One spare shard in this many may stay, and always one. With more, the count falls however narrowly it passes."""

# Where no gate decides, the present assignment stays while it is nearly as good as the best.
# Looser limits move fewer units, and put up with slower builds.
KEPT_IMBALANCE = 1.1
"""The heaviest shard may be this many times as heavy as in the best assignment."""
KEPT_IMBALANCE_WITHOUT_HISTORY = 1.5
"""The same in numbers of units. It is looser, because whoever wrote an uneven plan may know the times."""
KEPT_CHANCE_LOSS = 0.05
"""The chance may be this much under that of the best assignment."""

# A repair aims well inside those limits, so that the next build does not call for another.
REPAIRED_IMBALANCE = 1.03
REPAIRED_CHANCE_LOSS = KEPT_CHANCE_LOSS / 2


def replan(by_count: BestByCount, best_count: int) -> Assignment:
    """Keeps the present assignment, or repairs it. `best_count` is the count that planning from scratch would give."""
    prepared = by_count.prepared
    present = present_shards(prepared)
    present_count = prepared.problem.present_count

    draft = None
    if prepared.fewest_shards <= present_count <= prepared.most_shards:
        draft = draft_from_present(prepared, present, present_count)

    count = best_count
    if draft is not None:
        assignment = draft.assignment()
        if _can_keep(by_count, assignment, best_count):
            return assignment
        if _can_keep_spare_shards(by_count, present_count, best_count):
            count = present_count
    return repair(by_count, present, count, _repair_aim(by_count, count))


def _can_keep(by_count: BestByCount, assignment: Assignment, best_count: int) -> bool:
    prepared = by_count.prepared
    count = len(assignment.shards)
    if passes_gates(assignment):
        if count == best_count:
            return True
        if prepared.goal.shards:
            return False
        return not _fewer_clearly_pass(by_count, count, best_count)

    best = by_count.assignment(best_count)
    if count != best_count or passes_gates(best):
        return False
    imbalance = KEPT_IMBALANCE if prepared.scorer else KEPT_IMBALANCE_WITHOUT_HISTORY
    nearly_the_best = Aim(heaviest_s=heaviest_load(best) * imbalance, chance=(best.chance or 0) - KEPT_CHANCE_LOSS)
    return nearly_the_best.is_met_by(assignment)


def _can_keep_spare_shards(by_count: BestByCount, count: int, best_count: int) -> bool:
    """Whether a count above the best may stay, although its units must move."""
    if count <= best_count or by_count.prepared.goal.shards:
        return False
    return by_count.passes(count) and not _fewer_clearly_pass(by_count, count, best_count)


def _fewer_clearly_pass(by_count: BestByCount, count: int, best_count: int) -> bool:
    scorer = by_count.prepared.scorer
    assert scorer
    if count <= best_count or not by_count.passes(best_count):
        return False
    spare_shards = count - best_count
    if spare_shards > max(1, count // SPARE_SHARD_DIVISOR):
        return True
    allowed_risk = 1 - scorer.goal.confidence
    clear_pass = Aim(
        heaviest_s=scorer.room_s - CLEAR_ROOM_SHARE * scorer.tail_limit_s,
        chance=1 - CLEAR_RISK_SHARE * allowed_risk,
    )
    return any(clear_pass.is_met_by(by_count.assignment(fewer)) for fewer in (best_count, count - 1))


def _repair_aim(by_count: BestByCount, count: int) -> Aim:
    """A repair must pass the gates if the best assignment does. Otherwise it must come close to the best."""
    scorer = by_count.prepared.scorer
    best = by_count.assignment(count)
    if scorer and passes_gates(best):
        return Aim(heaviest_s=scorer.room_s, chance=scorer.goal.confidence)
    return Aim(
        heaviest_s=heaviest_load(best) * REPAIRED_IMBALANCE,
        chance=max(0, (best.chance or 0) - REPAIRED_CHANCE_LOSS),
    )


def passes_gates(assignment: Assignment) -> bool:
    """Without a budget or a history there are no gates to pass, and this is False."""
    return assignment.chance is not None and not assignment.failed
