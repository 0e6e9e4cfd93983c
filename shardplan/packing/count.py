"""Choose the shard count and its assignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardplan.forecast import chances
from shardplan.model.assignment import Assignment
from shardplan.packing.cargo import Cargo
from shardplan.packing.fresh import Fresh
from shardplan.packing.problem import Goal, Problem
from shardplan.packing.scoring import Scorer
from shardplan.packing.stability import replan
from shardplan.packing.verdict import Binds, fewest_helping, fewest_passing, most_shards, setup_takes_all, what_binds

FULL_SWEEP = 16


@dataclass(frozen=True)
class Choice:
    assignment: Assignment
    """The fewest shards that pass. If none do, the fewest that do about as well as any."""
    sweep: list[Assignment]
    """Ascending counts, from the fewest that the rules allow to one past the chosen. Thinned above 16."""
    fits: bool
    """Also True without a budget or a forecast."""
    binds: Binds | None
    """Why the assignment does not fit. A forced count that is too small gives "max-shards"."""
    moved: list[int]
    """Units that leave their present shard. A new unit has none to leave."""
    kept: bool
    """The present plan stands exactly as it is."""


def choose(problem: Problem, goal: Goal) -> Choice:
    """Raises InputError if the rules conflict with each other, or with the count."""
    cargo = Cargo(problem, goal)
    fresh = Fresh(cargo)
    count = _best_count(fresh)
    sharded = len(problem.present) > 0 and problem.present_count > 0
    assignment = replan(fresh, count) if sharded else fresh.assignment(count)
    count = len(assignment.shards)

    moved, kept = [], False
    if sharded:
        present = np.array(problem.present)
        changed = sorted(u for index, shard in enumerate(assignment.shards) for u in shard if present[u] != index)
        moved = [unit for unit in changed if present[unit] >= 0]
        kept = not changed and count == problem.present_count
    return Choice(
        assignment=assignment,
        sweep=[assignment if other == count else fresh.assignment(other) for other in _swept_counts(cargo, count)],
        fits=not assignment.failed,
        binds=what_binds(fresh, assignment) if assignment.failed else None,
        moved=moved,
        kept=kept,
    )


def layout_for(problem: Problem, goal: Goal, count: int) -> Assignment:
    """What `choose` gives with the count forced."""
    fresh = Fresh(Cargo(problem, replace(goal, shards=count)))
    count = _best_count(fresh)
    return replan(fresh, count) if len(problem.present) and problem.present_count else fresh.assignment(count)


def evaluate(problem: Problem, goal: Goal, shards: list[list[int]]) -> Assignment:
    """The figures of a given assignment. It may have empty shards, and is not held to the rules."""
    ordered = [sorted(shard) for shard in shards]
    if problem.forecast is None:
        return Assignment(ordered)
    return Scorer(problem, goal, problem.forecast).assignment([np.array(shard, dtype=np.intp) for shard in ordered])


def evaluate_with_waits(
    problem: Problem, goal: Goal, assignment: Assignment, usual: Sequence[float], own: Sequence[float]
) -> Assignment:
    """Each shard draws one of the queue's `usual` waits, and then waits its `own` time behind the build's jobs."""
    forecast = problem.forecast
    assert forecast
    drawn = np.sort(np.array(usual or [0.0]))
    waits = drawn[(chances.uniform("wait", 1)[0] * len(drawn)).astype(np.intp)]
    typical_s, paid = float(np.median(drawn)), float(goal.count_setup)
    before = replace(
        forecast,
        setup_draws=np.sort(forecast.setup_draws * paid + waits),
        slow_setup_s=forecast.slow_setup_s * paid + typical_s,
    )
    waited = Scorer(problem, replace(goal, count_setup=True), before).assignment(
        [np.array(s, dtype=np.intp) for s in assignment.shards], own
    )
    # A timeout does not count waiting.
    return replace(waited, rare_wall_s=assignment.rare_wall_s, wait_s=typical_s + max(own))


def _best_count(fresh: Fresh) -> int:
    cargo, goal = fresh.cargo, fresh.cargo.goal
    if goal.max_shards < 1 or (goal.shards is not None and goal.shards < 1):
        raise ValueError("a step needs at least one shard")
    most = most_shards(cargo)
    cargo.check_count(most, "the shard count" if goal.shards else "max-shards")
    if goal.shards:
        return most
    if cargo.scorer is None or goal.budget_s is None:
        raise ValueError("choosing a count needs a forecast and a budget")
    if count := fewest_passing(fresh):
        return count
    if setup_takes_all(cargo):
        return min(max(cargo.fewest_shards, cargo.problem.present_count), most)
    return fewest_helping(fresh)


def _swept_counts(cargo: Cargo, chosen: int) -> list[int]:
    counts = {cargo.fewest_shards, chosen - 1, chosen, chosen + 1}
    counts.update(range(1, chosen) if chosen <= FULL_SWEEP else (2**power for power in range(chosen.bit_length())))
    return sorted(count for count in counts if cargo.fewest_shards <= count <= len(cargo.blocks))
