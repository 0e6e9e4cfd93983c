"""Improves a draft by relieving its worst shard, one move or swap at a time.

Both searches may be given `present`, the shard of each block today. They then prefer the change that gains the most
for each unit that it takes off its present shard. Gain beyond the aim counts for nothing.
"""

import numpy as np

from shardplan.plan.forecast.observed import Draws, Floats, Indexes
from shardplan.plan.packing.changes import Changes, changes_from
from shardplan.plan.packing.draft import Draft

# Each of these five limits trades planning time for a better assignment.
EVEN_OUT_STEPS = 60
"""The most changes that `even_out` makes. They are cheap, since they look at typical times alone."""
RAISE_CHANCE_STEPS = 8
"""The most changes that `raise_chance` makes. Each one scores its candidates on every sampled build."""
RAISE_CHANCE_STEPS_FROM_PRESENT = 30
"""The same when it starts from the present assignment, which may be far from even."""
RISKIEST_SHARDS_TRIED = 2
"""`raise_chance` stops when no change out of this many of the riskiest shards helps."""
SHORTLIST = 40
"""The most changes that are scored on the sampled builds in one step."""

LEAST_GAIN = 0.0005
"""A smaller rise in the chance is sampling noise: this is about half of one sampled build."""
LEAST_MOVE_COST = 0.25
"""The cost, in units moved, of a change that moves none on balance. Gains are divided by it, so it is above 0."""


def even_out(draft: Draft, aim_s: float = 0.0, present: Indexes | None = None) -> None:
    """Lightens the heaviest shard until its typical test time is down to `aim_s`, or no change helps."""
    for _ in range(EVEN_OUT_STEPS):
        source = int(draft.test_s.argmax())
        heaviest_s = float(draft.test_s[source])
        if heaviest_s <= aim_s:
            return
        changes = changes_from(draft, source)
        # A change must gain more than a rounding error.
        changes = changes.only(changes.heavier_s < heaviest_s * (1 - 1e-6))
        if not len(changes):
            return
        gain = heaviest_s - np.maximum(changes.heavier_s, aim_s)
        # Of changes that gain the same, this prefers the one that leaves the most slack.
        gain -= 1e-6 * changes.heavier_s
        _apply_best(draft, changes, gain, present)


def raise_chance(draft: Draft, ceiling_s: float, aim: float = 1.0, present: Indexes | None = None) -> None:
    """Raises the chance of meeting the budget towards `aim`, and takes no typical test time over `ceiling_s`."""
    steps = RAISE_CHANCE_STEPS if present is None else RAISE_CHANCE_STEPS_FROM_PRESENT
    for _ in range(steps):
        if not _raise_chance_once(draft, ceiling_s, aim, present):
            return


def _raise_chance_once(draft: Draft, ceiling_s: float, aim: float, present: Indexes | None) -> bool:
    """Makes one change. Returns False if the aim is already met, or no change helps."""
    scorer = draft.prepared.scorer
    assert scorer
    loads = scorer.loads(draft.units_by_shard())
    fits = scorer.fits(loads)
    chance = float(fits.prod(axis=0).mean())
    if chance >= aim:
        return False

    riskiest_first = np.argsort(fits.mean(axis=1), kind="stable")
    for source in riskiest_first[:RISKIEST_SHARDS_TRIED].tolist():
        changes = changes_from(draft, source)
        changes = changes.only(changes.heavier_s <= ceiling_s)
        changes = _shortlist(draft, changes, present)
        if not len(changes):
            continue
        after = _chance_after(draft, changes, loads, fits)
        gain = np.minimum(after, aim) - chance
        # Of changes that all reach the aim, this prefers the one that goes furthest.
        gain += 1e-3 * (after - chance)
        gain = np.where(after > chance + LEAST_GAIN, gain, 0)
        if gain.any():
            _apply_best(draft, changes, gain, present)
            return True
    return False


