from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytest

from shardplan.plan.forecast import Forecast, Observed, forecast, pool


def step(setup: Sequence[float]) -> Observed:
    return Observed(np.full((3, 4), 600.0), setup)


def on_queue(ours: Observed, *others: Observed) -> Forecast:
    return forecast(replace(ours, queue=pool(step.setup for step in (ours, *others))))


def share_over(result: Forecast, seconds: float) -> float:
    return float((result.setup_draws > seconds).mean())


def test_slow_setup_is_the_worst_seen_until_twenty_samples() -> None:
    result = forecast(step([30.0] * 18 + [300.0]))
    assert (result.typical_setup_s, result.slow_setup_s) == (30, 300)


def test_slow_setup_is_the_95th_percentile_from_twenty_samples_on() -> None:
    samples = [float(seconds) for seconds in range(20, 60, 2)]
    assert forecast(step(samples)).slow_setup_s == pytest.approx(np.percentile(samples, 95))


def test_old_setup_samples_drop_out() -> None:
    assert forecast(step([900.0] * 100 + [30.0] * 100)).slow_setup_s == 30


def test_without_samples_the_gate_charges_nothing_but_the_draws_allow_for_some() -> None:
    result = forecast(step([]))
    assert (result.typical_setup_s, result.slow_setup_s) == (0, 0)
    assert 0.1 < share_over(result, 60) < 0.5


def test_an_unseen_cold_start_grows_less_likely_with_calm_samples() -> None:
    few, some, many = (share_over(forecast(step([20.0] * count)), 60) for count in (3, 20, 100))
    assert 0.2 > few > 0.05 > some > 0.005 > many


def test_a_step_of_seconds_is_not_charged_a_cold_start_of_minutes() -> None:
    assert forecast(Observed(np.full((1, 4), 5.0))).setup_draws.max() < 10


def test_a_step_without_samples_takes_its_queues() -> None:
    result = on_queue(step([]), step([100.0, 110.0]), step([400.0]))
    assert (result.typical_setup_s, result.slow_setup_s) == (110, 400)


def test_delays_of_other_steps_on_the_queue_are_borrowed_but_not_their_level() -> None:
    result = on_queue(step([20.0] * 3), step([500.0, 500.0, 500.0, 900.0] * 10))
    assert (result.typical_setup_s, result.slow_setup_s) == (20, 20)
    assert np.median(result.setup_draws) == pytest.approx(20, rel=0.1)
    assert share_over(result, 350) == pytest.approx(0.25, abs=0.05)


def test_a_calm_queue_makes_a_thin_step_more_certain() -> None:
    thin = step([20.0] * 3)
    assert share_over(on_queue(thin, step([25.0] * 50)), 60) < share_over(forecast(thin), 60) / 5


@pytest.mark.parametrize("setup", [[], [20.0], [20.0, 30.0, 200.0]])
def test_a_queue_of_one_step_adds_nothing(setup: list[float]) -> None:
    assert np.array_equal(on_queue(step(setup)).setup_draws, forecast(step(setup)).setup_draws)
