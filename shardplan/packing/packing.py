"""An assignment under construction, and the single changes that the rules allow to it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardplan.forecast.observed import Floats, Indexes
from shardplan.packing.cargo import Cargo

NOTHING = -1
MOST_SENT, MOST_RETURNED = 32, 96


@dataclass(frozen=True)
class Changes:
    """Each sends one block from shard `source` to shard `target`, which returns a block or NOTHING."""

    source: int
    target: Indexes
    sent: Indexes
    returned: Indexes
    source_s: Floats
    """The typical test time of the source after the change."""
    target_s: Floats

    def __len__(self) -> int:
        return len(self.sent)

    def only(self, which: Indexes | NDArray[np.bool_]) -> "Changes":
        columns = self.target[which], self.sent[which], self.returned[which], self.source_s[which], self.target_s[which]
        return Changes(self.source, *columns)


class Packing:
    def __init__(self, cargo: Cargo, place: Indexes, count: int) -> None:
        self.cargo, self.place, self.count = cargo, place.copy(), count
        placed = place >= 0
        self.sizes = np.bincount(place[placed], minlength=count)
        self.closed = np.bincount(place[placed & cargo.is_alone], minlength=count) > 0
        # Per shard and group, the blocks there that need the group's start-up.
        self._needs = np.zeros((count, len(cargo.startup_s)), dtype=np.int32)
        paying = placed[cargo.needy_block]
        np.add.at(self._needs, (place[cargo.needy_block[paying]], cargo.needed_group[paying]), 1)
        startup_s = ((self._needs > 0) * cargo.startup_s).sum(axis=1)
        self.test_s: Floats = np.bincount(place[placed], cargo.seconds[placed], count) + startup_s

    def put(self, block: int, shard: int) -> None:
        """Moves a block to a shard, or to NOTHING."""
        for where, sign in ((int(self.place[block]), -1), (shard, 1)):
            if where == NOTHING:
                continue
            self.sizes[where] += sign
            self.test_s[where] += sign * self.cargo.seconds[block]
            if self.cargo.is_alone[block]:
                self.closed[where] = sign > 0
            for group in self.cargo.groups_of(block) if len(self.cargo.needy_block) else ():
                before = self._needs[where, group]
                self._needs[where, group] += sign
                if not before or not self._needs[where, group]:
                    self.test_s[where] += sign * self.cargo.startup_s[group]
        self.place[block] = shard

    def apply(self, changes: Changes, which: int) -> None:
        self.put(int(changes.sent[which]), int(changes.target[which]))
        if changes.returned[which] != NOTHING:
            self.put(int(changes.returned[which]), changes.source)

    def open_to(self, block: int) -> NDArray[np.bool_]:
        """Per shard, whether the rules let it take the block."""
        allowed: NDArray[np.bool_] = self.sizes == 0 if self.cargo.is_alone[block] else ~self.closed
        for rival in self.cargo.blocks.rivals.get(block, ()):
            if self.place[rival] != NOTHING:
                allowed[self.place[rival]] = False
        return allowed

    def fill(self) -> bool:
        """Gives each waiting block to the shard that it leaves lightest. False if the rules leave one no shard."""
        cargo = self.cargo
        waiting = np.flatnonzero(self.place == NOTHING)
        waiting = waiting[np.argsort(-cargo.seconds_by_itself[waiting], kind="stable")]
        for block in sorted(waiting.tolist(), key=lambda b: (not cargo.is_alone[b], b not in cargo.blocks.rivals)):
            # The last term deals blocks of 0 s out evenly.
            after = self.test_s + 1e-9 * self.sizes
            for group in cargo.groups_of(block) if len(cargo.needy_block) else ():
                after += cargo.startup_s[group] * (self._needs[:, group] == 0)
            after[~self.open_to(block)] = np.inf
            if after[shard := int(after.argmin())] == np.inf:
                return False
            self.put(block, shard)
        for shard in np.flatnonzero(self.sizes == 0).tolist():
            source = np.where(self.sizes > 1, self.test_s, -np.inf).argmax()
            blocks = np.flatnonzero(self.place == source)
            self.put(int(blocks[np.abs(cargo.seconds[blocks] - self.test_s[source] / 2).argmin()]), shard)
        return True

    def changes(self, source: int) -> Changes:
        """Moves and swaps out of one shard that keep the rules and leave no shard empty."""
        movable = ~self.cargo.is_alone
        ours = self._some(np.flatnonzero(movable & (self.place == source)), MOST_SENT)
        theirs = self._some(np.flatnonzero(movable & (self.place != source)), MOST_RETURNED)
        takers = np.flatnonzero(~self.closed & (np.arange(self.count) != source) & (self.sizes[source] > 1))
        takers = takers[np.argsort(self.test_s[takers], kind="stable")[:MOST_SENT]]
        returned = np.concatenate([np.full(len(takers), NOTHING), theirs])
        target = np.concatenate([takers, self.place[theirs]])

        shift = self.cargo.seconds[ours, None] - np.where(returned == NOTHING, 0, self.cargo.seconds[returned])
        source_s, target_s = self.test_s[source] - shift, self.test_s[target] + shift
        if len(self.cargo.needy_block):
            at_source, at_target = self._startup_changes(source, ours, returned, target)
            source_s += at_source
            target_s += at_target
        rows, columns = np.nonzero(self._allowed(source, ours, returned, target))
        pairs = target[columns], ours[rows], returned[columns], source_s[rows, columns], target_s[rows, columns]
        return Changes(source, *pairs)

    def _some(self, blocks: Indexes, most: int) -> Indexes:
        """At most so many, from the shortest to the longest."""
        if len(blocks) <= most:
            return blocks
        by_size = blocks[np.argsort(self.cargo.seconds[blocks], kind="stable")]
        return by_size[np.arange(most) * (len(blocks) - 1) // (most - 1)]

    def _allowed(self, source: int, ours: Indexes, returned: Indexes, target: Indexes) -> NDArray[np.bool_]:
        allowed = np.ones((len(ours), len(returned)), dtype=np.bool_)
        if rivals := self.cargo.blocks.rivals:
            for row, block in enumerate(ours.tolist()):
                for rival in rivals.get(block, ()):
                    allowed[row] &= (target != self.place[rival]) | (returned == rival)
            for column, block in enumerate(returned.tolist()):
                for rival in rivals.get(block, ()):
                    allowed[:, column] &= (self.place[rival] != source) | (ours == rival)
        return allowed

    def _startup_changes(self, source: int, ours: Indexes, returned: Indexes, target: Indexes) -> tuple[Floats, Floats]:
        needs = [self.cargo.groups_of(block) for block in [*ours.tolist(), *returned.tolist()]]
        groups, column = np.unique(np.concatenate([np.empty(0, dtype=np.intp), *needs]), return_inverse=True)
        table = np.zeros((len(needs), len(groups)), dtype=np.int32)
        table[np.repeat(np.arange(len(needs)), [len(need) for need in needs]), column] = 1
        shift = table[: len(ours), None] - table[len(ours) :]
        here, there, cost = self._needs[source, groups], self._needs[:, groups][target], self.cargo.startup_s[groups]
        return (here - shift > 0) @ cost - (here > 0) @ cost, (there + shift > 0) @ cost - (there > 0) @ cost
