"""Keep the present plan, or reach a good one from it by few moves.

`_keepable` depends only on the evidence and the plan, and holds for whatever `replan` returns.
So planning again changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from shardplan.forecast.observed import Indexes
from shardplan.model.assignment import Assignment
from shardplan.packing.cargo import Cargo
from shardplan.packing.fresh import Fresh
from shardplan.packing.improve import level, steady
from shardplan.packing.packing import NOTHING, Packing
from shardplan.packing.verdict import most_shards

CLEAR_RISK = 0.5
"""Fewer shards clearly pass if they use at most this share of the risk allowed..."""
CLEAR_ROOM = 0.02
"""...and leave this share of the budget over at the slow set-up gate."""
UNBALANCED, UNBALANCED_BY_COUNT, REBALANCED = 1.1, 1.5, 1.03
WORSE_CHANCE = 0.05
RETURNS_TRIED = 40


@dataclass(frozen=True)
class Aim:
    heaviest_s: float
    chance: float

    def met_by(self, assignment: Assignment) -> bool:
        return _heaviest(assignment) <= self.heaviest_s and (assignment.chance or 0) >= self.chance


def replan(fresh: Fresh, best_count: int) -> Assignment:
    """`best_count` is what a fresh plan would have."""
    cargo = fresh.cargo
    present, present_count = np.array(cargo.problem.present), cargo.problem.present_count
    home = _homes(cargo, present)
    if cargo.fewest_shards <= present_count <= most_shards(cargo) and (start := _start(cargo, home, present_count)):
        assignment = cargo.assignment(start.place, present_count)
        if _keepable(fresh, assignment, best_count):
            return assignment
        if present_count > best_count and _count_may_stay(fresh, present_count, best_count):
            return _repair(fresh, present, home, present_count)
    return _repair(fresh, present, home, best_count)


def _keepable(fresh: Fresh, assignment: Assignment, best_count: int) -> bool:
    goal, count, best = fresh.cargo.goal, len(assignment.shards), fresh.assignment(best_count)
    if assignment.chance is not None and not assignment.failed:
        return count == best_count or not (goal.shards or _fewer_clearly_pass(fresh, count, best_count))
    if count != best_count or (best.chance is not None and not best.failed):
        return False
    # Without times, an uneven plan may well know better than we do.
    slack = UNBALANCED if fresh.cargo.scorer else UNBALANCED_BY_COUNT
    return Aim(_heaviest(best) * slack, (best.chance or 0) - WORSE_CHANCE).met_by(assignment)


def _count_may_stay(fresh: Fresh, count: int, best_count: int) -> bool:
    if fresh.cargo.goal.shards or fresh.assignment(count).failed:
        return False
    return not _fewer_clearly_pass(fresh, count, best_count)


def _fewer_clearly_pass(fresh: Fresh, count: int, best_count: int) -> bool:
    scorer = fresh.cargo.scorer
    assert scorer
    if fresh.assignment(best_count).failed:
        return False
    # Two spare shards are clear enough, however narrowly the fewest pass.
    if count - best_count > max(1, count // 8):
        return True
    clear = Aim(scorer.room_s - CLEAR_ROOM * scorer.tail_limit_s, 1 - CLEAR_RISK * (1 - scorer.goal.confidence))
    return any(
        clear.met_by(fresh.assignment(fewer)) for fewer in {best_count, count - 1} if best_count <= fewer < count
    )


def _repair(fresh: Fresh, present: Indexes, home: Indexes, count: int) -> Assignment:
    cargo, best = fresh.cargo, fresh.assignment(count)
    if cargo.scorer and best.chance is not None and not best.failed:
        aim = Aim(cargo.scorer.room_s, cargo.goal.confidence)
    else:
        aim = Aim(_heaviest(best) * REBALANCED, max(0, (best.chance or 0) - WORSE_CHANCE / 2))

    def moves(place: Indexes) -> int:
        return int(np.count_nonzero((place[cargo.blocks.of_unit] != present) & (present != NOTHING)))

    reached = [_renumbered(fresh.place(count), home, cargo.units, count)]
    # Step-by-step search finds the fewest moves. Shedding first copes with thousands of them.
    even_s = cargo.work_s / count
    for shed_to_s in (np.inf, aim.heaviest_s, (aim.heaviest_s + even_s) / 2, even_s):
        if packing := _start(cargo, home, count, shed_to_s):
            level(packing, aim.heaviest_s, home)
            if aim.chance:
                steady(packing, max(aim.heaviest_s, packing.test_s.max()), aim.chance, home)
            if aim.met_by(cargo.assignment(packing.place, count)):
                reached.append(packing.place)
                if moves(packing.place) <= 1:
                    break
    packing = Packing(cargo, min(reached, key=moves), count)
    _send_home(packing, home, aim)
    return cargo.assignment(packing.place, count)


def _homes(cargo: Cargo, present: Indexes) -> Indexes:
    """Each block's shard today. A block that is split today belongs where most of it is."""
    home = present[cargo.blocks.first_unit]
    for block, units in cargo.blocks.joined.items():
        shards = present[units]
        home[block] = np.bincount(shards[shards >= 0]).argmax() if (shards >= 0).any() else NOTHING
    return home


