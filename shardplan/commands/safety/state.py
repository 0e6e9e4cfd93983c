"""Only an exit status may leave a guarded command, since on the other shards it leaves nothing at all."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from shardplan.commands import shell
from shardplan.model import Command, Obstacle, Step

_STATUS_VARIABLES = {"?": "$?", "PIPESTATUS": "PIPESTATUS", "!": "$!"}
_READS_THE_LAST_RUN = re.compile(r"\s--(lf|last-failed|sw|stepwise)\b")
# Most tests are one plain call, and this spares them a closer look.
_MAY_WRITE_A_VARIABLE = re.compile(r"[=(]|\b(for|select|read|mapfile|readarray|let|printf|getopts|unset)\b")


def state_obstacles(step: Step) -> Iterator[Obstacle]:
    flow = VariableFlow(step)
    for test in step.tests:
        if name := flow.written_for_another(test):
            why = f"sets {name} for another command, which a guard would hide; let it fail by itself instead"
            yield Obstacle(test.line, f"`{test.text}` {why}")
        is_last = test is step.commands[-1]
        is_isolated_already = bool(test.guard and test.guard.subshell)
        if test.changes_shell and not is_last and not is_isolated_already:
            why = "changes the shell's state for the commands after it; list that part apart, or put it all in ( )"
            yield Obstacle(test.line, f"`{test.text}` {why}")
        if test.effects.ends_the_job and not is_last:
            yield Obstacle(test.line, f"`{test.text}` can end the job before the commands after it; let it go on")
        if test is not step.tests[0] and reads_the_last_run(test):
            yield Obstacle(test.line, f"`{test.text}` depends on the run before it; join the two with `||`")
    for before, command in pairwise(step.commands):
        if "test" in (before.role, command.role) and (name := status_read_by(command)):
            why = f"reads {name} from the command before it; put the two in one list item, or on one line"
            yield Obstacle(command.line, f"`{command.text}` {why}")


def reads_the_last_run(test: Command) -> bool:
    """Whether it picks its tests by how a run outside it went, as `--last-failed` does."""
    return bool(_READS_THE_LAST_RUN.search(test.text)) and "||" not in test.text


def status_read_by(command: Command) -> str | None:
    """The status of the command before it that the command reads, such as `$?`."""
    if "$" not in command.text:
        return None
    start, end = shell.statements(command.text, ("\n", ";", "&&", "||", "&"))[0]
    first = command.text[start:end]
    if first.startswith("trap ") or shell.function_names(first):
        return None  # That code runs later.
    read = shell.variables_read(first)
    return next((shown for name, shown in _STATUS_VARIABLES.items() if name in read), None)


class VariableFlow:
    """Which variables pass from one of a step's commands to another."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._readers: dict[str, set[Command]] | None = None
        self._written_by_function: dict[str, set[str]] = {}
        for command in step.commands:
            if command.changes_shell:
                for text in (command.text, *command.effects.sourced):
                    self._note_functions(text, interpolated=text is command.text)

    def written_for_another(self, command: Command) -> str | None:
        """A variable that the command writes and another reads, such as a count of failures."""
        if shell.unwrap(command.text, "(") is not None:
            return None  # Its author meant it to keep them.
        return self.written_by_its_text_for_another(command)

    def written_by_its_text_for_another(self, command: Command) -> str | None:
        """The same, even if the command is in parentheses."""
        for name in sorted(self._written_by(command)):
            if any(not _is_its_own(name, reader) for reader in self._readers_of(name) - {command}):
                return name
        return None

    def _written_by(self, command: Command) -> set[str]:
        written = set()
        if _MAY_WRITE_A_VARIABLE.search(command.text):
            written = shell.variables_written(command.text)
        for text in command.effects.sourced:
            with suppress(shell.ShellSyntaxError):
                written |= shell.variables_written(text, interpolated=False)
        if self._written_by_function:
            for call in shell.calls(command.text):
                written |= self._written_by_function.get("".join(call.words[:1]), set())
        return written

    def _readers_of(self, name: str) -> set[Command]:
        if self._readers is None:
            self._readers = {}
            for command in self._step.commands:
                for read in _read_by(command):
                    self._readers.setdefault(read, set()).add(command)
        return self._readers.get(name, set())

    def _note_functions(self, text: str, *, interpolated: bool) -> None:
        with suppress(shell.ShellSyntaxError):
            for start, end in shell.statements(text):
                statement = text[start:end]
                for name in shell.function_names(statement):
                    written = shell.variables_written(statement, interpolated=interpolated)
                    self._written_by_function[name] = written - _locals_in(statement)


def _read_by(command: Command) -> set[str]:
    read = shell.variables_read(command.text)
    for text in command.effects.sourced:
        with suppress(shell.ShellSyntaxError):
            read |= shell.variables_read(text, interpolated=False)
    return read


def _is_its_own(name: str, reader: Command) -> bool:
    """Whether the reader is a loop that gives the variable its values itself."""
    return bool(re.match(rf"for\s+{re.escape(name)}\s+in\s+[^$;\n]*[;\n]", reader.text))


def _locals_in(definition: str) -> set[str]:
    names = set()
    for call in shell.calls(definition):
        if call.words[:1] == ("local",):
            names |= {word.partition("=")[0] for word in call.words[1:]}
    return names


def variable_set_for_another(step: Step, command: Command) -> str | None:
    return VariableFlow(step).written_by_its_text_for_another(command)
