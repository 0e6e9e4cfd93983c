import random
from itertools import product

import pytest

from shardplan.build import Option, Paths, cheapest_options


def options_for(rng, parts, most):
    work = {part: rng.randint(5, 60) for part in parts}
    setup = rng.randint(1, 9)
    spans = [{part: setup + seconds / count for part, seconds in work.items()} for count in range(1, most + 1)]
    return [Option({}, own, count * setup + rng.random()) for count, own in enumerate(spans, start=1)]


def finish_of(after, picks):
    spans = {part: span for option in picks for part, span in option.spans.items()}
    ends = []
    for part, earlier in enumerate(after):
        ends.append(spans[part] + max((ends[other] for other in earlier), default=0))
    return max(ends)


def cost_of(picks):
    return sum(option.price for option in picks)


@pytest.mark.parametrize("seed", range(30))
def test_it_matches_brute_force(seed):
    rng = random.Random(seed)
    after = [tuple(other for other in range(part) if rng.random() < 0.35) for part in range(7)]
    parts = rng.sample(range(7), 7)
    families = [parts[:2], parts[2:4], *([part] for part in parts[4:])]  # Two have a mirror, anywhere in the build.
    options = [options_for(rng, family, rng.randint(1, 4)) for family in families]
    every = [(finish_of(after, p), cost_of(p)) for p in product(*options)]

    for deadline in (min(every)[0] - 0.01, min(every)[0], *(finish for finish, _ in rng.choices(every, k=4))):
        picks = cheapest_options(Paths(after), options, deadline)
        costs = [cost for finish, cost in every if finish <= deadline + 1e-6]
        if costs:
            assert cost_of(picks) == pytest.approx(min(costs))
            assert finish_of(after, picks) <= deadline + 1e-6
        else:
            assert picks is None


def test_two_wide_stages_come_within_a_percent_of_the_best_place_for_their_wait():
    rng = random.Random(1)
    after = [()] * 60 + [tuple(range(60))] * 60
    options = [options_for(rng, [part], 8) for part in range(120)]
    deadline = 55

    def cheapest_stage(stage, seconds):
        fitting = [[option.price for option in options[part] if option.spans[part] <= seconds] for part in stage]
        return sum(min(costs, default=float("inf")) for costs in fitting)

    waits = {option.spans[part] for part in range(60) for option in options[part]}
    best = min(cheapest_stage(range(60), at) + cheapest_stage(range(60, 120), deadline - at) for at in waits)
    picks = cheapest_options(Paths(after), options, deadline)
    assert finish_of(after, picks) <= deadline and best <= cost_of(picks) + 1e-6 <= best * 1.01