def _start(cargo: Cargo, home: Indexes, count: int, shed_to_s: float = np.inf) -> Packing | None:
    """The present plan on `count` shards, with the rules kept, every block placed and no shard empty."""
    packing = Packing(cargo, np.where((home < count) & ~cargo.is_alone, home, NOTHING), count)
    for block in sorted(cargo.blocks.rivals, key=lambda block: cargo.units[block]):
        if packing.place[block] != NOTHING and not packing.open_to(block)[packing.place[block]]:
            packing.put(block, NOTHING)
    _clear_for_alone(packing, home)
    for shard in np.flatnonzero((packing.test_s > shed_to_s) & ~packing.closed).tolist():
        blocks = np.flatnonzero(packing.place == shard)
        for block in blocks[np.argsort(-cargo.seconds[blocks], kind="stable")].tolist():
            if cargo.seconds[block] > 0 and packing.test_s[shard] - cargo.seconds[block] >= shed_to_s:
                packing.put(block, NOTHING)
    return packing if packing.fill() else None


def _clear_for_alone(packing: Packing, home: Indexes) -> None:
    """Seats each `alone` block on the shard that the fewest units must leave."""
    units = packing.cargo.units
    # Those that already have a shard to themselves come first, so that no other takes it.
    settled = [block for block in packing.cargo.blocks.alone if 0 <= home[block] < packing.count]
    for block in settled:
        if not packing.sizes[home[block]]:
            packing.put(block, int(home[block]))
    for block in packing.cargo.blocks.alone:
        if packing.place[block] == NOTHING:
            placed = packing.place != NOTHING
            leaving = np.bincount(packing.place[placed], units[placed], packing.count)
            cost = np.where(packing.closed, np.inf, leaving + (np.arange(packing.count) != home[block]))
            shard = int(cost.argmin())
            for other in np.flatnonzero(packing.place == shard).tolist():
                packing.put(other, NOTHING)
            packing.put(block, shard)


def _send_home(packing: Packing, home: Indexes, aim: Aim) -> None:
    """Undoes the moves that later ones made needless."""
    away = np.flatnonzero((packing.place != home) & (home >= 0) & (home < packing.count))
    for block in away.tolist() if len(away) <= RETURNS_TRIED else ():
        shard = int(packing.place[block])
        if packing.sizes[shard] > 1 and packing.open_to(block)[home[block]]:
            packing.put(block, int(home[block]))
            if not aim.met_by(packing.cargo.assignment(packing.place, packing.count)):
                packing.put(block, shard)


def _renumbered(place: Indexes, home: Indexes, units: Indexes, count: int) -> Indexes:
    """Gives each shard the present index that it shares most with."""
    staying = (home >= 0) & (home < count)
    pairs, pair = np.unique(place[staying] * count + home[staying], return_inverse=True)
    index: dict[int, int] = {}
    unused = set(range(count))
    for best in pairs[np.argsort(-np.bincount(pair, units[staying]), kind="stable")].tolist():
        shard, today = divmod(best, count)
        if shard not in index and today in unused:
            index[shard] = today
            unused.remove(today)
    spare = iter(sorted(unused))
    return np.array([index[shard] if shard in index else next(spare) for shard in range(count)])[place]


def _heaviest(assignment: Assignment) -> float:
    return max(assignment.test_s or [len(shard) for shard in assignment.shards])
