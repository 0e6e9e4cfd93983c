import numpy as np
import pytest

from shardplan.plan.forecast import SAMPLED_UNITS, Forecast, Observed, forecast

NAN = float("nan")


def of_columns(*columns: list[float]) -> Forecast:
    return forecast(Observed(np.array(columns).T))


def share_over(result: Forecast, seconds: float, *units: int) -> float:
    return float((result.total(np.array(units)) > seconds).mean())


def test_constant_times_are_the_typical_times() -> None:
    assert of_columns([600] * 5, [0.25] * 5).typical.tolist() == [600, 0.25]


def test_one_spike_does_not_move_the_typical_time() -> None:
    assert of_columns([100, 101, 99, 100, 900, 100]).typical[0] == pytest.approx(100, rel=0.07)


def test_a_new_level_is_followed_within_two_builds() -> None:
    assert of_columns([100] * 30 + [200, 200]).typical[0] == pytest.approx(200, rel=0.07)


def test_an_old_level_is_forgotten() -> None:
    assert share_over(of_columns([300] * 15 + [100] * 15, [50] * 30), 150, 0) < 0.02


def test_a_change_of_two_builds_may_still_pass_but_one_of_five_is_believed() -> None:
    after_two = of_columns([100] * 30 + [200] * 2)
    after_five = of_columns([100] * 30 + [200] * 5)
    assert 0.4 < share_over(after_two, 150, 0) < 0.95
    assert share_over(after_five, 150, 0) > 0.95


def test_a_jump_in_the_last_build_counts_for_more_in_a_quiet_step() -> None:
    quiet = of_columns([100] * 7 + [200], [100] * 8, [100] * 8)
    noisy = of_columns([100] * 7 + [200], [90, 110] * 4, [110, 90] * 4)
    assert share_over(quiet, 170, 0) > 0.45 > 0.2 > share_over(noisy, 170, 0)


def test_thin_history_is_less_certain() -> None:
    assert share_over(of_columns([100]), 105, 0) > 3 * share_over(of_columns([100] * 40), 105, 0)


def test_units_of_one_build_move_together() -> None:
    result = forecast(Observed(100 * np.exp(np.random.default_rng(0).normal(0, 0.1, (10, 20)))))
    assert result.draws.sum(axis=0).var() > 2 * result.draws.var(axis=1).sum()


@pytest.mark.parametrize("wobble", [0.05, 0.2])
def test_units_with_the_same_history_still_vary_apart_in_proportion_to_their_wobble(wobble: float) -> None:
    history = [100, 100 * np.exp(wobble)] * 15
    first, second = of_columns(history, history).draws
    # The median leaves out spikes, so only each unit's own noise can part the two.
    usual_gap = np.median(np.abs(np.log(first / second)))
    assert 0.15 * wobble < usual_gap < 0.4 * wobble


@pytest.mark.parametrize("slow_builds", [[2, 6, 11, 14], [4, 5, 12, 13]])
def test_past_whole_build_slowdowns_come_back_at_about_their_rate(slow_builds: list[int]) -> None:
    seconds = np.full((20, 8), (42 * 60 + 8) / 8)
    seconds[slow_builds] = (58 * 60 + 40) / 8
    assert share_over(forecast(Observed(seconds)), 55 * 60, *range(8)) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("totals", [(2528, 3520), (3520, 2528)])
def test_a_slowdown_between_only_two_builds_is_carried(totals: tuple[int, int]) -> None:
    result = forecast(Observed(np.outer(totals, np.full(8, 1 / 8))))
    assert share_over(result, 3300, *range(8)) > 0.1


def test_a_unit_that_keeps_spiking_is_expected_to_again() -> None:
    flaky = [100, 300, 100, 100] * 4 + [100] * 8
    result = of_columns(flaky, [100] * 24, [100] * 24)
    assert share_over(result, 250, 0) > 0.1 > 0.01 > share_over(result, 250, 1)


def test_a_steady_unit_is_charged_fewer_spikes_in_a_quiet_step() -> None:
    quiet = of_columns(*[[100] * 4] * 3)
    noisy = of_columns([100] * 4, [95, 105] * 2, [105, 95] * 2)
    assert 0 < share_over(quiet, 120, 0) < 0.75 * share_over(noisy, 120, 0)


def test_zero_durations_stay_near_zero() -> None:
    result = of_columns([0, 0, 0], [0, 0.5, 0], [60, 61, 60])
    assert result.typical[0] == 0
    assert result.draws.min() >= 0
    assert result.draws[0].mean() < 0.1


def test_a_history_of_only_zeros() -> None:
    result = of_columns([0, 0], [0, 0])
    assert result.typical.tolist() == [0, 0]
    assert result.draws.max() < 0.1


def test_a_new_file_beside_an_hour_long_one_is_not_charged_an_hour() -> None:
    result = of_columns([3600], [NAN])
    assert 0 < result.typical[1] <= 300


def test_a_new_unit_is_like_the_others_but_far_less_certain() -> None:
    result = of_columns([10, 10], [20, 20], [90, 90], [NAN, NAN])
    assert result.typical[3] == 20
    assert share_over(result, 30, 3) > 5 * share_over(result, 30, 1)


def test_a_unit_last_seen_long_ago_keeps_its_time() -> None:
    assert of_columns([500] + [NAN] * 200, [10] * 201).typical.tolist() == [500, 10]


def test_a_time_out_is_a_lower_bound() -> None:
    result = forecast(Observed(np.array([[100, NAN, 100.0]] * 3), at_least={0: 900, 1: 700, 2: 50}))
    assert result.typical.tolist() == [900, 700, 100]
    assert result.draws.min(axis=1)[:2].tolist() == [900, 700]


def test_a_history_without_samples_is_refused() -> None:
    with pytest.raises(ValueError, match="at least one sample"):
        of_columns([NAN], [NAN])


def test_only_the_longest_units_get_draws_and_the_rest_still_count() -> None:
    seconds = np.random.default_rng(0).lognormal(0, 1, (1, 3 * SAMPLED_UNITS))
    result, everything = forecast(Observed(seconds)), np.arange(seconds.size)
    assert len(result.draws) == SAMPLED_UNITS
    assert result.total(everything).mean() == pytest.approx(seconds.sum(), rel=0.04)
    assert result.total(everything) == pytest.approx(result.sample(everything).sum(axis=0), rel=1e-3)


def test_the_same_history_gives_the_same_draws_whatever_was_forecast_between() -> None:
    first = of_columns([100, 120], [50, NAN])
    forecast(Observed(np.ones((1, 500))))
    assert np.array_equal(first.draws, of_columns([100, 120], [50, NAN]).draws)
