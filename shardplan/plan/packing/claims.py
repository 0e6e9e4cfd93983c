"""Where shards share work, chooses the order of claiming, and the shards that may run each claim.

The owners are those that guards would get. Whatever the order, sections stay as they are written, and a cut command's
claims stay next to each other.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce

import numpy as np

from shardplan.plan.packing.blocks import CAUTIOUS_DEVIATIONS, Blocks
from shardplan.plan.packing.problem import Assignment, Claim, Problem
from shardplan.plan.packing.scoring import Scorer
from shardplan.plan.packing.simulation import COMMAND_CLAIM_S, with_claims

OPEN_FRACTIONS = (0.5, 1.0, 0.2, 0.0)
"""The fractions of the work in which costs may be open to more shards. Orders are compared at the first."""
CLEARLY_LIKELIER = 0.003
"""A candidate wins on chance by at least this, about three sampled builds. Less may be the luck of the draws."""
CLEARLY_FASTER = 0.99
"""With no such gap in chance, it wins with a median wall under this fraction of the other's."""
NEAR_MISS = 0.1
"""Swaps are tried only for a count that fails with a chance within this of the confidence. They seldom gain more."""
MOST_SWAPS = 20
"""Only this many of the first claims are tried. Each swap takes a simulation, and short claims gain little by one."""
FEW_CLAIMS_A_SHARD = 20
"""With more claims than this for each shard, short ones fill the gaps, and no order gains much over longest first."""
NEGLIGIBLE_S = COMMAND_CLAIM_S
"""A cost of no more than a claim bars no shard. Each unit that is limited adds to the plan file."""
KEPT_COST_RATIO = 2.0
"""A cost may grow or shrink by this factor before the allowed shards must change. Less rewrites the plan more often."""


