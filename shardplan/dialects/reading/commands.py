"""Reads a step's entries: takes off any sharding that is written round its commands, and gives each its role."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shardplan import shell
from shardplan.config import StepSettings, matches
from shardplan.model.command import Command, Entry, Guard, Role
from shardplan.model.folder import Folder
from shardplan.model.frozen_plan import Split
from shardplan.model.names import command_name
from shardplan.model.step import Obstacle
from shardplan.runners.pytest import without_foreign_flags, without_own_flags
from shardplan.runtime.plans import PlanError
from shardplan.safety.roles import classify
from shardplan.sharding import SHARDING
from shardplan.sharding.frozen_plan import follow


class WrittenEntry(NamedTuple):
    text: str
    line: int


class Unreadable(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


@dataclass
class EntryReader:
    """Reads one step's entries in order, since what a command is depends on those before it."""

    settings: StepSettings
    count: int
    folder: Folder = field(default_factory=Folder)
    plan_folders: Sequence[Path] = ()  # Where to look for frozen plans. With none, references are not followed.
    _times_seen: Counter[str] = field(default_factory=Counter)
    _after_a_test: bool = False

    def read(self, written: Iterable[WrittenEntry]) -> tuple[Entry, ...]:
        """Raises Unreadable."""
        entries = []
        for text, line in written:
            try:
                entries.append(self._entry(text, line))
            except shell.ShellSyntaxError as error:
                raise Unreadable(Obstacle(line, f"the command is not whole shell: {error}")) from error
        return tuple(entries)

    def _entry(self, text: str, line: int) -> Entry:
        if shell.is_unfinished(text):
            raise shell.ShellSyntaxError("it runs on into the next command")
        if validator := SHARDING.read_validator(text):
            return Entry(text, line, validator=validator)
        guards = SHARDING.read_guards(text, self.count)
        if guards:
            commands = tuple(self._command(guard.body, line, guard) for guard in guards)
        else:
            commands = (self._command(text, line, None),)
        if any(command.role == "test" for command in commands):
            self._after_a_test = True
        return Entry(text, line, commands)

    def _command(self, written: str, line: int, guard: Guard | None) -> Command:
        flagged, reference = without_own_flags(written)
        text = without_foreign_flags(flagged)
        verdict = classify(text, after_a_test=self._after_a_test)
        if guard and guard.subshell and verdict.changes_shell and not matches(text, self.settings.tests):
            # The parentheses are what keeps its state to itself, so they belong to the command.
            flagged = text = _in_parentheses(text)
            verdict = classify(text, after_a_test=self._after_a_test)
        name = command_name(text)
        self._times_seen[name] += 1
        split, split_problem = self._follow(reference)
        command = Command(
            text,
            line,
            self._role_from_settings(text) or verdict.role,
            verdict.why,
            nth=self._times_seen[name],
            folder=self.folder,
            changes_shell=verdict.changes_shell,
            guard=guard,
            plan_reference=reference,
            split=split,
            split_problem=split_problem,
            foreign_flags=flagged if flagged != text else None,
        )
        if verdict.changes_shell:
            self.folder = _folder_after(text, self.folder)
        return command

    def _role_from_settings(self, text: str) -> Role | None:
        if matches(text, self.settings.tests):
            return "test"
        if matches(text, self.settings.setup):
            return "setup"
        return None

    def _follow(self, reference: str | None) -> tuple[Split | None, str]:
        """What a reference to a frozen plan leads to, or why it leads nowhere."""
        if not reference or not self.plan_folders:
            return None, ""
        try:
            return follow(reference, self.plan_folders), ""
        except PlanError as error:
            return None, str(error)


def _in_parentheses(text: str) -> str:
    if "\n" in text or "#" in text:
        return f"(\n{text}\n)"
    return f"( {text} )"


def _folder_after(text: str, folder: Folder) -> Folder:
    for call in shell.calls(text):
        if len(call.words) == 2 and call.words[0] == "cd" and not call.in_subshell:
            folder = folder.entered(call.words[1])
    return folder
