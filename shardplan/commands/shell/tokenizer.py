"""Cuts shell text into tokens, tells each which constructs it is inside, and notes the expansions on the way.

`_Tokenizer` knows the grammar and `_Words` knows the quoting. Each calls the other, since only the grammar can tell
which `)` ends a `$(`.
"""

import re
import sys
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

# Far more than a person writes, and few enough to stay inside Python's recursion limit.
_MAX_NESTING = 32

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
LOOPS = ("for", "select", "while", "until")
CLOSER_OF = {"if": "fi", "case": "esac", "{": "}", "(": ")", **dict.fromkeys(LOOPS, "done")}

_BLANKS = r"(?:[ \t\r]|\\\r?\n)*"
# A "plain" word has nothing to unquote. Most words are plain, and they skip the slower word reader.
_NEXT = re.compile(
    rf"""{_BLANKS}(?:
        (?P<comment>\#[^\n]*)
      | (?P<redirect>&>>?|(?:\d*|\{{{NAME}\}})(?:<<<|<<-?|>>|[<>]&|>\||<>|[<>](?!\()))
      | (?P<operator>&&|\|\||;;&?|;&|\|&|[|;&()\n])
      | (?P<plain>[^ \t\r\n|;&()<>\\'"`$\[]+(?=[ \t\r\n;]|\Z))
      | (?P<word>)
    )""",
    re.VERBOSE,
)
_GAP = re.compile(_BLANKS)
_CLOSERS = ("fi", "done", "esac", "}")
_KEYWORDS = (*CLOSER_OF, *_CLOSERS, "then", "else", "elif", "do", "!")
_EMPTY_PARENTHESES = re.compile(r"[ \t]*\([ \t]*\)")
_FUNCTION_NAME = re.compile(r"[ \t]+([^\s|;&()<>]+)(?:[ \t]*\([ \t]*\))?")
_TIMES_A_CONSTRUCT = re.compile(r"(?:[ \t]+-p)?(?=[ \t]*\(|[ \t]+(?:[{!]|\[\[|if|for|select|while|until|case)\s)")
_ELEMENT_WITH_BLANKS = re.compile(rf"{NAME}\[[\w \t$+*/%-]*\]\+?(?==)")
_OPENS_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?$")

_ORDINARY = re.compile(r"""[^ \t\r\n|;&()<>\\'"`$]+""")
_SPECIAL = re.compile(r"""[\\$`'"()}]""")
_OPENS_EXPANSION = re.compile(r"\\?\$[({]")
_OPENS_ANSI_QUOTES = re.compile(r"[$\\]?\$'")
_REST_OF_SINGLE_QUOTES = re.compile(r"[^']*'")
_REST_OF_ANSI_QUOTES = re.compile(r"(?:[^\\']|\\.)*'", re.DOTALL)
_REST_OF_BACKTICKS = re.compile(r"(?:[^\\`]|\\.)*`", re.DOTALL)
_GIVES_A_DEFAULT = re.compile(r"\w+(?:\[[^\[\]]*\])?:?[-=+?]")
_BETWEEN_ELEMENTS = re.compile(r"(?:[ \t\r\n]|\\\r?\n|#[^\n]*)*")
_ANSI_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|(.))")
_ANSI_CHARACTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))

# A "pattern" is any word in the header of a loop or a `case`, or in a `case` pattern.
# A "function" is the head of a definition, and its text is the function's name.
# The bodies of the here-documents that follow a line are one more "redirect".
_Kind = Literal["word", "keyword", "pattern", "function", "operator", "redirect", "comment"]
# "condition" is the inside of `[[ ]]`, and "subject" is what stands between `case` and `in`.
_Expecting = Literal["command", "argument", "condition", "loop variable", "loop in", "loop words", "subject", "pattern"]
_EXPECTED_AFTER: dict[str, _Expecting] = {"for": "loop variable", "select": "loop variable", "case": "subject"}


class ShellSyntaxError(ValueError):
    """The message completes a sentence about the command, such as "its 'fi' is missing"."""


class Token(NamedTuple):
    kind: _Kind
    text: str  # A word is without its quotes.
    start: int
    end: int
    inside: tuple[str, ...]  # The closers of the constructs around it.


class Redirection(NamedTuple):
    operator: str  # With its file descriptor, as in "2>>".
    target: str  # Without its quotes. For a here-document, it is the delimiter.
    body: str | None = None  # A here-document's lines.


class Expansion(NamedTuple):
    """A `$( )`, `<( )`, `>( )`, backtick pair, `$(( ))` or `${ }`. The span is that of the text inside it."""

    kind: Literal["commands", "backticks", "arithmetic", "parameter"]
    start: int
    end: int
    in_double_quotes: bool = False


