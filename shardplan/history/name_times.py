"""Finds the recorded times of bare names, which no pipeline's command selects."""

from collections import defaultdict
from collections.abc import Sequence

from shardplan.history.inventory import StepHistory
from shardplan.runners.ids import enclosing, is_within_a_file, without_folders
from shardplan.runners.paths import same_path

NameTimes = dict[str, dict[str, float]]  # For each name, its seconds by build.


def recorded_names(history: StepHistory) -> list[str]:
    """The finest names that were recorded, so that none holds another."""
    holders = {unit.command for unit in history.units}
    for unit in history.units:
        holders.update(_holders_of(unit.name))
    return list(dict.fromkeys(unit.name for unit in history.units if unit.name not in holders))


def times_of_names(names: Sequence[str], history: StepHistory) -> NameTimes:
    """A file or a class takes its tests' sum. A path may have been recorded from another folder."""
    recorded: NameTimes = {}
    for unit in history.units:
        recorded[unit.name] = recorded.get(unit.name, {}) | unit.by_build
    if all(name in recorded for name in names):
        return {name: recorded[name] for name in names}

    in_full_runs: NameTimes = {}
    for unit in history.units:
        in_full_runs[unit.name] = in_full_runs.get(unit.name, {}) | unit.in_full_runs
    known = _sums_of_holders(in_full_runs) | recorded
    by_ending: dict[str, list[str]] = defaultdict(list)
    for name in known:
        by_ending[without_folders(name)].append(name)

    def under_another_spelling(name: str) -> dict[str, float]:
        path = name.removeprefix("./")
        if path in known:
            return known[path]
        alike = [other for other in by_ending[without_folders(path)] if same_path(path, other)]
        return known[alike[0]] if len(alike) == 1 else {}

    return {name: known.get(name) or under_another_spelling(name) for name in names}


def _sums_of_holders(recorded: NameTimes) -> NameTimes:
    sums: NameTimes = defaultdict(dict)
    for name, samples in recorded.items():
        for holder in _holders_of(name):
            for build, seconds in samples.items():
                sums[holder][build] = sums[holder].get(build, 0.0) + seconds
    return sums


def _holders_of(name: str) -> list[str]:
    """The file, classes and function that hold a test."""
    return enclosing(name)[:-1] if is_within_a_file(name) else []
