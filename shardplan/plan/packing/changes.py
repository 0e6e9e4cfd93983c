"""Lists the single moves and swaps out of one shard that the rules allow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardplan.plan.forecast.observed import Flags, Floats, Indexes
from shardplan.plan.packing.draft import Draft

NO_BLOCK = -1

# Every pairing is scored, so these limits bound the time that a large step takes. Higher ones offer finer choices.
MOST_SENT = 32
"""The blocks of the source shard that are offered."""
MOST_RETURNED = 96
"""The blocks of other shards that are offered in exchange."""
MOST_MOVE_TARGETS = 32
"""The shards, lightest first, that may take a block and return none."""


@dataclass(frozen=True)
class Changes:
    """Change `i` sends block `sent[i]` from shard `source` to shard `target[i]`, which returns block `returned[i]`."""

    source: int
    target: Indexes
    sent: Indexes
    returned: Indexes
    """NO_BLOCK where the change is a move and not a swap."""
    source_s: Floats
    """The typical test time of the source after the change."""
    target_s: Floats
    """The typical test time of the target after the change."""

    def __len__(self) -> int:
        return len(self.sent)

    @property
    def is_swap(self) -> Flags:
        is_swap: Flags = self.returned != NO_BLOCK
        return is_swap

    @property
    def heavier_s(self) -> Floats:
        """The typical test time of the heavier of the two shards after each change."""
        return np.maximum(self.source_s, self.target_s)

    def only(self, which: Indexes | Flags) -> "Changes":
        return Changes(
            source=self.source,
            target=self.target[which],
            sent=self.sent[which],
            returned=self.returned[which],
            source_s=self.source_s[which],
            target_s=self.target_s[which],
        )

    def apply(self, index: int, draft: Draft) -> None:
        draft.move(int(self.sent[index]), int(self.target[index]))
        if self.returned[index] != NO_BLOCK:
            draft.move(int(self.returned[index]), self.source)


def changes_from(draft: Draft, source: int) -> Changes:
    """The moves and swaps out of one shard that keep the rules and leave no shard empty."""
    prepared = draft.prepared
    movable = ~prepared.is_alone
    on_source = draft.shard_of == source
    sent = _spread_by_size(np.flatnonzero(movable & on_source), prepared.seconds, MOST_SENT)
    swapped = _spread_by_size(np.flatnonzero(movable & ~on_source), prepared.seconds, MOST_RETURNED)
    move_targets = _move_targets(draft, source)

    # The tables below have a row for each block sent, and a column for each move target and each block swapped.
    returned = np.concatenate([np.full(len(move_targets), NO_BLOCK), swapped])
    target = np.concatenate([move_targets, draft.shard_of[swapped]])
    returned_s = np.where(returned == NO_BLOCK, 0, prepared.seconds[returned])
    shifted_s = prepared.seconds[sent, None] - returned_s
    source_s = draft.test_s[source] - shifted_s
    target_s = draft.test_s[target] + shifted_s
    if prepared.has_startup:
        at_source_s, at_target_s = _added_startup(draft, source, sent, returned, target)
        source_s += at_source_s
        target_s += at_target_s

    rows, columns = np.nonzero(_keeps_apart_rules(draft, source, sent, returned, target))
    return Changes(
        source=source,
        target=target[columns],
        sent=sent[rows],
        returned=returned[columns],
        source_s=source_s[rows, columns],
        target_s=target_s[rows, columns],
    )


def _spread_by_size(blocks: Indexes, seconds: Floats, most: int) -> Indexes:
    """At most `most` of the blocks, picked at even steps from the shortest to the longest."""
    if len(blocks) <= most:
        return blocks
    shortest_first = blocks[np.argsort(seconds[blocks], kind="stable")]
    picks = np.arange(most) * (len(blocks) - 1) // (most - 1)
    return shortest_first[picks]


def _move_targets(draft: Draft, source: int) -> Indexes:
    """The lightest shards that may take a block from `source`. There are none if a move would leave it empty."""
    if draft.block_counts[source] <= 1:
        return np.empty(0, dtype=np.intp)
    is_open = ~draft.closed
    is_open[source] = False
    shards = np.flatnonzero(is_open)
    lightest_first = shards[np.argsort(draft.test_s[shards], kind="stable")]
    return lightest_first[:MOST_MOVE_TARGETS]


def _keeps_apart_rules(draft: Draft, source: int, sent: Indexes, returned: Indexes, target: Indexes) -> Flags:
    """A block may join a shard only if each block that it must avoid is elsewhere, or leaves in the same swap."""
    allowed = np.ones((len(sent), len(returned)), dtype=np.bool_)
    apart_from = draft.prepared.blocks.apart_from
    if not apart_from:
        return allowed
    for row, block in enumerate(sent.tolist()):
        for other in apart_from.get(block, ()):
            allowed[row] &= (target != draft.shard_of[other]) | (returned == other)
    for column, block in enumerate(returned.tolist()):
        for other in apart_from.get(block, ()):
            allowed[:, column] &= (draft.shard_of[other] != source) | (sent == other)
    return allowed


def _added_startup(
    draft: Draft, source: int, sent: Indexes, returned: Indexes, target: Indexes
) -> tuple[Floats, Floats]:
    """The start-up that each change adds to the source and to the target. It is negative where some is saved."""
    prepared = draft.prepared
    groups, needs = _startup_needs(draft, [*sent.tolist(), *returned.tolist()])
    sent_needs = needs[: len(sent)]
    returned_needs = needs[len(sent) :]
    users_shifted = sent_needs[:, None] - returned_needs

    startup_s = prepared.startup_s[groups]
    source_users = draft.startup_users[source, groups]
    target_users = draft.startup_users[:, groups][target]

    def paid_s(users: NDArray[np.int32]) -> Floats:
        return (users > 0) @ startup_s

    at_source_s = paid_s(source_users - users_shifted) - paid_s(source_users)
    at_target_s = paid_s(target_users + users_shifted) - paid_s(target_users)
    return at_source_s, at_target_s


def _startup_needs(draft: Draft, blocks: list[int]) -> tuple[Indexes, NDArray[np.int32]]:
    """The groups that any of the blocks needs, and a table of blocks by those groups with a 1 for each need."""
    groups_by_block = [draft.prepared.groups_of(block) for block in blocks]
    all_needs = np.concatenate([np.empty(0, dtype=np.intp), *groups_by_block])
    groups, columns = np.unique(all_needs, return_inverse=True)
    rows = np.repeat(np.arange(len(blocks)), [len(needed) for needed in groups_by_block])
    needs = np.zeros((len(blocks), len(groups)), dtype=np.int32)
    needs[rows, columns] = 1
    return groups, needs
