"""Seat the blocks that `apart` rules separate: graph colouring by bounded backtracking."""

from collections.abc import Mapping, Sequence

from shardplan.forecast.observed import Floats

BACKTRACKS = 5000


def seat(rivals: Mapping[int, Sequence[int]], seconds: Floats, shards: int) -> dict[int, int] | None:
    """A shard for each block in `rivals`, the lightest where there is a choice. None if no seating is found."""
    seats: dict[int, int] = {}
    loads = [0.0] * shards
    untried: list[tuple[int, list[int]]] = []
    backtracks = 0

    def barred(block: int) -> set[int]:
        return {seats[rival] for rival in rivals[block] if rival in seats}

    while len(seats) < len(rivals):
        waiting = (block for block in rivals if block not in seats)
        block = max(waiting, key=lambda block: (len(barred(block)), seconds[block]))
        # Unused shards are all alike, so only one is worth trying.
        open_shards = set(range(min(shards, max(seats.values(), default=-1) + 2))) - barred(block)
        options = sorted(open_shards, key=lambda shard: (-loads[shard], -shard))
        while not options:
            backtracks += 1
            if not untried or backtracks > BACKTRACKS:
                return None
            block, options = untried.pop()
            loads[seats.pop(block)] -= seconds[block]
        seats[block] = options.pop()
        loads[seats[block]] += seconds[block]
        untried.append((block, options))
    return seats


def fewest_seats(rivals: Mapping[int, Sequence[int]], seconds: Floats) -> dict[int, int]:
    """A seating on as few shards as the search finds."""
    best = seat(rivals, seconds, len(rivals)) or {}
    while best and (fewer := seat(rivals, seconds, max(best.values()))):
        best = fewer
    return best
