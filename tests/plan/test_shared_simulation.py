import heapq
import random
from dataclasses import replace

import numpy as np
import pytest

from shardplan.plan.forecast import DRAWS, Observed, forecast
from shardplan.plan.packing import Claim, Cost, Goal, Problem, Simulation, evaluate, evaluate_with_waits

BOTH = (0, 1)
COMMAND_CLAIM_S = 2
PART_CLAIM_S = 0.01


def problem_of(seconds, **fields):
    history = forecast(Observed(np.tile(np.array(seconds, dtype=float), (30, 1)), [60] * 30))
    return Problem([str(unit) for unit in range(len(seconds))], history, **fields)


def claims_of(*allowed):
    return tuple(Claim((unit,), own[0], own) for unit, own in enumerate(allowed))


def fixture(units, seconds, held_by=None):
    return Cost(np.array(units), seconds, np.full(DRAWS, seconds, dtype=np.float32), held_by)


def ends(problem, claims, starts, at_once=None):
    simulation = Simulation(problem, claims, len(starts), at_once)
    return simulation.in_turns(simulation.typical_ends(np.array([starts], dtype=float)))[0].round(2).tolist()


def test_a_free_shard_takes_the_next_claim():
    # Shard 0 runs 300 and 100, until 414. Shard 1 starts at 150, and runs 200 and 50.
    assert ends(problem_of([300, 200, 100, 50]), claims_of(*[BOTH] * 4), [10, 150]) == [414, 404]


def test_a_step_waits_for_a_shard_that_finds_nothing_left():
    assert ends(problem_of([100, 100]), claims_of(BOTH, BOTH), [0, 500]) == [204, 500]


def test_a_claim_waits_for_a_shard_that_may_run_it():
    assert ends(problem_of([100, 100]), claims_of((1,), BOTH), [0, 500]) == [102, 602]


def test_whole_commands_of_one_claim_go_to_one_shard():
    claims = (Claim((0, 2), 0, BOTH), Claim((1,), 1, BOTH))
    assert ends(problem_of([100, 50, 100]), claims, [0, 0]) == [204, 52]


@pytest.mark.parametrize(
    ("late_s", "expected"),
    [
        (0, [132.01, 132.01]),
        (120, [232.02, 152]),  # The last file is free at 120, and is gone once pytest has started.
        (140, [232.02, 140]),  # Nothing is left, so pytest is not started.
    ],
)
def test_start_up_is_paid_by_each_shard_that_finds_work_on_arrival(late_s, expected):
    problem = problem_of([100, 100], command_of=[0, 0], startup_s={0: 30})
    assert ends(problem, claims_of(BOTH, BOTH), [0, late_s]) == expected


def test_a_fixture_is_paid_once_by_each_shard_that_needs_it():
    problem = problem_of([100] * 4, command_of=[0] * 4, fixtures=[fixture([0, 2, 3], 50)])
    # Shard 0 runs units 0 and 3, and shard 1 runs units 1 and 2.
    assert ends(problem, claims_of(*[BOTH] * 4), [0, 1]) == [252.02, 253.02]


@pytest.mark.parametrize(("allowed", "expected"), [((0,), [202.02, 0]), ((1,), [102.01, 142.01])])
def test_a_cost_that_a_unit_holds_is_paid_only_by_other_shards(allowed, expected):
    problem = problem_of([100, 100], command_of=[0, 0], fixtures=[fixture([1], 40, held_by=0)])
    assert ends(problem, claims_of((0,), allowed), [0, 0]) == expected


def test_a_shard_claims_on_while_a_long_test_holds_one_worker():
    # The first unit is one test of 400 s on one of four workers, so its share of the clock is 100 s.
    problem = problem_of([100, 150, 60], command_of=[0] * 3, overhang_s=[300, 0, 0], workers={0: 4})
    assert ends(problem, claims_of(*[BOTH] * 3), [0, 0]) == [402.01, 152.01]


def test_a_shard_that_waits_for_its_turn_finds_only_its_own_claims():
    claims = claims_of((0, 1, 2), (0, 1, 2), (0, 1, 2), (2,))
    assert ends(problem_of([300, 200, 50, 10]), claims, [10, 10, 10], at_once=2) == [312, 264, 286]


def walked(problem, claims, seconds, starts, slowness):
    """Each shard walks all the claims for itself, one event at a time, as the runtime does."""
    taken = set()
    paid = set()
    found = list(starts)
    events = [(start, shard, 0) for shard, start in enumerate(starts)]
    heapq.heapify(events)
    while events:
        now, shard, place = heapq.heappop(events)
        found[shard] = now
        free = [at for at in range(place, len(claims)) if at not in taken and shard in claims[at].allowed]
        if not free:
            continue
        (unit,) = claims[free[0]].units
        command = problem.command_of[unit]
        is_cut = command in problem.startup_s
        if is_cut and (shard, "start-up", command) not in paid:
            paid.add((shard, "start-up", command))
            heapq.heappush(
                events, (now + (COMMAND_CLAIM_S + problem.startup_s[command]) * slowness[shard], shard, place)
            )
            continue
        taken.add(free[0])
        busy_s = seconds[unit] + (PART_CLAIM_S if is_cut else COMMAND_CLAIM_S)
        for number, cost in enumerate(problem.fixtures):
            if unit in cost.units and (shard, "fixture", number) not in paid:
                paid.add((shard, "fixture", number))
                busy_s += cost.typical_s
        heapq.heappush(events, (now + busy_s * slowness[shard], shard, free[0] + 1))
    return found


