"""Picks one option for each family, so that with an agent for every job the build ends in time and costs the least.

It goes through the parts in order, and keeps the cheapest picks for each set of times at which the later parts would be
ready. That is exact. Only where there would be too many such sets does it treat nearly equal times as equal.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardplan.build.model import ROUNDING_S, Option
from shardplan.build.parts import Paths

# The states that are kept, summed over the families that have a choice. It bounds the time of one search.
_MOST_STATES_IN_ALL = 12_000
_FEWEST_STATES = 40  # However large the build, each part keeps this many.
_FIRST_GRID = 1 / 1024  # The first fraction of the deadline within which times count as equal, once there are too many.


class _State(NamedTuple):
    price: float
    ready_s: dict[int, float]  # By junction, where it is later than it could be. A junction is a set of dependencies.
    picks: dict[int, Option]  # By family.


def shortest_spans(options: Sequence[Sequence[Option]]) -> dict[int, float]:
    """Each part at its fastest. No one option need have them all."""
    spans = {}
    for own in options:
        for part in own[0].spans:
            spans[part] = min(option.spans[part] for option in own)
    return spans


def cheapest_options(paths: Paths, options: Sequence[Sequence[Option]], deadline_s: float) -> list[Option] | None:
    """None if no options end by the deadline. Each part is in one family."""
    return _Cheapest(paths, options, deadline_s + ROUNDING_S).run()


class _Cheapest:
    def __init__(self, paths: Paths, options: Sequence[Sequence[Option]], deadline_s: float) -> None:
        self.paths = paths
        self.deadline_s = deadline_s
        shortest = shortest_spans(options)
        self.earliest_start_s = paths.starts(shortest)
        self.latest_end_s = [deadline_s - tail_s for tail_s in paths.tails(shortest)]
        self.family_of = {part: family for family, own in enumerate(options) for part in own[0].spans}
        self.usable = [self._usable(own) for own in options]
        with_a_choice = sum(len(picks) > 1 for picks in self.usable)
        self.most_states = max(_MOST_STATES_IN_ALL // max(with_a_choice, 1), _FEWEST_STATES)
        self.grid_s = deadline_s * _FIRST_GRID

        # Parts that wait for the same set of parts are ready together, so a state needs only one time for them.
        numbers = {after: number for number, after in enumerate(dict.fromkeys(paths.after))}
        self.junction_of = [numbers[after] for after in paths.after]
        self.earliest_ready_s = dict(zip(self.junction_of, self.earliest_start_s, strict=True))
        self.junctions_after: dict[int, list[int]] = defaultdict(list)
        for after, junction in numbers.items():
            for part in after:
                self.junctions_after[part].append(junction)

        self.left_at_junction = Counter(self.junction_of)
        self.left_in_family = Counter(self.family_of.values())
        self.open_families: set[int] = set()  # Some of their parts have been gone through, and some have not.

    def run(self) -> list[Option] | None:
        if not all(self.usable):
            return None
        states = [_State(0.0, {}, {})]
        for part in self._parts_in_order():
            self._count_off(part)
            states = self._thinned([later for state in states for later in self._states_after(state, part)])
            if not states:
                return None
        # A family that has no parts was never come to.
        return [states[0].picks.get(family, own[0]) for family, own in enumerate(self.usable)]

    def _usable(self, own: Sequence[Option]) -> list[Option]:
        """Those that would end in time if everything else were as fast as it can be, cheapest first."""
        usable = []
        for option in own:
            spans = option.spans.items()
            if all(self.earliest_start_s[part] + span <= self.latest_end_s[part] for part, span in spans):
                usable.append(option)
        return sorted(usable, key=lambda option: option.price)

    def _parts_in_order(self) -> list[int]:
        """It ends a chain of parts before it starts another, so that few times are open at once."""
        after = self.paths.after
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
        for option in [state.picks[family]] if is_picked else self.usable[family]:
            end_s = start_s + option.spans[part]
            if end_s > self.latest_end_s[part]:
                continue
            delayed = self._junctions_delayed(state, part, end_s)
            ready_s = state.ready_s | dict.fromkeys(delayed, end_s)
            if not self.left_at_junction[junction]:
                ready_s.pop(junction, None)
            if is_picked:
                found.append(_State(state.price, ready_s, state.picks))
            else:
                found.append(_State(state.price + option.price, ready_s, {**state.picks, family: option}))
            if not delayed and family not in self.open_families:
                break  # It holds nothing up, so a dearer option would gain nothing.
        return found

    def _junctions_delayed(self, state: _State, part: int, end_s: float) -> list[int]:
        delayed = []
        for junction in self.junctions_after[part]:
            if end_s > state.ready_s.get(junction, self.earliest_ready_s[junction]):
                delayed.append(junction)
        return delayed

    def _thinned(self, states: list[_State]) -> list[_State]:
        """The cheapest of each set of states that leave the same times, cheapest first."""
        states = self._cheapest_on_grid(sorted(states, key=lambda state: state.price), ROUNDING_S)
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