def _apply_best(draft: Draft, changes: Changes, gain: Floats, present: Indexes | None) -> None:
    gain_per_unit_moved = gain / _move_cost(draft, changes, present)
    changes.apply(int(gain_per_unit_moved.argmax()), draft)


def _move_cost(draft: Draft, changes: Changes, present: Indexes | None) -> Floats:
    """The units that each change takes off their present shard, less those that it brings back to theirs."""
    if present is None:
        return np.ones(len(changes))

    def net_units_moved(blocks: Indexes, source: Indexes | int, target: Indexes | int) -> Floats:
        leaves = present[blocks] == source
        comes_back = present[blocks] == target
        moved: Floats = draft.prepared.unit_counts[blocks] * (leaves.astype(np.float64) - comes_back)
        return moved

    sent_cost = net_units_moved(changes.sent, changes.source, changes.target)
    returned_cost = net_units_moved(changes.returned, changes.target, changes.source)
    cost: Floats = np.maximum(sent_cost + returned_cost * changes.is_swap, LEAST_MOVE_COST)
    return cost


def _shortlist(draft: Draft, changes: Changes, present: Indexes | None) -> Changes:
    """The changes that best even out the cautious times. Scoring all of them on the sampled builds would be slow."""
    if len(changes) <= SHORTLIST:
        return changes
    block_allowance_s = draft.prepared.cautious_seconds - draft.prepared.seconds
    shard_allowance_s = np.bincount(draft.shard_of, block_allowance_s, draft.count)
    shifted_s = block_allowance_s[changes.sent] - block_allowance_s[changes.returned] * changes.is_swap

    before_s = draft.test_s + shard_allowance_s
    source_s = changes.source_s + shard_allowance_s[changes.source] - shifted_s
    target_s = changes.target_s + shard_allowance_s[changes.target] + shifted_s
    # The sum of two shards' squared times falls as they get more even.
    rise = source_s**2 + target_s**2 - before_s[changes.source] ** 2 - before_s[changes.target] ** 2
    best_first = np.argsort(rise / _move_cost(draft, changes, present), kind="stable")
    return changes.only(best_first[:SHORTLIST])


def _chance_after(draft: Draft, changes: Changes, loads: Draws, fits: Draws) -> Floats:
    """The chance that every shard meets the budget after each change."""
    prepared = draft.prepared
    scorer = prepared.scorer
    assert scorer
    is_swap = changes.is_swap
    shifted = prepared.sample(changes.sent)
    shifted[is_swap] -= prepared.sample(changes.returned[is_swap])
    source_loads = loads[changes.source] - shifted
    target_loads = loads[changes.target] + shifted

    if prepared.has_startup:
        # Whatever a shard's typical time changes by, beyond the blocks themselves, is start-up.
        shifted_s = prepared.seconds[changes.sent] - prepared.seconds[changes.returned] * is_swap
        source_startup_s = changes.source_s - draft.test_s[changes.source] + shifted_s
        target_startup_s = changes.target_s - draft.test_s[changes.target] - shifted_s
        source_loads += source_startup_s[:, None]
        target_loads += target_startup_s[:, None]

    fits_without_source = fits.copy()
    fits_without_source[changes.source] = 1
    untouched_shards_fit = _product_of_other_rows(fits_without_source)[changes.target]
    all_shards_fit = untouched_shards_fit * scorer.fits(source_loads) * scorer.fits(target_loads)
    chance: Floats = all_shards_fit.mean(axis=1).astype(np.float64)
    return chance


def _product_of_other_rows(fits: Draws) -> Draws:
    """For each row, the product of all other rows. Dividing the whole product by the row would fail on zeros."""
    product = np.ones_like(fits)
    for row in range(1, len(fits)):
        product[row] = product[row - 1] * fits[row - 1]
    rows_below = np.ones_like(fits[0])
    for row in range(len(fits) - 1, 0, -1):
        rows_below *= fits[row]
        product[row - 1] *= rows_below
    return product
