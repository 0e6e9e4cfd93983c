"""Chooses the shard count and its assignment, or scores a given one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from shardplan.plan.forecast import Floats, Forecast, Indexes, uniform
from shardplan.plan.packing.packer import Packer
from shardplan.plan.packing.problem import NO_SHARD, Assignment, Binds, Choice, Claim, Goal, Problem, Rules
from shardplan.plan.packing.scoring import ROUNDING, SLOW_SETUP_GATE, Scorer
from shardplan.plan.packing.simulation import Waits, with_claims
from shardplan.plan.packing.sizing import Sizer
from shardplan.plan.packing.stability import replan, replan_sizes

DOMINANT_SETUP_FRACTION = 0.75
"""A typical set-up of this fraction of the budget leaves so little time that more shards mostly buy more set-up."""
SAME_CHANCE = 0.03
"""Of counts that all fail, those within this of the best chance are as good. More saves shards and costs chance."""
SAME_WALL = 0.01
"""Walls within this fraction of the shortest are as good, likewise. More saves shards and costs time."""
FULL_SWEEP_UP_TO = 16
"""Up to this count, the default `max_shards`, the sweep shows every smaller one. Each costs a packing."""


def choose(problem: Problem, goal: Goal) -> Choice:
    """Raises InputError if the rules conflict with each other, or with the count."""
    if goal.max_shards < 1 or (goal.shards is not None and goal.shards < 1):
        raise ValueError("a step needs at least one shard")
    packer = Packer(problem, goal)
    packer.check_rules_fit()
    best_count = _best_count(packer)
    is_replanned = bool(problem.present and problem.present_count)
    sweep = partial(_sweep, packer, packer.best)

    # One forced shard is the step as its author wrote it.
    if problem.sizes and packer.scorer and (goal.shards != 1 or goal.is_upkeep):
        sizer = Sizer(packer, packer.best(best_count))
        assignment = replan_sizes(sizer) if is_replanned else sizer.best
        sweep = partial(_sweep, packer, sizer.at_count)
        with_guards = sizer.with_guards if assignment.without_store else None
    else:
        assignment = replan(packer, best_count) if is_replanned else packer.best(best_count)
        with_guards = packer.owners(_best_count(packer.with_guards())) if assignment.without_store else None

    moved = []
    kept = False
    if is_replanned:
        changed = []
        for shard, units in enumerate(assignment.shards):
            changed += [unit for unit in units if problem.present[unit] != shard]
        moved = sorted(unit for unit in changed if problem.present[unit] != NO_SHARD)
        has_todays_claims = assignment.claims == (problem.sharing.today if problem.sharing else ())
        has_todays_jobs = len(assignment.shards) == problem.present_count and assignment.gpus == problem.present_gpus
        kept = not changed and has_todays_jobs and has_todays_claims
    binds = _what_binds(packer, assignment) if assignment.failed else None
    return Choice(assignment, partial(sweep, assignment), binds, moved, kept, with_guards)


def evaluate(
    problem: Problem, goal: Goal, shards: list[list[int]], claims: tuple[Claim, ...] = (), gpus: tuple[int, ...] = ()
) -> Assignment:
    """Works out the figures of a given assignment. It may have empty shards, and is not held to the rules."""
    if problem.forecast is None:
        return Assignment([sorted(units) for units in shards], claims=claims, gpus=gpus)
    scorer = Scorer(problem, goal).on(gpus)
    owners = scorer.assignment(_as_arrays(shards))
    return with_claims(scorer, owners, claims) if claims else owners


def with_owners(problem: Problem, goal: Goal, shards: list[list[int]]) -> Assignment:
    """As `evaluate`, but it finds the shards' sizes and, where they share work, their claims, as near to today's."""
    owners = evaluate(problem, goal, shards, gpus=problem.smallest_sizes(shards))
    claims = Packer(problem, goal).claims if problem.sharing else None
    return next(claims.least_change_first(owners)) if claims else owners


def evaluate_with_waits(
    problem: Problem, goal: Goal, assignment: Assignment, usual: Sequence[Sequence[float]], own: Sequence[float]
) -> Assignment:
    """Each shard draws one of the `usual` waits of its size's queue, and then waits its `own` seconds behind others."""
    usual_waits = [np.sort(np.array(waits or [0.0], dtype=np.float64)) for waits in usual]

    # A wait comes before the tests just as set-up does, so it is scored as a part of set-up.
    def with_the_wait(waits: Floats, forecast: Forecast) -> Forecast:
        draws = waits[(uniform("wait", 1)[0] * len(waits)).astype(np.intp)]
        slow_s = float(np.median(waits))
        if goal.count_setup:
            draws += forecast.setup_draws
            slow_s += forecast.slow_setup_s
        return replace(forecast, setup_draws=np.sort(draws), slow_setup_s=slow_s)

    sizes = {}
    for gpus, waits in dict(zip(assignment.gpus, usual_waits, strict=False)).items():
        sizes[gpus] = problem.of_size(gpus).with_forecasts(partial(with_the_wait, waits)).forecast
    waiting = replace(problem.with_forecasts(partial(with_the_wait, usual_waits[0])), sizes=sizes)
    scorer = Scorer(waiting, replace(goal, count_setup=True)).on(assignment.gpus)
    wait_s = max(float(np.median(waits)) + behind_s for waits, behind_s in zip(usual_waits, own, strict=True))
    waited = replace(scorer.assignment(_as_arrays(assignment.shards), own), wait_s=wait_s)
    if assignment.claims:
        waited = with_claims(Scorer(problem, goal), waited, assignment.claims, Waits(usual_waits, own))
    # The rare wall sets the step's timeout, and a timeout does not count waiting.
    return replace(waited, rare_wall_s=assignment.rare_wall_s)


