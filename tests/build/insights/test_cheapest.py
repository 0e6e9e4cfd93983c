import random
from itertools import product

import pytest

from shardplan.build.insights.cheapest import Offer, cheapest_picks
from shardplan.build.insights.network import Network


def ladder(rng, parts, rungs):
    work = {part: rng.randint(5, 60) for part in parts}
    setup = rng.randint(1, 9)
    spans = [{part: setup + seconds / count for part, seconds in work.items()} for count in range(1, rungs + 1)]
    return [Offer(own, count * setup + rng.random()) for count, own in enumerate(spans, start=1)]


def finish_of(after, offers, picks):
    spans = {part: span for own, pick in zip(offers, picks, strict=True) for part, span in own[pick].spans.items()}
    ends = []
    for part, earlier in enumerate(after):
        ends.append(spans[part] + max((ends[other] for other in earlier), default=0))
    return max(ends)


def cost_of(offers, picks):
    return sum(own[pick].cost for own, pick in zip(offers, picks, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_it_matches_brute_force(seed):
    rng = random.Random(seed)
    after = [tuple(other for other in range(part) if rng.random() < 0.35) for part in range(7)]
    parts = rng.sample(range(7), 7)
    families = [parts[:2], parts[2:4], *([part] for part in parts[4:])]  # Two have a mirror, anywhere in the build.
    offers = [ladder(rng, family, rng.randint(1, 4)) for family in families]
    every = [(finish_of(after, offers, p), cost_of(offers, p)) for p in product(*(range(len(own)) for own in offers))]

    for deadline in (min(every)[0] - 0.01, min(every)[0], *(finish for finish, _ in rng.choices(every, k=4))):
        picks = cheapest_picks(Network(after, range(7)), offers, deadline)
        costs = [cost for finish, cost in every if finish <= deadline + 1e-6]
        if costs:
            assert cost_of(offers, picks) == pytest.approx(min(costs))
            assert finish_of(after, offers, picks) <= deadline + 1e-6
        else:
            assert picks is None


def test_two_wide_stages_come_within_a_percent_of_the_best_place_for_their_wait():
    rng = random.Random(1)
    after = [()] * 60 + [tuple(range(60))] * 60
    offers = [ladder(rng, [part], 8) for part in range(120)]
    deadline = 55

    def cheapest_stage(stage, seconds):
        fitting = [[offer.cost for offer in offers[part] if offer.spans[part] <= seconds] for part in stage]
        return sum(min(costs, default=float("inf")) for costs in fitting)

    waits = {offer.spans[part] for part in range(60) for offer in offers[part]}
    best = min(cheapest_stage(range(60), at) + cheapest_stage(range(60, 120), deadline - at) for at in waits)
    picks = cheapest_picks(Network(after, range(120)), offers, deadline)
    assert finish_of(after, offers, picks) <= deadline and best <= cost_of(offers, picks) + 1e-6 <= best * 1.01
