"""Applies to a step's units the rules in the settings, and the ties that its jobs have found."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from shardplan.commands import why_whole
from shardplan.config import matches_path, may_part
from shardplan.history import Evidence
from shardplan.model import Command, Step, enclosing, file_of, is_within_a_file
from shardplan.plan.packing import Rules
from shardplan.plan.parts import Parts
from shardplan.plan.step_plan import Unit


class StepRules:
    def __init__(self, step: Step, evidence: Evidence, parts: Mapping[Command, Parts], *, parts_any_file: bool) -> None:
        settings = step.settings
        self._step = step
        self._parts_any_file = parts_any_file
        self._settings = settings
        self._parts = parts
        # The patterns that keep units apart, and all the patterns that say where a unit goes.
        self._separating = [*settings.alone, *chain.from_iterable(settings.apart)]
        self._placing = [*self._separating, *chain.from_iterable(settings.together)]
        self._whole = [*settings.never_split, *self._placing]
        self._ties = {command: times.ties for command, times in evidence.times.items() if times.ties}
        self._tied = {command: set(chain.from_iterable(ties)) for command, ties in self._ties.items()}

    def over(self, units: Sequence[Unit]) -> Rules:
        """The rules as the packer takes them, by the units' indexes."""
        return Rules(
            together=[*(self._matching(group, units) for group in self._settings.together), *self._tied_units(units)],
            apart=[self._matching(group, units) for group in self._settings.apart],
            alone=self._matching(self._settings.alone, units),
        )

    def _tied_units(self, units: Sequence[Unit]) -> list[list[int]]:
        if not self._ties:
            return []
        index_of = {unit: index for index, unit in enumerate(units)}
        within: dict[Unit, list[int]] = defaultdict(list)
        for unit, index in index_of.items():
            for scope in enclosing(unit.part):
                within[Unit(unit.command, scope)].append(index)
        groups = []
        for command, ties in self._ties.items():
            for names in ties:
                group: set[int] = set()
                for name in names:
                    scopes = [Unit(command, scope) for scope in enclosing(name)]
                    group.update(index_of[scope] for scope in scopes if scope in index_of)
                    group.update(within[Unit(command, name)])
                groups.append(sorted(group))
        return [group for group in groups if len(group) > 1]

    def unmatched(self, units: Sequence[Unit]) -> list[str]:
        """The patterns that match no unit, which may be mistyped."""
        return [pattern for pattern in self._placing if not self._matching([pattern], units)]

    def keeps_whole(self, unit: Unit) -> bool:
        """Whether a rule names the unit, or something needs its whole session, so that it may not be cut."""
        if not unit.part and unit.command.can_be_cut and why_whole(self._step, unit.command):
            return True
        names = [unit.part] if unit.part else names_of(unit.command)
        return matches_path(names, self._whole)

    def may_part(self, command: Command, file: str) -> bool:
        """Whether the user has agreed that the file's tests go to different shards."""
        is_agreed = self._parts_any_file
        if limit_s := self._step.parts_files_over_s:
            is_agreed = is_agreed or self._parts[command].takes_over(file, limit_s)
        return may_part(self._settings, command.folder, file, is_agreed=is_agreed)

    @property
    def keeps_a_file_whole(self) -> bool:
        """Whether `split_within` could make any difference."""
        for command, parts in self._parts.items():
            for file in parts.files if command.can_be_cut else []:
                if not self.may_part(command, file) and parts.below(file):
                    return True
        return False

    def not_allowed(self, units: Sequence[Unit]) -> list[str]:
        """The files that these units part, though they must stay whole."""
        parted = dict.fromkeys((unit.command, file_of(unit.part)) for unit in units if is_within_a_file(unit.part))
        return [file for command, file in parted if not self.may_part(command, file)]

    def below(self, command: Command, part: str) -> list[str]:
        """The next finer units of a file or of its part, or none if it stays whole. Every plan parts files here."""
        if not self.may_part(command, file_of(part)):
            return []
        finer = dict.fromkeys(self._as_kept_whole(command, name) for name in self._parts[command].below(part))
        return list(finer) if len(finer) > 1 else []

    def _as_kept_whole(self, command: Command, part: str) -> str:
        """The part itself, or the widest class or function round it that is tied or that a rule names."""
        for scope in enclosing(part):
            if scope in self._tied.get(command, ()) or matches_path([scope], self._whole):
                return scope
        return part

    def needs_files(self, command: Command) -> bool:
        """Whether a rule sets one of the command's files apart, so that it must be cut."""
        if not self._separating:
            return False
        parts = self._parts[command]
        return parts.can_split and matches_path(parts.files, self._separating)

    def _matching(self, patterns: list[str], units: Sequence[Unit]) -> list[int]:
        if not patterns:
            return []
        return [index for index, unit in enumerate(units) if matches_path(self._names(unit), patterns)]

    def _names(self, unit: Unit) -> list[str]:
        """Every name by which a rule may mean the unit."""
        if unit.part:
            return enclosing(unit.part)
        names = names_of(unit.command)
        parts = self._parts[unit.command]
        if parts.can_split:
            names += parts.files
        return names


def names_of(command: Command) -> list[str]:
    """A command goes by its text, and by its path if it runs only one."""
    targets = [target for call in command.calls for target in call.targets]
    return [command.text, *targets] if len(targets) == 1 else [command.text]
