"""Applies the rules in the settings to a step's units."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from shardplan.config import matches
from shardplan.model.command import Command
from shardplan.model.unit import Unit
from shardplan.packing.problem import Rules
from shardplan.planning.problems import Problems
from shardplan.runners.ids import enclosing


class StepRules:
    def __init__(self, problems: Problems) -> None:
        settings = problems.step.settings
        self._settings = settings
        self._parts = problems.parts
        # The patterns that keep units apart, and all the patterns that say where a unit goes.
        self._separating = [*settings.alone, *chain.from_iterable(settings.apart)]
        self._placing = [*self._separating, *chain.from_iterable(settings.together)]

    def over(self, units: Sequence[Unit]) -> Rules:
        """The rules as the packer takes them, by the units' indexes."""
        if not self._placing:
            return Rules()
        return Rules(
            together=[self._matching(group, units) for group in self._settings.together],
            apart=[self._matching(group, units) for group in self._settings.apart],
            alone=self._matching(self._settings.alone, units),
        )

    def unmatched(self, units: Sequence[Unit]) -> list[str]:
        """The patterns that match no unit, which may be mistyped."""
        return [pattern for pattern in self._placing if not self._matching([pattern], units)]

    def keeps_whole(self, unit: Unit) -> bool:
        """Whether a rule names the unit, so that it may not be cut."""
        names = [unit.part] if unit.part else _names_of(unit.command)
        return _any_matches(names, [*self._settings.never_split, *self._placing])

    def needs_files(self, command: Command) -> bool:
        """Whether a rule sets one of the command's files apart, so that it must be cut."""
        if not self._separating:
            return False
        parts = self._parts[command]
        return parts.can_split and _any_matches(parts.files, self._separating)

    def _matching(self, patterns: list[str], units: Sequence[Unit]) -> list[int]:
        if not patterns:
            return []
        return [index for index, unit in enumerate(units) if _any_matches(self._names(unit), patterns)]

    def _names(self, unit: Unit) -> list[str]:
        """Every name by which a rule may mean the unit."""
        if unit.part:
            return enclosing(unit.part)
        names = _names_of(unit.command)
        parts = self._parts[unit.command]
        if parts.can_split:
            names += parts.files
        return names


def _names_of(command: Command) -> list[str]:
    """A command goes by its text, and by its path if it runs only one."""
    targets: list[str] = []
    for call in command.calls:
        targets += call.targets
    if len(targets) == 1:
        return [command.text, targets[0]]
    return [command.text]


def _any_matches(names: Iterable[str], patterns: list[str]) -> bool:
    if not patterns:
        return False
    return any(matches(name, patterns) or _ending_matches(name, patterns) for name in names)


def _ending_matches(name: str, patterns: list[str]) -> bool:
    """A pattern may leave out a path's leading folders."""
    return any(name.endswith("/" + pattern) or fnmatchcase(name, "*/" + pattern) for pattern in patterns)
