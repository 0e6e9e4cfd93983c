"""Chooses the shard count and its assignment, or scores a given one. Other packages enter here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardplan.plan.forecast import random_numbers
from shardplan.plan.forecast.observed import Indexes
from shardplan.plan.packing.assignment import Assignment, Claim
from shardplan.plan.packing.binds import Binds, what_binds
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.fewest import fewest_helping, fewest_passing, setup_dominates
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.problem import Goal, Problem
from shardplan.plan.packing.scoring import Scorer
from shardplan.plan.packing.sharing.by_count import SharedByCount
from shardplan.plan.packing.sharing.scoring import SharedScorer, Waits
from shardplan.plan.packing.sharing.stability import replan_shared
from shardplan.plan.packing.stability import replan

FULL_SWEEP_UP_TO = 16
"""Up to this count, the default `max_shards`, the sweep shows every smaller one. Each costs a packing."""


@dataclass(frozen=True)
class Choice:
    """The chosen assignment, with the evidence for it."""

    assignment: Assignment
    """The fewest shards that pass. If no count passes, the fewest that do about as well as any."""
    sweep: list[Assignment]
    """The counts compared, from the fewest that the rules allow to one past the chosen. Some are left out above 16."""
    fits: bool
    """Whether the assignment passes both gates. It is also True without a budget or a forecast."""
    binds: Binds | None
    """Why the assignment does not fit. A forced count that is too small gives "max-shards"."""
    moved: list[int]
    """The units that leave their present shard. A new unit has none to leave."""
    kept: bool
    """Whether the present assignment stands exactly as it is."""
    with_guards: Assignment | None = None
    """Where shards share work, what guards would need for the same units and goal."""


def choose(problem: Problem, goal: Goal) -> Choice:
    """Raises InputError if the rules conflict with each other, or with the count."""
    prepared = PreparedProblem(problem, goal)
    by_count = SharedByCount(prepared) if problem.sharing else BestByCount(prepared)
    best_count = _best_count(by_count)

    is_sharded = len(problem.present) > 0 and problem.present_count > 0
    if is_sharded:
        assignment = _replanned(by_count, best_count)
        changed = _units_on_another_shard(problem, assignment)
        moved = [unit for unit in changed if problem.present[unit] >= 0]
        kept = not changed and len(assignment.shards) == problem.present_count
        kept = kept and assignment.claims == _claims_today(problem)
    else:
        assignment = by_count.assignment(best_count)
        moved = []
        kept = False

    binds = None
    if assignment.failed:
        binds = what_binds(by_count, assignment)
    return Choice(
        assignment=assignment,
        sweep=_sweep(by_count, assignment),
        fits=not assignment.failed,
        binds=binds,
        moved=moved,
        kept=kept,
        with_guards=_best_with_guards(by_count, assignment),
    )


def evaluate(problem: Problem, goal: Goal, shards: list[list[int]], claims: tuple[Claim, ...] = ()) -> Assignment:
    """Works out the figures of a given assignment. It may have empty shards, and is not held to the rules."""
    ordered = [sorted(units) for units in shards]
    if problem.forecast is None:
        return Assignment(ordered, claims=claims)
    scorer = Scorer(problem, goal, problem.forecast)
    owners = scorer.assignment(_as_arrays(ordered))
    if not claims:
        return owners
    return SharedScorer(problem, scorer).assignment(owners, claims)


def evaluate_owners(problem: Problem, goal: Goal, shards: list[list[int]]) -> Assignment:
    """As `evaluate`, but where the problem's shards share work it also chooses their claims."""
    owners = evaluate(problem, goal, shards)
    if problem.sharing is None:
        return owners
    by_count = SharedByCount(PreparedProblem(problem, goal))
    if problem.sharing.today:
        return by_count.as_today_for(owners)
    return by_count.best_for(owners)


