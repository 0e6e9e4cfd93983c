"""Plans a step that is already sharded: of the plans that are good enough, it takes the one that changes least.

`_is_good_enough` depends only on the history and the assignment, and it is true of whatever `replan` returns.
So planning a second time changes nothing. Before that comes `_left_in_place`: that a unit came or went moves no other.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast import Indexes
from shardplan.plan.packing.blocks import Blocks
from shardplan.plan.packing.packer import Packer
from shardplan.plan.packing.problem import NO_SHARD, Assignment
from shardplan.plan.packing.search import Draft, even_out, raise_chance
from shardplan.plan.packing.sizing import Sizer

# Without these margins, a step near a gate would gain and lose a shard from one build to the next.
# Stricter ones change the count less often, and keep more spare shards.
CLEAR_RISK_FRACTION = 0.5
"""To pass clearly, fewer shards may use at most this fraction of the risk that the confidence allows."""
CLEAR_ROOM_FRACTION = 0.02
"""They must also leave this fraction of the slow set-up gate's limit unused."""
SPARE_SHARD_DIVISOR = 8
"""One spare shard in this many may stay, and always one. With more, the count falls however narrowly it passes."""

# Where no gate decides, or shards share work, the present assignment stays while it is nearly as good as the best.
# Looser limits move fewer units, and put up with slower builds.
KEPT_IMBALANCE = 1.1
"""The heaviest shard may be this many times as heavy as in the best assignment."""
KEPT_IMBALANCE_WITHOUT_HISTORY = 1.5
"""The same in numbers of units. It is looser, because whoever wrote an uneven plan may know the times."""
KEPT_OWNER_IMBALANCE = 1.25
"""The heaviest owner may be this many times as heavy as the best. It is loose, as owners count only with no store."""
KEPT_CHANCE_LOSS = 0.05
"""The chance may be this much under that of the best assignment."""

# Where jobs may differ in size, today's stay while they cost no more than these many times the cheapest plan.
KEPT_COST = 1.05
KEPT_COST_OF_FULL_SIZE = 1.02
"""While no job is smaller yet. The user has just asked for a saving."""
KEPT_COST_WITH_NEW_UNITS = 1.2
"""Where a time is only a guess."""

# A repair aims well inside those limits, so that the next build does not call for another.
REPAIRED_IMBALANCE = 1.03
REPAIRED_CHANCE_LOSS = KEPT_CHANCE_LOSS / 2
MOST_MOVES_RECHECKED = 40
"""Trying to undo a move scores the whole assignment again, so a repair with more moves than this keeps them all."""


class _Aim(NamedTuple):
    """How good an assignment must be."""

    heaviest_s: float
    chance: float

    def is_met_by(self, assignment: Assignment) -> bool:
        return _heaviest_s(assignment) <= self.heaviest_s and (assignment.chance or 0) >= self.chance


def replan(packer: Packer, best_count: int) -> Assignment:
    """`best_count` is the count that planning from scratch would give."""
    if in_place := _left_in_place(packer, best_count):
        return in_place
    counts = [packer.problem.present_count, best_count] if _may_keep_its_count(packer, best_count) else [best_count]
    for count in counts:
        for owners in _owners(packer, count, best_count):
            for candidate in packer.claims.least_change_first(owners) if packer.claims else [owners]:
                if _is_good_enough(packer, candidate, best_count):
                    return candidate
    return packer.best(best_count)


def replan_sizes(sizer: Sizer) -> Assignment:
    """Where jobs differ in size, today's stay while they cost about as little as the best, with one move at most."""
    packer = sizer.packer
    best = sizer.best
    present = _present_shards(packer.blocks)
    for shard_of, gpus in _near_todays_sizes(sizer, present):
        owners = sizer.scored(packer.blocks.units_by_shard(shard_of, len(gpus)), gpus)
        is_today = (shard_of == present)[present != NO_SHARD].all()
        candidate = next(packer.claims.least_change_first(owners)) if packer.claims else owners
        if _is_near_the_cheapest(sizer, candidate):
            return candidate
        if is_today and not candidate.failed and _passes(best):
            break  # It costs too much, and one move saves no job.

    shard_of = np.empty(len(packer.blocks), dtype=np.intp)
    for shard, units in enumerate(best.shards):
        shard_of[packer.blocks.of_unit[units]] = shard
    renumbered = _renumbered_like_present(packer.blocks, shard_of, present, len(best.shards))
    old_numbers = [int(shard_of[renumbered == shard][0]) for shard in range(len(best.shards))]
    gpus = [best.gpus[shard] for shard in old_numbers] if best.gpus else []
    owners = sizer.scored(packer.blocks.units_by_shard(renumbered, len(best.shards)), gpus)
    candidates = packer.claims.least_change_first(owners) if packer.claims else [owners]
    return next((each for each in candidates if _is_near_the_cheapest(sizer, each)), best)


