"""The best assignment at each count, without regard to the present plan."""

import numpy as np

from shardplan.forecast.observed import Floats, Indexes
from shardplan.model.assignment import Assignment
from shardplan.packing.cargo import Cargo
from shardplan.packing.improve import level, steady
from shardplan.packing.packing import NOTHING, Packing
from shardplan.packing.scoring import Scorer
from shardplan.packing.seating import seat
from shardplan.partitioning.partition import assign

NEAR_MISS = 0.03
"""The quick packing is seldom further than this from the best."""
HOPELESS, CERTAIN = 0.02, 0.998


class Fresh:
    """Packs each count once, when it is first asked for."""

    def __init__(self, cargo: Cargo) -> None:
        self.cargo = cargo
        self._places: dict[int, Indexes] = {}
        self._layouts: dict[int, Assignment] = {}

    def place(self, count: int) -> Indexes:
        if count not in self._places:
            self._places[count] = _numbered_by_first_block(self._pack(count).place)
        return self._places[count]

    def assignment(self, count: int) -> Assignment:
        if count not in self._layouts:
            self._layouts[count] = self.cargo.assignment(self.place(count), count)
        return self._layouts[count]

    def _pack(self, count: int) -> Packing:
        cargo, scorer = self.cargo, self.cargo.scorer
        if count == 1 or count == len(cargo.blocks):
            return Packing(cargo, np.arange(len(cargo.blocks)) % count, count)
        packing = self._balanced(count, cargo.seconds, quick=count != cargo.goal.shards)
        if scorer is None or cargo.goal.budget_s is None:
            return packing
        lightest_possible = max(cargo.work_s / count, cargo.seconds_by_itself.max())
        if lightest_possible <= scorer.room_s < packing.test_s.max() <= scorer.room_s * (1 + NEAR_MISS):
            packing = self._balanced(count, cargo.seconds, quick=False)
        # Past the slow set-up gate, the heaviest shard is not to get heavier still.
        ceiling_s = max(scorer.room_s, float(packing.test_s.max()) * (1 + 1e-9))
        chance = _chance(scorer, packing)
        if HOPELESS < chance < CERTAIN:
            cautious = self._balanced(count, cargo.cautious_seconds, quick=True)
            if cautious.test_s.max() <= ceiling_s and _chance(scorer, cautious) > chance:
                packing = cautious
            steady(packing, ceiling_s)
        return packing

    def _balanced(self, count: int, seconds: Floats, *, quick: bool) -> Packing:
        cargo = self.cargo
        place = np.full(len(cargo.blocks), NOTHING)
        shared = count - len(cargo.blocks.alone)
        place[cargo.blocks.alone] = np.arange(shared, count)
        free = np.flatnonzero(place == NOTHING)

        even = place.copy()
        even[free] = assign(seconds[free], shared, quick=quick)
        rivals = cargo.blocks.rivals
        starts = [] if any((even[others] == even[block]).any() for block, others in rivals.items()) else [even]
        if starts and not len(cargo.needy_block):
            return Packing(cargo, even, count)
        if rivals:
            seats = seat(rivals, seconds, shared) or cargo.tightest_seats
            place[list(seats)] = list(seats.values())
            starts.append(place)
        else:
            place[free] = self._group_by_group(free, seconds, shared)
            starts.append(place)
        packings = [Packing(cargo, start, count) for start in starts]
        for packing in packings:
            packing.fill()
            level(packing)
        return min(packings, key=lambda packing: (packing.test_s.max(), packing.test_s.sum()))

    def _group_by_group(self, blocks: Indexes, seconds: Floats, shards: int) -> Indexes:
        """Lays the groups end to end and cuts the row into equal parts, so few groups pay start-up twice."""
        group = np.full(len(seconds), len(self.cargo.startup_s))
        group[self.cargo.needy_block] = self.cargo.needed_group
        order = np.lexsort((-seconds[blocks], group[blocks]))
        in_row = group[blocks][order]
        opens_group = np.diff(in_row, prepend=-1) != 0
        length = seconds[blocks][order] + opens_group * np.append(self.cargo.startup_s, 0)[in_row] + 1e-9
        middle = np.cumsum(length) - length / 2
        shard = np.empty_like(order)
        shard[order] = np.minimum(middle / length.sum() * shards, shards - 1).astype(np.intp)
        return shard


def _chance(scorer: Scorer, packing: Packing) -> float:
    loads = scorer.loads(packing.cargo.shards(packing.place, packing.count))
    return float(scorer.fits(loads).prod(axis=0).mean())


def _numbered_by_first_block(place: Indexes) -> Indexes:
    _, first_block = np.unique(place, return_index=True)
    return np.argsort(np.argsort(first_block))[place]
