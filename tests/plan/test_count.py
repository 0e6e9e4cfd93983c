from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytest

from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.packing import Goal, Problem, choose, evaluate

FILES = ["chatglm3", "llama", "qwen3_with_multi", "olmoe", "gptoss", "qwen35", "gemma4"]
MINUTES = [2.5, 7.4, 6.0, 4.1, 12.7, 4.2, 7.9]
GPTOSS = FILES.index("gptoss")


def reference() -> Problem:
    minutes = np.full((4, 7), np.nan)
    minutes[0], minutes[1:, GPTOSS] = MINUTES, (12.1, 12.2, 12.2)
    setup = [60 * sample for sample in (0.6, 1.3, 4.93, 1.4, 2.8, 1.7, 0.75)]
    return Problem(FILES, forecast(Observed(60 * minutes, setup)))


def constant(minutes: Sequence[float], setup: Sequence[float] = (1,), builds: int = 10) -> Problem:
    observed = Observed(60.0 * np.tile(minutes, (builds, 1)), [60.0 * sample for sample in setup] * builds)
    return Problem([f"unit{unit}" for unit in range(len(minutes))], forecast(observed))


def test_reference_case_takes_four_shards_with_gptoss_alone() -> None:
    choice = choose(reference(), Goal(1200))
    assert (choice.fits, choice.binds) == (True, None)
    assert len(choice.assignment.shards) == 4
    assert [GPTOSS] in choice.assignment.shards
    assert 17 * 60 <= choice.assignment.tail_wall_s <= 17.7 * 60
    assert [len(assignment.shards) for assignment in choice.sweep] == [1, 2, 3, 4, 5]
    assert "slow set-up" in choice.sweep[2].failed
    assert choice.sweep[4].tail_wall_s == choice.assignment.tail_wall_s


def test_reference_case_forecast_covers_the_held_out_build() -> None:
    assignment = choose(reference(), Goal(1200)).assignment
    assert assignment.median_wall_s < 16 * 60 + 31 < assignment.rare_wall_s


def test_reference_case_needs_one_shard_in_an_hour() -> None:
    assert choose(reference(), Goal(3600)).assignment.shards == [list(range(7))]


def test_reference_case_misses_ten_minutes_because_of_gptoss() -> None:
    choice = choose(reference(), Goal(600))
    assert (choice.fits, choice.binds, len(choice.assignment.shards)) == (False, "unit", 4)


@pytest.mark.parametrize("noise", [0, 0.01, 0.03])
def test_reference_case_takes_three_shards_with_a_long_calm_history(noise: float) -> None:
    rng = np.random.default_rng(0)
    seconds = 60 * np.array(MINUTES) * rng.normal(1, noise, (30, 7))
    problem = Problem(FILES, forecast(Observed(seconds, rng.uniform(60, 100, 30).tolist())))
    assert len(choose(problem, Goal(1200)).assignment.shards) == 3


@pytest.mark.parametrize("builds", [2, 3, 30])
@pytest.mark.parametrize(
    ("minutes", "count"), [([5, 5], 1), ([7] * 4, 2), ([14] * 4, 4), ([5] * 9, 3), ([1] * 45, 3), ([12, 12, 2, 2], 2)]
)
def test_constant_times_with_clear_slack_give_the_obvious_count(minutes: list[float], count: int, builds: int) -> None:
    choice = choose(constant(minutes, builds=builds), Goal(1200))
    assert (choice.fits, len(choice.assignment.shards)) == (True, count)


@pytest.mark.parametrize("budget_minutes", [15, 20])
@pytest.mark.parametrize("minutes", [[5] * 6, [1] * 60])
def test_setup_of_16_to_17_minutes_binds_and_adds_no_shards(minutes: list[float], budget_minutes: int) -> None:
    choice = choose(constant(minutes, setup=(16, 16.5, 17)), Goal(budget_minutes * 60))
    assert (choice.fits, choice.binds, len(choice.assignment.shards)) == (False, "set-up", 1)


def test_one_very_slow_setup_binds_but_shards_still_help() -> None:
    choice = choose(constant([5] * 6, setup=(1, 1, 1, 18), builds=1), Goal(1200))
    assert (choice.binds, len(choice.assignment.shards)) == ("set-up", 2)


def test_a_budget_can_leave_out_setup() -> None:
    assignment = choose(constant([5] * 6, setup=(17,)), Goal(1200, count_setup=False)).assignment
    assert (len(assignment.shards), assignment.failed, assignment.tail_wall_s) == (2, (), 900)
    assert assignment.median_wall_s > 1900


