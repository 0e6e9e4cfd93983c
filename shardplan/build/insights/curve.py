"""The price of speed: the cheapest build for each of a range of finishes."""

from collections.abc import Sequence
from typing import NamedTuple

from shardplan.build.insights.build import Build, Outcome
from shardplan.build.insights.cheapest import cheapest_picks, shortest_spans
from shardplan.build.insights.ladder import Ladder, Rung

# The deadlines that are tried, from the cheapest build's finish to the fastest's. Each costs a search and a dry run.
_DEADLINES = 16
# A point must end the build within this share of the one before, since a smaller gain is lost in a build's noise.
_WORTH_A_POINT = 0.99


class Priced(NamedTuple):
    rungs: list[Rung]  # One of each ladder.
    outcome: Outcome
    price: float


def price_curve(build: Build, ladders: Sequence[Ladder]) -> list[Outcome]:
    """Each point ends sooner than the one before, and costs more. The last is the soonest that was found."""
    found = [priced(build, [ladder.rungs[0] for ladder in ladders]), fastest(build, ladders)]
    slowest_s = build.network.finish_s(_cheapest_spans(build, ladders))
    for deadline_s in deadlines(build, ladders, slowest_s, _DEADLINES):
        if point := cheapest_by(build, ladders, deadline_s):
            found.append(point)
    for most_shards in caps_to_try(build, ladders):
        found.append(fastest_within(build, ladders, most_shards))

    found.sort(key=lambda point: (round(point.price, 4), point.outcome.finish_s))
    outcomes = [point.outcome for point in found if point.outcome.finish_s and build.is_within_the_cap(point.outcome)]
    soonest = min(outcomes, key=lambda outcome: round(outcome.finish_s), default=None)
    curve: list[Outcome] = []
    for outcome in outcomes:
        if not curve or outcome is soonest or outcome.finish_s < curve[-1].finish_s * _WORTH_A_POINT:
            curve.append(outcome)
    return curve


def deadlines(build: Build, ladders: Sequence[Ladder], latest_s: float, count: int) -> list[float]:
    """They fall by equal ratios, from `latest_s` to the earliest finish that any counts allow."""
    earliest_s = earliest_finish_s(build, ladders)
    if not 0 < earliest_s < latest_s:
        return [latest_s]
    return [latest_s * (earliest_s / latest_s) ** (step / (count - 1)) for step in range(count)]


def earliest_finish_s(build: Build, ladders: Sequence[Ladder]) -> float:
    """With an agent for every job."""
    return build.network.finish_s(shortest_spans([*(ladder.offers for ladder in ladders), *build.other_offers()]))


def cheapest_by(build: Build, ladders: Sequence[Ladder], deadline_s: float) -> Priced | None:
    """The cheapest rungs that would end in time with an agent for every job. The dry run has the agents that exist."""
    picks = cheapest_picks(build.network, [*(ladder.offers for ladder in ladders), *build.other_offers()], deadline_s)
    if picks is None:
        return None
    return priced(build, [ladder.rungs[pick] for ladder, pick in zip(ladders, picks, strict=False)])


def fastest(build: Build, ladders: Sequence[Ladder]) -> Priced:
    """A step and its mirror may be fastest on different rungs, and then no picks reach the earliest finish."""
    if point := cheapest_by(build, ladders, earliest_finish_s(build, ladders)):
        return point
    return priced(build, [min(ladder.rungs, key=lambda rung: max(rung.offer.spans.values())) for ladder in ladders])


def caps_to_try(build: Build, ladders: Sequence[Ladder]) -> list[int]:
    """Where agents or GPUs are short, the best counts are often those that just fill them. A deadline misses those."""
    if not (build.graph.fleet or build.max_gpus):
        return []
    return sorted({rung.count for ladder in ladders for rung in ladder.rungs})[:_DEADLINES]


def fastest_within(build: Build, ladders: Sequence[Ladder], most_shards: int) -> Priced:
    """Each step at its fastest on that many shards or fewer. One that has no such rung stays as it is."""
    rungs = []
    for ladder in ladders:
        allowed = [rung for rung in ladder.rungs if rung.count <= most_shards] or ladder.rungs[:1]
        rungs.append(min(allowed, key=lambda rung: (max(rung.offer.spans.values()), rung.offer.cost)))
    return priced(build, rungs)


def priced(build: Build, rungs: list[Rung]) -> Priced:
    timed = [rung.timed for rung in rungs]
    return Priced(rungs, build.outcome(build.graph.place(timed)), build.price(timed))


def _cheapest_spans(build: Build, ladders: Sequence[Ladder]) -> dict[int, float]:
    spans = shortest_spans(build.other_offers())
    for ladder in ladders:
        spans.update(min(ladder.offers, key=lambda offer: offer.cost).spans)
    return spans
