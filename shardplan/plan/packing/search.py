"""Improves an assignment by relieving its worst shard, one move or swap at a time.

It is the one search that knows of rules, costs and chance. For a draft that starts from today's shards, it prefers the
change that gains the most for each unit that it takes off its present shard. Gain beyond the aim counts for nothing.
"""

from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast import Draws, Flags, Floats, Indexes
from shardplan.plan.packing.blocks import Blocks
from shardplan.plan.packing.problem import NO_SHARD
from shardplan.plan.packing.scoring import Scorer

NO_BLOCK = -1

# Each of these limits trades planning time for a better assignment.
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
MOST_SENT = 32
"""The blocks of the source shard that are tried. Each is paired with each of the next two."""
MOST_RETURNED = 96
"""The blocks of other shards that are tried in exchange."""
MOST_MOVE_TARGETS = 32
"""The shards, lightest first, that may take a block and return none."""

LEAST_GAIN = 0.0005
"""A smaller rise in the chance is sampling noise: this is about half of one sampled build."""
LEAST_MOVE_COST = 0.25
"""The cost, in units moved, of a change that moves none on balance. Gains are divided by it, so it is above 0."""


class Draft:
    """Holds the shard of each block, and keeps each shard's totals up to date as blocks move."""

    def __init__(self, blocks: Blocks, shard_of: Indexes, count: int, present: Indexes | None = None) -> None:
        self.blocks = blocks
        self.shard_of = shard_of.copy()
        self.count = count
        self.present = present

        placed = shard_of != NO_SHARD
        kinds = len(blocks.needs)
        by_kind = np.bincount(shard_of[placed] * kinds + blocks.kind_of[placed], minlength=count * kinds)
        # For each shard and cost, the number of blocks there that need it.
        self.users = by_kind.reshape(count, kinds) @ blocks.needs
        self.block_counts = np.bincount(shard_of[placed], minlength=count)
        # A shard is closed to other blocks while it holds an `alone` block.
        self.closed = np.bincount(shard_of[placed & blocks.is_alone], minlength=count) > 0
        costs_s = (self.users > 0) @ blocks.cost_s
        self.test_s: Floats = np.bincount(shard_of[placed], blocks.seconds[placed], count) + costs_s

    def units_by_shard(self) -> list[Indexes]:
        return self.blocks.units_by_shard(self.shard_of, self.count)

    def blocks_on(self, shard: int) -> Indexes:
        return np.flatnonzero(self.shard_of == shard)

    def move(self, block: int, shard: int) -> None:
        """Moves a block to a shard, or to NO_SHARD. The caller checks the rules."""
        blocks = self.blocks
        for changed, sign in ((int(self.shard_of[block]), -1), (shard, 1)):
            if changed == NO_SHARD:
                continue
            self.block_counts[changed] += sign
            self.test_s[changed] += sign * blocks.seconds[block]
            if blocks.is_alone[block]:
                self.closed[changed] = sign > 0
            if blocks.has_costs:
                was_paid = self.users[changed] > 0
                self.users[changed] += sign * blocks.needs[blocks.kind_of[block]]
                self.test_s[changed] += sign * (((self.users[changed] > 0) != was_paid) @ blocks.cost_s)
        self.shard_of[block] = shard

    def shards_open_to(self, block: int) -> Flags:
        """For each shard, whether the rules let it take the block."""
        is_open: Flags = self.block_counts == 0 if self.blocks.is_alone[block] else ~self.closed
        for other in self.blocks.apart_from.get(block, ()):
            if self.shard_of[other] != NO_SHARD:
                is_open[self.shard_of[other]] = False
        return is_open

    def complete(self) -> bool:
        """Gives every block a shard, and every shard a block. Returns False if the rules leave a block no shard."""
        blocks = self.blocks
        unplaced = self.blocks_on(NO_SHARD)
        longest_first = unplaced[np.argsort(-blocks.seconds_with_costs[unplaced], kind="stable")].tolist()
        # Blocks under an `apart` rule come first, while they have a choice.
        for block in sorted(longest_first, key=lambda block: block not in blocks.apart_from):
            # The tiny charge for each block breaks ties, so that blocks of 0 s are dealt out evenly.
            load_s = self.test_s + 1e-9 * self.block_counts
            if blocks.has_costs:
                load_s += (self.users == 0) @ (blocks.needs[blocks.kind_of[block]] * blocks.cost_s)
            is_open = self.shards_open_to(block)
            if not is_open.any():
                return False
            self.move(block, int(np.where(is_open, load_s, np.inf).argmin()))

        for shard in np.flatnonzero(self.block_counts == 0).tolist():
            # The heaviest shard that can spare a block gives the one that is nearest to half of its time.
            source = int(np.where(self.block_counts > 1, self.test_s, -np.inf).argmax())
            spare = self.blocks_on(source)
            self.move(int(spare[np.abs(blocks.seconds[spare] - self.test_s[source] / 2).argmin()]), shard)
        return True


