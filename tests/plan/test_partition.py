import json
import math
import random
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardplan.plan.packing import Partition, assign, longest_first, partition

PCMAX = Path(__file__).resolve().parents[3] / "shared" / "data" / "pcmax" / "instances.jsonl"
KINDS_OF_TIME = [st.integers(0, 30), st.integers(0, 300).map(lambda n: n / 10), st.floats(0, 1e3), st.floats(0, 1e300)]
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def named(times: Sequence[float]) -> dict[str, float]:
    return {f"unit{index}": time for index, time in enumerate(times)}


def brute_force(times: Sequence[float], shards: int) -> Fraction:
    """The smallest makespan in exact arithmetic, from every set of loads that can be reached."""
    exact = [Fraction(time) for time in times]
    scale = max(time.denominator for time in exact)
    reached = {(0,) * shards}
    for size in (int(time * scale) for time in exact):
        reached = {
            tuple(sorted((*loads[:shard], loads[shard] + size, *loads[shard + 1 :])))
            for loads in reached
            for shard in range(shards)
        }
    return Fraction(min(loads[-1] for loads in reached), scale)


def makespan(times: Sequence[float], shard_of: Sequence[int]) -> float:
    return float(np.bincount(shard_of, times).max())


def assert_sound(result: Partition, seconds: Mapping[str, float], shards: int) -> None:
    position = {name: index for index, name in enumerate(seconds)}
    assert sorted(name for shard in result.shards for name in shard) == sorted(seconds)
    assert len(result.shards) == min(shards, len(seconds))
    assert all(shard and shard == sorted(shard, key=position.__getitem__) for shard in result.shards)
    assert result.makespan == max(math.fsum(seconds[name] for name in shard) for shard in result.shards)
    assert result.lower_bound <= result.makespan


def test_beats_longest_first_on_its_worst_case() -> None:
    result = partition({"a": 2, "b": 3, "c": 2, "d": 3, "e": 2}, 2)
    assert result == Partition([["b", "d"], ["a", "c", "e"]], 6.0, 6.0, True)


def test_no_units_give_no_shards() -> None:
    assert partition({}, 3) == Partition([], 0.0, 0.0, True)
    assert assign(np.empty(0), 3).tolist() == []


def test_spare_shards_are_dropped() -> None:
    assert partition({"a": 0.1, "b": 0.7}, 10**12) == Partition([["b"], ["a"]], 0.7, 0.7, True)


def test_units_of_no_time_are_spread_evenly() -> None:
    assert [len(shard) for shard in partition(named([0.0] * 9), 3).shards] == [3, 3, 3]


@pytest.mark.parametrize("shards", [0, -1])
def test_refuses_fewer_than_one_shard(shards: int) -> None:
    with pytest.raises(ValueError, match="shards must be at least 1"):
        partition({"a": 1.0}, shards)


@pytest.mark.parametrize("time", [math.nan, math.inf, -math.inf, -0.1])
def test_names_the_unit_with_a_bad_time(time: float) -> None:
    with pytest.raises(ValueError, match="unit 'b' must be finite and not negative"):
        partition({"a": 1.0, "b": time}, 2)
    with pytest.raises(ValueError, match="unit 1 must be finite and not negative"):
        assign(np.array([1.0, time]), 2)


def test_refuses_times_whose_sum_overflows() -> None:
    with pytest.raises(ValueError, match="too large"):
        partition({"a": 1e308, "b": 1e308}, 1)


@seeded
@given(st.one_of([st.lists(time, min_size=1, max_size=8) for time in KINDS_OF_TIME]), st.integers(1, 4))
def test_small_cases_match_brute_force(times: list[float], shards: int) -> None:
    result, best = partition(named(times), shards), brute_force(times, shards)
    assert_sound(result, named(times), shards)
    assert result.optimal
    assert result.lower_bound <= best
    assert math.isclose(result.lower_bound, best, rel_tol=1e-13)
    assert math.isclose(result.makespan, best, rel_tol=1e-13)