class Claims:
    def __init__(self, blocks: Blocks, scorer: Scorer | None) -> None:
        assert blocks.problem.sharing
        self._blocks = blocks
        self._problem = blocks.problem
        self._sharing = blocks.problem.sharing
        self._scorer = scorer
        self._command_of: list[int] = blocks.problem.commands.tolist()

    def best_for(self, owners: Assignment) -> Assignment:
        """These owners, with the claims that do best on the sampled builds. One shard shares nothing."""
        count = len(owners.shards)
        if count == 1:
            return owners
        orders = self._orders(self._by_the_rules(owners), count)
        if self._scorer is None:
            return self._scored(owners, next(orders))

        usual_fraction, *other_fractions = OPEN_FRACTIONS
        order_of = {_within_costs(self._problem, order, count, usual_fraction): order for order in orders}
        best = reduce(_better, (self._scored(owners, claims) for claims in order_of))
        order = order_of[best.claims]
        for fraction in other_fractions:
            claims = _within_costs(self._problem, order, count, fraction)
            if claims != best.claims:
                best = _better(best, self._scored(owners, claims))
        if (best.chance or 0) >= self._scorer.goal.confidence - NEAR_MISS and _are_few(best.claims, count):
            return self._with_swaps(owners, best)
        return best

    def least_change_first(self, owners: Assignment) -> Iterator[Assignment]:
        """These owners with today's order, if there is one, and then with the best."""
        count = len(owners.shards)
        if self._sharing.today and count > 1:
            claims = self._in_todays_order(self._by_the_rules(owners))
            if count == self._problem.present_count:
                yield self._scored(owners, list(self._allowed_as_today(claims, count)))
            else:
                yield self._scored(owners, _within_costs(self._problem, claims, count, OPEN_FRACTIONS[0]))
        yield self.best_for(owners)

    def _scored(self, owners: Assignment, claims: Sequence[Claim]) -> Assignment:
        if self._scorer is None:
            return replace(owners, claims=tuple(claims))
        return with_claims(self._scorer, owners, tuple(claims))

    def _with_swaps(self, owners: Assignment, best: Assignment) -> Assignment:
        """Swaps whole commands that are neighbours in one section wherever that helps, until the count passes."""
        for place in range(min(len(best.claims) - 1, MOST_SWAPS)):
            claim, following = best.claims[place : place + 2]
            are_whole = not self._is_cut(claim) and not self._is_cut(following)
            if best.failed and are_whole and self._section(claim) == self._section(following):
                swapped = (*best.claims[:place], following, claim, *best.claims[place + 2 :])
                best = _better(best, self._scored(owners, swapped))
        return best

    def _by_the_rules(self, owners: Assignment) -> list[Claim]:
        """The claims, each with every shard that the rules allow. No time counts, so a new build never changes them."""
        blocks = self._blocks
        owner_of = {unit: shard for shard, units in enumerate(owners.shards) for unit in units}
        closed = {owner_of[int(blocks.first_unit[block])] for block in blocks.alone}
        open_shards = tuple(shard for shard in range(len(owners.shards)) if shard not in closed)
        owners_of = _owners_by_command(self._command_of, owner_of)

        claim_of: dict[int, Claim] = {}
        pinned: list[Claim] = []
        for block, first_unit in enumerate(blocks.first_unit.tolist()):
            units = tuple(blocks.joined.get(block, [first_unit]))
            owner = owner_of[first_unit]
            commands = {self._command_of[unit] for unit in units}
            if owner in closed or commands & self._sharing.static or not self._can_be_one_claim(units, commands):
                pinned += [Claim((unit,), owner, (owner,)) for unit in units]
                continue
            allowed = open_shards
            if owners.gpus:
                need = max(self._problem.needs[unit] for unit in units)
                allowed = tuple(shard for shard in allowed if owners.gpus[shard] >= need)
            for command in commands & self._sharing.owners_only:
                allowed = tuple(shard for shard in allowed if shard in owners_of[command])
            claim_of[block] = Claim(units, owner, allowed)

        # No shard may run two blocks that must be apart. The shards that own neither are dealt out in turn.
        dealt = {block: {owner_of[int(blocks.first_unit[block])]} for block in blocks.apart_from}
        movable = [block for block in dealt if block in claim_of]
        for shard in open_shards:
            for block in sorted(movable, key=lambda block: len(dealt[block])):
                is_barred = any(shard in dealt[other] for other in blocks.apart_from[block])
                if shard in claim_of[block].allowed and not is_barred:
                    dealt[block].add(shard)
        for block in movable:
            claim_of[block] = claim_of[block]._replace(allowed=tuple(sorted(dealt[block])))
        return sorted([*claim_of.values(), *pinned])

    def _can_be_one_claim(self, units: Sequence[int], commands: set[int]) -> bool:
        """One claim is parts of one command, or whole commands with no set-up command between them."""
        if len(commands) == 1:
            return True
        are_whole = not any(self._problem.is_cut[unit] for unit in units)
        return are_whole and len({self._sharing.section_of[command] for command in commands}) == 1

    def _orders(self, claims: list[Claim], count: int) -> Iterator[list[Claim]]:
        """The orders that are worth simulating, the plainest first."""
        length_s = {claim: sum(self._seconds[unit] for unit in claim.units) for claim in claims}
        longest_first = sorted(claims, key=lambda claim: -length_s[claim])
        yield self._bundled(longest_first)

        # Small files fill the gaps that whole commands leave, even if their command also has a long one.
        if 0 < sum(map(self._is_cut, claims)) < len(claims):
            yield self._bundled(sorted(longest_first, key=self._is_cut))

        # A few long claims may pack badly longest first. This order repeats the owners' packing on a typical build.
        if _are_few(claims, count):
            start_s = {}
            busy_s = [0.0] * count
            for claim in longest_first:
                start_s[claim] = busy_s[claim.owner]
                busy_s[claim.owner] += length_s[claim]
            yield self._bundled(sorted(longest_first, key=start_s.__getitem__))

    @cached_property
    def _seconds(self) -> list[float]:
        """A unit that may run long goes earlier, while the other shards can still make up for it."""
        problem = self._problem
        if problem.forecast is None:
            return [1.0] * len(problem.names)
        seconds: list[float] = (
            problem.forecast.cautious(CAUTIOUS_DEVIATIONS) + np.array(problem.overhang_s or 0)
        ).tolist()
        return seconds

    def _bundled(self, claims: list[Claim]) -> list[Claim]:
        """Claims that few shards may run go first, while those are free.

        pytest tears a fixture down when it leaves the tests that use it. So a command, a set of fixtures and a file
        each stay in one piece, where their first claim would be.
        """
        problem = self._problem
        first_place: dict[Hashable, int] = {}
        ranked = []
        for place, claim in enumerate(sorted(claims, key=lambda claim: len(claim.allowed))):
            unit = claim.units[0]
            command = self._command_of[unit]
            fixtures = tuple(at for at in problem.fixtures_of.get(unit, ()) if problem.fixtures[at].typical_s)
            file = self._sharing.file_of[unit] if self._sharing.file_of else unit
            bundles = [command, (command, fixtures), (command, fixtures, file)]
            places = [first_place.setdefault(bundle, place) for bundle in bundles]
            ranked.append(((self._section(claim), *places, place), claim))
        return [claim for _, claim in sorted(ranked)]

    def _in_todays_order(self, claims: list[Claim]) -> list[Claim]:
        """A new claim goes first in its command or its section, since its time is only a guess."""
        place_of = {unit: place for place, claim in enumerate(self._sharing.today) for unit in claim.units}
        place_of_command: dict[int, int] = {}
        for unit, place in place_of.items():
            place_of_command.setdefault(self._command_of[unit], place)
        if self._problem.leeway_s:
            # A new line stays where its author put it. At the top, any two branches' lines would conflict.
            place_of_command = {command: place for place, command in enumerate(self._sharing.as_written)}

        def rank(claim: Claim) -> tuple[int, ...]:
            command = self._command_of[claim.units[0]]
            return self._section(claim), place_of_command.get(command, -1), command, place_of.get(claim.units[0], -1)

        return sorted(claims, key=rank)

    def _allowed_as_today(self, claims: list[Claim], count: int) -> Iterator[Claim]:
        """Today's shards stay allowed, so far as they could be for costs somewhat higher or lower than now."""
        fewest = _within_costs(self._problem, claims, count, open_fraction=0, scale=KEPT_COST_RATIO)
        most = _within_costs(self._problem, claims, count, open_fraction=1, scale=1 / KEPT_COST_RATIO)
        today = {claim.units: claim.allowed for claim in self._sharing.today}
        for least, claim in zip(fewest, most, strict=True):
            wanted = {*least.allowed, *today.get(claim.units, claim.allowed)}
            yield claim._replace(allowed=tuple(shard for shard in claim.allowed if shard in wanted))

    def _section(self, claim: Claim) -> int:
        return self._sharing.section_of[self._command_of[claim.units[0]]]

    def _is_cut(self, claim: Claim) -> bool:
        return self._problem.is_cut[claim.units[0]]


