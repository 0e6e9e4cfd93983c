from collections.abc import Sequence

import numpy as np

from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.packing import Choice, Goal, Problem, Rules, choose

BUDGET = Goal(1200)
NO_RULES = Rules()


def replanned(
    minutes: Sequence[float] | None,
    present: Sequence[int],
    goal: Goal = BUDGET,
    *,
    setup_s: float = 60,
    rules: Rules = NO_RULES,
) -> Choice:
    history = forecast(Observed(60.0 * np.tile(minutes, (30, 1)), [setup_s] * 30)) if minutes else None
    names = [str(unit) for unit in range(len(present))]
    return choose(Problem(names, history, rules=rules, present=present, present_count=max(present) + 1), goal)


def test_an_uneven_plan_that_passes_is_kept_with_its_indexes() -> None:
    choice = replanned([4] * 6, [1, 1, 1, 1, 0, 0])
    assert (choice.kept, choice.moved, choice.assignment.shards) == (True, [], [[4, 5], [0, 1, 2, 3]])
    assert choice.sweep[1] == choice.assignment


def test_a_failing_plan_is_mended_by_one_move() -> None:
    choice = replanned([2] * 10 + [4] + [2] * 3, [1] * 8 + [0] * 2 + [1] + [0] * 3)
    assert (choice.fits, choice.kept, choice.moved) == (True, False, [10])


def test_a_shard_that_is_clearly_spare_goes() -> None:
    choice = replanned([4] * 6, [0, 0, 1, 1, 2, 2])
    assert (len(choice.assignment.shards), choice.moved) == (2, [4, 5])


def test_a_shard_that_is_only_just_spare_stays() -> None:
    minutes = [8.9] * 4
    assert len(replanned(minutes, [0, 0, 1, 1], setup_s=60).assignment.shards) == 2
    assert replanned(minutes, [0, 0, 1, 2], setup_s=60).kept


def test_an_added_shard_takes_few_units() -> None:
    choice = replanned([5] * 8, [0, 0, 0, 0, 1, 1, 1, 1])
    assert (len(choice.assignment.shards), choice.assignment.shards[2]) == (3, choice.moved)
    assert len(choice.moved) == 2


def test_a_new_unit_joins_the_lightest_shard_and_moves_no_other() -> None:
    choice = replanned([7, 7, 7, 3], [0, 0, 1, -1])
    assert (choice.kept, choice.moved, choice.assignment.shards) == (False, [], [[0, 1], [2, 3]])


def test_an_emptied_shard_is_not_kept() -> None:
    assert replanned([7] * 4, [0, 0, 2, 2]).assignment.shards == [[0, 1], [2, 3]]


def test_a_new_rule_moves_only_what_it_must() -> None:
    choice = replanned([4] * 6, [0, 0, 0, 1, 1, 1], rules=Rules(apart=[[0, 1]]))
    assert choice.moved in ([0], [1])


def test_a_forced_count_keeps_the_plan_unless_it_is_clearly_unbalanced() -> None:
    forced = Goal(None, shards=2)
    assert replanned([1] * 24, [0] * 13 + [1] * 11, forced).kept
    assert len(replanned([1] * 24, [0] * 18 + [1] * 6, forced).moved) == 6


def test_without_history_an_uneven_plan_gets_more_benefit_of_the_doubt() -> None:
    forced = Goal(None, shards=3)
    assert replanned(None, [0, 1, 1, 1, 2, 2], forced).kept
    assert len(replanned(None, [0, 1, 1, 1, 1, 2], forced).moved) == 2


def test_where_setup_binds_the_count_stays() -> None:
    choice = replanned([5] * 6, [0, 0, 1, 1, 2, 2], setup_s=1000)
    assert (choice.binds, choice.kept) == ("set-up", True)


def test_growing_a_large_step_moves_only_the_new_shards_share() -> None:
    choice = replanned([0.01] * 2000, [unit % 4 for unit in range(2000)], Goal(None, shards=5))
    assert len(choice.moved) <= 400
    assert max(choice.assignment.test_s) <= 1.03 * 240
