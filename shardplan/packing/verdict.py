"""Find the fewest shards that pass; where none do, what binds and how many shards still help."""

import math
from dataclasses import replace
from typing import Literal

from shardplan.model.assignment import Assignment
from shardplan.packing.cargo import Cargo
from shardplan.packing.fresh import Fresh
from shardplan.packing.problem import Rules
from shardplan.packing.scoring import SLOW_SETUP

Binds = Literal["unit", "set-up", "max-shards", "rules", "variance"]

SETUP_TAKES_ALL = 0.75
"""A typical set-up of this share of the budget leaves so little that more shards mostly buy more set-up."""
SAME_CHANCE = 0.03
SAME_WALL = 0.01


def most_shards(cargo: Cargo) -> int:
    return min(cargo.goal.shards or cargo.goal.max_shards, len(cargo.blocks))


def fewest_passing(fresh: Fresh) -> int | None:
    cargo = fresh.cargo
    assert cargo.scorer
    room_s = cargo.scorer.room_s
    if cargo.seconds_by_itself.max() > room_s:
        return None
    first = max(cargo.fewest_shards, math.ceil(cargo.work_s / room_s) if room_s else 1)
    failing = first - 1
    for passing in _ladder(first, most_shards(cargo)):
        if not fresh.assignment(passing).failed:
            break
        failing = passing
    else:
        return None
    while passing - failing > 1:
        middle = (failing + passing) // 2
        failing, passing = (middle, passing) if fresh.assignment(middle).failed else (failing, middle)
    return passing


def fewest_helping(fresh: Fresh) -> int:
    """For a step that no count saves: the fewest shards that do about as well as any."""
    cargo = fresh.cargo
    scorer, most = cargo.scorer, most_shards(cargo)
    assert scorer
    floor_s = float(cargo.seconds_by_itself.max())
    # With fewer shards than this, the tests of one outlast both the budget and the longest block.
    useful = int(cargo.work_s / max(cargo.goal.budget_s or 0, floor_s, 1e-9)) - 1
    assignments = [fresh.assignment(count) for count in _ladder(max(cargo.fewest_shards, min(useful, most - 2)), most)]
    best_chance = max(assignment.chance or 0 for assignment in assignments)
    assignments = [assignment for assignment in assignments if (assignment.chance or 0) >= best_chance - SAME_CHANCE]

    # While the count is what binds, every shard that shortens the wall at all is wanted.
    tolerance = SAME_WALL if cargo.work_s <= most * max(scorer.room_s, floor_s) else 1e-9
    shortest_s = min(assignment.tail_wall_s or 0 for assignment in assignments)
    good_wall_s = max(scorer.tail_limit_s, shortest_s * (1 + tolerance))
    return next(len(assignment.shards) for assignment in assignments if (assignment.tail_wall_s or 0) <= good_wall_s)


def setup_takes_all(cargo: Cargo) -> bool:
    scorer = cargo.scorer
    assert scorer
    return cargo.goal.count_setup and scorer.forecast.typical_setup_s >= SETUP_TAKES_ALL * scorer.tail_limit_s


def what_binds(fresh: Fresh, assignment: Assignment) -> Binds:
    """Why `assignment`, the best that the goal allows, fails."""
    cargo, scorer = fresh.cargo, fresh.cargo.scorer
    assert scorer
    plain = replace(cargo.problem, rules=Rules())
    unruled = fresh if plain.rules == cargo.problem.rules else Fresh(Cargo(plain, cargo.goal))
    floor_s = float(unruled.cargo.seconds_by_itself.max())
    if floor_s > scorer.room_s:
        return "set-up" if scorer.slow_setup_s > floor_s or setup_takes_all(cargo) else "unit"
    if unruled is not fresh and fewest_passing(unruled):
        return "rules"
    if cargo.seconds_by_itself.max() > scorer.room_s:
        return "rules"
    if setup_takes_all(cargo) and not cargo.goal.shards:
        return "set-up"
    if SLOW_SETUP in assignment.failed:
        return "max-shards"
    most = most_shards(cargo)
    more = {min(count, len(cargo.blocks)) for count in (most + 1, most + 2, most * 3 // 2, 2 * most)} - {most}
    return (
        "max-shards"
        if any(not fresh.assignment(count).failed for count in sorted(more) if count > most)
        else "variance"
    )


def _ladder(first: int, last: int) -> list[int]:
    """Every count up to 16, then steps of an eighth, and always the last."""
    counts = []
    while first < last:
        counts.append(first)
        first += max(1, first // 8)
    return [*counts, last] if counts or first == last else []
