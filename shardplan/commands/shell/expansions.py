"""Finds what the shell expands in a text, and so the commands that hide in its words."""

import re

from shardplan.commands.shell.quoting import Scanner
from shardplan.commands.shell.syntax import Expansion
from shardplan.commands.shell.tokenizer import find_end_of_commands, read

# An upload leaves a doubled backslash alone, so that one does not escape the dollar after it.
_PIPELINE_ESCAPE = re.compile(r"\\\\|[\\$]\$")


def substitutions(text: str, *, interpolated: bool = True) -> list[str]:
    """The commands in each outermost `$( )`, backtick pair, `<( )` and `>( )`, in order and as written."""
    found = []
    for expansion in expansions(with_shell_dollars(text, interpolated=interpolated)):
        body = text[expansion.start : expansion.end]
        if expansion.kind == "commands":
            found.append(body.strip())
        elif expansion.kind == "backticks":
            found.append(_without_backtick_escapes(body, expansion, interpolated).strip())
    return found


def with_shell_dollars(text: str, *, interpolated: bool) -> str:
    """Turns each `$$` and `\\$` of pipeline text into one `$`. A `%` pads it, so that no offset moves."""
    if not interpolated:
        return text
    return _PIPELINE_ESCAPE.sub(lambda escape: "%$" if escape[0].endswith("$") else escape[0], text)


def expansions(text: str) -> list[Expansion]:
    """Those that this shell makes, in order. What is inside a substitution is left to the shell that runs it."""
    reading = read(text)
    found = list(reading.expansions.values())
    for start, end in reading.expanded_bodies:
        scanner = Scanner(text[start:end], find_end_of_commands)
        scanner.note_here_document()
        for expansion in scanner.expansions.values():
            found.append(Expansion(expansion.kind, start + expansion.start, start + expansion.end))

    outermost = []
    substitution_end = 0
    for expansion in sorted(found, key=lambda expansion: expansion.start):
        if expansion.start <= substitution_end:
            continue
        outermost.append(expansion)
        if expansion.kind in ("commands", "backticks"):
            substitution_end = expansion.end
    return outermost


def _without_backtick_escapes(body: str, expansion: Expansion, interpolated: bool) -> str:
    escapable = "`\\"
    if expansion.in_double_quotes:
        escapable += '"'
    if not interpolated:
        escapable += "$"
    return re.sub(rf"\\([{re.escape(escapable)}])", r"\1", body)
