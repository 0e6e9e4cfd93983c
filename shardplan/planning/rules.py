"""Applies the rules in the settings to a step's units."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from shardplan.config import matches
from shardplan.model.plan import Unit
from shardplan.model.step import Command
from shardplan.packing.problem import Rules
from shardplan.planning.problems import Problems
from shardplan.runners import calls_in
from shardplan.runners.ids import enclosing


class StepRules:
    def __init__(self, problems: Problems) -> None:
        self._settings, self._parts = problems.step.settings, problems.parts
        settings = self._settings
        self._separating = [*settings.alone, *(pattern for group in settings.apart for pattern in group)]
        self._placing = [*self._separating, *(pattern for group in settings.together for pattern in group)]

    def over(self, units: Sequence[Unit]) -> Rules:
        return (
            Rules(
                together=[self._matching(group, units) for group in self._settings.together],
                apart=[self._matching(group, units) for group in self._settings.apart],
                alone=self._matching(self._settings.alone, units),
            )
            if self._placing
            else Rules()
        )

    def unmatched(self, units: Sequence[Unit]) -> list[str]:
        return [pattern for pattern in self._placing if not self._matching([pattern], units)]

    def keeps_whole(self, unit: Unit) -> bool:
        names = [unit.part] if unit.part else _names_of(unit.command)
        return _any_fits(names, [*self._settings.never_split, *self._placing])

    def needs_files(self, command: Command) -> bool:
        """Whether a rule sets one of its files apart."""
        parts = self._parts[command]
        return bool(self._separating) and parts.can_split and _any_fits(parts.files, self._separating)

    def _matching(self, patterns: list[str], units: Sequence[Unit]) -> list[int]:
        return [at for at, unit in enumerate(units) if patterns and _any_fits(self._names(unit), patterns)]

    def _names(self, unit: Unit) -> list[str]:
        if unit.part:
            return enclosing(unit.part)
        parts = self._parts[unit.command]
        return _names_of(unit.command) + (parts.files if parts.can_split else [])


def _names_of(command: Command) -> list[str]:
    """Its text, and the one path that it runs."""
    targets = [target for call in calls_in(command.text) for target in call.targets]
    return [command.text, *targets] if len(targets) == 1 else [command.text]


def _any_fits(names: Iterable[str], patterns: list[str]) -> bool:
    """A pattern may leave out a path's leading folders."""
    return bool(patterns) and any(
        matches(name, patterns) or any(name.endswith("/" + p) or fnmatchcase(name, "*/" + p) for p in patterns)
        for name in names
    )
