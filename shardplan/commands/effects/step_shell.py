"""The step's own shell, in which each command meets the variables, functions and traps of the set-up before it."""

from collections.abc import Mapping
from pathlib import Path

from shardplan.commands.effects.notes import Notes
from shardplan.commands.effects.scope import Scope
from shardplan.commands.effects.walk import Walk
from shardplan.commands.shell import Call
from shardplan.model import Conventions, Effects, Folder


class StepShell:
    def __init__(self, conventions: Conventions, env: Mapping[str, str]) -> None:
        self._conventions = conventions
        self._kept = Scope(Folder(), dict(env))
        self._last = self._kept

    def effects_of(self, text: str, folder: Folder) -> Effects:
        """Raises ShellSyntaxError if the command's own text is not whole shell."""
        scope = self._kept.copy()
        scope.folder = folder
        walk = Walk(Notes(text), self._conventions)
        walk.text(text, scope)
        if scope.functions != self._kept.functions:
            # A trap calls a function as it is defined by then.
            for call in scope.traps:
                walk.trap(call, scope)
        scope.rewritten |= walk.notes.files.written
        self._last = scope
        return walk.notes.effects(scope.folder)

    def keep(self) -> None:
        """The command that was read last runs on every shard, so later commands meet what it left."""
        self._kept = self._last


def effects_of_hook(path: Path) -> Effects:
    walk = Walk(Notes(str(path)), Conventions())
    walk.script(path.as_posix(), Call((), (path.as_posix(),), False, False), Scope(Folder()), sourced=True)
    return walk.notes.effects(None)