def test_max_shards_binds() -> None:
    choice = choose(constant([5] * 30), Goal(1200, max_shards=5))
    assert (choice.fits, choice.binds, len(choice.assignment.shards), len(choice.sweep)) == (False, "max-shards", 5, 6)


def test_variance_binds() -> None:
    seconds = np.array([[700, 1100] * 5, [60] * 10, [60] * 10], dtype=float).T
    choice = choose(Problem("abc", forecast(Observed(seconds, [30.0] * 10))), Goal(1200, confidence=0.99))
    assert (choice.binds, choice.assignment.failed, len(choice.assignment.shards)) == ("variance", ("chance",), 2)


def test_whole_build_slowdowns_buy_a_shard() -> None:
    seconds = np.full((20, 12), 2528 / 12)
    calm = choose(Problem("abcdefghijkl", forecast(Observed(seconds, [60.0] * 20))), Goal(1200))
    seconds[[1, 5, 9, 13]] = 3520 / 12
    slowed = choose(Problem("abcdefghijkl", forecast(Observed(seconds, [60.0] * 20))), Goal(1200))
    assert (len(calm.assignment.shards), len(slowed.assignment.shards)) == (3, 4)


def test_a_volatile_unit_gets_slack() -> None:
    seconds = np.full((20, 13), 120.0)
    seconds[:, 0] = [340, 500, 420, 300, 540] * 4
    problem = Problem([str(unit) for unit in range(13)], forecast(Observed(seconds, [30.0] * 20)))
    assignment = choose(problem, Goal(1150, shards=2)).assignment
    even = evaluate(problem, Goal(1150), [list(range(5)), list(range(5, 13))])
    assert assignment.test_s[0] < assignment.test_s[1]
    assert assignment.chance >= even.chance


def test_higher_confidence_takes_more_shards() -> None:
    problem = constant([5] * 9, builds=3)
    usual, strict = (choose(problem, Goal(1200, confidence)).assignment for confidence in (0.9, 0.99))
    assert len(usual.shards) < len(strict.shards)


@pytest.mark.parametrize("minutes", [None, [0] * 19, [60] + [0] * 18, [1] * 19])
def test_19_units_on_8_shards_leave_none_empty(minutes: list[float] | None) -> None:
    problem = constant(minutes) if minutes else Problem([str(unit) for unit in range(19)], None)
    shards = choose(problem, Goal(None, shards=8)).assignment.shards
    assert len(shards) == 8
    assert all(shards)


def test_without_history_units_count_as_equal_and_figures_are_unknown() -> None:
    choice = choose(Problem("abcde", None), Goal(1200, shards=2))
    assert sorted(map(len, choice.assignment.shards)) == [2, 3]
    assert (choice.assignment.test_s, choice.assignment.chance, choice.fits) == (None, None, True)


def test_a_forced_count_is_capped_by_the_units_but_not_by_max_shards() -> None:
    assert len(choose(constant([1] * 5), Goal(None, max_shards=2, shards=9)).assignment.shards) == 5


def test_packing_beats_longest_first() -> None:
    assert choose(constant([3, 3, 2, 2, 2]), Goal(None, shards=2)).assignment.test_s == [360, 360]


def test_startup_is_paid_by_each_shard_that_runs_a_part_of_the_command() -> None:
    problem = replace(constant([1, 1, 1]), command_of=[0, 0, 1], startup_s={0: 30})
    assert evaluate(problem, Goal(None), [[0], [1, 2], []]).test_s == [90, 150, 0]


def test_packing_keeps_commands_whole_where_startup_is_dear() -> None:
    problem = replace(constant([1, 1.1, 1.2] * 4), command_of=[0, 1, 2, 3] * 3, startup_s=dict.fromkeys(range(4), 120))
    assignment = choose(problem, Goal(None, shards=4)).assignment
    assert assignment.shards == [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]


def test_evaluate_gives_the_chosen_figures_in_any_shard_order() -> None:
    assignment = choose(reference(), Goal(1200)).assignment
    turned = evaluate(reference(), Goal(1200), assignment.shards[::-1])
    assert turned == replace(assignment, shards=assignment.shards[::-1], test_s=assignment.test_s[::-1])


def test_a_large_count_has_a_thinned_sweep() -> None:
    choice = choose(constant([0.5] * 1500, builds=3), Goal(1200, max_shards=100))
    count, counts = len(choice.assignment.shards), [len(assignment.shards) for assignment in choice.sweep]
    assert counts == [1, 2, 4, 8, 16, 32, count - 1, count, count + 1]
    assert choice.fits
    assert choice.sweep[-3].failed
