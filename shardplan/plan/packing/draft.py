"""An assignment that is still being worked on."""

import numpy as np

from shardplan.plan.forecast.observed import Flags, Floats, Indexes
from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.prepared import PreparedProblem

NO_SHARD = -1


class Draft:
    """Holds the shard of each block, and keeps each shard's totals up to date as blocks move."""

    def __init__(self, prepared: PreparedProblem, shard_of: Indexes, count: int) -> None:
        self.prepared = prepared
        self.shard_of = shard_of.copy()
        self.count = count

        placed = shard_of != NO_SHARD
        self.block_counts = np.bincount(shard_of[placed], minlength=count)
        # A shard is closed to other blocks while it holds an `alone` block.
        self.closed = np.bincount(shard_of[placed & prepared.is_alone], minlength=count) > 0

        # For each shard and group, the number of blocks on the shard that need the group's start-up.
        self.startup_users = np.zeros((count, len(prepared.startup_s)), dtype=np.int32)
        placed_pairs = placed[prepared.startup_blocks]
        shards = shard_of[prepared.startup_blocks[placed_pairs]]
        np.add.at(self.startup_users, (shards, prepared.startup_groups[placed_pairs]), 1)

        # Each shard's typical test time, with the start-up of its commands.
        startup_s = ((self.startup_users > 0) * prepared.startup_s).sum(axis=1)
        self.test_s: Floats = np.bincount(shard_of[placed], prepared.seconds[placed], count) + startup_s

    def assignment(self) -> Assignment:
        return self.prepared.assignment(self.shard_of, self.count)

    def units_by_shard(self) -> list[Indexes]:
        return self.prepared.units_by_shard(self.shard_of, self.count)

    def blocks_on(self, shard: int) -> Indexes:
        return np.flatnonzero(self.shard_of == shard)

    def move(self, block: int, shard: int) -> None:
        """Moves a block to a shard, or to NO_SHARD. The caller checks the rules."""
        source = int(self.shard_of[block])
        if source != NO_SHARD:
            self._update_totals(source, block, sign=-1)
        if shard != NO_SHARD:
            self._update_totals(shard, block, sign=1)
        self.shard_of[block] = shard

    def shards_open_to(self, block: int) -> Flags:
        """For each shard, whether the rules let it take the block."""
        is_open: Flags = self.block_counts == 0 if self.prepared.is_alone[block] else ~self.closed
        for other in self.prepared.blocks.apart_from.get(block, ()):
            if self.shard_of[other] != NO_SHARD:
                is_open[self.shard_of[other]] = False
        return is_open

    def complete(self) -> bool:
        """Gives every block a shard, and every shard a block. Returns False if the rules leave a block no shard."""
        for block in self._unplaced_hardest_first():
            shard = self._lightest_shard_for(block)
            if shard is None:
                return False
            self.move(block, shard)
        for shard in np.flatnonzero(self.block_counts == 0).tolist():
            self.move(self._block_for_an_empty_shard(), shard)
        return True

    def _update_totals(self, shard: int, block: int, sign: int) -> None:
        """Adds the block to the shard's totals if `sign` is 1, and takes it out if `sign` is -1."""
        prepared = self.prepared
        self.block_counts[shard] += sign
        self.test_s[shard] += sign * prepared.seconds[block]
        if prepared.is_alone[block]:
            self.closed[shard] = sign > 0
        if not prepared.has_startup:
            return
        for group in prepared.groups_of(block):
            was_needed = self.startup_users[shard, group] > 0
            self.startup_users[shard, group] += sign
            is_needed = self.startup_users[shard, group] > 0
            if is_needed != was_needed:
                self.test_s[shard] += sign * prepared.startup_s[group]

    def _unplaced_hardest_first(self) -> list[int]:
        """`alone` blocks come first, then those under an `apart` rule, then the rest. Each kind is longest first."""
        prepared = self.prepared
        unplaced = self.blocks_on(NO_SHARD)
        longest_first = unplaced[np.argsort(-prepared.seconds_with_startup[unplaced], kind="stable")]

        def freedom(block: int) -> tuple[bool, bool]:
            return not prepared.is_alone[block], block not in prepared.blocks.apart_from

        return sorted(longest_first.tolist(), key=freedom)

    def _lightest_shard_for(self, block: int) -> int | None:
        """The open shard that would be lightest with the block on it, or None if no shard is open."""
        prepared = self.prepared
        # The tiny charge for each block breaks ties, so that blocks of 0 s are dealt out evenly.
        load_s = self.test_s + 1e-9 * self.block_counts
        if prepared.has_startup:
            for group in prepared.groups_of(block):
                not_paid_yet = self.startup_users[:, group] == 0
                load_s += prepared.startup_s[group] * not_paid_yet
        load_s[~self.shards_open_to(block)] = np.inf
        shard = int(load_s.argmin())
        if load_s[shard] == np.inf:
            return None
        return shard

    def _block_for_an_empty_shard(self) -> int:
        """Of the heaviest shard that can spare a block, the block that comes nearest to half of its time."""
        source = int(np.where(self.block_counts > 1, self.test_s, -np.inf).argmax())
        blocks = self.blocks_on(source)
        distance_s = np.abs(self.prepared.seconds[blocks] - self.test_s[source] / 2)
        return int(blocks[distance_s.argmin()])
