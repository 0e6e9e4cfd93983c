from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardplan.errors import InputError
from shardplan.fleet.dry_run import place
from shardplan.fleet.placement import Work

Q = ("q",)


def starts(steps, seconds, agents):
    return {(steps[job.step].key, job.shard): job.start_s for job in place(steps, seconds, {"q": agents}).jobs}


def test_the_first_free_agent_and_the_critical_path():
    placed = place([Work("a", Q, 4), Work("b", Q, 1, after=(0,))], [[10, 4, 7], [5]], {"q": 2})
    assert [(job.agent, job.start_s, job.finish_s) for job in placed.jobs] == [
        (0, 0, 10),
        (1, 0, 4),
        (1, 4, 11),
        (0, 11, 16),
    ]
    assert [(job.step, job.shard) for job in placed.critical_path] == [(0, 1), (0, 2), (1, 0)]
    assert (placed.finish_s, placed.peak_gpus) == (16, 8)


def test_priority_and_the_usual_wait():
    assert starts([Work("a", Q), Work("b", Q, priority=1)], [[5], [3]], 1) == {("b", 0): 0, ("a", 0): 3}
    assert starts([Work("a", Q, usual_wait_s=9), Work("b", Q, after=(0,), usual_wait_s=9)], [[5], [3]], 1) == {
        ("a", 0): 9,
        ("b", 0): 23,
    }


@pytest.mark.parametrize(("ordered", "start"), [(True, 15), (False, 0)])
def test_a_concurrency_group_keeps_its_order_unless_eager(ordered, start):
    group = {"group": "g", "limit": 1, "ordered": ordered}
    assert (
        starts([Work("build", ()), Work("a", Q, after=(0,), **group), Work("b", Q, **group)], [[10], [5], [5]], 9)[
            "b", 0
        ]
        == start
    )


def test_a_cycle_is_named():
    with pytest.raises(InputError, match="a, b"):
        place([Work("a", Q, after=(1,)), Work("b", Q, after=(0,))], [[1], [1]], {"q": 1})


@st.composite
def builds(draw):
    steps = []
    for at in range(draw(st.integers(1, 8))):
        after = tuple(draw(st.sets(st.integers(0, at - 1)))) if at else ()
        queues, group = draw(st.sampled_from([("p",), Q, ("p", "q"), ()])), draw(st.sampled_from(["", "g"]))
        steps.append(
            Work(
                str(at),
                queues,
                1,
                after,
                draw(st.integers(0, 2)),
                group,
                2,
                draw(st.booleans()),
                draw(st.integers(0, 3)),
            )
        )
    seconds = [draw(st.lists(st.integers(0, 9), min_size=1, max_size=4)) for _ in steps]
    return steps, seconds, {"p": draw(st.integers(1, 3)), "q": draw(st.integers(1, 3))}


@settings(max_examples=150)
@given(builds())
def test_no_agent_is_double_booked_and_no_dependency_or_limit_is_broken(build):
    steps, seconds, agents = build
    jobs = place(*build).jobs
    assert sorted(job[:2] for job in jobs) == [
        (at, shard) for at, times in enumerate(seconds) for shard in range(len(times))
    ]
    for one, other in combinations(jobs, 2):
        assert not (one.queue and one[2:4] == other[2:4]) or one.finish_s <= other.start_s
    for job in jobs:
        assert job.queue in (steps[job.step].queues or ("",)) and job.agent < agents.get(job.queue, 1)
        assert all(job.start_s >= other.finish_s for other in jobs if other.step in steps[job.step].after)
        assert sum(other.start_s <= job.start_s < other.finish_s for other in jobs if steps[other.step].group) <= 2
