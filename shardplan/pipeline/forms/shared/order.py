"""A shared step lists its tests in the order of claiming. Their ranks tell the order that their author gave them."""

from collections.abc import Callable, Sequence
from decimal import Decimal

from shardplan.model import Entry


def authors_order(entries: Sequence[Entry]) -> list[int]:
    """The indexes of the entries, in the order that they would have with no sharing."""
    ranks = {}
    last_rank = Decimal(0)
    for at, entry in enumerate(entries):
        if _is_claimed(entry):
            guard = entry.commands[0].guard
            assert guard
            # A line that has lost its rank stays behind the line above it.
            ranks[at] = last_rank = guard.rank or last_rank
    return _sorted_within_stretches(entries, ranks.__getitem__)


def claiming_order(entries: Sequence[Entry], command_ids: Sequence[str]) -> list[int]:
    """The indexes of the entries, such that the tests come in the order of these ids."""
    position = {command_id: at for at, command_id in enumerate(command_ids)}
    return _sorted_within_stretches(entries, lambda at: position[entries[at].commands[0].id])


def _sorted_within_stretches(entries: Sequence[Entry], key: Callable[[int], Decimal | int]) -> list[int]:
    """Claimed tests change places among themselves, and never across a command that is no test."""
    stretches: list[list[int]] = [[]]
    for at, entry in enumerate(entries):
        if _is_claimed(entry):
            stretches[-1].append(at)
        elif any(command.role != "test" for command in entry.commands):
            stretches.append([])
    order = list(range(len(entries)))
    for stretch in stretches:
        for slot, at in zip(stretch, sorted(stretch, key=key), strict=True):
            order[slot] = at
    return order


def _is_claimed(entry: Entry) -> bool:
    return any(command.is_claimed for command in entry.commands)
