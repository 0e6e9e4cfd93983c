"""Reads shell text: which programs it runs, where its statements end, and which variables it touches.

shlex cannot do this: it does not tell a quoted `&&` from an operator, and it gives no offsets.
The text is as written in the pipeline, so `$$` and `\\$` both stand for the shell's `$`. Where that changes an
answer, the function takes `interpolated=False` for text that no upload has touched, such as a script file.
Every function raises ShellSyntaxError for text that it cannot read.
"""

from shardplan.commands.shell.structure import (
    Call,
    calls,
    ends_in_background,
    function_names,
    in_subshell,
    is_compound,
    is_sequence,
    is_unfinished,
    needs_a_line_of_its_own,
    operators,
    statements,
    unwrap,
)
from shardplan.commands.shell.tokenizer import Redirection, ShellSyntaxError, Token, tokens
from shardplan.commands.shell.variables import substitutions, variables_read, variables_written

__all__ = [
    "Call",
    "Redirection",
    "ShellSyntaxError",
    "Token",
    "calls",
    "ends_in_background",
    "function_names",
    "in_subshell",
    "is_compound",
    "is_sequence",
    "is_unfinished",
    "needs_a_line_of_its_own",
    "operators",
    "statements",
    "substitutions",
    "tokens",
    "unwrap",
    "variables_read",
    "variables_written",
]
