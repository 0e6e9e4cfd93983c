"""Reads one word, and takes its quotes off. Expansions stay as they are written."""

import re
import sys

from shardplan.commands.shell.quoting import Scanner
from shardplan.commands.shell.syntax import ShellSyntaxError, check_nesting

_ORDINARY = re.compile(r"""[^ \t\r\n|;&()<>\\'"`$]+""")
_WORD_ENDS = " \t\r\n|;&()<>"
_OPENS_EXPANSION = re.compile(r"\\?\$[({]")
_OPENS_ANSI_QUOTES = re.compile(r"[$\\]?\$'")
_EXTENDED_GLOB_MARKS = "?*+@!"
_BETWEEN_ELEMENTS = re.compile(r"(?:[ \t\r\n]|\\\r?\n|#[^\n]*)*")

_ANSI_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|(.))")
_ANSI_CHARACTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def read_word(scanner: Scanner, start: int, depth: int, *, is_regex: bool = False) -> tuple[str, int]:
    """The word and its end. In the regular expression after `=~`, `|` and parentheses are part of the word."""
    text = scanner.text
    word = ""
    at = start
    while at < len(text):
        if ordinary := _ORDINARY.match(text, at):
            word += ordinary[0]
            at = ordinary.end()
        elif text[at] not in _WORD_ENDS:
            part, at = _read_quoted_or_expanded(scanner, at, depth)
            word += part
        elif end := _past_embedded_operator(scanner, start, at, depth, is_regex):
            word += text[at:end]
            at = end
        else:
            break
    return word, at


def _read_quoted_or_expanded(scanner: Scanner, at: int, depth: int) -> tuple[str, int]:
    text = scanner.text
    if text[at] == '"':
        end = scanner.past_double_quotes(at, depth)
        return text[at + 1 : end - 1], end
    if text[at] == "'":
        end = scanner.past_single_quotes(at)
        return text[at + 1 : end - 1], end
    if text[at] == "`":
        end = scanner.past_backticks(at)
        return text[at:end], end
    if opener := _OPENS_EXPANSION.match(text, at):
        end = scanner.past_expansion(opener.end() - 1, depth)
        return text[at:end].removeprefix("\\"), end
    if opener := _OPENS_ANSI_QUOTES.match(text, at):
        end = scanner.past_ansi_quotes(opener.end() - 1)
        return _ANSI_ESCAPE.sub(_ansi_character, text[opener.end() : end - 1]), end
    if text[at] == "\\":
        escaped = text[at + 1 : at + 2]
        return escaped.strip("\n"), at + 1 + len(escaped)
    return text[at], at + 1


def _past_embedded_operator(scanner: Scanner, start: int, at: int, depth: int, is_regex: bool) -> int | None:
    """Where a character that would end most words belongs to this one, the end of what it opens."""
    text = scanner.text
    if text.startswith(("<(", ">("), at):
        return scanner.past_commands(at + 1, depth)
    if is_regex and text[at] == "|":
        return at + 1
    if text[at] != "(":
        return None
    if is_regex or (at > start and text[at - 1] in _EXTENDED_GLOB_MARKS):
        return scanner.past_parentheses(at, depth)
    if at > start and text[at - 1] == "=":
        return _past_array(scanner, at, depth)
    return None


def _past_array(scanner: Scanner, at: int, depth: int) -> int:
    check_nesting(depth)
    text = scanner.text
    at += 1
    while True:
        if gap := _BETWEEN_ELEMENTS.match(text, at):
            at = gap.end()
        if text.startswith(")", at):
            return at + 1
        _, end = read_word(scanner, at, depth + 1)
        if end == at:
            raise ShellSyntaxError("its closing ) is missing")
        at = end


def _ansi_character(escape: re.Match[str]) -> str:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return _ANSI_CHARACTERS.get(letter, escape[0])
    code = int(octal, 8) if octal else int(hexadecimal[1:], 16)
    is_surrogate = 0xD800 <= code <= 0xDFFF
    if is_surrogate or code > sys.maxunicode:
        return escape[0]
    return chr(code)