@pytest.mark.parametrize("seed", range(12))
def test_all_builds_at_once_agree_with_each_shard_walking_alone(seed):
    chance = random.Random(seed)
    numbers = np.random.default_rng(seed)
    count = chance.randint(2, 5)
    commands = [0, 1, 2] + [3] * 6 + [4, 5] + [6] * 5
    typical = numbers.uniform(30, 300, len(commands))
    fixtures = [fixture([3, 5, 6], 45), fixture([11, 12, 13, 14, 15], 20)]
    problem = problem_of(typical, command_of=commands, startup_s={3: 15, 6: 60}, fixtures=fixtures)
    claims = claims_of(*(tuple(sorted(chance.sample(range(count), chance.randint(1, count)))) for _ in commands))
    seconds = typical[:, None] * numbers.lognormal(0, 0.4, (len(commands), 20))
    starts = numbers.exponential(200, (20, count))
    slowness = numbers.uniform(0.8, 1.5, (20, count)).astype(np.float32)

    simulation = Simulation(problem, claims, count)
    at_once = simulation.ends(starts, lambda units: seconds[units].sum(axis=0), [45, 20], slowness)

    for build in range(20):
        expected = walked(problem, claims, seconds[:, build], starts[build], slowness[build].tolist())
        assert at_once[build] == pytest.approx(expected, abs=0.01)


def test_dealing_short_claims_in_batches_barely_changes_a_wall():
    seconds = np.random.default_rng(1).uniform(0.1, 2, 1000)
    problem = problem_of(seconds, command_of=[0] * 1000, startup_s={0: 5})
    claims = claims_of(*[BOTH] * 1000)
    expected = walked(problem, claims, seconds, [0, 90], [1, 1])
    assert ends(problem, claims, [0, 90]) == pytest.approx(expected, rel=0.005)


def with_setups(problem, typical_s, slow_s, draws):
    history = replace(problem.forecast, typical_setup_s=typical_s, slow_setup_s=slow_s, setup_draws=np.array(draws))
    return replace(problem, forecast=history)


def test_the_other_shards_make_up_for_one_slow_set_up():
    problem = with_setups(problem_of([100] * 8), 60, 260, [60.0] * DRAWS)
    shared = evaluate(problem, Goal(1200), [[0, 1, 2, 3], [4, 5, 6, 7]], claims_of(*[BOTH] * 8))
    # With sharing, the shard with the usual set-up takes five of the eight.
    assert (shared.tail_wall_s, shared.without_store.tail_wall_s) == (60 + 5 * 102, 260 + 400)
    assert (shared.shared_test_s, shared.test_s, shared.job_seconds) == ([408, 408], [400, 400], 2 * 468)


def test_each_shard_draws_a_set_up_of_its_own():
    problem = with_setups(problem_of([50] * 16), 0, 400, [0.0] * 768 + [400.0] * 256)
    shared = evaluate(problem, Goal(740), [list(range(8)), list(range(8, 16))], claims_of(*[BOTH] * 16))
    # Guards miss if either set-up is slow. Shared work misses only if both are.
    assert shared.without_store.chance == pytest.approx(0.75**2, abs=0.02)
    assert shared.chance == pytest.approx(1 - 0.25**2, abs=0.02)


def test_a_budget_without_set_up_counts_the_tests_that_an_early_shard_takes_on():
    problem = with_setups(problem_of([50] * 16), 0, 400, [0.0] * 768 + [400.0] * 256)
    owners = [list(range(8)), list(range(8, 16))]
    shared = evaluate(problem, Goal(540, count_setup=False), owners, claims_of(*[BOTH] * 16))
    assert shared.chance == pytest.approx(1 - 2 * 0.25 * 0.75, abs=0.03)


def test_a_shard_that_waits_for_an_agent_leaves_its_work_to_the_others():
    problem = with_setups(problem_of([100] * 8), 60, 60, [60.0] * DRAWS)
    goal = Goal(720)
    shared = evaluate(problem, goal, [[0, 1, 2, 3], [4, 5, 6, 7]], claims_of(*[BOTH] * 8))
    waited = evaluate_with_waits(problem, goal, shared, usual=[[50], [50]], own=[0, 200])
    assert (waited.tail_wall_s, waited.failed, waited.claims) == (50 + 60 + 5 * 102, (), shared.claims)
    assert (waited.without_store.tail_wall_s, waited.wait_s) == (250 + 60 + 400, 250)
