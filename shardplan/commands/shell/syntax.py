"""The values that the shell reader returns, and the parts of the grammar that its modules share."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Far more than a person writes, and few enough to stay inside Python's recursion limit.
MAX_NESTING = 32

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
LOOPS = ("for", "select", "while", "until")
CLOSER_OF = {"if": "fi", "case": "esac", "{": "}", "(": ")", **dict.fromkeys(LOOPS, "done")}
PIPES = ("|", "|&")
# After one of these, the shell reads on into the next line.
CONTINUERS = ("&&", "||", *PIPES)

# A "pattern" is any word in the header of a loop or a `case`, or in a `case` pattern.
# A "function" is the head of a definition, and its text is the function's name.
# The bodies of the here-documents that follow a line are one more "redirect".
TokenKind = Literal["word", "keyword", "pattern", "function", "operator", "redirect", "comment"]


class ShellSyntaxError(ValueError):
    """The message completes a sentence about the command, such as "its 'fi' is missing"."""


class Token(NamedTuple):
    kind: TokenKind
    text: str  # a word without its quotes
    start: int
    end: int
    inside: tuple[str, ...]  # the closers of the constructs around it


class Redirection(NamedTuple):
    operator: str  # with its file descriptor, as in "2>>"
    target: str  # without its quotes; for a here-document, the delimiter
    body: str | None = None  # a here-document's lines


@dataclass(frozen=True)
class Call:
    """One simple command, `[[ ]]` or `(( ))`.

    What is written after a construct, as in `{ a; b; } > log &`, holds for each call in it.
    """

    assignments: tuple[str, ...]
    words: tuple[str, ...]
    in_subshell: bool  # inside `( )`
    piped_into: bool  # the first call after a `|`
    redirections: tuple[Redirection, ...] = ()  # its own, then those of the constructs around it
    in_background: bool = False
    in_pipeline: bool = False
    function: str = ""  # the innermost function whose body holds it


class Expansion(NamedTuple):
    """A `$( )`, `<( )`, `>( )`, backtick pair, `$(( ))` or `${ }`. The span is that of the text inside it."""

    kind: Literal["commands", "backticks", "arithmetic", "parameter"]
    start: int
    end: int
    in_double_quotes: bool = False


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ShellSyntaxError(f"it nests deeper than {MAX_NESTING} levels")