def tokens(text: str) -> tuple[Token, ...]:
    return tuple(_read(text).tokens)


def redirection_at(text: str, start: int) -> Redirection | None:
    return _read(text).redirections.get(start)


def expansions(text: str) -> list[Expansion]:
    """Those that this shell makes, in order. What is inside a substitution is left to the shell that runs it."""
    reading = _read(text)
    found = list(reading.words.expansions.values())
    for start, end in reading.expanded_bodies:
        for expansion in _Words(text[start:end]).read_as_here_document():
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


def check_nesting(depth: int) -> None:
    if depth > _MAX_NESTING:
        raise ShellSyntaxError(f"it nests deeper than {_MAX_NESTING} levels")


# Several checks read a command one after another, and this holds every command of a large pipeline file.
@lru_cache(maxsize=4096)
def _read(text: str) -> "_Tokenizer":
    tokenizer = _Tokenizer(_Words(text), depth=0)
    tokenizer.read_from(0)
    return tokenizer


class _Tokenizer:
    """Reads one list of commands. Each `_read_` method adds tokens, and returns the offset to go on from."""

    def __init__(self, words: "_Words", depth: int) -> None:
        self.words = words
        self.text = words.text
        self.depth = depth  # It is above 0 in a substitution.
        self.tokens: list[Token] = []
        self.redirections: dict[int, Redirection] = {}  # By the start of the token.
        self.expanded_bodies: list[tuple[int, int]] = []  # The spans of the here-documents with a bare delimiter.
        self.awaited: dict[int, bool] = {}  # Whether each here-document whose body is still to come has one.
        self.inside: tuple[str, ...] = ()
        self.expecting: _Expecting = "command"

    def read_from(self, at: int) -> int:
        """Reads to the end of the text or of the substitution, and returns that offset."""
        while (found := _NEXT.match(self.text, at)) and (kind := found.lastgroup):
            written = found[kind]
            start, at = found.span(kind)
            if kind == "plain" and self.expecting == "argument":
                self._add("word", written, start, at)
            elif start == len(self.text) or self._ends_substitution(written):
                at = start
                break
            elif kind == "comment":
                self._add("comment", written, start, at)
            elif kind == "redirect":
                at = self._read_redirection(written, start, at)
            elif kind == "operator":
                at = self._read_operator(written, start, at)
            elif self.expecting == "command":
                at = self._read_first_word(start)
            else:
                at = self._read_word(start)

        if self.expecting == "condition":
            raise ShellSyntaxError("its ']]' is missing")
        if self.inside:
            raise ShellSyntaxError(f"its {self.inside[-1]!r} is missing")
        if self.awaited:
            raise ShellSyntaxError(f"its {self.redirections[max(self.awaited)].target!r} is missing")
        return at

    def _add(self, kind: _Kind, text: str, start: int, end: int) -> int:
        self.tokens.append(Token(kind, text, start, end, self.inside))
        return end

    def _ends_substitution(self, written: str) -> bool:
        return written == ")" and self.depth > 0 and not self.inside and self.expecting != "condition"

    def _expects_regex(self) -> bool:
        return self.expecting == "condition" and self.tokens[-1].text == "=~"

    def _open(self, opener: str) -> None:
        self.inside += (CLOSER_OF[opener],)
        check_nesting(self.depth + len(self.inside))

    def _close(self, closer: str) -> None:
        if self.inside[-1:] != (closer,):
            raise ShellSyntaxError(f"its {closer!r} closes nothing")
        self.inside = self.inside[:-1]

    def _read_redirection(self, operator: str, start: int, end: int) -> int:
        if self.expecting == "condition":
            return self._add("word", operator, start, end)
        target_start = self.words.past(_GAP, end)
        target, end = self.words.read(target_start, self.depth)
        self.redirections[start] = Redirection(operator, target)
        if _OPENS_HERE_DOCUMENT.search(operator):
            self.awaited[start] = target == self.text[target_start:end]
        return self._add("redirect", operator + target, start, end)

    def _read_here_documents(self, newline_at: int) -> int:
        end = newline_at
        for at, is_bare in self.awaited.items():
            operator, delimiter, _ = self.redirections[at]
            tabs = r"\t*" if operator.endswith("-") else ""
            closer = re.compile(rf"(?m)^{tabs}{re.escape(delimiter)}\r*$")
            start = end + 1
            last_line = closer.search(self.text, start)
            if not last_line:
                raise ShellSyntaxError(f"its {delimiter!r} is missing")

            body = re.sub(rf"(?m)^{tabs}", "", self.text[start : last_line.start()])
            self.redirections[at] = Redirection(operator, delimiter, body)
            if is_bare:
                self.expanded_bodies.append((start, last_line.start()))
            end = last_line.end()
        self.awaited = {}
        return self._add("redirect", self.text[newline_at:end], newline_at, end)

    def _read_operator(self, operator: str, start: int, end: int) -> int:
        if operator == "\n" and self.awaited:
            return self._read_here_documents(start)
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
        self.expecting = "pattern" if operator in (";;", ";&", ";;&") else "command"
        return self._add("operator", operator, start, end)

    def _read_parenthesis(self, start: int) -> int:
        is_loop_header = self.expecting == "loop variable"
        self.expecting = "command"
        end = self.words.past_arithmetic(start, self.depth)
        if end is None:
            self._add("operator", "(", start, start + 1)
            self._open("(")
            return start + 1
        if is_loop_header:
            return self._add("pattern", self.text[start:end], start, end)
        for left, right in pairwise((start, start + 2, end - 2, end)):
            self._add("word", self.text[left:right].strip(), left, right)
        return end

    def _read_word(self, start: int) -> int:
        word, end = self.words.read(start, self.depth, is_regex=self._expects_regex())
        place = (self.expecting, self.text[start:end])
        if self.expecting in ("argument", "condition"):
            if place == ("condition", "]]"):
                self.expecting = "command"
            return self._add("word", word, start, end)

        if place in (("pattern", "esac"), ("loop in", "do")):
            return self._add_keyword(word, start, end)
        if self.expecting == "loop variable":
            self.expecting = "loop in"
        elif self.expecting == "loop in":
            self.expecting = "loop words"
        elif place == ("subject", "in"):
            self.expecting = "pattern"
        return self._add("pattern", word, start, end)

    def _read_first_word(self, start: int) -> int:
        if self.text.startswith("!(", start):
            return self._add_keyword("!", start, start + 1)
        past_element = self.words.past(_ELEMENT_WITH_BLANKS, start)
        value, end = self.words.read(past_element, self.depth)
        word = self.text[start:past_element] + value
        written = self.text[start:end]
        if written in _KEYWORDS:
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


