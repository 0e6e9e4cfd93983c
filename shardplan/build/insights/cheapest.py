"""Picks one offer for each family of parts, so that the build ends by a deadline and costs the least.

It goes through the parts in order, and keeps the cheapest picks for each set of times at which the later parts would be
ready. That is exact. Only where there would be too many such sets does it treat nearly equal times as equal.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardplan.build.insights.network import Network, Spans

# The states that are kept, summed over the families that have a choice. It bounds the time of one search.
_MOST_STATES_IN_ALL = 12_000
_FEWEST_STATES = 40  # However large the build, each part keeps this many.
_FIRST_GRID = 1 / 1024  # The first share of the deadline within which times count as equal, once there are too many.
_ROUNDING_S = 1e-6  # Sums of the same times in another order may differ by less than this.


class Offer(NamedTuple):
    """One way to run a family. All offers of a family have the same parts."""

    spans: Spans
    cost: float


class _State(NamedTuple):
    cost: float
    ready_s: dict[int, float]  # By junction, where it is later than it could be. A junction is a set of dependencies.
    picks: dict[int, int]  # By family.


def shortest_spans(offers: Sequence[Sequence[Offer]]) -> dict[int, float]:
    return {part: min(offer.spans[part] for offer in own) for own in offers for part in own[0].spans}


def cheapest_picks(network: Network, offers: Sequence[Sequence[Offer]], deadline_s: float) -> list[int] | None:
    """The position of each family's offer, or None if no picks end by the deadline. Each part is in one family."""
    return _Search(network, offers, deadline_s + _ROUNDING_S).run()


class _Search:
    def __init__(self, network: Network, offers: Sequence[Sequence[Offer]], deadline_s: float) -> None:
        self.network = network
        self.offers = offers
        self.deadline_s = deadline_s
        shortest = shortest_spans(offers)
        self.earliest_start_s = network.starts(shortest)
        self.latest_end_s = [deadline_s - tail_s for tail_s in network.tails(shortest)]
        self.family_of = {part: family for family, own in enumerate(offers) for part in own[0].spans}
        self.usable = [self._usable_picks(own) for own in offers]
        with_a_choice = sum(len(picks) > 1 for picks in self.usable)
        self.most_states = max(_MOST_STATES_IN_ALL // max(with_a_choice, 1), _FEWEST_STATES)
        self.grid_s = deadline_s * _FIRST_GRID

        numbers = {after: number for number, after in enumerate(dict.fromkeys(network.after))}
        self.junction_of = [numbers[after] for after in network.after]
        self.earliest_ready_s = dict(zip(self.junction_of, self.earliest_start_s, strict=True))
        self.junctions_after: dict[int, list[int]] = defaultdict(list)
        for after, junction in numbers.items():
            for part in after:
                self.junctions_after[part].append(junction)

        self.left_at_junction = Counter(self.junction_of)
        self.left_in_family = Counter(self.family_of.values())
        self.open_families: set[int] = set()  # Some of their parts have been gone through, and some have not.

    def run(self) -> list[int] | None:
        if not all(self.usable):
            return None
        states = [_State(0.0, {}, {})]
        for part in self._parts_in_order():
            self._count_off(part)
            states = self._thinned([later for state in states for later in self._states_after(state, part)])
            if not states:
                return None
        return [states[0].picks[family] for family in range(len(self.offers))]

    def _usable_picks(self, own: Sequence[Offer]) -> list[int]:
        """Those that would end in time if everything else were as fast as it can be, cheapest first."""
        usable = []
        for pick, offer in enumerate(own):
            ends = [self.earliest_start_s[part] + span <= self.latest_end_s[part] for part, span in offer.spans.items()]
            if all(ends):
                usable.append(pick)
        return sorted(usable, key=lambda pick: own[pick].cost)

    def _parts_in_order(self) -> list[int]:
        """It ends a chain of parts before it starts another, so that few times are open at once."""
        after = self.network.after
        waiting_for = [len(earlier) for earlier in after]
        dependents = defaultdict(list)
        for part, earlier_parts in enumerate(after):
            for earlier in earlier_parts:
                dependents[earlier].append(part)

        begun: set[int] = set()
        ready = [part for part in reversed(range(len(after))) if not after[part]]
        order = []
        while ready:
            part = next((part for part in reversed(ready) if self._adds_no_choice(part, begun)), ready[-1])
            ready.remove(part)
            order.append(part)
            begun.add(self.family_of[part])
            for later in reversed(dependents[part]):
                waiting_for[later] -= 1
                if not waiting_for[later]:
                    ready.append(later)
        return order

    def _adds_no_choice(self, part: int, begun: set[int]) -> bool:
        family = self.family_of[part]
        return family in begun or len(self.usable[family]) == 1

    def _count_off(self, part: int) -> None:
        family = self.family_of[part]
        self.left_at_junction[self.junction_of[part]] -= 1
        self.left_in_family[family] -= 1
        if self.left_in_family[family]:
            self.open_families.add(family)
        else:
            self.open_families.discard(family)

    def _states_after(self, state: _State, part: int) -> list[_State]:
        family = self.family_of[part]
        junction = self.junction_of[part]
        start_s = state.ready_s.get(junction, self.earliest_start_s[part])
        is_picked = family in state.picks
        found = []
        for pick in [state.picks[family]] if is_picked else self.usable[family]:
            offer = self.offers[family][pick]
            end_s = start_s + offer.spans[part]
            if end_s > self.latest_end_s[part]:
                continue
            delayed = self._junctions_delayed(state, part, end_s)
            ready_s = state.ready_s | dict.fromkeys(delayed, end_s)
            if not self.left_at_junction[junction]:
                ready_s.pop(junction, None)
            if is_picked:
                found.append(_State(state.cost, ready_s, state.picks))
            else:
                found.append(_State(state.cost + offer.cost, ready_s, {**state.picks, family: pick}))
            if not delayed and family not in self.open_families:
                break  # It holds nothing up, so a dearer offer would gain nothing.
        return found

    def _junctions_delayed(self, state: _State, part: int, end_s: float) -> list[int]:
        ready_s = state.ready_s
        return [
            later for later in self.junctions_after[part] if end_s > ready_s.get(later, self.earliest_ready_s[later])
        ]

    def _thinned(self, states: list[_State]) -> list[_State]:
        """The cheapest of each set of states that leave the same times, cheapest first."""
        states = self._cheapest_on_grid(sorted(states, key=lambda state: state.cost), _ROUNDING_S)
        if len(states) > self.most_states:
            self.grid_s /= 4  # The next part mostly needs the same grid as the last, and now and then a finer one.
        while len(states) > self.most_states and self.grid_s < self.deadline_s:
            self.grid_s *= 2
            states = self._cheapest_on_grid(states, self.grid_s)
        return states[: self.most_states]

    def _cheapest_on_grid(self, states: list[_State], grid_s: float) -> list[_State]:
        kept: dict[object, _State] = {}
        for state in states:
            times = frozenset((junction, seconds // grid_s) for junction, seconds in state.ready_s.items())
            open_picks = tuple(state.picks[family] for family in self.open_families)
            kept.setdefault((times, open_picks), state)
        return list(kept.values())
