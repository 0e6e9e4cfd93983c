from itertools import combinations

import numpy as np
import pytest

from shardplan.errors import InputError
from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.packing import Goal, Problem, Rules, choose


def six_units(rules: Rules, seconds: float = 60) -> Problem:
    names = [f"{letter}.py" for letter in "abcdef"]
    return Problem(names, forecast(Observed(np.full((10, 6), float(seconds)), [30.0] * 10)), rules=rules)


def test_together_chains() -> None:
    shards = choose(six_units(Rules(together=[[0, 5], [5, 2]])), Goal(None, shards=9)).assignment.shards
    assert shards == [[0, 2, 5], [1], [3], [4]]


def test_apart_raises_the_count_and_the_sweep_starts_there() -> None:
    choice = choose(six_units(Rules(apart=[[0, 1, 2]])), Goal(1200))
    assert [len({0, 1, 2} & set(shard)) for shard in choice.assignment.shards] == [1, 1, 1]
    assert [len(assignment.shards) for assignment in choice.sweep] == [3, 4]


def test_alone() -> None:
    assert choose(six_units(Rules(alone=[2])), Goal(1200)).assignment.shards == [[0, 1, 3, 4, 5], [2]]


def test_apart_finds_the_one_way_onto_two_shards() -> None:
    apart = [(one, other) for one, other in combinations(range(6), 2) if (other - one) % 2 and other - one != 3]
    assert choose(six_units(Rules(apart=apart)), Goal(1200)).assignment.shards == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            Rules(together=[[0, 1], [1, 2]], apart=[[0, 2]]),
            "`apart` separates a.py and c.py.*`together` or a mark joins a.py, b",
        ),
        (Rules(together=[[0, 1]], alone=[1]), "`alone` gives b.py.*`together` or a mark joins it to a.py"),
    ],
)
def test_conflicts_name_the_rules_and_the_units(rules: Rules, message: str) -> None:
    with pytest.raises(InputError, match=message):
        choose(six_units(rules), Goal(1200))


@pytest.mark.parametrize("goal", [Goal(None, shards=2), Goal(1200, max_shards=2)])
def test_a_count_too_small_for_the_rules_is_refused(goal: Goal) -> None:
    with pytest.raises(InputError, match=r"at least 3 shards.*`alone` \(f.py\) and `apart` \(a.py, b.py\)"):
        choose(six_units(Rules(apart=[[0, 1]], alone=[5])), goal)


@pytest.mark.parametrize("rules", [Rules(together=[[0, 1, 2]]), Rules(alone=[0, 1])])
def test_rules_bind_where_the_step_would_fit_without_them(rules: Rules) -> None:
    choice = choose(six_units(rules, seconds=420), Goal(1200, max_shards=3))
    assert (choice.fits, choice.binds) == (False, "rules")