class _Changes(NamedTuple):
    """Change `i` sends block `sent[i]` from one source shard to shard `target[i]`, which returns `returned[i]`."""

    sent: Indexes
    target: Indexes
    returned: Indexes  # NO_BLOCK where the change is a move and not a swap.
    source_s: Floats  # The typical test times of the two shards after the change.
    target_s: Floats

    @property
    def heavier_s(self) -> Floats:
        return np.maximum(self.source_s, self.target_s)

    def only(self, which: Indexes | Flags) -> "_Changes":
        return _Changes(
            self.sent[which], self.target[which], self.returned[which], self.source_s[which], self.target_s[which]
        )

    def shifted(self, by_block: Floats) -> Floats:
        """How much of something that each block has goes from the source to the target."""
        shifted: Floats = by_block[self.sent] - by_block[self.returned] * (self.returned != NO_BLOCK)
        return shifted


def even_out(draft: Draft, aim_s: float = 0.0) -> None:
    """Lightens the heaviest shard until its typical test time is down to `aim_s`, or no change helps."""
    for _ in range(EVEN_OUT_STEPS):
        source = int(draft.test_s.argmax())
        heaviest_s = float(draft.test_s[source])
        if heaviest_s <= aim_s:
            return
        changes = _changes_from(draft, source)
        # A change must gain more than a rounding error.
        changes = changes.only(changes.heavier_s < heaviest_s * (1 - 1e-6))
        gain = heaviest_s - np.maximum(changes.heavier_s, aim_s)
        # Of changes that gain the same, this prefers the one that leaves the most slack.
        if not _make_the_best(draft, source, changes, gain - 1e-6 * changes.heavier_s):
            return


def raise_chance(draft: Draft, scorer: Scorer, ceiling_s: float, aim: float = 1.0) -> None:
    """Raises the chance of meeting the budget towards `aim`, and takes no typical test time over `ceiling_s`."""
    for _ in range(RAISE_CHANCE_STEPS if draft.present is None else RAISE_CHANCE_STEPS_FROM_PRESENT):
        loads = scorer.loads(draft.units_by_shard())
        fits = scorer.fits(loads)
        chance = float(fits.prod(axis=0).mean())
        if chance >= aim:
            return
        for source in np.argsort(fits.mean(axis=1), kind="stable")[:RISKIEST_SHARDS_TRIED].tolist():
            changes = _changes_from(draft, source)
            changes = _shortlist(draft, source, changes.only(changes.heavier_s <= ceiling_s))
            after = _chance_after(draft, scorer, source, changes, loads, fits)
            # Of changes that all reach the aim, this prefers the one that goes furthest.
            gain = np.minimum(after, aim) - chance + 1e-3 * (after - chance)
            helps = after > chance + LEAST_GAIN
            if _make_the_best(draft, source, changes.only(helps), gain[helps]):
                break
        else:
            return


def _make_the_best(draft: Draft, source: int, changes: _Changes, gain: Floats) -> bool:
    """Returns False if there is no change to make."""
    if not len(gain):
        return False
    best = int((gain / _units_moved(draft, source, changes)).argmax())
    draft.move(int(changes.sent[best]), int(changes.target[best]))
    if changes.returned[best] != NO_BLOCK:
        draft.move(int(changes.returned[best]), source)
    return True


def _units_moved(draft: Draft, source: int, changes: _Changes) -> Floats | float:
    """The units that each change takes off their present shard, less those that it brings back to theirs."""
    present = draft.present
    if present is None:
        return 1.0

    def leaving_source(blocks: Indexes) -> Floats:
        direction = (present[blocks] == source).astype(np.float64) - (present[blocks] == changes.target)
        moved: Floats = draft.blocks.unit_counts[blocks] * direction * (blocks != NO_BLOCK)
        return moved

    moved: Floats = np.maximum(leaving_source(changes.sent) - leaving_source(changes.returned), LEAST_MOVE_COST)
    return moved


