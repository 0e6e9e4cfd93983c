"""How long a unit's longest test may keep a shard waiting, where its command's tests run side by side."""

from collections import defaultdict
from collections.abc import Mapping

from shardplan.history import CommandTimes, SharedTime, kept_on_one_worker, recent_medians
from shardplan.model import Command, enclosing, is_within_a_file, without_case
from shardplan.plan.forecast.observed import Floats
from shardplan.plan.shared_costs import SharedCosts


def overhangs(typical: Floats, times: Mapping[Command, CommandTimes], shared: SharedCosts) -> list[float]:
    """For each unit, how far it outlasts its share of the clock when nothing comes after it. Empty if none does."""
    if not any(own.unscaled for own in times.values()):
        return []
    found = [0.0] * len(typical)
    for command, place_of in shared.places.items():
        if not times[command].unscaled:
            continue
        real_s = shared.without_likely_costs(command, recent_medians(times[command].unscaled))
        grouping = kept_on_one_worker(times[command].call_text)
        for index, pieces in _pieces_by_unit(grouping, real_s, place_of).items():
            fixtures = shared.of_one_unit.get(index, [])
            tests_s = max(typical[index] - sum(fixture.median_s for fixture in fixtures), 0.0)
            found[index] = max(_of_tests(pieces, tests_s) + _of_fixtures(grouping, fixtures), 0.0)
    return found if any(found) else []


def _of_tests(pieces: list[float], on_the_clock_s: float) -> float:
    longest_s = max(pieces)
    if not longest_s:
        return 0.0
    longest_on_the_clock_s = on_the_clock_s * longest_s / sum(pieces)
    # On average, half of the unit's other tests start after its longest.
    later_s = (on_the_clock_s - longest_on_the_clock_s) / 2
    return float(longest_s - longest_on_the_clock_s - later_s)


def _of_fixtures(grouping: str, fixtures: list[SharedTime]) -> float:
    """A worker sets a fixture up in full before its test, though only a share of that is in the unit's time."""
    beyond_s = [fixture.median_s * (fixture.stretch - 1) for fixture in fixtures]
    if grouping == "file":
        return sum(beyond_s)
    return max(beyond_s, default=0.0)


def _pieces_by_unit(grouping: str, real_s: dict[str, float], place_of: dict[str, int]) -> dict[int, list[float]]:
    """The real times of the pieces of each unit that one worker runs: tests, or else whole files or classes."""
    seconds: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for test, test_s in real_s.items():
        scopes = enclosing(test)
        piece = test
        if grouping:
            is_in_a_class = len(enclosing(without_case(test))) > 2
            piece = scopes[1] if is_in_a_class and grouping == "scope" else scopes[0]
        elif not is_within_a_file(test):
            continue
        for scope in scopes:
            if scope in place_of:
                seconds[place_of[scope]][piece] += test_s
    return {unit: list(pieces.values()) for unit, pieces in seconds.items()}
