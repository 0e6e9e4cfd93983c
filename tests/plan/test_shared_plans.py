import random
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from shardplan.plan.forecast import DRAWS, Observed, forecast
from shardplan.plan.packing import Claim, Cost, Goal, Problem, Rules, Sharing, choose, with_owners


def problem_of(seconds, *, commands=None, sections=None, owners_only=(), files=(), setups=(60,) * 30, **fields):
    """Units that have the same number in `commands` are parts of one command."""
    commands = commands or list(range(len(seconds)))
    sharing = Sharing(sections or [0] * (max(commands) + 1), frozenset(owners_only), file_of=files)
    history = forecast(Observed(np.tile(np.array(seconds, dtype=float), (30, 1)), list(setups)))
    return Problem([str(unit) for unit in range(len(seconds))], history, commands, sharing=sharing, **fields)


def fixture(units, seconds):
    return Cost(np.array(units), seconds, np.full(DRAWS, seconds, dtype=np.float32))


def on(shards, problem):
    return choose(problem, Goal(None, shards=shards)).assignment


def allowed_of(assignment):
    return {claim.units: claim.allowed for claim in assignment.claims}


def owner_of(assignment):
    return {unit: shard for shard, units in enumerate(assignment.shards) for unit in units}


def as_written(problem, assignment):
    owners = owner_of(assignment)
    present = [owners.get(unit, -1) for unit in range(len(problem.names))]
    sharing = replace(problem.sharing, today=assignment.claims)
    return replace(problem, present=present, present_count=len(assignment.shards), sharing=sharing)


def test_one_shard_shares_nothing():
    choice = choose(problem_of([100, 100]), Goal(1200))
    assert (choice.assignment.shards, choice.assignment.claims, choice.with_guards) == ([[0, 1]], (), None)


def test_sharing_saves_the_shard_that_guards_keep_for_a_slow_set_up():
    choice = choose(problem_of([100] * 17, setups=[30] * 27 + [330] * 3), Goal(1200))
    assert (len(choice.assignment.shards), choice.fits, len(choice.with_guards.shards)) == (2, True, 3)
    assert choice.assignment.without_store.failed
    assert [bool(swept.claims) for swept in choice.sweep] == [False, True, True]


def test_each_section_goes_longest_first():
    assert on(2, problem_of([100, 300, 200, 50, 400, 150], sections=[0, 0, 0, 1, 1, 1])).order == [1, 2, 0, 4, 5, 3]


def test_an_order_that_packs_better_than_longest_first_is_taken():
    # Longest first gives 300 + 200 + 200 to one shard.
    assert on(2, problem_of([300, 300, 200, 200, 200])).shared_test_s in ([604, 606], [606, 604])


def test_small_files_come_last_to_fill_the_gaps():
    assignment = on(3, problem_of([250, *[20] * 30, 240, 230], commands=[0] * 31 + [1, 2]))
    assert assignment.order[:3] == [31, 32, 0]


def test_the_parts_of_a_file_stay_next_to_each_other():
    problem = problem_of([300, 10, 200, 20, 100], commands=[0] * 5, files=list("aabbc"))
    assert [file for file, _ in groupby("aabbc"[unit] for unit in on(2, problem).order)] == list("abc")


def test_together_is_one_claim_within_a_section_or_a_command():
    problem = problem_of([100] * 6, commands=[0, 1, 2, 3, 3, 3], rules=Rules(together=[[0, 2], [3, 5]]))
    assert allowed_of(on(2, problem)) == dict.fromkeys([(0, 2), (1,), (3, 5), (4,)], (0, 1))


@pytest.mark.parametrize("layout", [{"sections": [0, 1, 1, 1]}, {"commands": [0, 1, 1, 2]}])
def test_together_falls_to_its_owner_where_it_cannot_be_one_claim(layout):
    assignment = on(2, problem_of([100] * 4, rules=Rules(together=[[0, 1]]), **layout))
    assert allowed_of(assignment) == {(0,): (0,), (1,): (0,), (2,): (0, 1), (3,): (0, 1)}


def test_apart_deals_out_the_shards():
    allowed = allowed_of(on(4, problem_of([100] * 8, rules=Rules(apart=[[0, 1]]))))
    assert sorted(allowed[0,] + allowed[1,]) == [0, 1, 2, 3]
    assert (len(allowed[0,]), allowed[2,]) == (2, (0, 1, 2, 3))


def test_a_shard_with_an_alone_unit_takes_no_other():
    assert allowed_of(on(3, problem_of([10, 100, 100], rules=Rules(alone=[0])))) == {
        (0,): (0,),
        (1,): (1, 2),
        (2,): (1, 2),
    }


def test_a_command_may_be_left_to_its_owners():
    allowed = allowed_of(on(3, problem_of([100] * 3, commands=[0, 0, 1], owners_only=[0])))
    assert allowed == {(0,): (0, 1), (1,): (0, 1), (2,): (0, 1, 2)}


