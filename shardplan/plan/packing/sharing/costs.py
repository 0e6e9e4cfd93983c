"""Keeps a shard from taking a unit whose start-up or fixture would cost it more than it saves the others."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from shardplan.plan.packing.assignment import Claim
from shardplan.plan.packing.problem import Problem, Sharing
from shardplan.plan.packing.sharing.batches import COMMAND_CLAIM_S

NEGLIGIBLE_S = COMMAND_CLAIM_S
"""A cost of no more than a claim bars no shard. Each unit with fewer takers than its command adds to the plan file."""
KEPT_COST_RATIO = 2.0
"""A cost may grow or shrink by this factor before today's takers must change. Less rewrites the plan more often."""


@dataclass(eq=False)
class _Cost:
    """All that a shard pays once if it runs any of certain units."""

    seconds: float
    payers: list[int]  # Every shard, in the order in which they are let in. The owners come first.
    owner_count: int  # The shards that own any of the units always stay takers.
    work_left_s: float  # Of the units that have not been passed yet.

    def payer_count(self, *, is_open: bool) -> int:
        """One more shard helps only if those before it would take longer over what is left than it takes to pay."""
        if not is_open:
            return self.owner_count
        worth_paying = math.ceil(self.work_left_s / self.seconds)
        return min(max(worth_paying, self.owner_count), len(self.payers))


class Costs:
    def __init__(self, problem: Problem, sharing: Sharing, scale: float = 1.0) -> None:
        """Each cost counts as `scale` times what it is."""
        assert problem.forecast
        self._command_of = sharing.command_of
        self._typical = problem.forecast.typical.tolist()
        self._seconds_by_units = _costs_by_units(problem, scale)

    def with_fewer_takers(self, claims: Sequence[Claim], count: int, open_share: float) -> tuple[Claim, ...]:
        """Only in the last `open_share` of the work may a shard pay a cost for which it owns no unit.

        Before that it has other work to turn to, which costs nothing more.
        """
        if not self._seconds_by_units:
            return tuple(claims)
        costs_of = self._costs_of_each_unit(claims, count)
        work_left_s = sum(self._typical)
        open_from_s = open_share * work_left_s
        takers_within = cache(_takers_within)  # Most neighbours have the same limits.
        limited = []
        for claim in claims:
            work_left_s -= sum(self._typical[unit] for unit in claim.units)
            is_open = open_share > 0 and work_left_s <= open_from_s
            limits = []
            for unit in claim.units:
                limits += [(cost, cost.payer_count(is_open=is_open)) for cost in costs_of.get(unit, ())]
            takers = takers_within(claim.takers, tuple(limits))
            limited.append(Claim(claim.units, claim.owner, takers))
            for unit in claim.units:
                for cost in costs_of.get(unit, ()):
                    cost.work_left_s -= self._typical[unit]
        return tuple(limited)

    def _costs_of_each_unit(self, claims: Sequence[Claim], count: int) -> dict[int, list[_Cost]]:
        owner_of = {unit: claim.owner for claim in claims for unit in claim.units}
        owners_of_command = defaultdict(set)
        for unit, owner in owner_of.items():
            owners_of_command[self._command_of[unit]].add(owner)

        costs_of = defaultdict(list)
        for units, seconds in self._seconds_by_units.items():
            owners = {owner_of[unit] for unit in units}
            others = _in_order_of_joining(owners, owners_of_command[self._command_of[units[0]]], count)
            cost = _Cost(seconds, [*owners, *others], len(owners), sum(self._typical[unit] for unit in units))
            for unit in units:
                costs_of[unit].append(cost)
        return costs_of


def with_takers_as_today(problem: Problem, sharing: Sharing, claims: Sequence[Claim]) -> tuple[Claim, ...]:
    """Today's takers stay, so far as they could still be chosen for costs somewhat higher or lower than now."""
    count = problem.present_count
    fewest = Costs(problem, sharing, KEPT_COST_RATIO).with_fewer_takers(claims, count, open_share=0)
    most = Costs(problem, sharing, 1 / KEPT_COST_RATIO).with_fewer_takers(claims, count, open_share=1)
    takers_today = {claim.units: claim.takers for claim in sharing.today}
    kept = []
    for least, claim in zip(fewest, most, strict=True):
        wanted = {*least.takers, *takers_today.get(claim.units, claim.takers)}
        kept.append(replace(claim, takers=tuple(shard for shard in claim.takers if shard in wanted)))
    return tuple(kept)


def _takers_within(takers: tuple[int, ...], limits: tuple[tuple[_Cost, int], ...]) -> tuple[int, ...]:
    """Each limit is a cost, and the number of shards that may pay it."""
    allowed = set(takers)
    for cost, payer_count in limits:
        allowed.intersection_update(cost.payers[:payer_count])
    return tuple(sorted(allowed))


def _in_order_of_joining(owners: set[int], in_the_command: set[int], count: int) -> list[int]:
    """Shards that start the command anyway come first. Counting on from the owners spreads costs over the shards."""
    after_the_owners = [(max(owners) + step) % count for step in range(1, count)]
    others = [shard for shard in after_the_owners if shard not in owners]
    return sorted(others, key=lambda shard: shard not in in_the_command)


def _costs_by_units(problem: Problem, scale: float) -> dict[tuple[int, ...], float]:
    """Costs that the same units need are added up. A unit that stands alone costs the same on any shard."""
    units_of_group = defaultdict(list)
    for unit, group in enumerate(problem.groups):
        if group >= 0:
            units_of_group[group].append(unit)

    seconds: dict[tuple[int, ...], float] = defaultdict(float)
    for group, units in units_of_group.items():
        seconds[tuple(units)] += scale * problem.startup_s[group]
    for cost in problem.shared:
        seconds[tuple(sorted(cost.units.tolist()))] += scale * cost.typical_s
    return {units: cost_s for units, cost_s in seconds.items() if len(units) > 1 and cost_s > NEGLIGIBLE_S}