def _as_arrays(shards: list[list[int]]) -> list[Indexes]:
    return [np.array(sorted(units), dtype=np.intp) for units in shards]


def _best_count(packer: Packer) -> int:
    if packer.goal.shards:
        return packer.most_shards
    if packer.scorer is None or packer.goal.budget_s is None:
        raise ValueError("choosing a count needs a forecast and a budget")
    if count := packer.fewest_passing():
        return count
    if _setup_dominates(packer.scorer):
        # More shards would be of little use, so the count stays as near to today's as the limits allow.
        return min(max(packer.fewest_shards, packer.problem.present_count), packer.most_shards)
    return _fewest_helping(packer, packer.scorer)


def _setup_dominates(scorer: Scorer) -> bool:
    return scorer.goal.count_setup and scorer.forecast.typical_setup_s >= DOMINANT_SETUP_FRACTION * scorer.tail_limit_s


def _fewest_helping(packer: Packer, scorer: Scorer) -> int:
    """For a step that no count gets through the gates, the fewest shards that do about as well as any."""
    blocks = packer.blocks
    # With fewer shards than this, one shard's tests outlast both the budget and the longest block.
    fewest_useful = int(blocks.work_s / max(packer.goal.budget_s or 0, blocks.longest_s, 1e-9)) - 1
    first = max(packer.fewest_shards, min(fewest_useful, packer.most_shards - 2))
    tried = {}
    for count in packer.counts_from(first):
        tried[count] = packer.best(count)
        if _is_at_its_best(packer, scorer, tried[count]):
            break

    least_chance = max(best.chance or 0 for best in tried.values()) - SAME_CHANCE
    walls = {count: best.tail_wall_s or 0 for count, best in tried.items() if (best.chance or 0) >= least_chance}
    # While there is too much work for the shards allowed, every shard that shortens the wall at all is wanted.
    too_few_shards = blocks.work_s > packer.most_shards * max(scorer.room_s, blocks.longest_s)
    tolerance = ROUNDING if too_few_shards else SAME_WALL
    good_wall_s = max(scorer.tail_limit_s, min(walls.values()) * (1 + tolerance))
    return min(count for count, wall_s in walls.items() if wall_s <= good_wall_s)


def _is_at_its_best(packer: Packer, scorer: Scorer, assignment: Assignment) -> bool:
    """Whether it does as well as its longest block would alone, which no further shard can beat."""
    if packer.claims or packer.problem.variants or assignment.chance is None:
        return False
    if (assignment.tail_wall_s or 0) > (packer.blocks.longest_s + scorer.slow_setup_s) * (1 + ROUNDING):
        return False
    longest = np.flatnonzero(packer.blocks.of_unit == packer.blocks.seconds.argmax())
    return assignment.chance >= scorer.chance(scorer.loads([longest])) - SAME_CHANCE


def _what_binds(packer: Packer, assignment: Assignment) -> Binds:
    """Why `assignment`, the best that the goal allows, fails a gate."""
    scorer = packer.scorer
    assert scorer
    has_rules = any(packer.problem.rules)
    without_rules = Packer(replace(packer.problem, rules=Rules()), packer.goal) if has_rules else packer

    longest_unit_s = without_rules.blocks.longest_s
    if longest_unit_s > packer.room_s:
        return "set-up" if scorer.slow_setup_s > longest_unit_s or _setup_dominates(scorer) else "unit"
    # Every unit fits by itself, so a block that does not is one that a `together` rule made.
    if has_rules and (packer.blocks.longest_s > packer.room_s or without_rules.fewest_passing()):
        return "rules"
    if _setup_dominates(scorer) and not packer.goal.shards:
        return "set-up"
    if SLOW_SETUP_GATE in assignment.failed:
        return "max-shards"
    most = packer.most_shards
    higher = sorted(min(count, len(packer.blocks)) for count in (most + 1, most + 2, most * 3 // 2, most * 2))
    return "max-shards" if any(count > most and packer.passes(count) for count in higher) else "variance"


def _sweep(packer: Packer, at_count: Callable[[int], Assignment], chosen: Assignment) -> list[Assignment]:
    chosen_count = len(chosen.shards)
    counts = {packer.fewest_shards, chosen_count - 1, chosen_count, chosen_count + 1}
    if chosen_count <= FULL_SWEEP_UP_TO:
        counts.update(range(1, chosen_count))
    else:
        counts.update(2**power for power in range(chosen_count.bit_length()))
    possible = [count for count in sorted(counts) if packer.fewest_shards <= count <= len(packer.blocks)]
    return [chosen if count == chosen_count else at_count(count) for count in possible]
