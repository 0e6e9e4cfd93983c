"""Evens out shards that run once for each combination of a matrix, where each has times of its own.

It lowers the sum of the squares of all the jobs' times, so a light combination is evened out as well as a heavy one.
"""

import numpy as np

from shardplan.plan.forecast import Floats, Indexes
from shardplan.plan.packing.blocks import Blocks
from shardplan.plan.packing.problem import NO_SHARD
from shardplan.plan.packing.search import EVEN_OUT_STEPS, Draft

MOST_BLOCKS_TRIED = 400
"""Only this many of the longest blocks change places once all are placed. Each is paired with each other."""


def dealt_out(blocks: Blocks, count: int) -> Draft | None:
    """Longest first, each block goes where its own combinations have least. None if the rules leave one no shard."""
    seconds = blocks.by_combination
    draft = Draft(blocks, np.full(len(blocks), NO_SHARD), count)
    loads = np.zeros((count, seconds.shape[1]))
    longest_first = np.argsort(-blocks.seconds, kind="stable").tolist()
    for block in sorted(longest_first, key=lambda block: (not blocks.is_alone[block], block not in blocks.apart_from)):
        is_open = draft.shards_open_to(block)
        if not is_open.any():
            return None
        # The tiny charge for each block breaks ties, so that no shard stays empty.
        shard = int(np.where(is_open, loads @ seconds[block] + 1e-9 * draft.block_counts, np.inf).argmin())
        draft.move(block, shard)
        loads[shard] += seconds[block]
    return draft if draft.block_counts.all() else None


def unevenness(draft: Draft) -> float:
    return float(np.square(_loads(draft)).sum())


def even_out_combinations(draft: Draft) -> None:
    """Makes the best move or swap until none helps. A block under a rule stays where it is."""
    blocks = draft.blocks
    is_free = ~blocks.is_alone
    is_free[list(blocks.apart_from)] = False
    longest_first = np.argsort(-blocks.seconds, kind="stable")
    tried = longest_first[is_free[longest_first]][:MOST_BLOCKS_TRIED]
    if not len(tried):
        return
    least_gain = unevenness(draft) * 1e-6
    for _ in range(EVEN_OUT_STEPS):
        moves, swaps = _changes(draft, tried)
        if min(moves.min(), swaps.min()) >= -least_gain:
            return
        if moves.min() <= swaps.min():
            block, shard = np.unravel_index(moves.argmin(), moves.shape)
            draft.move(int(tried[block]), int(shard))
        else:
            one, other = tried[list(np.unravel_index(swaps.argmin(), swaps.shape))].tolist()
            left = int(draft.shard_of[one])
            draft.move(one, int(draft.shard_of[other]))
            draft.move(other, left)


def _changes(draft: Draft, tried: Indexes) -> tuple[Floats, Floats]:
    """Half of what each adds to the unevenness: a move of each block to each shard, and a swap of each two blocks."""
    seconds = draft.blocks.by_combination[tried]
    shard_of = draft.shard_of[tried]
    meets = seconds @ _loads(draft).T
    own = np.square(seconds).sum(axis=1)
    moves = meets - meets[np.arange(len(tried)), shard_of, None] + own[:, None]
    swaps = moves[:, shard_of] + moves[:, shard_of].T - 2 * seconds @ seconds.T
    swaps[shard_of[:, None] == shard_of] = np.inf
    moves[:, draft.closed] = np.inf
    moves[draft.block_counts[shard_of] == 1] = np.inf
    return moves, swaps


def _loads(draft: Draft) -> Floats:
    """A row for each shard, and a column for each combination."""
    loads = np.zeros((draft.count, draft.blocks.by_combination.shape[1]))
    np.add.at(loads, draft.shard_of, draft.blocks.by_combination)
    return loads
