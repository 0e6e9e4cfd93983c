from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardplan.build import Part, Placement
from shardplan.errors import InputError

Q = ("q",)


def starts(steps, seconds, agents):
    return {(job.key, job.shard): job.start_s for job in Placement(steps, seconds, {"q": agents}, {}).jobs}


def test_the_first_free_agent_and_the_critical_path():
    placed = Placement([Part("a", Q, 4), Part("b", Q, 1, after=(0,))], [[10, 4, 7], [5]], {"q": 2}, {})
    assert [(job.agent, job.start_s, job.finish_s) for job in placed.jobs] == [
        (0, 0, 10),
        (1, 0, 4),
        (1, 4, 11),
        (0, 11, 16),
    ]
    assert [(job.part, job.shard) for job in placed.critical_path] == [(0, 1), (0, 2), (1, 0)]
    assert (placed.finish_s, placed.peak_gpus) == (16, 8)


def test_priority_and_the_usual_wait():
    assert starts([Part("a", Q), Part("b", Q, priority=1)], [[5], [3]], 1) == {("b", 0): 0, ("a", 0): 3}
    steps = [Part("a", Q, usual_wait_s=9), Part("b", Q, after=(0,), usual_wait_s=9)]
    assert starts(steps, [[5], [3]], 1) == {("a", 0): 9, ("b", 0): 23}


@pytest.mark.parametrize(("ordered", "start"), [(True, 15), (False, 0)])
def test_a_concurrency_group_keeps_its_order_unless_eager(ordered, start):
    group = {"group": "g", "limit": 1, "ordered": ordered}
    steps = [Part("build", ()), Part("a", Q, after=(0,), **group), Part("b", Q, **group)]
    assert starts(steps, [[10], [5], [5]], 9)["b", 0] == start


def test_the_critical_path_follows_a_concurrency_group_across_queues():
    steps = [Part("a", ("p",), group="g", limit=1), Part("b", Q, group="g", limit=1)]
    placed = Placement(steps, [[5], [3]], {"p": 1, "q": 1}, {})
    assert [(job.part, job.start_s) for job in placed.critical_path] == [(0, 0), (1, 5)]


def test_a_cycle_is_named():
    with pytest.raises(InputError, match="a, b"):
        Placement([Part("a", Q, after=(1,)), Part("b", Q, after=(0,))], [[1], [1]], {"q": 1}, {})


@st.composite
def builds(draw):
    steps = []
    for position in range(draw(st.integers(1, 8))):
        after = draw(st.sets(st.integers(0, position - 1))) if position else ()
        step = Part(
            key=str(position),
            queues=draw(st.sampled_from([("p",), Q, ("p", "q"), ()])),
            gpus=1,
            after=tuple(after),
            priority=draw(st.integers(0, 2)),
            group=draw(st.sampled_from(["", "g"])),
            limit=2,
            ordered=draw(st.booleans()),
            usual_wait_s=draw(st.integers(0, 3)),
        )
        steps.append(step)
    seconds = [draw(st.lists(st.integers(0, 9), min_size=1, max_size=4)) for _ in steps]
    return steps, seconds, {"p": draw(st.integers(1, 3)), "q": draw(st.integers(1, 3))}


@settings(max_examples=150)
@given(builds())
def test_no_agent_is_double_booked_and_no_dependency_or_limit_is_broken(build):
    steps, seconds, agents = build
    jobs = Placement(*build, {}).jobs
    for step, times in enumerate(seconds):
        assert sorted(job.shard for job in jobs if job.part == step) == list(range(len(times)))
    for earlier, later in combinations(jobs, 2):
        if earlier.queue and (earlier.queue, earlier.agent) == (later.queue, later.agent):
            assert earlier.finish_s <= later.start_s
    in_group = [job for job in jobs if steps[job.part].group]
    for job in jobs:
        step = steps[job.part]
        assert job.queue in (step.queues or ("",))
        assert job.agent < agents.get(job.queue, 1)
        assert all(job.start_s >= other.finish_s for other in jobs if other.part in step.after)
        assert sum(other.start_s <= job.start_s < other.finish_s for other in in_group) <= 2
