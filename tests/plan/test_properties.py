"""What must hold for every problem, tried on seeded random ones."""

import random
from dataclasses import replace

import numpy as np
import pytest

from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.packing import Assignment, Goal, Problem, Rules, choose, evaluate


def random_history(rng: random.Random, units: int) -> Observed:
    levels = [rng.choice([0, 30, 200, 200, 500, 1300 if rng.random() < 0.2 else 90]) for _ in range(units)]
    noise, gaps = rng.choice([0, 0.02, 0.3]), rng.choice([0, 0.4])
    seconds = np.array(
        [
            [np.nan if rng.random() < gaps else level * rng.lognormvariate(0, noise) for level in levels]
            for _ in range(rng.choice([1, 3, 12]))
        ]
    )
    seconds[0, 0] = levels[0]
    setup = [rng.choice([20, 20, 60, 250]) for _ in range(rng.choice([0, 3, 25]))]
    return Observed(seconds, [1000] if rng.random() < 0.05 else setup)


def random_rules(rng: random.Random, units: int, shards: int) -> Rules:
    """Read off a hidden plan on so many shards, so they can always be met."""
    hidden: list[list[int]] = [[] for _ in range(shards)]
    for unit in range(units):
        rng.choice(hidden).append(unit)
    hidden = [shard for shard in hidden if shard]
    return Rules(
        together=[rng.sample(shard, 2) for shard in hidden if len(shard) > 1 and rng.random() < 0.5],
        apart=[[rng.choice(shard) for shard in hidden if rng.random() < 0.7] for _ in range(rng.randrange(4))],
        alone=[shard[0] for shard in hidden if len(shard) == 1 and rng.random() < 0.7],
    )


def random_case(rng: random.Random) -> tuple[Problem, Goal]:
    units, most = rng.randint(1, 14), rng.randint(1, 7)
    problem = Problem([str(unit) for unit in range(units)], forecast(random_history(rng, units)))
    goal = Goal(1200, rng.choice([0.5, 0.9, 0.99]), max_shards=most, count_setup=rng.random() < 0.9)
    if rng.random() < 0.3:
        goal = replace(goal, shards=most, budget_s=rng.choice([None, 1200]))
        problem = replace(problem, forecast=rng.choice([None, problem.forecast, problem.forecast]))
    if rng.random() < 0.5:
        problem = replace(problem, rules=random_rules(rng, units, most))
    if rng.random() < 0.4:
        problem = replace(
            problem, command_of=[rng.randint(0, 3) for _ in range(units)], startup_s={1: 0, 2: 15, 3: 120}
        )
    if rng.random() < 0.6:
        count = rng.randint(1, 7)
        problem = replace(problem, present=[rng.randrange(-1, count) for _ in range(units)], present_count=count)
    return problem, goal


def shard_of_each(assignment: Assignment) -> list[int]:
    return [index for _, index in sorted((unit, i) for i, shard in enumerate(assignment.shards) for unit in shard)]


@pytest.mark.parametrize("seed", range(120))
def test_assignments_are_sound_and_planning_again_changes_nothing(seed: int) -> None:
    problem, goal = random_case(random.Random(seed))
    choice = choose(problem, goal)

    for assignment in choice.sweep:
        assert all(assignment.shards)
        assert sorted(unit for shard in assignment.shards for unit in shard) == list(range(len(problem.names)))
        assert assignment == evaluate(problem, goal, assignment.shards)
        shard_of = shard_of_each(assignment)
        assert all(len({shard_of[unit] for unit in entry}) == 1 for entry in problem.rules.together)
        assert all(len({shard_of[unit] for unit in entry}) == len(entry) for entry in problem.rules.apart)
        assert all([unit] in assignment.shards for unit in problem.rules.alone)

    count = len(choice.assignment.shards)
    assert choice.assignment in choice.sweep
    assert count <= goal.max_shards
    assert choice.fits == (choice.binds is None) == (not choice.assignment.failed)
    if not goal.shards and not problem.present:
        assert all(assignment.failed for assignment in choice.sweep if len(assignment.shards) < count)
    assert choice.fits or not choose(replace(problem, present=()), goal).fits

    again = choose(replace(problem, present=shard_of_each(choice.assignment), present_count=count), goal)
    assert again == replace(choice, moved=[], kept=True) and again.sweep == choice.sweep
