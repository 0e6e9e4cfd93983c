"""The fast first answer: longest first, then swaps that lighten the heaviest shard."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Sequence

_UNITS_TRIED = 24  # Of the heaviest shard, for each partner: more only slows large inputs down.


def longest_first(sizes: Sequence[int], shards: int) -> list[int]:
    """The shard of each unit, when each in turn goes to the lightest. Sizes come largest first."""
    heap = list(range(shards))  # load * shards + shard: plain integers compare much faster than pairs.
    return [heapq.heapreplace(heap, heap[0] + size * shards) % shards for size in sizes]


def level(sizes: Sequence[int], shard_of: Sequence[int], shards: int, *, goal: int, steps: int) -> list[int]:
    """Moves or swaps single units until the heaviest shard is down to `goal`, or nothing lightens it."""
    # Each shard starts with a unit of size zero that stays put: a swap with it is a move.
    held = [[(0, -1)] for _ in range(shards)]
    loads = [0] * shards
    for unit in reversed(range(len(sizes))):
        held[shard_of[unit]].append((sizes[unit], unit))
        loads[shard_of[unit]] += sizes[unit]
    for units in held:
        units.sort()

    result = list(shard_of)
    while steps > 0:
        *partners, heavy = sorted(range(shards), key=loads.__getitem__)
        if loads[heavy] <= goal:
            break
        offered = held[heavy][1 :: 1 + len(held[heavy]) // _UNITS_TRIED]
        steps -= shards // 8
        for light in partners:
            steps -= len(offered)
            if swap := _evenest_swap(offered, held[light], loads[heavy] - loads[light]):
                break
        else:
            break
        for (size, unit), source, target in ((swap[0], heavy, light), (swap[1], light, heavy)):
            if unit >= 0:
                del held[source][bisect_left(held[source], (size, unit))]
                insort(held[target], (size, unit))
                loads[source] -= size
                loads[target] += size
                result[unit] = target
    return result


def _evenest_swap(
    heavy: list[tuple[int, int]], light: list[tuple[int, int]], gap: int
) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """The two (size, unit) pairs whose swap leaves the smallest gap, if any narrows it."""
    best, best_gap = None, gap
    for given in heavy:
        ideal = bisect_left(light, (given[0] - gap // 2,))
        for taken in light[ideal - 1 if ideal else 0 : ideal + 1]:
            new_gap = abs(gap - 2 * (given[0] - taken[0]))
            if new_gap < best_gap:
                best, best_gap = (given, taken), new_gap
    return best
