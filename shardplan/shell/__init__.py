"""Reads shell text: which programs a command runs, and where its statements end."""

from shardplan.shell.grammar import (
    MAX_NESTING,
    Call,
    ShellSyntaxError,
    Token,
    calls,
    ends_in_background,
    is_compound,
    is_sequence,
    is_unfinished,
    operators,
    statements,
    tokens,
    unwrap,
)

__all__ = [
    "MAX_NESTING",
    "Call",
    "ShellSyntaxError",
    "Token",
    "calls",
    "ends_in_background",
    "is_compound",
    "is_sequence",
    "is_unfinished",
    "operators",
    "statements",
    "tokens",
    "unwrap",
]
