"""Puts claims in the order in which the shards walk them.

Whatever the order, stretches stay as they are written, and a cut command's claims stay next to each other.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from shardplan.plan.forecast.observed import Floats
from shardplan.plan.packing.assignment import Claim
from shardplan.plan.packing.problem import Problem, Sharing

FEW_CLAIMS_A_SHARD = 20
"""With more claims than this for each shard, short ones fill the gaps, and no order gains much over longest first."""

Rank = tuple[float, ...]  # Lower comes first.


class Orders:
    """The orders that are worth simulating, for one problem."""

    def __init__(self, problem: Problem, sharing: Sharing, unit_seconds: Floats) -> None:
        self._sharing = sharing
        self._unit_seconds = unit_seconds.tolist()
        self._unit_counts = Counter(sharing.command_of)
        self._fixtures_of: dict[int, list[int]] = defaultdict(list)
        for number, cost in enumerate(problem.shared):
            if cost.typical_s:
                for unit in cost.units.tolist():
                    self._fixtures_of[unit].append(number)

    def candidates(self, claims: list[Claim], count: int) -> Iterator[list[Claim]]:
        """The plainest comes first. Each starts with the claims that have the fewest takers, while those are free."""
        lengths_s = [sum(self._unit_seconds[unit] for unit in claim.units) for claim in claims]
        longest_first = []
        cut_commands_last = []
        as_the_owners_would = []
        for claim, length_s, start_s in zip(claims, lengths_s, _starts_on_owners(claims, lengths_s), strict=True):
            takers = len(claim.takers)
            longest_first.append((takers, -length_s))
            cut_commands_last.append((takers, self._is_cut(claim), -length_s))
            as_the_owners_would.append((takers, start_s, -length_s))

        yield self._sorted(claims, longest_first)
        # Small files fill the gaps that whole commands leave, even if their command also has a long one.
        if 0 < sum(map(self._is_cut, claims)) < len(claims):
            yield self._sorted(claims, cut_commands_last)
        # A few long claims may pack badly longest first. This order repeats the owners' packing on a typical build.
        if are_few(claims, count):
            yield self._sorted(claims, as_the_owners_would)

    def as_today(self, claims: list[Claim]) -> list[Claim]:
        """A new claim goes first in its command or its stretch, since its time is only a guess."""
        place_of = {unit: place for place, claim in enumerate(self._sharing.today) for unit in claim.units}
        place_of_command: dict[int, int] = {}
        for unit, place in place_of.items():
            place_of_command.setdefault(self._sharing.command_of[unit], place)

        def rank(claim: Claim) -> Rank:
            command = self._command(claim)
            place = place_of.get(claim.units[0], -1)
            return self._sharing.stretch_of[command], place_of_command.get(command, -1), command, place

        return sorted(claims, key=rank)

    def may_change_places(self, claim: Claim, other: Claim) -> bool:
        """Whether two neighbours may be swapped with no other change."""
        if self._is_cut(claim) or self._is_cut(other):
            return False
        stretch_of = self._sharing.stretch_of
        return stretch_of[self._command(claim)] == stretch_of[self._command(other)]

    def _sorted(self, claims: list[Claim], ranks: Sequence[Rank]) -> list[Claim]:
        """A command, a set of fixtures and a file each stand where their first claim would."""
        by_rank = [claims[at] for at in sorted(range(len(claims)), key=ranks.__getitem__)]
        first_place: dict[Hashable, int] = {}
        keyed = []
        for place, claim in enumerate(by_rank):
            places = [first_place.setdefault(bundle, place) for bundle in self._bundles(claim)]
            keyed.append(((self._sharing.stretch_of[self._command(claim)], *places, place), claim))
        return [claim for _, claim in sorted(keyed, key=lambda pair: pair[0])]

    def _bundles(self, claim: Claim) -> list[Hashable]:
        """pytest tears a fixture down when it leaves the tests that use it, so those stay next to each other."""
        unit = claim.units[0]
        command = self._command(claim)
        fixtures = tuple(self._fixtures_of.get(unit, ()))
        file = self._sharing.file_of[unit] if self._sharing.file_of else unit
        return [command, (command, fixtures), (command, fixtures, file)]

    def _command(self, claim: Claim) -> int:
        return self._sharing.command_of[claim.units[0]]

    def _is_cut(self, claim: Claim) -> bool:
        return self._unit_counts[self._command(claim)] > 1


def are_few(claims: Sequence[Claim], count: int) -> bool:
    return len(claims) <= FEW_CLAIMS_A_SHARD * count


def _starts_on_owners(claims: list[Claim], lengths_s: list[float]) -> list[float]:
    """When each claim would start, were each shard to run its own claims longest first."""
    starts_s = [0.0] * len(claims)
    busy_s: dict[int, float] = defaultdict(float)
    for at in sorted(range(len(claims)), key=lambda at: -lengths_s[at]):
        starts_s[at] = busy_s[claims[at].owner]
        busy_s[claims[at].owner] += lengths_s[at]
    return starts_s
