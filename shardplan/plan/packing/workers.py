"""When a shard's long tests end, where a command's workers run its tests side by side."""

import heapq
from typing import NamedTuple

import numpy as np

from shardplan.plan.forecast.observed import Floats

# A wait under this share of the work is taken from the quick bound, as a closer look could gain no more than that.
_SMALL_WAIT = 0.02
# Tests under this share of the longest are spread evenly over the workers, which keeps the turns to play out few.
_SHORT_TEST = 0.1


class Ending(NamedTuple):
    """A test that may still be running when the other workers are done."""

    place: int  # Of its unit, among those that were given.
    start_s: float
    length_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + self.length_s


def last_tests(shares_s: Floats, overhang_s: Floats, workers: int) -> list[Ending]:
    """`shares_s` are the units' shares of the clock, in the order that they run. Empty if no test outlasts the rest."""
    work_s = float(shares_s.sum())
    lengths_s = np.where((overhang_s > 0) & (shares_s > 0), shares_s + overhang_s, 0.0)
    # A test starts no later than if all workers had been busy with the units before it.
    latest_starts_s = shares_s.cumsum() - shares_s
    place = int((latest_starts_s + lengths_s).argmax())
    bound = Ending(place, float(latest_starts_s[place]), float(lengths_s[place]))
    if not bound.length_s or bound.end_s <= work_s:
        return []
    if bound.end_s <= work_s * (1 + _SMALL_WAIT):
        return [bound]
    return _played_out(shares_s, lengths_s, latest_starts_s, workers)


def _played_out(shares_s: Floats, lengths_s: Floats, latest_starts_s: Floats, workers: int) -> list[Ending]:
    """Gives each long test to the worker that is free first. Returns each worker's last one."""
    is_long = lengths_s >= _SHORT_TEST * lengths_s.max()
    spread_s = np.maximum(shares_s - is_long * lengths_s / workers, 0)
    spread_before_s = spread_s.cumsum() - spread_s
    busy = [(0.0, worker) for worker in range(workers)]
    last: dict[int, Ending] = {}
    for place in np.flatnonzero(is_long).tolist():
        busy_s, worker = busy[0]
        length_s = float(lengths_s[place])
        heapq.heapreplace(busy, (busy_s + length_s, worker))
        start_s = min(busy_s + spread_before_s[place], latest_starts_s[place])
        ending = Ending(place, float(start_s), length_s)
        # Where there are more workers than is known, a test may end before the one that it seems to follow.
        if worker not in last or ending.end_s > last[worker].end_s:
            last[worker] = ending
    return list(last.values())
