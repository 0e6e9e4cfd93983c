"""Reads the commands of steps that only named jobs can shard: matrix, multi-node and Windows steps."""

import re
from dataclasses import replace

from shardplan.commands import role_from_settings, starts_a_script
from shardplan.model import Command, Obstacle, Step

# With none of these, a command is one call in cmd.exe and in PowerShell, as it is to our reader of POSIX shell.
_MORE_THAN_A_CALL = re.compile(r"[&|<>;(){}^`\n]")
_READS_A_STATUS = re.compile(r"errorlevel|lastexitcode|\$\?|^\s*@?goto\b", re.IGNORECASE)


def with_whole_commands(step: Step, *, is_a_script: bool) -> Step:
    """The runtime needs a POSIX shell, and one job for each shard, so nothing is cut."""
    if step.needs_index or not (step.limits.cannot_be_parallel or step.limits.not_posix):
        return step
    entries = []
    for entry in step.entries:
        commands = [replace(command, can_be_cut=False) for command in entry.commands]
        if step.limits.not_posix:
            commands = [_on_windows(step, command) for command in commands]
        entries.append(replace(entry, commands=tuple(commands)))
    step = replace(step, entries=tuple(entries))
    if step.limits.not_posix and not step.limits.unreadable:
        return step.with_limits(unreadable=_why_not_line_by_line(step, is_a_script=is_a_script))
    return step


def _on_windows(step: Step, command: Command) -> Command:
    if command.guard or role_from_settings(command.text, step.settings):
        return command
    is_plain = not _MORE_THAN_A_CALL.search(command.text) and not starts_a_script(command.text)
    is_its_own_call = all(call.is_direct for call in command.effects.runner_calls)
    if is_plain and is_its_own_call and command.role != "unclear":
        return command
    return replace(command, role="unclear", why="could be a test or set-up, since a Windows shell is not read")


def _why_not_line_by_line(step: Step, *, is_a_script: bool) -> Obstacle | None:
    for command in step.commands:
        if _READS_A_STATUS.search(command.text):
            return Obstacle(command.line, f"`{command.text}` depends on the commands around it; put them in a script")
        if command.text.endswith(("^", "`")) or (is_a_script and "\n" in command.text):
            return Obstacle(command.line, "a Windows script is not read; give each command a list item of its own")
    return None
