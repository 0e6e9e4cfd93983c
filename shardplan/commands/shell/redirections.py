"""Reads redirections, and the here-documents that start on the next line."""

import re
from typing import NamedTuple

from shardplan.commands.shell.quoting import Scanner
from shardplan.commands.shell.syntax import NAME, Redirection, ShellSyntaxError
from shardplan.commands.shell.words import read_word

BLANKS = r"(?:[ \t\r]|\\\r?\n)"
OPERATOR = rf"&>>?|(?:\d*|\{{{NAME}\}})(?:<<<|<<-?|>>|[<>]&|>\||<>|[<>](?!\())"

_GAP = re.compile(f"{BLANKS}*")
_OPENS_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?$")
_LEADING_TABS = re.compile(r"^\t+", re.MULTILINE)


class _Waiting(NamedTuple):
    """A here-document whose body is still to come."""

    operator_at: int
    is_quoted: bool


class Redirections:
    """Those of one list of commands."""

    def __init__(self) -> None:
        self.by_offset: dict[int, Redirection] = {}
        self.expanded_bodies: list[tuple[int, int]] = []  # the spans of the here-documents with a bare delimiter
        self.waiting: list[_Waiting] = []

    def read(self, scanner: Scanner, start: int, operator: str, depth: int) -> tuple[str, int]:
        """The target and its end."""
        target_start = start + len(operator)
        if gap := _GAP.match(scanner.text, target_start):
            target_start = gap.end()
        target, end = read_word(scanner, target_start, depth)
        self.by_offset[start] = Redirection(operator, target)
        if _OPENS_HERE_DOCUMENT.search(operator):
            self.waiting.append(_Waiting(start, is_quoted=target != scanner.text[target_start:end]))
        return target, end

    def read_bodies(self, text: str, newline_at: int) -> int:
        """Reads the body of each waiting here-document, and returns the end of the last delimiter."""
        end = newline_at
        for operator_at, is_quoted in self.waiting:
            redirection = self.by_offset[operator_at]
            body_start = end + 1
            body_end, end = _find_delimiter(text, body_start, redirection)
            body = text[body_start:body_end]
            if redirection.operator.endswith("-"):
                body = _LEADING_TABS.sub("", body)
            self.by_offset[operator_at] = redirection._replace(body=body)
            if not is_quoted:
                self.expanded_bodies.append((body_start, body_end))
        self.waiting = []
        return end

    def check_none_waits(self) -> None:
        if self.waiting:
            delimiter = self.by_offset[self.waiting[-1].operator_at].target
            raise ShellSyntaxError(f"its {delimiter!r} is missing")


def _find_delimiter(text: str, at: int, redirection: Redirection) -> tuple[int, int]:
    """The span of the line that ends a here-document."""
    while at <= len(text):
        end = text.find("\n", at)
        if end < 0:
            end = len(text)
        line = text[at:end].rstrip("\r")
        if redirection.operator.endswith("-"):
            line = line.lstrip("\t")
        if line == redirection.target:
            return at, end
        at = end + 1
    raise ShellSyntaxError(f"its {redirection.target!r} is missing")
