"""Reaches a good assignment from the present one, by moving as few units as the search can manage."""

from dataclasses import dataclass

import numpy as np

from shardplan.plan.forecast.observed import Indexes
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.draft import NO_SHARD, Draft
from shardplan.plan.packing.improve import even_out, raise_chance
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.present import draft_from_present

MOST_MOVES_RECHECKED = 40
"""Trying to undo a move scores the whole assignment again, so a repair with more moves than this keeps them all."""


@dataclass(frozen=True)
class Aim:
    """How good an assignment must be."""

    heaviest_s: float
    """The most that `heaviest_load` may be."""
    chance: float
    """The least chance of meeting the budget."""

    def is_met_by(self, assignment: Assignment) -> bool:
        return heaviest_load(assignment) <= self.heaviest_s and (assignment.chance or 0) >= self.chance


def heaviest_load(assignment: Assignment) -> float:
    """The heaviest shard's typical test time. Without history, each unit counts as one second."""
    if assignment.test_s:
        return max(assignment.test_s)
    return max(len(units) for units in assignment.shards)


def repair(by_count: BestByCount, present: Indexes, count: int, aim: Aim) -> Assignment:
    """An assignment on `count` shards that meets the aim. `present` gives each block's shard today."""
    prepared = by_count.prepared
    present_of_unit = np.array(prepared.problem.present)

    def units_moved(shard_of: Indexes) -> int:
        changed = shard_of[prepared.blocks.of_unit] != present_of_unit
        return int(np.count_nonzero(changed & (present_of_unit != NO_SHARD)))

    # The best assignment always meets the aim, but may move many units.
    candidates = [_renumbered_like_present(prepared, by_count.shard_of(count), present, count)]

    # Single changes find the fewest moves, but cannot make thousands. Later tries unload heavy shards in bulk first.
    even_s = prepared.work_s / count
    halfway_s = (aim.heaviest_s + even_s) / 2
    for unload_to_s in (np.inf, aim.heaviest_s, halfway_s, even_s):
        draft = draft_from_present(prepared, present, count, unload_to_s)
        if draft is None:
            continue
        _improve_towards(aim, draft, present)
        if aim.is_met_by(draft.assignment()):
            candidates.append(draft.shard_of)
            if units_moved(draft.shard_of) <= 1:
                break

    draft = Draft(prepared, min(candidates, key=units_moved), count)
    _undo_needless_moves(draft, present, aim)
    return draft.assignment()


def _improve_towards(aim: Aim, draft: Draft, present: Indexes) -> None:
    even_out(draft, aim.heaviest_s, present)
    if aim.chance:
        ceiling_s = max(aim.heaviest_s, draft.test_s.max())
        raise_chance(draft, ceiling_s, aim.chance, present)


def _undo_needless_moves(draft: Draft, present: Indexes, aim: Aim) -> None:
    """Returns each moved block to its present shard, if the aim is still met with it there."""
    can_return = (present >= 0) & (present < draft.count)
    moved = np.flatnonzero(can_return & (draft.shard_of != present))
    if len(moved) > MOST_MOVES_RECHECKED:
        return
    for block in moved.tolist():
        new_shard = int(draft.shard_of[block])
        old_shard = int(present[block])
        if draft.block_counts[new_shard] > 1 and draft.shards_open_to(block)[old_shard]:
            draft.move(block, old_shard)
            if not aim.is_met_by(draft.assignment()):
                draft.move(block, new_shard)


def _renumbered_like_present(prepared: PreparedProblem, shard_of: Indexes, present: Indexes, count: int) -> Indexes:
    """Gives each shard the number of the present shard that it shares the most units with."""
    can_stay = (present >= 0) & (present < count)
    # Each pair of a new shard and a present one becomes one number, so that their shared units can be counted.
    pairs, pair_of_block = np.unique(shard_of[can_stay] * count + present[can_stay], return_inverse=True)
    shared_units = np.bincount(pair_of_block, prepared.unit_counts[can_stay])
    most_shared_first = pairs[np.argsort(-shared_units, kind="stable")]

    number_of = np.full(count, NO_SHARD)
    unused_numbers = set(range(count))
    for pair in most_shared_first.tolist():
        shard, present_shard = divmod(pair, count)
        if number_of[shard] == NO_SHARD and present_shard in unused_numbers:
            number_of[shard] = present_shard
            unused_numbers.remove(present_shard)
    number_of[number_of == NO_SHARD] = sorted(unused_numbers)
    return number_of[shard_of]