@pytest.mark.parametrize("largest", [8, 25, 1000])
def test_exact_search_and_bound_agree_with_brute_force(largest: int) -> None:
    rng = random.Random(largest)
    for _ in range(60):
        sizes = sorted((rng.randint(rng.choice([1, largest // 3]), largest) for _ in range(9)), reverse=True)
        shards = rng.randint(2, 4)
        best = int(brute_force(sizes, shards))
        result = partition(named(sizes), shards)
        assert_sound(result, named(sizes), shards)
        assert (result.makespan, result.lower_bound, result.optimal) == (best, best, True)


def test_bound_counts_units_as_well_as_time() -> None:
    # These are too many units for the exhaustive search, which would prove the same.
    assert partition(named([10] * 300 + [9]), 3).lower_bound == 1009


@pytest.mark.parametrize("shards", [2, 3, 5, 7])
def test_the_largest_small_case_is_proved(shards: int) -> None:
    rng = random.Random(shards)
    assert partition(named([rng.uniform(100, 200) for _ in range(16)]), shards).optimal


def test_it_finds_a_planted_even_split() -> None:
    rng = random.Random(1)
    cuts = [[0, *sorted(rng.sample(range(1, 300), 3)), 300] for _ in range(60)]  # Too many for the exhaustive search.
    sizes = sorted((int(size) for size in np.diff(cuts).ravel()), reverse=True)
    assert makespan(sizes, longest_first(sizes, 60)) > 300
    assert partition(named(sizes), 60).makespan == 300


def test_an_unfinished_search_claims_no_proof() -> None:
    rng = random.Random(1)
    seconds = named([rng.uniform(100, 200) for _ in range(60)])
    result = partition(seconds, 15)
    assert_sound(result, seconds, 15)
    assert not result.optimal
    assert result.lower_bound < result.makespan < result.lower_bound * 1.001


@pytest.mark.parametrize(("units", "shards"), [(12, 4), (45, 15), (20_000, 64)])
def test_grouping_ignores_the_order_of_the_mapping(units: int, shards: int) -> None:
    rng = random.Random(units)
    seconds = named([rng.randint(0, 40) / 10 for _ in range(units)])
    shuffled = dict(rng.sample(list(seconds.items()), units))
    first, second = partition(seconds, shards), partition(shuffled, shards)
    assert_sound(second, shuffled, shards)
    assert [set(shard) for shard in first.shards] == [set(shard) for shard in second.shards]


@seeded
@given(st.lists(st.sampled_from([0, 0.5, 1, 2, 3, 7, 50]), max_size=14), st.integers(1, 10), st.booleans())
def test_assign_leaves_no_shard_empty(times: list[float], shards: int, thorough: bool) -> None:
    shard_of = assign(np.array(times, dtype=float), shards, thorough=thorough)
    assert len(shard_of) == len(times)
    assert set(shard_of) == set(range(min(shards, len(times))))


def test_quick_closes_most_of_the_gap_that_longest_first_leaves() -> None:
    rng = random.Random(1)
    quick_excess = greedy_excess = 0.0
    for shards in [*range(2, 11)] * 5:
        sizes = sorted((rng.randint(30, 600) for _ in range(40)), reverse=True)
        quick = makespan(sizes, assign(np.array(sizes, dtype=float), shards))
        greedy = makespan(sizes, longest_first(sizes, shards))
        assert quick <= greedy
        quick_excess += quick - sum(sizes) / shards
        greedy_excess += greedy - sum(sizes) / shards
    assert quick_excess < greedy_excess / 2


@pytest.mark.skipif(not PCMAX.exists(), reason="../shared/data/pcmax is absent")
def test_published_optima_lie_between_bound_and_makespan() -> None:
    for line in PCMAX.read_text().splitlines()[::20]:
        instance = json.loads(line)
        seconds, optimum = named(instance["jobs"]), instance["optimum"]
        result = partition(seconds, instance["machines"])
        assert_sound(result, seconds, instance["machines"])
        assert result.lower_bound <= optimum <= result.makespan <= optimum * 1.01
        assert result.optimal == (result.lower_bound == result.makespan)
