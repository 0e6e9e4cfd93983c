"""Cuts shell text into tokens, and tells each which constructs it is inside."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from shardplan.commands.shell import redirections
from shardplan.commands.shell.quoting import Scanner
from shardplan.commands.shell.redirections import BLANKS, Redirections
from shardplan.commands.shell.syntax import (
    CLOSER_OF,
    NAME,
    Expansion,
    Redirection,
    ShellSyntaxError,
    Token,
    TokenKind,
    check_nesting,
)
from shardplan.commands.shell.words import read_word

# Several checks read a command one after another, and this holds every command of a large pipeline file.
CACHED_TEXTS = 4096

# A "plain" word has nothing to unquote. Most words are plain, and they skip the slower word reader.
_NEXT = re.compile(
    rf"""{BLANKS}*(?:
        (?P<comment>\#[^\n]*)
      | (?P<redirect>{redirections.OPERATOR})
      | (?P<operator>&&|\|\||;;&?|;&|\|&|[|;&()\n])
      | (?P<plain>[^ \t\r\n|;&()<>\\'"`$\[]+(?=[ \t\r\n;]|\Z))
      | (?P<word>)
    )""",
    re.VERBOSE,
)
_ENDS_A_BRANCH = (";;", ";&", ";;&")
_CLOSERS = ("fi", "done", "esac", "}")
_INNER_KEYWORDS = ("then", "else", "elif", "do", "!")
_EMPTY_PARENTHESES = re.compile(r"[ \t]*\([ \t]*\)")
_FUNCTION_NAME = re.compile(r"[ \t]+([^\s|;&()<>]+)(?:[ \t]*\([ \t]*\))?")
_TIMES_A_CONSTRUCT = re.compile(r"(?:[ \t]+-p)?(?=[ \t]*\(|[ \t]+(?:[{!]|\[\[|if|for|select|while|until|case)\s)")
_ELEMENT_WITH_BLANKS = re.compile(rf"{NAME}\[[\w \t$+*/%-]*\]\+?(?==)")

# "condition" is the inside of `[[ ]]`, and "subject" is what stands between `case` and `in`.
_Expecting = Literal["command", "argument", "condition", "loop variable", "loop in", "loop words", "subject", "pattern"]
_EXPECTED_AFTER: dict[str, _Expecting] = {"for": "loop variable", "select": "loop variable", "case": "subject"}


class Reading(NamedTuple):
    """All that one pass over a text finds. It is cached, so nobody may change it."""

    tokens: tuple[Token, ...]
    redirections: dict[int, Redirection]  # by the start of the token
    expanded_bodies: list[tuple[int, int]]  # the spans of the here-documents that the shell expands
    expansions: dict[int, Expansion]  # at any depth, but for those in here-documents and backticks


def tokens(text: str) -> tuple[Token, ...]:
    return read(text).tokens


@lru_cache(maxsize=CACHED_TEXTS)
def read(text: str) -> Reading:
    scanner = Scanner(text, find_end_of_commands)
    tokenizer = _Tokenizer(scanner, depth=0)
    tokenizer.read_from(0)
    found = tokenizer.redirections
    return Reading(tuple(tokenizer.tokens), found.by_offset, found.expanded_bodies, scanner.expansions)


def find_end_of_commands(scanner: Scanner, start: int, depth: int) -> int:
    """The offset of the `)` that closes a substitution."""
    check_nesting(depth)
    end = _Tokenizer(scanner, depth).read_from(start)
    if end == len(scanner.text):
        raise ShellSyntaxError("its closing ) is missing")
    return end


class _Tokenizer:
    """Each `_read_` method adds tokens, and returns the offset to go on from."""

    def __init__(self, scanner: Scanner, depth: int) -> None:
        self.scanner = scanner
        self.text = scanner.text
        self.depth = depth  # above 0 in a substitution
        self.tokens: list[Token] = []
        self.redirections = Redirections()
        self.inside: tuple[str, ...] = ()
        self.expecting: _Expecting = "command"

    def read_from(self, at: int) -> int:
        """Reads to the end of the text or of the substitution, and returns that offset."""
        while (found := _NEXT.match(self.text, at)) and (kind := found.lastgroup):
            written = found[kind]
            start, at = found.span(kind)
            if kind == "plain" and self.expecting == "argument":
                self.tokens.append(Token("word", written, start, at, self.inside))
            elif start == len(self.text) or self._ends_substitution(written):
                at = start
                break
            elif kind == "comment":
                self._add("comment", written, start, at)
            elif kind == "redirect":
                at = self._read_redirection(written, start)
            elif kind == "operator":
                at = self._read_operator(written, start)
            else:
                at = self._read_word(start)
        self._check_all_is_closed()
        return at

    def _add(self, kind: TokenKind, text: str, start: int, end: int) -> int:
        self.tokens.append(Token(kind, text, start, end, self.inside))
        return end

    def _ends_substitution(self, written: str) -> bool:
        return written == ")" and self.depth > 0 and not self.inside and self.expecting != "condition"

    def _expects_regex(self) -> bool:
        return self.expecting == "condition" and self.tokens[-1].text == "=~"

    def _check_all_is_closed(self) -> None:
        if self.expecting == "condition":
            raise ShellSyntaxError("its ']]' is missing")
        if self.inside:
            raise ShellSyntaxError(f"its {self.inside[-1]!r} is missing")
        self.redirections.check_none_waits()

    def _open(self, opener: str) -> None:
        self.inside += (CLOSER_OF[opener],)
        check_nesting(self.depth + len(self.inside))

    def _close(self, closer: str) -> None:
        if self.inside[-1:] != (closer,):
            raise ShellSyntaxError(f"its {closer!r} closes nothing")
        self.inside = self.inside[:-1]

    def _read_redirection(self, operator: str, start: int) -> int:
        if self.expecting == "condition":
            return self._add("word", operator, start, start + len(operator))
        target, end = self.redirections.read(self.scanner, start, operator, self.depth)
        return self._add("redirect", operator + target, start, end)

    def _read_operator(self, operator: str, start: int) -> int:
        end = start + len(operator)
        if operator == "\n" and self.redirections.waiting:
            end = self.redirections.read_bodies(self.text, start)
            return self._add("redirect", self.text[start:end], start, end)
        if operator in ("(", "|") and self._expects_regex():
            return self._read_word(start)
        if self.expecting == "condition":
            return self._add("word", operator, start, end)
        if self.expecting == "pattern" and operator != ")":
            return self._add("pattern", operator, start, end)
        if self.expecting in ("loop in", "subject") and operator == "\n":
            return self._add("operator", operator, start, end)
        if operator == "(":
            return self._read_parenthesis(start)
        if operator == ")" and self.expecting != "pattern":
            self._close(")")
        self.expecting = "pattern" if operator in _ENDS_A_BRANCH else "command"
        return self._add("operator", operator, start, end)

    def _read_parenthesis(self, start: int) -> int:
        is_loop_header = self.expecting == "loop variable"
        self.expecting = "command"
        end = self.scanner.past_arithmetic(start, self.depth)
        if end is None:
            self._add("operator", "(", start, start + 1)
            self._open("(")
            return start + 1
        if is_loop_header:
            return self._add("pattern", self.text[start:end], start, end)
        self._add("word", "((", start, start + 2)
        self._add("word", self.text[start + 2 : end - 2].strip(), start + 2, end - 2)
        return self._add("word", "))", end - 2, end)

    def _read_word(self, start: int) -> int:
        if self.expecting == "command":
            return self._read_first_word(start)
        word, end = read_word(self.scanner, start, self.depth, is_regex=self._expects_regex())
        written = self.text[start:end]
        if self.expecting == "condition" and written == "]]":
            self.expecting = "command"
        elif self.expecting not in ("argument", "condition"):
            return self._add_header_word(word, start, end)
        return self._add("word", word, start, end)

    def _add_header_word(self, word: str, start: int, end: int) -> int:
        written = self.text[start:end]
        if (self.expecting, written) in (("pattern", "esac"), ("loop in", "do")):
            return self._add_keyword(written, start, end)
        if self.expecting == "loop variable":
            self.expecting = "loop in"
        elif self.expecting == "loop in":
            self.expecting = "loop words"
        elif self.expecting == "subject" and written == "in":
            self.expecting = "pattern"
        return self._add("pattern", word, start, end)

    def _read_first_word(self, start: int) -> int:
        if self.text.startswith("!(", start):
            return self._add_keyword("!", start, start + 1)
        if element := _ELEMENT_WITH_BLANKS.match(self.text, start):
            value, end = read_word(self.scanner, element.end(), self.depth)
            word = element[0] + value
        else:
            word, end = read_word(self.scanner, start, self.depth)
        written = self.text[start:end]
        if written in CLOSER_OF or written in _CLOSERS or written in _INNER_KEYWORDS:
            return self._add_keyword(written, start, end)
        # Before a simple command `time` stays a word, since dash runs the program of that name.
        if written == "time" and (timed := _TIMES_A_CONSTRUCT.match(self.text, end)):
            return self._add_keyword(written, start, timed.end())
        if written == "function" and (name := _FUNCTION_NAME.match(self.text, end)):
            return self._add("function", name[1], start, name.end())
        if parentheses := _EMPTY_PARENTHESES.match(self.text, end):
            return self._add("function", word, start, parentheses.end())
        self.expecting = "condition" if written == "[[" else "argument"
        return self._add("word", word, start, end)

    def _add_keyword(self, keyword: str, start: int, end: int) -> int:
        if keyword in _CLOSERS:
            self._close(keyword)
        self._add("keyword", keyword, start, end)
        if keyword in CLOSER_OF:
            self._open(keyword)
        self.expecting = _EXPECTED_AFTER.get(keyword, "command")
        return end
