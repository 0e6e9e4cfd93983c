"""Finds the best order and takers for each shard count."""

from dataclasses import replace

import numpy as np

from shardplan.plan.forecast.observed import Floats
from shardplan.plan.packing.assignment import Assignment, Claim
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.prepared import CAUTIOUS_DEVIATIONS, PreparedProblem
from shardplan.plan.packing.problem import Problem
from shardplan.plan.packing.sharing.costs import Costs, with_takers_as_today
from shardplan.plan.packing.sharing.order import Orders, are_few
from shardplan.plan.packing.sharing.rules import allowed_claims
from shardplan.plan.packing.sharing.scoring import SharedScorer

OPEN_SHARES = (0.5, 1.0, 0.2, 0.0)
"""The shares of the work in which costs may be open to more shards. Orders are compared at the first."""
CLEARLY_LIKELIER = 0.003
"""A candidate wins on chance by at least this, about three sampled builds. Less may be the luck of the draws."""
CLEARLY_FASTER = 0.99
"""With no such gap in chance, it wins with a median wall under this share of the other's."""
NEAR_MISS = 0.1
"""Swaps are tried only for a count that fails with a chance within this of the confidence. They seldom gain more."""
MOST_SWAPS = 20
"""Only this many of the first claims are tried. Each swap takes a simulation, and short claims gain little by one."""


class SharedByCount(BestByCount):
    """The owners of each count are those that guards would get. One shard shares nothing."""

    def __init__(self, prepared: PreparedProblem) -> None:
        super().__init__(prepared)
        problem = prepared.problem
        assert problem.sharing
        self.sharing = problem.sharing
        self.with_guards = BestByCount(prepared)
        self._orders = Orders(problem, self.sharing, _seconds_to_order_by(problem))
        self._costs = Costs(problem, self.sharing) if problem.forecast else None
        self._scorer = SharedScorer(problem, prepared.scorer) if prepared.scorer else None

    @property
    def room_s(self) -> float:
        """The other shards make up for one that has a slow set-up, so only a typical one is sure to be paid."""
        scorer = self.prepared.scorer
        assert scorer
        if not self.prepared.goal.count_setup:
            return scorer.room_s
        return scorer.room_s + scorer.slow_setup_s - scorer.forecast.typical_setup_s

    def assignment(self, count: int) -> Assignment:
        if count not in self._assignments:
            self._assignments[count] = self.best_for(self.with_guards.assignment(count))
        return self._assignments[count]

    def best_for(self, owners: Assignment) -> Assignment:
        """These owners, with the order and the takers that do best on the sampled builds."""
        count = len(owners.shards)
        if count == 1:
            return owners
        orders = self._orders.candidates(self._allowed_claims(owners), count)
        if self._costs is None:
            return self._scored(owners, tuple(next(orders)))

        usual_share, *other_shares = OPEN_SHARES
        order_of = {self._costs.with_fewer_takers(order, count, usual_share): order for order in orders}
        best = _best_of([self._scored(owners, claims) for claims in order_of])
        order = order_of[best.claims]
        for share in other_shares:
            claims = self._costs.with_fewer_takers(order, count, share)
            if claims != best.claims:
                best = _best_of([best, self._scored(owners, claims)])
        is_near_miss = best.failed and (best.chance or 0) >= self.prepared.goal.confidence - NEAR_MISS
        if is_near_miss and are_few(best.claims, count):
            return self._with_swaps(owners, best)
        return best

    def as_today_for(self, owners: Assignment) -> Assignment:
        """These owners, with today's order and, at today's count, today's takers."""
        claims = self._orders.as_today(self._allowed_claims(owners))
        if self._costs is None:
            return self._scored(owners, tuple(claims))
        problem = self.prepared.problem
        count = len(owners.shards)
        if count == problem.present_count:
            return self._scored(owners, with_takers_as_today(problem, self.sharing, claims))
        return self._scored(owners, self._costs.with_fewer_takers(claims, count, OPEN_SHARES[0]))

    def _with_swaps(self, owners: Assignment, best: Assignment) -> Assignment:
        """Swaps neighbours in the order wherever that helps, until the count passes."""
        for place in range(min(len(best.claims) - 1, MOST_SWAPS)):
            claim, following = best.claims[place : place + 2]
            if best.failed and self._orders.may_change_places(claim, following):
                swapped = (*best.claims[:place], following, claim, *best.claims[place + 2 :])
                best = _best_of([best, self._scored(owners, swapped)])
        return best

    def _allowed_claims(self, owners: Assignment) -> list[Claim]:
        return allowed_claims(self.sharing, self.prepared.blocks, owners.shards)

    def _scored(self, owners: Assignment, claims: tuple[Claim, ...]) -> Assignment:
        if self._scorer is None:
            return replace(owners, claims=claims)
        return self._scorer.assignment(owners, claims)


def _seconds_to_order_by(problem: Problem) -> Floats:
    """A unit that may run long goes earlier, while the other shards can still make up for it."""
    if problem.forecast is None:
        return np.ones(len(problem.names))
    seconds = problem.forecast.cautious(CAUTIOUS_DEVIATIONS)
    if problem.overhang_s:
        seconds += np.array(problem.overhang_s)
    return seconds


def _best_of(candidates: list[Assignment]) -> Assignment:
    """The earliest, unless a later one is clearly better."""
    best = candidates[0]
    for candidate in candidates[1:]:
        if _is_clearly_better(candidate, best):
            best = candidate
    return best


def _is_clearly_better(new: Assignment, old: Assignment) -> bool:
    if bool(new.failed) != bool(old.failed):
        return not new.failed
    gain = (new.chance or 0) - (old.chance or 0)
    if abs(gain) >= CLEARLY_LIKELIER:
        return gain > 0
    return (new.median_wall_s or 0) < (old.median_wall_s or 0) * CLEARLY_FASTER