def _near_todays_sizes(sizer: Sizer, present: Indexes) -> Iterator[tuple[Indexes, list[int]]]:
    """Today's jobs with each block on one that it fits, and then with one block moved off the heaviest."""
    packer = sizer.packer
    problem, blocks = packer.problem, packer.blocks
    count = problem.present_count
    gpus = np.array(problem.present_gpus or [max(problem.sizes)] * count)
    is_allowed = packer.fewest_shards <= count <= packer.most_shards and set(gpus.tolist()) <= problem.sizes.keys()
    if not is_allowed or (packer.goal.shards and count != len(sizer.best.shards)):
        return
    fits = sizer.needs[:, None] <= gpus
    placed = Draft(
        blocks, np.where((present != NO_SHARD) & fits[np.arange(len(blocks)), present], present, NO_SHARD), count
    )
    for block in sorted(placed.blocks_on(NO_SHARD).tolist(), key=lambda block: -blocks.seconds[block]):
        is_open = placed.shards_open_to(block) & fits[block]
        if not is_open.any():
            return
        placed.move(block, int(np.where(is_open, placed.test_s, np.inf).argmin()))
    draft = _from_present(blocks, placed.shard_of, count) if placed.block_counts.all() else None
    if draft is None or not fits[np.arange(len(blocks)), draft.shard_of].all():
        return
    yield draft.shard_of.copy(), gpus.tolist()

    heaviest = int(draft.test_s.argmax())
    moves = []
    for block in draft.blocks_on(heaviest).tolist() if draft.block_counts[heaviest] > 1 else []:
        for shard in np.flatnonzero(draft.shards_open_to(block) & fits[block]).tolist():
            heavier_s = max(draft.test_s[heaviest] - blocks.seconds[block], draft.test_s[shard] + blocks.seconds[block])
            if heavier_s < draft.test_s[heaviest]:
                moves.append((heavier_s, block, shard))
    for _, block, shard in sorted(moves)[:MOST_MOVES_RECHECKED]:
        yield np.where(np.arange(len(blocks)) == block, shard, draft.shard_of), gpus.tolist()


def _is_near_the_cheapest(sizer: Sizer, assignment: Assignment) -> bool:
    """As with `_is_good_enough`, it is true of whatever `replan_sizes` returns."""
    problem = sizer.packer.problem
    best = sizer.best
    kept_cost = KEPT_COST if problem.present_gpus else KEPT_COST_OF_FULL_SIZE
    if problem.present_gpus and math.isinf(problem.leeway_s):
        kept_cost = KEPT_COST_WITH_NEW_UNITS
    if sizer.gpu_seconds(assignment) > sizer.gpu_seconds(best) * kept_cost:
        return False
    if _passes(best):
        return _passes(assignment)
    aim = _Aim(_heaviest_s(best) * KEPT_IMBALANCE + problem.leeway_s, (best.chance or 0) - KEPT_CHANCE_LOSS)
    return aim.is_met_by(assignment)


def _left_in_place(packer: Packer, best_count: int) -> Assignment | None:
    """Today's shards with the new units on them, if they meet the goal and the problem's leeway allows them."""
    problem = packer.problem
    count = problem.present_count
    is_forced = packer.goal.shards is not None
    if not problem.leeway_s or not packer.fewest_shards <= count <= packer.most_shards:
        return None
    present = _present_shards(packer.blocks)
    draft = _from_present(packer.blocks, present, count)
    if draft is None or (is_forced and count != best_count):
        return None
    today = packer.scored(draft.units_by_shard())
    if is_forced:
        is_explained = _heaviest_s(today) <= _heaviest_s(packer.owners(count)) * KEPT_IMBALANCE + problem.leeway_s
    else:
        # A shard whose last unit went is better dropped than filled.
        has_no_gap = len(set(present.tolist()) - {NO_SHARD}) == count
        is_explained = has_no_gap and (count - best_count - 1) * packer.room_s <= problem.leeway_s
    if not is_explained:
        return None
    in_place = next(packer.claims.least_change_first(today)) if packer.claims else today
    return None if in_place.failed else in_place