def _changes_from(draft: Draft, source: int) -> _Changes:
    """The moves and swaps out of one shard that keep the rules and leave no shard empty."""
    blocks = draft.blocks
    on_source = draft.shard_of == source
    sent = _spread_by_size(np.flatnonzero(~blocks.is_alone & on_source), blocks.seconds, MOST_SENT)
    swapped = _spread_by_size(np.flatnonzero(~blocks.is_alone & ~on_source), blocks.seconds, MOST_RETURNED)
    may_take = ~draft.closed & (draft.block_counts[source] > 1)
    may_take[source] = False
    lightest_first = np.argsort(draft.test_s, kind="stable")
    move_targets = lightest_first[may_take[lightest_first]][:MOST_MOVE_TARGETS]

    # The tables below have a row for each block sent, and a column for each move target and each block swapped.
    returned = np.concatenate([np.full(len(move_targets), NO_BLOCK), swapped])
    target = np.concatenate([move_targets, draft.shard_of[swapped]])
    is_swap = returned != NO_BLOCK
    shifted_s = blocks.seconds[sent, None] - blocks.seconds[returned] * is_swap
    source_s = draft.test_s[source] - shifted_s
    target_s = draft.test_s[target] + shifted_s
    if blocks.has_costs:
        sent_needs = blocks.needs[blocks.kind_of[sent]]
        returned_needs = blocks.needs[blocks.kind_of[returned]] * is_swap[:, None]
        source_s += _added_costs_s(draft.users[source], sent_needs, returned_needs, blocks.cost_s)
        target_s += _added_costs_s(draft.users[target], returned_needs, sent_needs, blocks.cost_s).T

    rows, columns = np.nonzero(_keeps_apart(draft, source, sent, returned, target))
    return _Changes(sent[rows], target[columns], returned[columns], source_s[rows, columns], target_s[rows, columns])


def _added_costs_s(users: Floats, leaving: Floats, coming: Floats, cost_s: Floats) -> Floats:
    """What a shard's costs rise by, for each block that leaves it against each that comes. Both are rows of needs."""
    is_unpaid = users - leaving <= 0
    saved_s = (leaving * is_unpaid) @ cost_s
    added_s: Floats = (is_unpaid * cost_s) @ coming.T - saved_s[:, None]
    return added_s


def _spread_by_size(blocks: Indexes, seconds: Floats, most: int) -> Indexes:
    """At most `most` of the blocks, picked at even steps from the shortest to the longest."""
    if len(blocks) <= most:
        return blocks
    shortest_first = blocks[np.argsort(seconds[blocks], kind="stable")]
    picks = np.arange(most) * (len(blocks) - 1) // (most - 1)
    return shortest_first[picks]


def _keeps_apart(draft: Draft, source: int, sent: Indexes, returned: Indexes, target: Indexes) -> Flags:
    """A block may join a shard only if each block that it must avoid is elsewhere, or leaves in the same swap."""
    allowed = np.ones((len(sent), len(returned)), dtype=np.bool_)
    apart_from = draft.blocks.apart_from
    if not apart_from:
        return allowed
    for row, block in enumerate(sent.tolist()):
        for other in apart_from.get(block, ()):
            allowed[row] &= (target != draft.shard_of[other]) | (returned == other)
    for column, block in enumerate(returned.tolist()):
        for other in apart_from.get(block, ()):
            allowed[:, column] &= (draft.shard_of[other] != source) | (sent == other)
    return allowed


def _shortlist(draft: Draft, source: int, changes: _Changes) -> _Changes:
    """The changes that best even out the cautious times. Scoring all of them on the sampled builds would be slow."""
    if len(changes.sent) <= SHORTLIST:
        return changes
    block_allowance_s = draft.blocks.cautious_seconds - draft.blocks.seconds
    allowance_s = np.bincount(draft.shard_of, block_allowance_s, draft.count)
    shifted_s = changes.shifted(block_allowance_s)

    before_s = draft.test_s + allowance_s
    source_s = changes.source_s + allowance_s[source] - shifted_s
    target_s = changes.target_s + allowance_s[changes.target] + shifted_s
    # The sum of two shards' squared times falls as they get more even.
    rise = source_s**2 + target_s**2 - before_s[source] ** 2 - before_s[changes.target] ** 2
    return changes.only(np.argsort(rise / _units_moved(draft, source, changes), kind="stable")[:SHORTLIST])


def _chance_after(draft: Draft, scorer: Scorer, source: int, changes: _Changes, loads: Draws, fits: Draws) -> Floats:
    """The chance that every shard meets the budget after each change."""
    blocks = draft.blocks
    is_swap = changes.returned != NO_BLOCK
    shifted = blocks.sample(changes.sent)
    shifted[is_swap] -= blocks.sample(changes.returned[is_swap])
    source_loads = loads[source] - shifted
    target_loads = loads[changes.target] + shifted
    if blocks.has_costs:
        # Whatever a shard's typical time changes by, beyond the blocks themselves, is costs.
        shifted_s = changes.shifted(blocks.seconds)
        source_loads += (changes.source_s - draft.test_s[source] + shifted_s)[:, None]
        target_loads += (changes.target_s - draft.test_s[changes.target] - shifted_s)[:, None]

    # Each target needs the product of all other shards' rows. Dividing the whole product would fail on zeros.
    others = fits.copy()
    others[source] = 1
    untouched_fit = np.ones_like(fits)
    untouched_fit[1:] = others[:-1].cumprod(axis=0)
    untouched_fit[:-1] *= others[:0:-1].cumprod(axis=0)[::-1]
    all_fit = untouched_fit[changes.target] * scorer.fits(source_loads) * scorer.fits(target_loads)
    chance: Floats = all_fit.mean(axis=1).astype(np.float64)
    return chance
