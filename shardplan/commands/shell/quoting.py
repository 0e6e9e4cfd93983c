"""Finds where a quote or an expansion ends, and notes each expansion on the way."""

import re
from collections.abc import Callable

from shardplan.commands.shell.syntax import Expansion, ShellSyntaxError, check_nesting

_UP_TO_BACKTICK = re.compile(r"(?:[^\\`]|\\.)*`", re.DOTALL)
_UP_TO_UNESCAPED_QUOTE = re.compile(r"(?:[^\\']|\\.)*'", re.DOTALL)
_SPECIAL = re.compile(r"""[\\$`'"()}]""")
_GIVES_A_DEFAULT = re.compile(r"\w+(?:\[[^\[\]]*\])?:?[-=+?]")


class Scanner:
    """Each `past_` method takes the offset of an opening character, and returns the offset after its closer.

    Only the grammar can tell which `)` ends a `$(`, so the tokenizer lends `find_end_of_commands`. That takes the
    scanner, the offset of the first command and the depth, and returns the offset of the `)`.
    """

    def __init__(self, text: str, find_end_of_commands: Callable[["Scanner", int, int], int]) -> None:
        self.text = text
        self.expansions: dict[int, Expansion] = {}  # by the offset of the opening bracket or backtick
        self._find_end_of_commands = find_end_of_commands

    def past_single_quotes(self, at: int) -> int:
        closer = self.text.find("'", at + 1)
        if closer < 0:
            raise _missing("'")
        return closer + 1

    def past_ansi_quotes(self, at: int) -> int:
        """In `$'...'`, a backslash escapes a quote."""
        body = _UP_TO_UNESCAPED_QUOTE.match(self.text, at + 1)
        if not body:
            raise _missing("'")
        return body.end()

    def past_double_quotes(self, at: int, depth: int) -> int:
        return self._past('"', at + 1, depth, quoted=True, quotes="")

    def past_parentheses(self, at: int, depth: int) -> int:
        """For those that hold no commands: in arithmetic, an extended glob or a regular expression."""
        return self._past(")", at + 1, depth, quoted=False, quotes="'\"")

    def past_backticks(self, at: int, *, quoted: bool = False) -> int:
        body = _UP_TO_BACKTICK.match(self.text, at + 1)
        if not body:
            raise _missing("`")
        self.expansions[at] = Expansion("backticks", at + 1, body.end() - 1, quoted)
        return body.end()

    def past_commands(self, at: int, depth: int) -> int:
        if at not in self.expansions:
            end = self._find_end_of_commands(self, at + 1, depth + 1)
            self.expansions[at] = Expansion("commands", at + 1, end)
        return self.expansions[at].end + 1

    def past_arithmetic(self, at: int, depth: int) -> int | None:
        """None if there is no `(( ))` here. The shell reads `((a); b)` as one subshell inside another."""
        if not self.text.startswith("((", at):
            return None
        inner_end = self.past_parentheses(at + 1, depth)
        if not self.text.startswith(")", inner_end):
            return None
        self.expansions[at] = Expansion("arithmetic", at + 2, inner_end - 1)
        return inner_end + 1

    def past_expansion(self, at: int, depth: int, *, quoted: bool = False) -> int:
        """`at` is the `(` or `{` after a dollar."""
        if self.text[at] == "{":
            return self._past_parameter(at, depth, quoted=quoted)
        # Text that proves not to be arithmetic is read again, which would double the work at each level.
        known = self.expansions.get(at)
        if known and known.kind == "commands":
            return known.end + 1
        return self.past_arithmetic(at, depth) or self.past_commands(at, depth)

    def note_here_document(self) -> None:
        """Notes the expansions of a text in which quotes mean nothing."""
        at = 0
        while special := _SPECIAL.search(self.text, at):
            at = self._past_special(special.start(), 0, quoted=True, quotes="")

    def _past_parameter(self, at: int, depth: int, *, quoted: bool) -> int:
        # In "${X:-'$(a)'}", the single quotes are plain characters, and `a` runs.
        if quoted and _GIVES_A_DEFAULT.match(self.text, at + 1):
            end = self._past("}", at + 1, depth, quoted=True, quotes='"')
        else:
            end = self._past("}", at + 1, depth, quoted=False, quotes="'\"")
        self.expansions[at] = Expansion("parameter", at + 1, end - 1)
        return end

    def _past(self, closer: str, at: int, depth: int, *, quoted: bool, quotes: str) -> int:
        """`quotes` holds the quote characters that have their meaning here."""
        check_nesting(depth)
        while special := _SPECIAL.search(self.text, at):
            if special[0] == closer:
                return special.end()
            if special[0] == "(" and closer == ")":
                at = self.past_parentheses(special.start(), depth + 1)
            else:
                at = self._past_special(special.start(), depth + 1, quoted=quoted, quotes=quotes)
        raise _missing(closer)

    def _past_special(self, at: int, depth: int, *, quoted: bool, quotes: str) -> int:
        character = self.text[at]
        if character == "\\":
            return at + 2
        if character == "`":
            return self.past_backticks(at, quoted=quoted)
        if self.text.startswith(("$(", "${"), at):
            return self.past_expansion(at + 1, depth, quoted=quoted)
        if "'" in quotes and self.text.startswith("$'", at):
            return self.past_ansi_quotes(at + 1)
        if character not in quotes:
            return at + 1
        if character == "'":
            return self.past_single_quotes(at)
        return self.past_double_quotes(at, depth)


def _missing(closer: str) -> ShellSyntaxError:
    return ShellSyntaxError(f"its closing {closer} is missing")