def _are_few(claims: Sequence[Claim], count: int) -> bool:
    return len(claims) <= FEW_CLAIMS_A_SHARD * count


def _better(old: Assignment, new: Assignment) -> Assignment:
    """The old one, unless the new one is clearly better."""
    gain = (new.chance or 0) - (old.chance or 0)
    if bool(new.failed) != bool(old.failed):
        is_better = not new.failed
    elif abs(gain) >= CLEARLY_LIKELIER:
        is_better = gain > 0
    else:
        is_better = (new.median_wall_s or 0) < (old.median_wall_s or 0) * CLEARLY_FASTER
    return new if is_better else old


def _owners_by_command(command_of: Sequence[int], owner_of: dict[int, int]) -> dict[int, set[int]]:
    owners = defaultdict(set)
    for unit, owner in owner_of.items():
        owners[command_of[unit]].add(owner)
    return owners


@dataclass(eq=False)
class _Bill:
    """All that a shard pays once if it runs any of certain units."""

    seconds: float
    payers: list[int]  # Every shard, in the order in which they are let in. The owners come first.
    owner_count: int  # The shards that own any of the units may always pay it.
    work_left_s: float  # Of the units that have not been passed yet.

    def payer_count(self, *, is_open: bool) -> int:
        """One more shard helps only if those before it would take longer over what is left than it takes to pay."""
        if not is_open:
            return self.owner_count
        worth_paying = math.ceil(self.work_left_s / self.seconds)
        return min(max(worth_paying, self.owner_count), len(self.payers))


def _within_costs(
    problem: Problem, claims: Sequence[Claim], count: int, open_fraction: float, scale: float = 1.0
) -> tuple[Claim, ...]:
    """Keeps a shard from a claim whose costs, times `scale`, would outweigh what it saves the others.

    Only in the last `open_fraction` of the work may a shard pay a cost for which it owns no unit. Before that it has
    other work to turn to, which costs nothing more.
    """
    bills_of = _bills_by_unit(problem, claims, count, scale)
    if not bills_of:
        return tuple(claims)
    assert problem.forecast
    typical = problem.forecast.typical.tolist()

    @cache  # Most neighbours have the same limits.
    def within(allowed: tuple[int, ...], limits: tuple[tuple[_Bill, int], ...]) -> tuple[int, ...]:
        return tuple(sorted(set(allowed).intersection(*(bill.payers[:most] for bill, most in limits))))

    work_left_s = sum(typical)
    open_from_s = open_fraction * work_left_s
    limited = []
    for claim in claims:
        work_left_s -= sum(typical[unit] for unit in claim.units)
        is_open = open_fraction > 0 and work_left_s <= open_from_s
        bills = [(unit, bill) for unit in claim.units for bill in bills_of.get(unit, ())]
        limits = tuple((bill, bill.payer_count(is_open=is_open)) for _, bill in bills)
        limited.append(Claim(claim.units, claim.owner, within(claim.allowed, limits)))
        for unit, bill in bills:
            bill.work_left_s -= typical[unit]
    return tuple(limited)


def _bills_by_unit(problem: Problem, claims: Sequence[Claim], count: int, scale: float) -> dict[int, list[_Bill]]:
    """Costs that the same units need are added up. A unit that stands alone costs the same on any shard."""
    cost_s: dict[tuple[int, ...], float] = defaultdict(float)
    for cost in problem.costs:
        cost_s[tuple(np.sort(cost.units).tolist())] += scale * cost.typical_s
    cost_s = {units: seconds for units, seconds in cost_s.items() if len(units) > 1 and seconds > NEGLIGIBLE_S}
    if not cost_s:
        return {}
    assert problem.forecast
    command_of = problem.commands.tolist()
    owner_of = {unit: claim.owner for claim in claims for unit in claim.units}
    owners_of = _owners_by_command(command_of, owner_of)

    bills_of = defaultdict(list)
    for units, seconds in cost_s.items():
        owners = {owner_of[unit] for unit in units}
        # Counting on from the owners spreads the costs. Shards that start the command anyway come first.
        in_turn = [(max(owners) + step) % count for step in range(1, count)]
        others = [shard for shard in in_turn if shard not in owners]
        others.sort(key=lambda shard: shard not in owners_of[command_of[units[0]]])
        bill = _Bill(seconds, [*owners, *others], len(owners), float(problem.forecast.typical[list(units)].sum()))
        for unit in units:
            bills_of[unit].append(bill)
    return bills_of