def test_a_shard_pays_a_fixture_only_while_enough_work_is_left():
    problem = problem_of([40] * 4, commands=[0] * 4, fixtures=[fixture([0, 1, 2, 3], 120)], present_count=4)

    def allowed_after(allowed_today):
        today = tuple(Claim((unit,), 0, allowed_today) for unit in range(4))
        written = replace(problem, sharing=replace(problem.sharing, today=today))
        return [claim.allowed for claim in with_owners(written, Goal(None), [[0, 1, 2, 3], [], [], []]).claims]

    # Today's shards stay while half the cost would be worth paying. With 160 s left, two shards take 80 s each, so a
    # third is worth 60 s. With 40 s left, a second is not.
    assert allowed_after((0, 1, 2, 3)) == [(0, 1, 2), (0, 1), (0, 1), (0,)]
    assert allowed_after((0,)) == [(0,)] * 4


def with_two_models(load_s):
    models = [fixture(range(10), load_s), fixture(range(10, 20), load_s)]
    return problem_of([20] * 20, commands=[0] * 20, fixtures=models)


def test_no_shard_loads_a_second_model_that_takes_longer_than_its_tests():
    assignment = on(2, with_two_models(250))
    assert allowed_of(assignment) == {(unit,): (unit // 10,) for unit in range(20)}


def random_problem(seed):
    chance = random.Random(seed)
    commands = sorted(chance.choices(range(8), k=14))
    commands = [sorted(set(commands)).index(command) for command in commands]
    units = chance.sample(range(14), 7)
    rules = Rules(together=[units[:2]], apart=[units[1:4], units[3:6]], alone=units[6:] if seed % 2 else [])
    cut = [command for command in sorted(set(commands)) if commands.count(command) > 1]
    return problem_of(
        [chance.uniform(20, 400) for _ in commands],
        commands=commands,
        sections=sorted(chance.choices(range(2), k=max(commands) + 1)),
        startup_s={command: chance.choice([1, 10, 50]) for command in cut},
        rules=rules,
    )


@pytest.mark.parametrize("seed", range(10))
def test_any_plan_keeps_the_rules_and_is_kept_when_planned_again(seed):
    problem = random_problem(seed)
    goal = Goal(700 + 60 * seed)
    assignment = choose(problem, goal).assignment
    assert sorted(assignment.order) == list(range(14))

    commands = [problem.command_of[unit] for unit in assignment.order]
    sections = [problem.sharing.section_of[command] for command in commands]
    assert sections == sorted(sections)
    assert len(list(groupby(commands))) == len(set(commands))

    owners = owner_of(assignment)
    allowed = {unit: set(claim.allowed) for claim in assignment.claims for unit in claim.units}
    assert all(owners[unit] in allowed[unit] for unit in owners)
    for units in problem.rules.apart:
        assert len(set().union(*(allowed[unit] for unit in units))) == sum(len(allowed[unit]) for unit in units)
    for unit in problem.rules.alone:
        assert [other for other in allowed if allowed[other] & allowed[unit]] == [unit]

    again = choose(as_written(problem, assignment), goal)
    assert (again.kept, again.assignment) == (True, assignment)


def test_times_that_change_places_change_nothing():
    first = choose(problem_of([300, 298, 200, 199, 198, 100, 99]), Goal(1200)).assignment
    later = problem_of([297, 301, 197, 199, 202, 98, 101])
    assert choose(later, Goal(1200)).assignment.order != first.order
    again = choose(as_written(later, first), Goal(1200))
    assert (again.kept, again.assignment.claims) == (True, first.claims)


def test_a_unit_that_has_grown_long_moves_to_the_front():
    first = on(2, problem_of([100] * 9 + [50]))
    assert on(2, as_written(problem_of([100] * 9 + [700]), first)).order[0] == 9


def test_a_new_unit_goes_first_and_the_rest_keep_their_order():
    first = on(2, problem_of([100, 200, 300, 400]))
    assert on(2, as_written(problem_of([100, 200, 300, 400, 10]), first)).order == [4, *first.order]


def test_allowed_change_once_a_fixture_has_grown_costly():
    first = on(2, with_two_models(1))
    assert {claim.allowed for claim in first.claims} == {(0, 1)}
    assert on(2, as_written(with_two_models(3), first)).claims == first.claims
    assert {len(claim.allowed) for claim in on(2, as_written(with_two_models(500), first)).claims} == {1}


@pytest.mark.parametrize(("unit_s", "count"), [(104.5, 3), (90, 2)])
def test_a_spare_shard_goes_only_when_it_is_clearly_spare(unit_s, count):
    first = choose(problem_of([120] * 20), Goal(1200)).assignment
    later = problem_of([unit_s] * 20)
    assert (len(first.shards), len(choose(later, Goal(1200)).assignment.shards)) == (3, 2)
    assert len(choose(as_written(later, first), Goal(1200)).assignment.shards) == count