class _Words:
    """Reads words. Each `past_` method takes the offset of an opener, and returns the offset after its closer."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.expansions: dict[int, Expansion] = {}  # By the offset of the opening bracket or backtick.

    def read(self, start: int, depth: int, *, is_regex: bool = False) -> tuple[str, int]:
        """The word without its quotes, and its end. Expansions stay as they are written."""
        word = ""
        at = start
        while at < len(self.text):
            if ordinary := _ORDINARY.match(self.text, at):
                part, end = ordinary[0], ordinary.end()
            elif self.text[at] in "\\'\"`$":
                part, end = self._read_quoted_or_expanded(at, depth)
            else:
                end = self._past_embedded_operator(start, at, depth, is_regex=is_regex)
                if end == at:
                    break
                part = self.text[at:end]
            word += part
            at = end
        return word, at

    def read_as_here_document(self) -> list[Expansion]:
        """The expansions of a text in which quotes mean nothing."""
        at = 0
        while special := _SPECIAL.search(self.text, at):
            at = self._past_special(special.start(), 0, quoted=True, quotes="")
        return list(self.expansions.values())

    def past(self, pattern: re.Pattern[str], at: int) -> int:
        found = pattern.match(self.text, at)
        return found.end() if found else at

    def past_arithmetic(self, at: int, depth: int) -> int | None:
        """None if there is no `(( ))` here. The shell reads `((a); b)` as one subshell inside another."""
        if not self.text.startswith("((", at):
            return None
        inner_end = self._past_closer(")", at + 1, depth)
        if not self.text.startswith(")", inner_end):
            return None
        self.expansions[at] = Expansion("arithmetic", at + 2, inner_end - 1)
        return inner_end + 1

    def _read_quoted_or_expanded(self, at: int, depth: int) -> tuple[str, int]:
        text = self.text
        if opener := _OPENS_EXPANSION.match(text, at):
            end = self._past_expansion(opener.end() - 1, depth, quoted=False)
            return text[at:end].removeprefix("\\"), end
        if opener := _OPENS_ANSI_QUOTES.match(text, at):
            end = self._past_quotes(_REST_OF_ANSI_QUOTES, opener.end() - 1)
            return _ANSI_ESCAPE.sub(_ansi_character, text[opener.end() : end - 1]), end
        if text[at] == "\\":
            escaped = text[at + 1 : at + 2]
            return escaped.strip("\n"), at + 1 + len(escaped)
        end = self._past_special(at, depth, quoted=False, quotes="'\"")
        if text[at] in "'\"":
            return text[at + 1 : end - 1], end
        return text[at:end], end

    def _past_embedded_operator(self, start: int, at: int, depth: int, *, is_regex: bool) -> int:
        """Some characters that end most words belong to this one, as `|` does in the expression after `=~`."""
        if self.text.startswith(("<(", ">("), at):
            return self._past_commands(at + 1, depth)
        if is_regex and self.text[at] == "|":
            return at + 1
        if self.text[at] != "(":
            return at
        is_extended_glob = self.text.endswith(("?", "*", "+", "@", "!"), start, at)
        if is_regex or is_extended_glob:
            return self._past_closer(")", at, depth)
        if self.text.endswith("=", start, at):
            return self._past_array(at, depth)
        return at

    def _past_array(self, at: int, depth: int) -> int:
        check_nesting(depth)
        at = self.past(_BETWEEN_ELEMENTS, at + 1)
        while not self.text.startswith(")", at):
            _, end = self.read(at, depth + 1)
            if end == at:
                raise _missing(")")
            at = self.past(_BETWEEN_ELEMENTS, end)
        return at + 1

    def _past_quotes(self, rest: re.Pattern[str], at: int) -> int:
        """For those in which nothing nests."""
        found = rest.match(self.text, at + 1)
        if not found:
            raise _missing(self.text[at])
        return found.end()

    def _past_commands(self, at: int, depth: int) -> int:
        if at not in self.expansions:
            check_nesting(depth + 1)
            end = _Tokenizer(self, depth + 1).read_from(at + 1)
            if end == len(self.text):
                raise _missing(")")
            self.expansions[at] = Expansion("commands", at + 1, end)
        return self.expansions[at].end + 1

    def _past_expansion(self, at: int, depth: int, *, quoted: bool) -> int:
        """`at` is the `(` or `{` after a dollar."""
        if self.text[at] == "(":
            # Text that proves not to be arithmetic is read again, which would double the work at each level.
            known = self.expansions.get(at)
            if known and known.kind == "commands":
                return known.end + 1
            return self.past_arithmetic(at, depth) or self._past_commands(at, depth)

        # In "${X:-'$(a)'}", the single quotes are plain characters, and `a` runs.
        if quoted and _GIVES_A_DEFAULT.match(self.text, at + 1):
            end = self._past_closer("}", at, depth, quoted=True, quotes='"')
        else:
            end = self._past_closer("}", at, depth)
        self.expansions[at] = Expansion("parameter", at + 1, end - 1)
        return end

    def _past_closer(self, closer: str, at: int, depth: int, *, quoted: bool = False, quotes: str = "'\"") -> int:
        """`quotes` holds the quote characters that have their meaning here."""
        check_nesting(depth)
        at += 1
        while special := _SPECIAL.search(self.text, at):
            if special[0] == closer:
                return special.end()
            if special[0] == "(" and closer == ")":
                at = self._past_closer(")", special.start(), depth + 1)
            else:
                at = self._past_special(special.start(), depth + 1, quoted=quoted, quotes=quotes)
        raise _missing(closer)

    def _past_special(self, at: int, depth: int, *, quoted: bool, quotes: str) -> int:
        character = self.text[at]
        if character == "\\":
            return at + 2
        if character == "`":
            end = self._past_quotes(_REST_OF_BACKTICKS, at)
            self.expansions[at] = Expansion("backticks", at + 1, end - 1, quoted)
            return end
        if self.text.startswith(("$(", "${"), at):
            return self._past_expansion(at + 1, depth, quoted=quoted)
        if "'" in quotes and self.text.startswith("$'", at):
            return self._past_quotes(_REST_OF_ANSI_QUOTES, at + 1)
        if character not in quotes:
            return at + 1
        if character == "'":
            return self._past_quotes(_REST_OF_SINGLE_QUOTES, at)
        return self._past_closer('"', at, depth, quoted=True, quotes="")


def _missing(closer: str) -> ShellSyntaxError:
    return ShellSyntaxError(f"its closing {closer} is missing")


def _ansi_character(escape: re.Match[str]) -> str:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return _ANSI_CHARACTERS.get(letter, escape[0])
    code = int(octal, 8) if octal else int(hexadecimal[1:], 16)
    is_surrogate = 0xD800 <= code <= 0xDFFF
    if is_surrogate or code > sys.maxunicode:
        return escape[0]
    return chr(code)
