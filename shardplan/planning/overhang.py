"""How long a unit's longest test may keep a shard waiting, where its command's tests run side by side."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from shardplan.forecast.observed import Floats
from shardplan.history.command_times import CommandTimes, recent_medians
from shardplan.model.command import Command
from shardplan.model.unit import Unit
from shardplan.runners.ids import enclosing, is_within_a_file

_BY_FILE = re.compile(r"--dist[= ]load(?P<what>file|scope)")


def overhangs(units: Sequence[Unit], typical: Floats, times: Mapping[Command, CommandTimes]) -> list[float]:
    """For each unit, how far it outlasts its share of the clock when nothing comes after it. Empty if none does."""
    if not any(own.unscaled for own in times.values()):
        return []
    places: dict[Command, dict[str, int]] = defaultdict(dict)
    for index, unit in enumerate(units):
        if unit.part and times[unit.command].unscaled:
            places[unit.command][unit.part] = index

    found = [0.0] * len(units)
    for command, place_of in places.items():
        for index, pieces in _pieces_by_unit(command, times[command], place_of).items():
            longest_s = max(pieces)
            if longest_s:
                longest_on_the_clock_s = typical[index] * longest_s / sum(pieces)
                # On average, half of the unit's other tests start after its longest.
                later_s = (typical[index] - longest_on_the_clock_s) / 2
                found[index] = max(float(longest_s - longest_on_the_clock_s - later_s), 0.0)
    return found if any(found) else []


def _pieces_by_unit(command: Command, times: CommandTimes, place_of: dict[str, int]) -> dict[int, list[float]]:
    """The real times of the pieces of each unit that one worker runs: tests, or else whole files or classes."""
    grouping = _BY_FILE.search(command.text)
    seconds: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for test, test_s in recent_medians(times.unscaled).items():
        scopes = enclosing(test)
        piece = test
        if grouping:
            is_in_a_class = len(enclosing(test.partition("[")[0])) > 2
            piece = scopes[1] if is_in_a_class and grouping["what"] == "scope" else scopes[0]
        elif not is_within_a_file(test):
            continue
        for scope in scopes:
            if scope in place_of:
                seconds[place_of[scope]][piece] += test_s
    return {unit: list(pieces.values()) for unit, pieces in seconds.items()}
