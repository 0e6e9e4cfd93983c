"""Finds shards for the blocks that `apart` rules separate. This is graph colouring, by backtracking with a limit."""

from collections.abc import Mapping, Sequence

from shardplan.plan.forecast.observed import Floats

MOST_BACKTRACKS = 5000
"""The search gives up after this many. More would solve harder sets of rules, but take longer to refuse the rest."""


def separate(apart_from: Mapping[int, Sequence[int]], seconds: Floats, shards: int) -> dict[int, int] | None:
    """Gives each block in `apart_from` a shard, the lightest where there is a choice. None if no way is found."""
    shard_of: dict[int, int] = {}
    loads = [0.0] * shards
    # Each placed block, in order, with the shards that have not been tried for it yet.
    trail: list[tuple[int, list[int]]] = []
    backtracks = 0

    def barred_shards(block: int) -> set[int]:
        return {shard_of[other] for other in apart_from[block] if other in shard_of}

    def difficulty(block: int) -> tuple[int, float]:
        return len(barred_shards(block)), seconds[block]

    while len(shard_of) < len(apart_from):
        unplaced = [block for block in apart_from if block not in shard_of]
        block = max(unplaced, key=difficulty)

        # Unused shards are all alike, so only one of them is worth trying.
        shards_in_use = max(shard_of.values(), default=-1) + 1
        open_shards = set(range(min(shards, shards_in_use + 1))) - barred_shards(block)
        lightest_last = sorted(open_shards, key=lambda shard: (-loads[shard], -shard))

        while not lightest_last:
            backtracks += 1
            if not trail or backtracks > MOST_BACKTRACKS:
                return None
            block, lightest_last = trail.pop()
            shard = shard_of.pop(block)
            loads[shard] -= seconds[block]

        shard = lightest_last.pop()
        shard_of[block] = shard
        loads[shard] += seconds[block]
        trail.append((block, lightest_last))
    return shard_of


def separate_on_fewest_shards(apart_from: Mapping[int, Sequence[int]], seconds: Floats) -> dict[int, int]:
    """Repeats `separate` with one shard fewer each time, and returns its last success."""
    best = separate(apart_from, seconds, len(apart_from)) or {}
    while best:
        shards_in_use = max(best.values()) + 1
        tighter = separate(apart_from, seconds, shards_in_use - 1)
        if not tighter:
            break
        best = tighter
    return best