def _may_keep_its_count(packer: Packer, best_count: int) -> bool:
    """Whether today's count may stay in place of the best, if a plan at that count passes."""
    count = packer.problem.present_count
    sharing = packer.problem.sharing
    if packer.goal.shards or count == best_count or not packer.fewest_shards <= count <= packer.most_shards:
        return False
    if sharing and not sharing.today:
        return False  # A step that starts to share is rewritten anyway, so it takes the best count at once.
    if count < best_count or not packer.passes(best_count):
        return True
    if count - best_count > max(1, count // SPARE_SHARD_DIVISOR):
        return False
    return not any(_passes_clearly(packer, fewer) for fewer in (best_count, count - 1))


def _passes_clearly(packer: Packer, count: int) -> bool:
    assert packer.scorer
    best = packer.best(count)
    has_room = (best.tail_wall_s or 0) <= packer.scorer.tail_limit_s * (1 - CLEAR_ROOM_FRACTION)
    return has_room and (best.chance or 0) >= 1 - CLEAR_RISK_FRACTION * (1 - packer.goal.confidence)


def _is_good_enough(packer: Packer, assignment: Assignment, best_count: int) -> bool:
    """It must pass the gates unless no count does. If it does not, or has claims, it must be near the best too."""
    count = len(assignment.shards)
    if _passes(assignment):
        if not assignment.claims:
            return True
    elif count != best_count or _passes(packer.best(count)):
        return False
    best = packer.best(count)
    imbalance = KEPT_IMBALANCE if packer.scorer else KEPT_IMBALANCE_WITHOUT_HISTORY
    return _Aim(_heaviest_s(best) * imbalance, (best.chance or 0) - KEPT_CHANCE_LOSS).is_met_by(assignment)


def _passes(assignment: Assignment) -> bool:
    """Without a budget or a history there are no gates to pass, and this is False."""
    return assignment.chance is not None and not assignment.failed


def _heaviest_s(assignment: Assignment) -> float:
    """Shards that share work have no fixed load, so their wall stands in. Without history, a unit is a second."""
    if assignment.shared_test_s:
        return assignment.tail_wall_s or 0
    return max(assignment.test_s or map(len, assignment.shards))


def _owners(packer: Packer, count: int, best_count: int) -> Iterator[Assignment]:
    """Today's shards, and then better ones that few moves reach."""
    present = _present_shards(packer.blocks)
    if count == packer.problem.present_count and (draft := _from_present(packer.blocks, present, count)):
        today = packer.scored(draft.units_by_shard())
        imbalance = KEPT_OWNER_IMBALANCE if packer.scorer else KEPT_IMBALANCE_WITHOUT_HISTORY
        if not packer.claims or _heaviest_s(today) <= _heaviest_s(packer.owners(count)) * imbalance:
            yield today
    if count == best_count or packer.passes(count):
        yield _repaired(packer, present, count, _aim_of_a_repair(packer, count))


def _aim_of_a_repair(packer: Packer, count: int) -> _Aim:
    """It must pass the gates if the best does, and else come close. With claims, the owners do not set the chance."""
    best = packer.owners(count)
    if packer.claims:
        return _Aim(_heaviest_s(best) * REPAIRED_IMBALANCE, 0)
    if _passes(best):
        return _Aim(packer.room_s, packer.goal.confidence)
    return _Aim(_heaviest_s(best) * REPAIRED_IMBALANCE, max(0, (best.chance or 0) - REPAIRED_CHANCE_LOSS))


def _repaired(packer: Packer, present: Indexes, count: int, aim: _Aim) -> Assignment:
    """An assignment on `count` shards that meets the aim, with as few moves as the search can manage."""
    blocks = packer.blocks
    present_of_unit = np.array(packer.problem.present)

    def units_moved(draft: Draft) -> int:
        changed = draft.shard_of[blocks.of_unit] != present_of_unit
        return int(np.count_nonzero(changed & (present_of_unit != NO_SHARD)))

    def meets_the_aim(draft: Draft) -> bool:
        return aim.is_met_by(packer.scored(draft.units_by_shard()))

    # The best assignment always meets the aim, but may move many units.
    candidates = [Draft(blocks, _renumbered_like_present(blocks, packer.shard_of(count), present, count), count)]

    # Single changes find the fewest moves, but cannot make thousands. Later tries unload heavy shards in bulk first.
    even_s = blocks.work_s / count
    for unload_to_s in (np.inf, aim.heaviest_s, (aim.heaviest_s + even_s) / 2, even_s):
        draft = _from_present(blocks, present, count, unload_to_s)
        if draft is None:
            continue
        even_out(draft, aim.heaviest_s)
        if packer.scorer and aim.chance:
            raise_chance(draft, packer.scorer, max(aim.heaviest_s, draft.test_s.max()), aim.chance)
        if meets_the_aim(draft):
            candidates.append(draft)
            if units_moved(draft) <= 1:
                break

    # Each moved block then returns to its present shard, if the aim is still met with it there.
    draft = min(candidates, key=units_moved)
    moved = np.flatnonzero((present != NO_SHARD) & (present < count) & (draft.shard_of != present))
    for block in moved.tolist() if len(moved) <= MOST_MOVES_RECHECKED else []:
        new_shard = int(draft.shard_of[block])
        if draft.block_counts[new_shard] > 1 and draft.shards_open_to(block)[present[block]]:
            draft.move(block, int(present[block]))
            if not meets_the_aim(draft):
                draft.move(block, new_shard)
    return packer.scored(draft.units_by_shard())


def _renumbered_like_present(blocks: Blocks, shard_of: Indexes, present: Indexes, count: int) -> Indexes:
    """Gives each shard the number of the present shard that it has the most units in common with."""
    can_stay = (present >= 0) & (present < count)
    # Each pair of a new shard and a present one becomes one number, so that their units can be counted.
    pairs, pair_of_block = np.unique(shard_of[can_stay] * count + present[can_stay], return_inverse=True)
    common_units = np.bincount(pair_of_block, blocks.unit_counts[can_stay])
    most_in_common_first = pairs[np.argsort(-common_units, kind="stable")]

    number_of = np.full(count, NO_SHARD)
    unused_numbers = set(range(count))
    for pair in most_in_common_first.tolist():
        shard, present_shard = divmod(pair, count)
        if number_of[shard] == NO_SHARD and present_shard in unused_numbers:
            number_of[shard] = present_shard
            unused_numbers.remove(present_shard)
    number_of[number_of == NO_SHARD] = sorted(unused_numbers)
    return number_of[shard_of]


def _present_shards(blocks: Blocks) -> Indexes:
    """Each block's shard today, or NO_SHARD if it is new. A block that is split today belongs where most of it is."""
    shard_of_unit = np.array(blocks.problem.present)
    present: Indexes = shard_of_unit[blocks.first_unit]
    for block, units in blocks.joined.items():
        shards = shard_of_unit[units]
        if (shards != NO_SHARD).any():
            present[block] = np.bincount(shards[shards != NO_SHARD]).argmax()
    return present


def _from_present(blocks: Blocks, present: Indexes, count: int, unload_to_s: float = np.inf) -> Draft | None:
    """Today's assignment under today's rules, with every block placed and no shard empty. None if there is no way."""
    can_stay = (present < count) & ~blocks.is_alone
    draft = Draft(blocks, np.where(can_stay, present, NO_SHARD), count, present)

    # Where two blocks break an `apart` rule, the one with fewer units leaves.
    for block in sorted(blocks.apart_from, key=lambda block: blocks.unit_counts[block]):
        shard = draft.shard_of[block]
        if shard != NO_SHARD and not draft.shards_open_to(block)[shard]:
            draft.move(block, NO_SHARD)
    _place_alone_blocks(draft, present)

    # A shard that is heavier than `unload_to_s` gives up blocks, longest first, without going under that.
    for shard in np.flatnonzero((draft.test_s > unload_to_s) & ~draft.closed).tolist():
        own = draft.blocks_on(shard)
        for block in own[np.argsort(-blocks.seconds[own], kind="stable")].tolist():
            if 0 < blocks.seconds[block] <= draft.test_s[shard] - unload_to_s:
                draft.move(block, NO_SHARD)
    return draft if draft.complete() else None


def _place_alone_blocks(draft: Draft, present: Indexes) -> None:
    """Puts each on the shard that the fewest units must leave."""
    blocks = draft.blocks
    # Blocks that already have a shard to themselves come first, so that no other block takes it.
    for block in blocks.alone:
        if 0 <= present[block] < draft.count and draft.block_counts[present[block]] == 0:
            draft.move(block, int(present[block]))

    for block in blocks.alone:
        if draft.shard_of[block] != NO_SHARD:
            continue
        placed = draft.shard_of != NO_SHARD
        units_leaving = np.bincount(draft.shard_of[placed], blocks.unit_counts[placed], draft.count)
        # On any shard but its present one, the block itself moves too.
        units_moved = units_leaving + (np.arange(draft.count) != present[block])
        shard = int(np.where(draft.closed, np.inf, units_moved).argmin())
        for other in draft.blocks_on(shard).tolist():
            draft.move(other, NO_SHARD)
        draft.move(block, shard)