def evaluate_with_waits(
    problem: Problem, goal: Goal, assignment: Assignment, usual: Sequence[float], own: Sequence[float]
) -> Assignment:
    """Scores an assignment with the wait for an agent counted in.

    Each shard draws one of the queue's `usual` waits. It then waits behind other jobs of the same build, for as many
    seconds as its entry in `own` says.
    """
    forecast = problem.forecast
    assert forecast
    usual_waits = np.sort(np.array(usual or [0.0]))
    typical_wait_s = float(np.median(usual_waits))
    quantiles = random_numbers.uniform("wait", 1)[0]
    wait_draws = usual_waits[(quantiles * len(usual_waits)).astype(np.intp)]

    # A wait comes before the tests just as set-up does, so it is scored as a part of set-up.
    if goal.count_setup:
        setup_draws = forecast.setup_draws + wait_draws
        slow_setup_s = forecast.slow_setup_s + typical_wait_s
    else:
        setup_draws = wait_draws.astype(np.float64)
        slow_setup_s = typical_wait_s
    with_waits = replace(forecast, setup_draws=np.sort(setup_draws), slow_setup_s=slow_setup_s)
    scorer = Scorer(problem, replace(goal, count_setup=True), with_waits)
    waited = scorer.assignment(_as_arrays(assignment.shards), own)
    waited = replace(waited, wait_s=typical_wait_s + max(own))
    if assignment.claims:
        shared_scorer = SharedScorer(problem, Scorer(problem, goal, forecast), Waits(usual_waits, own))
        waited = shared_scorer.assignment(waited, assignment.claims)

    # The rare wall sets the step's timeout, and a timeout does not count waiting.
    return replace(waited, rare_wall_s=assignment.rare_wall_s)


def _replanned(by_count: BestByCount, best_count: int) -> Assignment:
    if isinstance(by_count, SharedByCount):
        return replan_shared(by_count, best_count)
    return replan(by_count, best_count)


def _claims_today(problem: Problem) -> tuple[Claim, ...]:
    return tuple(problem.sharing.today) if problem.sharing else ()


def _best_with_guards(by_count: BestByCount, chosen: Assignment) -> Assignment | None:
    if not isinstance(by_count, SharedByCount) or not chosen.without_store:
        return None
    return by_count.with_guards.assignment(_best_count(by_count.with_guards))


def _best_count(by_count: BestByCount) -> int:
    prepared = by_count.prepared
    goal = prepared.goal
    if goal.max_shards < 1 or (goal.shards is not None and goal.shards < 1):
        raise ValueError("a step needs at least one shard")
    prepared.check_rules_fit()
    if goal.shards:
        return prepared.most_shards
    if prepared.scorer is None or goal.budget_s is None:
        raise ValueError("choosing a count needs a forecast and a budget")

    count = fewest_passing(by_count)
    if count is not None:
        return count
    if setup_dominates(prepared):
        # More shards would be of little use, so the count stays as near to today's as the limits allow.
        count = max(prepared.fewest_shards, prepared.problem.present_count)
        return min(count, prepared.most_shards)
    return fewest_helping(by_count)


def _units_on_another_shard(problem: Problem, assignment: Assignment) -> list[int]:
    """The units that are not on their present shard, new ones included, in ascending order."""
    changed: list[int] = []
    for shard, units in enumerate(assignment.shards):
        changed.extend(unit for unit in units if problem.present[unit] != shard)
    return sorted(changed)


def _sweep(by_count: BestByCount, chosen: Assignment) -> list[Assignment]:
    prepared = by_count.prepared
    chosen_count = len(chosen.shards)
    counts = {prepared.fewest_shards, chosen_count - 1, chosen_count, chosen_count + 1}
    if chosen_count <= FULL_SWEEP_UP_TO:
        counts.update(range(1, chosen_count))
    else:
        counts.update(2**power for power in range(chosen_count.bit_length()))

    sweep = []
    for count in sorted(counts):
        if count == chosen_count:
            sweep.append(chosen)
        elif prepared.fewest_shards <= count <= len(prepared.blocks):
            sweep.append(by_count.assignment(count))
    return sweep


def _as_arrays(shards: list[list[int]]) -> list[Indexes]:
    return [np.array(units, dtype=np.intp) for units in shards]
