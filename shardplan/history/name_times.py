"""Finds the recorded times of bare names, which no pipeline's command selects."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from shardplan.history.inventory import StepHistory
from shardplan.history.name_roots import match_files
from shardplan.model import enclosing, file_of, is_within_a_file, with_file
from shardplan.quantities import plural

NameTimes = dict[str, dict[str, float]]  # For each name, its seconds by build.


def recorded_names(history: StepHistory) -> list[str]:
    """The finest names that were recorded, so that none holds another."""
    holders = {unit.command for unit in history.units}
    for unit in history.units:
        holders.update(_holders_of(unit.name))
    return list(dict.fromkeys(unit.name for unit in history.units if unit.name not in holders))


def times_of_names(names: Sequence[str], history: StepHistory) -> tuple[NameTimes, str]:
    """A file or a class takes its tests' sum. Also returns a warning, if a name could be one of several."""
    recorded: NameTimes = {}
    builds_of: dict[str, set[str]] = defaultdict(set)
    for unit in history.units:
        recorded[unit.name] = recorded.get(unit.name, {}) | unit.by_build
        builds_of[file_of(unit.name)].update(unit.by_build)
    matches = match_files(set(map(file_of, names)), builds_of)
    spellings = {name: [with_file(name, file) for file in matches.files[file_of(name)]] for name in names}

    known = recorded
    if not all(spelling in recorded for spelling in chain.from_iterable(spellings.values())):
        in_full_runs: NameTimes = {}
        for unit in history.units:
            in_full_runs[unit.name] = in_full_runs.get(unit.name, {}) | unit.in_full_runs
        known = _sums_of_holders(in_full_runs) | recorded

    times: NameTimes = {}
    for name, own in spellings.items():
        times[name] = {}
        for spelling in own:
            _add(known.get(spelling, {}), to=times[name])
    return times, _warning(matches.ambiguous)


def _warning(ambiguous: dict[str, list[str]]) -> str:
    if not ambiguous:
        return ""
    name = min(ambiguous)
    first, *others = ambiguous[name]
    doubt = f"{name} could be {first} or {others[0]}" if others else f"{first} could be {name} or another name"
    count = plural(len(ambiguous), "ambiguous name")
    return f"{count} got no time: {doubt}. Have the names and the report start at the same folder"


def _add(samples: dict[str, float], to: dict[str, float]) -> None:
    for build, seconds in samples.items():
        to[build] = to.get(build, 0.0) + seconds


def _sums_of_holders(recorded: NameTimes) -> NameTimes:
    sums: NameTimes = defaultdict(dict)
    for name, samples in recorded.items():
        for holder in _holders_of(name):
            _add(samples, to=sums[holder])
    return sums


def _holders_of(name: str) -> list[str]:
    """The file, classes and function that hold a test."""
    return enclosing(name)[:-1] if is_within_a_file(name) else []
