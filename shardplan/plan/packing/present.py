"""Turns the present assignment into a draft that keeps today's rules and holds today's units."""

import numpy as np

from shardplan.plan.forecast.observed import Indexes
from shardplan.plan.packing.draft import NO_SHARD, Draft
from shardplan.plan.packing.prepared import PreparedProblem


def present_shards(prepared: PreparedProblem) -> Indexes:
    """Each block's shard today, or NO_SHARD if it is new. A block that is split today belongs where most of it is."""
    shard_of_unit = np.array(prepared.problem.present)
    present: Indexes = shard_of_unit[prepared.blocks.first_unit]
    for block, units in prepared.blocks.joined.items():
        shards = shard_of_unit[units]
        shards = shards[shards >= 0]
        if len(shards):
            present[block] = np.bincount(shards).argmax()
        else:
            present[block] = NO_SHARD
    return present


def draft_from_present(
    prepared: PreparedProblem, present: Indexes, count: int, unload_to_s: float = np.inf
) -> Draft | None:
    """The present assignment on `count` shards, with every block placed and no shard empty.

    Shards heavier than `unload_to_s` first give up blocks. Returns None if the rules leave a block no shard.
    """
    can_stay = (present < count) & ~prepared.is_alone
    draft = Draft(prepared, np.where(can_stay, present, NO_SHARD), count)
    _remove_apart_conflicts(draft)
    _place_alone_blocks(draft, present)
    _unload_heavy_shards(draft, unload_to_s)
    if not draft.complete():
        return None
    return draft


def _remove_apart_conflicts(draft: Draft) -> None:
    """Where two blocks break an `apart` rule, takes the one with fewer units off its shard."""
    prepared = draft.prepared
    for block in sorted(prepared.blocks.apart_from, key=lambda block: prepared.unit_counts[block]):
        shard = draft.shard_of[block]
        if shard != NO_SHARD and not draft.shards_open_to(block)[shard]:
            draft.move(block, NO_SHARD)


def _place_alone_blocks(draft: Draft, present: Indexes) -> None:
    """Puts each `alone` block on the shard that the fewest units must leave."""
    alone = draft.prepared.blocks.alone
    # Blocks that already have a shard to themselves come first, so that no other block takes it.
    for block in alone:
        shard = int(present[block])
        if 0 <= shard < draft.count and draft.block_counts[shard] == 0:
            draft.move(block, shard)

    for block in alone:
        if draft.shard_of[block] != NO_SHARD:
            continue
        shard = _cheapest_shard_to_clear(draft, preferred=int(present[block]))
        for other in draft.blocks_on(shard).tolist():
            draft.move(other, NO_SHARD)
        draft.move(block, shard)


def _cheapest_shard_to_clear(draft: Draft, preferred: int) -> int:
    placed = draft.shard_of != NO_SHARD
    units_leaving = np.bincount(draft.shard_of[placed], draft.prepared.unit_counts[placed], draft.count)
    # On any shard but the preferred one, the `alone` unit itself moves too.
    units_moved = units_leaving + (np.arange(draft.count) != preferred)
    return int(np.where(draft.closed, np.inf, units_moved).argmin())


def _unload_heavy_shards(draft: Draft, unload_to_s: float) -> None:
    """Takes blocks off each heavier shard, longest first, without taking it under `unload_to_s`."""
    seconds = draft.prepared.seconds
    heavy_shards = np.flatnonzero((draft.test_s > unload_to_s) & ~draft.closed)
    for shard in heavy_shards.tolist():
        blocks = draft.blocks_on(shard)
        longest_first = blocks[np.argsort(-seconds[blocks], kind="stable")]
        for block in longest_first.tolist():
            if seconds[block] > 0 and draft.test_s[shard] - seconds[block] >= unload_to_s:
                draft.move(block, NO_SHARD)
