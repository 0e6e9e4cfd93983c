"""Reads shell text: which programs it runs, where its statements end, and which variables it touches.

shlex cannot do this: it does not tell a quoted `&&` from an operator, and it gives no offsets.
The text is as written in the pipeline, so `$$` and `\\$` both stand for the shell's `$`. Where that changes an
answer, the function takes `interpolated=False` for text that no upload has touched, such as a script file.
Every function raises ShellSyntaxError for text that it cannot read.
"""

from shardplan.commands.shell.commands import calls, function_names
from shardplan.commands.shell.expansions import substitutions
from shardplan.commands.shell.programs import past_options, unwrapped
from shardplan.commands.shell.structure import (
    ends_in_background,
    in_subshell,
    is_compound,
    is_sequence,
    is_unfinished,
    needs_a_line_of_its_own,
    operators,
    statements,
    unwrap,
)
from shardplan.commands.shell.syntax import MAX_NESTING, Call, Redirection, ShellSyntaxError, Token
from shardplan.commands.shell.tokenizer import tokens
from shardplan.commands.shell.variable_reads import variables_read
from shardplan.commands.shell.variable_writes import variables_written

__all__ = [
    "MAX_NESTING",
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
    "past_options",
    "statements",
    "substitutions",
    "tokens",
    "unwrap",
    "unwrapped",
    "variables_read",
    "variables_written",
]
